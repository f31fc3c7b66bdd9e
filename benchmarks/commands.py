"""Times the `hamo` commands on a small input and on one that is ten times as large.

python benchmarks/commands.py [--scales 1 10]

The runs are real. The study that is reported on and the store's steps are made up, and the trajectories are
ScienceWorld's gold paths.
"""

import argparse
import asyncio
import json
import random
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from report import make_study
from rich.console import Console
from rich.table import Table
from timing import HAMO, timed

from hamo.envs.scienceworld import ScienceWorldSettings
from hamo.rollout.world import World
from hamo.steps.builtin import Evaluate
from hamo.store.store import Store
from hamo.sweep.folders import STORE

KINDS = ("boil", "find-plant", "use-thermometer", "test-conductivity", "lifespan-longest-lived")


def make_store(folder: Path, steps: int) -> None:
    (store := Store(folder / STORE)).prepare()
    rng = random.Random(0)
    for _ in range(steps):
        store.put(Evaluate.kind, rng.randbytes(32).hex(), rng.randbytes(10_000))


def make_recordings(file: Path, count: int) -> None:
    async def records(world: World) -> list[dict[str, object]]:
        lists, found = [await world.tasks(kind, "train") for kind in KINDS], []
        for task in (lists[n % len(KINDS)][n // len(KINDS) % len(lists[n % len(KINDS)])] for n in range(count)):
            play = await world.expert(task)
            texts = [play.opening.goal, *(t for e in play.exchanges for t in (e.action, e.outcome.observation))]
            messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts[:-1])]
            found.append({"task": task.kind, "variation": int(task.id.rpartition("/")[2]), "messages": messages})
        return found

    with closing(World(ScienceWorldSettings().environment())) as world:
        file.write_text(json.dumps(asyncio.run(records(world))))


def commands(scale: int, folder: Path) -> Iterator[tuple[str, str]]:
    """What each does at a scale of 1, and its arguments for use in `folder`."""
    make_study(folder / "study" / "large", arms=4 * scale, tasks=40)
    make_store(folder / "store", 5000 * scale)
    make_recordings(folder / "experts.json", 10 * scale)
    shared = f"run smoke method=base eval.temperature=0 seeds={8 * scale}"
    yield "--help", "--help"
    yield "doctor smoke", "doctor smoke"
    yield "data fetch smoke, all present", "data fetch smoke"
    yield "plan ablations, 3 seeds", f"plan ablations seeds={3 * scale}"
    yield "run, 8 trials of base", shared
    yield "the same run, finished", shared
    yield "status, 20 trials", "status large --out study"
    yield "report, 20 trials and 9,600 episodes", "report large --out study"
    yield "report on their scores.csv", "report study/large/scores.csv --out table"
    yield "store verify, 5,000 steps of 10 kB", "store verify --out store"
    yield "store clean, the same", "store clean --out store"
    yield "data check, 10 trajectories", "data check experts.json --env scienceworld"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scales", nargs="*", type=int, default=[1, 10])
    scales, rows = parser.parse_args().scales, {}
    for scale in scales:
        with tempfile.TemporaryDirectory() as name:
            for label, arguments in commands(scale, Path(name)):
                rows.setdefault(label, []).append(timed(HAMO, *arguments.split(), folder=Path(name)))
    table = Table("Seconds", *(f"{scale}x" for scale in scales), "Growth")
    for label, seconds in rows.items():
        table.add_row(label, *(f"{each:.2f}" for each in seconds), f"{seconds[-1] / seconds[0]:.1f}x")
    Console().print(table)


if __name__ == "__main__":
    main()
