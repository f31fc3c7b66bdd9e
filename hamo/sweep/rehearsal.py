"""The last part of `hamo doctor --cluster`: a study's hardest training and some episodes, on its real workers."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import ray

from hamo.core.errors import MethodError
from hamo.core.keys import generator
from hamo.core.records import Adapter, Dialogue, Segment, Trajectory
from hamo.memory.cards import Card, list_actions
from hamo.methods import METHODS
from hamo.methods.prompting import chat_agent
from hamo.rollout.episode import Rollout
from hamo.rollout.renderer import load_renderer
from hamo.runtime.actors import Actor, spawn
from hamo.runtime.census import COUNT_S, Census, study_name
from hamo.runtime.compute import RayCompute
from hamo.runtime.resources import Effort, Terms
from hamo.steps.runner import Executor, Runner
from hamo.steps.sections.roles import RoleSettings
from hamo.steps.settings import Settings
from hamo.steps.steps import Steps
from hamo.steps.stream import list_stages, list_tasks
from hamo.store.store import Store
from hamo.sweep.rates import Rates, measure
from hamo.sweep.trial import Trial
from hamo.training.examples import fit
from hamo.training.settings import TrainJob

UPDATES = 2
TURNS = 10
CANDIDATES = 32  # the longest in characters, among which is the longest in tokens

Say = Callable[..., object]  # a check's title, what it found, and its state unless that is ok


def hardest(trials: Sequence[Trial]) -> list[Trial]:
    """For each backbone, the trial that asks most of it."""

    def load(trial: Trial) -> tuple[object, ...]:
        settings, method = trial.arm.settings, METHODS[trial.arm.settings.method]
        return (
            method.trains(settings),
            settings.train.max_tokens,
            settings.lora.rank,
            len(settings.stream),
            len(method.roles),
        )

    return list({trial.models.backbone: trial for trial in sorted(trials, key=load)}.values())


class Placard(Actor):
    """Stands where a study's coordinator would, so that running studies make room."""

    def __init__(self) -> None:
        self._demand: tuple[int, ...] = (0, 1, 0)

    async def post(self, demand: tuple[int, ...]) -> None:
        self._demand = demand

    async def demand(self) -> tuple[int, ...]:
        return self._demand


class Rehearsal:
    """It stores the experts, which the study needs anyway, and the rates. Its adapters are removed."""

    def __init__(self, trial: Trial, store: Store, terms: Terms, say: Say) -> None:
        self._trial, self._store, self._terms, self._say = trial, store, terms, say
        self._settings, self._served = trial.arm.settings, trial.models.backbone
        self._compute = RayCompute(store, terms)
        self._runner = Runner(store, Executor(store, self._compute).provide)
        self._steps = Steps(self._runner, self._settings, trial.models, trial.seed, 1)
        self._made: list[str] = []

    async def run(self) -> None:
        census = Census(self._compute.scheduler, self._terms, name := study_name())
        placard = spawn(Placard, node=ray.get_runtime_context().get_node_id(), name=name)
        counting = asyncio.gather(census.keep(), self._keep_posted(census, placard))
        try:
            await self._rehearse()
        finally:
            counting.cancel()
            await asyncio.gather(counting, return_exceptions=True)
            ray.kill(placard)
            await self._compute.scheduler.close()
            for digest in self._made:
                self._store.remove_folder(digest)

    async def _keep_posted(self, census: Census, placard: Any) -> None:
        told: set[str] = set()
        while True:
            placard.post.remote(tuple(census.demand()))
            for note in set(census.notes.values()) - told:
                told.add(note)
                self._say("devices", note, "note")
            await asyncio.sleep(COUNT_S)

    async def _rehearse(self) -> None:
        started, adapter, cold = time.monotonic(), None, Effort()
        if METHODS[self._settings.method].trains(self._settings):
            longest, typical = await self._examples()
            adapter = await self._train([longest])
            self._say(
                "training", f"{self._settings.model} trains on the longest example, of {len(longest.tokens):,} tokens"
            )
            cold = self._compute.effort()
            await self._train(typical)
            found = await self._compute.agreement(self._served, adapter.digest)
            gaps = f"{found.error:.2g} from the trainer's, and the adapter's whole effect is {found.effect:.2g}"
            self._say("serving", f"{self._served.engine}'s log-probabilities are {gaps}")
        await self._play(None, turns=1)  # starts the simulators
        warm = self._compute.effort()
        seconds = warm.seconds | {"train": cold.seconds.get("train", 0)}
        tokens = warm.tokens | {"tokens_trained": cold.tokens.get("tokens_trained", 0)}
        self._say("episodes", f"{await self._play(adapter, TURNS)} were played")

        alone = replace(self._settings, cards=replace(self._settings.cards, model=None), roles=RoleSettings())
        gpus, wall = self._terms.hardware.gpus, time.monotonic() - started
        measure(self._store, [alone], gpus, wall, self._compute.effort(), replace(warm, seconds=seconds, tokens=tokens))
        self._say("rates", Rates(self._store, gpus > 0, self._terms.resources).of(alone).basis)

    async def _examples(self) -> tuple[Segment, list[Segment]]:
        """The longest, and enough others for the updates."""
        if not METHODS[self._settings.method].imitates(self._settings):
            # It trains on its own episodes, of which there are none yet. This one is as long as they can be.
            length = min(self._settings.train.max_tokens, self._served.context)
            tokens = generator("rehearsal").choices(range(100), k=length)
            own = Segment(tuple(tokens), tuple(at % 4 == 3 for at in range(length)))
            return own, [own]
        stages = await list_stages(self._runner, self._settings, self._trial.seed)
        experts = await asyncio.gather(*(self._steps.experts(stage.domain, stage.tasks) for stage in stages))
        dialogues = [_with_full_cards(trajectory, self._settings) for stage in experts for trajectory in stage]
        renderer, train = load_renderer(self._served.backbone.checkpoint.path), self._settings.train

        def fitted(chosen: Sequence[Dialogue]) -> list[Segment]:
            if examples := [e for dialogue in chosen if (e := fit(renderer.segment(dialogue), train.max_tokens))]:
                return examples
            raise MethodError(f"No example reaches its first action in {train.max_tokens} tokens.")

        longest = sorted(dialogues, key=lambda dialogue: sum(len(m.content) for m in dialogue))[-CANDIDATES:]
        typical = generator("rehearsal").choices(dialogues, k=UPDATES * train.batch_size)
        return max(fitted(longest), key=lambda example: len(example.tokens)), fitted(typical)

    async def _train(self, examples: Sequence[Segment]) -> Adapter:
        settings = self._settings
        train = replace(settings.train, steps=UPDATES)
        job = TrainJob(self._served.backbone, None, tuple(examples), settings.lora, train, seed=0)
        digest, _ = await self._compute.train(job, self._store)
        self._made.append(digest)
        return self._steps.adapter(digest)

    async def _play(self, adapter: Adapter | None, turns: int) -> int:
        """As many episodes as one engine takes. They are of training tasks, and their scores are dropped."""
        settings, rollouts = self._settings, []
        most = self._terms.resources.most_episodes(self._terms.hardware.gpus > 0) // len(settings.stream)
        for domain in settings.stream:
            environment, agent = settings.domain(domain).environment(), chat_agent(settings, domain, adapter)
            limits = settings.eval.decoding, min(turns, settings.eval.max_turns)
            tasks = (await list_tasks(self._runner, settings, domain, "train"))[: max(most, 1)]
            rollouts += [Rollout(environment, task, agent, self._served, *limits, turns) for task in tasks]
        return len(await asyncio.gather(*map(self._compute.play, rollouts)))


def _with_full_cards(trajectory: Trajectory, settings: Settings) -> Dialogue:
    """Writing the real cards would take too long, so these are as long as a card can be."""
    outline = " then" * settings.cards.max_tokens if settings.cards.outline == "llm" else list_actions(trajectory)
    shown = "cards" in METHODS[settings.method].roles and settings.conditioning != "none"
    cards = [Card.of(trajectory, outline)] * (settings.retrieval.k * shown)
    return chat_agent(settings, trajectory.domain, cards=cards).demonstration(trajectory)
