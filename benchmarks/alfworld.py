"""Times ALFWorld beside its stock environment, and watches one process's memory. Games come from ALFWORLD_DATA.

python benchmarks/alfworld.py [--games-per-type 3] [--episodes 500]
"""

import argparse
import contextlib
import io
import sys
import time
from collections import Counter
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from hamo.core.records import Task
from hamo.envs.alfworld.games import FOLDERS, GAME_FILE, KINDS, ROOT
from hamo.envs.alfworld.settings import AlfworldSettings
from hamo.envs.alfworld.simulator import Alfworld


def stock_loader(folder: str, split: str = FOLDERS[0]) -> Any:
    from alfworld.agents.environment import get_environment

    config = {
        "env": {
            "goal_desc_human_anns_prob": 0,
            "task_types": range(1, 7),
            "domain_randomization": False,
            "expert_type": "handcoded",
        },
        "dataset": {"data_path": f"{folder}/{ROOT}/{split}", "num_train_games": 0},
        "general": {"training_method": "dqn"},
        "rl": {"training": {"max_nb_steps_per_episode": 1000}},
    }
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return get_environment("AlfredTWEnv")(config)


def stock_environment(loader: Any, folder: str, task: Task) -> Any:
    """`AlfredTWEnv` with a batch of one and no expert. It plays in this process, and loads its game at `reset`."""
    loader.game_files = [str(Path(folder, ROOT, task.id.partition("/")[2], GAME_FILE))]
    return loader.init_env(batch_size=1)


def speeds(environment: Alfworld, games_per_type: int) -> dict[str, tuple[float, float]]:
    """CPU seconds per load and per step, as (stock, ours). Ours counts both processes. No load repeats the last."""
    spent: Counter[tuple[str, str]] = Counter()
    with contextlib.closing(environment.start()) as simulator:

        def clock() -> float:
            return time.process_time() + sum(simulator.process.child.cpu_times()[:2])

        @contextlib.contextmanager
        def timed(work: str, side: str) -> Iterator[None]:
            start = clock()
            yield
            spent[work, side] += clock() - start

        tasks = [task for kind in KINDS for task in simulator.tasks(kind, "train")[:games_per_type]]
        plays = {task: simulator.expert(task) for task in tasks}
        loader = stock_loader(environment.folder)
        for task, actions in plays.items():
            stock = stock_environment(loader, environment.folder, task)
            with timed("load", "stock"):
                stock.reset()
            with timed("load", "ours"):
                simulator.reset(task)
            with timed("step", "stock"):
                expected = [stock.step([action])[0][0] for action in actions]
            with timed("step", "ours"):
                observed = [simulator.step(action).observation for action in actions]
            assert observed == expected
    counts = {"load": len(plays), "step": sum(map(len, plays.values()))}
    return {work: (spent[work, "stock"] / count, spent[work, "ours"] / count) for work, count in counts.items()}


def memory(environment: Alfworld, episodes: int) -> list[float]:
    """Resident megabytes after each episode of five steps, in one process that cycles through the training games."""
    sizes, children = [], set()
    with contextlib.closing(environment.start()) as simulator:
        tasks = [task for kind in KINDS for task in simulator.tasks(kind, "train")]
        for task in islice(cycle(tasks), episodes):
            for listed in simulator.reset(task).observation.split(" a ")[-5:]:
                simulator.step("go to " + " ".join(listed.split()[:2]).rstrip(",."))
            sizes.append(simulator.process.child.memory_info().rss / 2**20)
            children.add(simulator.process.child.pid)
    assert len(children) <= 1, "the process was recycled"
    return sizes


def main() -> None:
    # With its folder on the path, this file would be imported as the alfworld package.
    sys.path = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games-per-type", type=int, default=3)
    parser.add_argument("--episodes", type=int, default=500)
    arguments = parser.parse_args()
    environment = AlfworldSettings().environment()
    for work, (stock, ours) in speeds(environment, arguments.games_per_type).items():
        print(f"{work}: stock {stock * 1000:.1f} ms, ours {ours * 1000:.1f} ms, {stock / ours:.1f} times as fast")
    sizes = memory(environment, arguments.episodes)
    for end in range(100, len(sizes) + 1, 100):
        print(f"episodes {end - 99}-{end}: at most {max(sizes[end - 100 : end]):.0f} MB")


if __name__ == "__main__":
    main()
