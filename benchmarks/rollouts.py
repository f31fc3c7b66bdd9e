"""Times ScienceWorld beside its stock wrapper, and hamo's episodes beside lock-step batches on the same engine.

python benchmarks/rollouts.py simulator
python benchmarks/rollouts.py episodes [--episodes 24] [KEY=VALUE ...]
"""

import argparse
import asyncio
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil
from stock import Stock, in_lock_step, independently

from hamo.core.records import Adapter, Backbone, Checkpoint, Episode, Served
from hamo.envs.scienceworld import KINDS, ScienceWorldSettings
from hamo.methods.prompting import chat_agent, demonstrations
from hamo.rollout.episode import Rollout
from hamo.rollout.renderer import load_renderer
from hamo.rollout.world import World
from hamo.runtime.actors import prepare_process
from hamo.steps.settings import Settings
from hamo.sweep.checkpoints import download
from hamo.sweep.study import expand_study
from hamo.training.settings import TrainJob

STEPS = 20  # of each gold path
AT_ONCE = 8


def simulator() -> None:
    """Each side plays one test variation of every task type to warm up, and is timed on another."""
    environment, found = ScienceWorldSettings().environment(), {}
    with closing(environment.start()) as guide:
        rounds = [[guide.tasks(kind, "test")[number] for kind in KINDS] for number in range(2)]
        paths = {task: guide.expert(task)[:STEPS] for tasks in rounds for task in tasks}
    for name, side in {"hamo": environment, "stock": Stock("easy")}.items():
        with closing(side.start()) as playing:
            for tasks in rounds:
                starts = steps = 0.0
                for task in tasks:
                    before = time.perf_counter()
                    playing.reset(task)
                    between = time.perf_counter()
                    for action in paths[task]:
                        playing.step(action)
                    starts, steps = starts + between - before, steps + time.perf_counter() - between
            megabytes = psutil.Process(playing.process.pid).memory_info().rss / 1e6
        found[name] = 1e3 * steps / sum(len(paths[task]) for task in tasks), 1e3 * starts / len(tasks), megabytes
    for what, ours, stock in zip(("ms a step", "ms a start", "MB"), *found.values(), strict=True):
        print(f"{what}: hamo {ours:.1f}, stock {stock:.1f}, {stock / ours:.1f} times")


def distinct_tokens(episodes: Sequence[Episode]) -> int:
    """Prompt tokens, with those counted once that several episodes begin with."""
    from hamo.rollout.backbone import shared_length

    segments = sorted((segment for episode in episodes for segment in episode.segments), key=lambda s: s.tokens)
    starts = [0, *(shared_length(a.tokens, b.tokens) for a, b in pairwise(segments))]
    return sum(segment.mask[start:].count(False) for segment, start in zip(segments, starts, strict=True))


async def rollouts_of(settings: Settings, count: int, folder: Path) -> list[Rollout]:
    """An adapter is trained briefly first, so that replies and episodes vary in length as an agent's do."""
    from hamo.training.loop import Trainer

    environment, path = settings.scienceworld.environment(), str(download("model", settings.model))
    backbone = Backbone(Checkpoint(settings.model, path, ""), settings.running(on_gpu=False)[1])
    with closing(World(environment)) as world:
        train = [await world.tasks(kind, "train") for kind in settings.scienceworld.kinds()]
        test = [await world.tasks(kind, "test") for kind in settings.scienceworld.kinds()]
        experts = [await world.expert(task) for tasks in train for task in tasks[:4]]
    examples = tuple(map(load_renderer(path).segment, demonstrations(experts, settings)))
    job = TrainJob(backbone, None, examples, settings.lora, replace(settings.train, batch_size=1), 0)
    with ThreadPoolExecutor(1) as thread:  # its OpenMP threads end with it, and so do not slow the engine's
        thread.submit(lambda: Trainer(backbone).train(job, folder)).result()
    agent, served = (
        chat_agent(settings, "scienceworld", Adapter("trained", str(folder))),
        Served(backbone, "transformers", 8192),
    )
    tasks = [task for row in zip(*test, strict=False) for task in row][:count]
    decoding, turns = settings.eval.decoding, settings.eval.max_turns
    return [Rollout(environment, task, agent, served, decoding, turns, seed) for seed, task in enumerate(tasks)]


async def episodes(count: int, overrides: Sequence[str]) -> None:
    prepare_process(len(psutil.Process().cpu_affinity()), gpu=False)
    from hamo.rollout.engines.transformers import TransformersEngine

    settings = (
        expand_study(str(Path(__file__).with_name("study.yaml")), ["eval.max_turns=15", *overrides]).arms[0].settings
    )
    with tempfile.TemporaryDirectory() as folder:
        rollouts, rates = await rollouts_of(settings, count, Path(folder)), []
        ways: dict[str, Any] = {
            "hamo": (independently, rollouts[0].environment),
            "lock-step with stock wrappers": (in_lock_step, Stock("easy")),
            "lock-step with hamo's simulators": (in_lock_step, rollouts[0].environment),
        }
        for name, (play, environment) in ways.items():
            engine, worlds = TransformersEngine(rollouts[0].served), [World(environment) for _ in range(AT_ONCE)]
            await asyncio.gather(*(world.reset(rollouts[0].task) for world in worlds))
            started = time.perf_counter()
            played = await play(rollouts, worlds, engine.generate)
            rates.append((turns := sum(len(episode.turns) for episode in played)) / (time.perf_counter() - started))
            encoded = sum(episode.usage.encoded for episode in played) / distinct_tokens(played)
            print(
                f"{name}: {turns} turns, {rates[-1]:.1f} a second (hamo is {rates[0] / rates[-1]:.2f} times that), "
                f"{encoded:.3f} tokens encoded per distinct token",
                flush=True,
            )
            for each in (engine, *worlds):
                each.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["simulator", "episodes"])
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--episodes", type=int, default=24)
    arguments = parser.parse_intermixed_args()
    simulator() if arguments.part == "simulator" else asyncio.run(episodes(arguments.episodes, arguments.overrides))


if __name__ == "__main__":
    main()
