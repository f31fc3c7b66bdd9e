"""Stand-ins for testing logic without Ray or weights. The real things have tests of their own."""

import asyncio
import io
import json
import re
import zlib
from collections import Counter
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from hamo.analysis.answer import answer_study
from hamo.analysis.archive import Archive
from hamo.analysis.gathered import Gathered
from hamo.cli import main
from hamo.core.errors import UnknownTask
from hamo.core.keys import fingerprint, generator
from hamo.core.records import Completion, Ending, Match, Opening, Outcome, Task
from hamo.rollout.episode import play
from hamo.rollout.reenactment import reenact
from hamo.rollout.renderer import load_renderer
from hamo.rollout.world import World
from hamo.runtime.coordinator import Status
from hamo.runtime.resources import Hardware
from hamo.steps.runner import Executor, Runner
from hamo.sweep.checkpoints import Checkpoints
from hamo.sweep.launch import Invocation
from hamo.sweep.preflight import find_models, open_store
from hamo.sweep.study import expand_study, make_ready
from hamo.sweep.trial import Trial, walk
from hamo.training.settings import TrainLog

ROOMS = ("kitchen", "garden", "attic", "cellar", "porch")
VARIATIONS = {"train": range(12), "dev": range(12, 16), "test": range(16, 22)}


@dataclass(frozen=True)
class Corridor:
    """Each `go on` earns an equal share of 100, and `jump` is fatal."""

    name: str = "scienceworld"

    def start(self):
        return CorridorSimulator()


class CorridorSimulator:
    def tasks(self, kind, split):
        return [Task(f"scienceworld/{kind}/{n}", kind) for n in VARIATIONS[split]]

    def reset(self, task):
        number = int(task.id.rpartition("/")[2])
        self.length, self.position = 2 + number % 3, 0
        return Opening(task, f"Reach door {number} of {task.kind}.", f"You are in the {ROOMS[number % 5]}.")

    def step(self, action):
        if action == "jump":
            return Outcome("You fall.", -100.0, ending=Ending.FAILURE)
        self.position += action == "go on"
        score = float(round(100 * self.position / self.length))
        ending = Ending.SUCCESS if score == 100 else None
        return Outcome(f"You are at step {self.position}.", score, action == "go on", ending)

    def expert(self, task):
        self.reset(task)
        return ["go on"] * self.length

    def identify(self, recording):
        if not (found := re.search(r"Reach door (\d+) of ([\w-]+)", recording.opening)):
            raise UnknownTask("it names no door")
        split = next(split for split, numbers in VARIATIONS.items() if int(found[1]) in numbers)
        return Match(Task(f"scienceworld/{found[2]}/{found[1]}", found[2]), None if split == "train" else split)

    def translate(self, action, answer):
        return "go on" if action == "walk" else action

    def agrees(self, recorded, replayed):
        return recorded == replayed

    def close(self):
        pass


def record(door, kind="boil", actions=None, answer=None, **labels):
    """A play of the corridor. It wins unless `actions` say otherwise."""
    turns = [{"role": "user", "content": f"Reach door {door} of {kind}."}]
    for step, action in enumerate(actions or ["go on"] * (2 + door % 3), 1):
        turns.append({"role": "assistant", "content": f"Thought: Onward {step}.\nAction: {action}"})
        turns.append({"role": "user", "content": answer or f"You are at step {step}."})
    return {**labels, "messages": turns[:-1]}


def saying(renderer, text):
    """A completion of the given text and an end of turn."""
    tokens = (*renderer.encode(text), renderer.end_of_turn)
    return Completion(tokens, (-0.5,) * len(tokens), cached=0)


def keep_made_up_adapter(job, store):
    with TemporaryDirectory() as folder:
        Path(folder, "adapter_model.safetensors").write_text(fingerprint(replace(job, backbone=None)))
        return store.keep_folder(Path(folder)), TrainLog((2.0, 1.0), sum(len(each.tokens) for each in job.examples))


class ScriptedCompute:
    def __init__(self):
        self.jobs, self.rollouts, self.requests, self.scored = [], [], [], []

    async def tasks(self, environment, kind, split):
        return await World(Corridor()).tasks(kind, split)

    async def opening(self, environment, task):
        return await World(Corridor()).reset(task)

    async def expert(self, environment, task):
        return await World(Corridor(environment.name)).expert(task)

    async def identify(self, environment, recording):
        return await World(Corridor()).identify(recording)

    async def reenact(self, environment, task, recording):
        return await reenact(World(Corridor()), environment.name, task, recording)

    async def generate(self, served, request):
        self.requests.append(request)
        odds = [9, 2, 1] if request.adapter else [2, 9, 1]
        [text] = generator(request.seed).choices(["go on", "sing", "jump"], odds)
        return saying(load_renderer(served.backbone.checkpoint.path), text)

    async def score(self, served, segment, adapter):
        self.scored.append((segment, adapter))
        return [-0.5 if adapter else -2.0] * sum(segment.mask)

    async def embed(self, embedder, text):
        vector = np.zeros(64, "<f4")
        for word in text.split():
            vector[zlib.crc32(word.encode()) % 64] += 1
        return (vector / np.linalg.norm(vector)).tobytes()

    async def train(self, job, store):
        self.jobs.append(job)
        return keep_made_up_adapter(job, store)

    async def play(self, rollout, urgent=False):
        self.rollouts.append(rollout)
        return await play(rollout, World(Corridor()), lambda request: self.generate(rollout.served, request))


def load_study(reference, overrides=()):
    """With every check that `hamo run` makes on a sweep."""
    return make_ready(expand_study(reference, overrides))


class Lab:
    """Runs sweeps as `hamo run` does, on a real store, but with scripted compute."""

    SWEEP = """
    model: {model}
    retrieval.embedder: {model}
    seeds: 1
    parts: 2
    scienceworld.tasks: [boil, melt]
    data: {{train_per_task: 8, eval_per_task: 3}}
    eval.max_turns: 5
    """

    def __init__(self, folder, model, out=None):
        self.folder, self.out = folder, out or str(folder / "runs")
        self.sweep = folder / "lab.yaml"
        self.sweep.write_text(self.SWEEP.format(model=model))
        self.store = open_store(self.out)
        self.results = self.store.root.parent / "lab"
        self.efforts = ()  # that a run reports, in all and in its warm-up

    def run(self, *overrides, compute=None):
        """The trials alone, with their episodes in memory. Nothing is written but the store."""
        study = load_study(str(self.sweep), overrides)
        checkpoints = Checkpoints(self.store, self.folder / "pins")
        models = {arm.name: find_models(arm.settings, Hardware(0, 1, 1), checkpoints, 16) for arm in study.arms}
        trials = [Trial(arm, seed, models[arm.name], None, ()) for seed in study.seeds for arm in study.arms]
        results = self._walk(trials, compute)
        return SimpleNamespace(trials=results, complete=all(result.complete for result in results))

    def trial(self, *overrides, compute=None):
        [trial] = self.run(*overrides, compute=compute).trials
        assert trial.complete, trial.failure
        return trial

    def command(self, name, *arguments, compute=None, status=0, sweep=None):
        """What `hamo NAME lab.yaml ARGUMENTS` prints. Only Ray is left out."""

        def launch(trials, *_):
            failures = {at: r.failure for at, r in enumerate(self._walk(trials, compute)) if r.failure}
            return Invocation(self._executor.computed, Status(), failures, *self.efforts)

        cluster = SimpleNamespace(
            hardware=Hardware(0, 1, 1), embedded=True, own_memory=int, running=lambda log: nullcontext()
        )
        with mock.patch("hamo.sweep.run.Cluster", lambda: cluster), mock.patch("hamo.sweep.launch.launch", launch):
            return hamo(name, sweep or self.sweep, *arguments, "--out", self.out, status=status)

    def answer(self, *overrides, compute=None):
        """The analysis after a run, without the time that its files take."""
        with mock.patch("hamo.sweep.report.report_study", lambda *_: 0):
            self.command("run", *overrides, compute=compute)
        return answer_study(Gathered(Archive(self.results)))

    @property
    def summary(self):
        return json.loads((self.results / "summary.json").read_bytes())

    def _walk(self, trials, compute):
        self.compute = compute or ScriptedCompute()
        self._executor = Executor(self.store, self.compute)

        async def everything():
            return await asyncio.gather(*(walk(trial, Runner(self.store, self._executor.provide)) for trial in trials))

        results = asyncio.run(everything())
        self.computed = Counter(self._executor.computed.values())
        return results


def hamo(*arguments, status=0):
    """Run the command in this process, and return all that it prints."""
    with (
        mock.patch("sys.argv", ["hamo", *map(str, arguments)]),
        redirect_stdout(printed := io.StringIO()),
        redirect_stderr(printed),
        pytest.raises(SystemExit) as ending,
    ):
        main()
    assert ending.value.code == status, printed.getvalue()
    return printed.getvalue()
