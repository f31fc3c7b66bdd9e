"""Plays of a simulator without a model, for comparing. As a program, it repeats those on its standard input."""

import pickle
import sys
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import get_args

from hamo.core.protocols import Environment, Simulator
from hamo.core.records import Opening, Outcome, Split, Task
from hamo.envs.plugin import Listing


@dataclass(frozen=True)
class Play:
    opening: Opening
    steps: tuple[tuple[str, Outcome], ...]


def list_all(simulator: Simulator, kinds: Sequence[str]) -> Listing:
    return {split: [task for kind in kinds for task in simulator.tasks(kind, split)] for split in get_args(Split)}


def play(simulator: Simulator, task: Task, actions: Iterable[str]) -> Play:
    opening, steps = simulator.reset(task), []
    for action in actions:
        steps.append((action, outcome := simulator.step(action)))
        if outcome.ending:
            break
    return Play(opening, tuple(steps))


def replay(simulator: Simulator, played: Play) -> Play:
    return play(simulator, played.opening.task, [action for action, _ in played.steps])


def _difference(
    environment: Environment, kinds: Sequence[str], listing: Listing, plays: Sequence[Play], by_expert: bool
) -> str | None:
    with closing(environment.start()) as simulator:
        if list_all(simulator, kinds) != listing:
            return "it lists other tasks, or in another order."
        for played in plays:
            task = played.opening.task
            again = play(simulator, task, simulator.expert(task)) if by_expert else replay(simulator, played)
            if (again.opening, again.steps) != (played.opening, played.steps):
                return f"{task.id} goes differently."
    return None


if __name__ == "__main__":
    sys.exit(_difference(*pickle.load(sys.stdin.buffer)))
