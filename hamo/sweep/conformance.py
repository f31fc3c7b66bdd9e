"""`hamo check`: what every environment owes to the rest of the system. It needs no model and no Ray."""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from more_itertools import interleave_longest

from hamo.core.errors import HamoError, InputError
from hamo.core.protocols import EnvironmentSettings, Simulator
from hamo.core.records import Ending, Split, Task
from hamo.envs.plays import Play, list_all, play, replay
from hamo.envs.plugin import Listing, PluginSection, listing_faults, outcome_lacks
from hamo.rollout.parsing import parse_action, verbs_of
from hamo.steps.settings import Settings
from hamo.sweep.domains import with_domains
from hamo.sweep.file import sweep_of
from hamo.sweep.plugins import with_plugins
from hamo.sweep.schema import build

TASKS = 12
NONSENSE = ("", "do nothing", "{0} %s \\ é\n\n'\"", "zzz " * 100)


@dataclass
class Conformance:
    """`listed` counts each split's tasks. An environment without an `expert` is played with its action list."""

    name: str
    faults: list[str] = field(default_factory=list)
    listed: dict[Split, int] = field(default_factory=dict)
    played: int = 0
    expert: bool = False

    def __str__(self) -> str:
        if self.faults:
            return "\n".join([f"{self.name} is not fit for a study:", *(f"  {fault}" for fault in self.faults)])
        counts = ", ".join(f"{count:,} {split}" for split, count in self.listed.items())
        how = "by its expert" if self.expert else "without an expert, which methods that imitate need"
        return f"{self.name} passes. It has {counts} tasks, of which {self.played} were played {how}."


def check_environment(environment: str | os.PathLike[str], *overrides: str, tasks: int = TASKS) -> Conformance:
    """Plays so many training tasks of an environment, named as in `stream`. Overrides are `KEY=VALUE`.

    Raises `InputError` if it cannot be loaded.
    """
    sweep = sweep_of({"stream": os.fspath(environment)}, overrides, Path("check"), plugins=True)
    settings = with_domains(with_plugins(build(Settings, sweep.values), sweep.plugins.values(), sweep.values))
    return conformance(next(iter(settings.environments().values())), tasks)


def conformance(section: EnvironmentSettings, tasks: int = TASKS) -> Conformance:
    if not isinstance(section, PluginSection):  # whose own check is among those below
        section.check()
    environment = section.environment()
    found = Conformance(environment.name, expert=_has_expert(section))
    try:
        with closing(environment.start()) as one, closing(environment.start()) as other:
            for fault in _faults(section, one, other, max(tasks, 2), found):
                found.faults.append(fault)
    except HamoError as error:
        found.faults.append(str(error))
    found.faults = list(dict.fromkeys(found.faults))
    return found


def _has_expert(section: EnvironmentSettings) -> bool:
    try:
        section.check_experts()
    except InputError:
        return False
    return not section.trajectories


def _faults(
    section: EnvironmentSettings, one: Simulator, other: Simulator, most: int, found: Conformance
) -> Iterator[str]:
    kinds, (rules, actions) = section.kinds(), section.briefing()
    listing = list_all(one, kinds)
    found.listed = {split: len(listing[split]) for split in get_args(Split)}
    yield from listing_faults(listing)
    if any(not task.id.startswith(f"{found.name}/") for tasks in listing.values() for task in tasks):
        yield f"A task's id does not begin with {found.name}/."
    if list_all(other, kinds) != listing:
        yield "It is not deterministic: two simulators list other tasks, or in another order."
    if ("{actions}" in rules) != bool(actions):
        yield "The rules must have `{actions}` if there is an action list, and only then."
    if found.faults:
        return

    def attempt(simulator: Simulator, task: Task) -> Play:
        return play(simulator, task, simulator.expert(task) if found.expert else [*actions, *NONSENSE])

    chosen = list(interleave_longest(*(one.tasks(kind, "train") for kind in kinds)))[:most]
    plays, found.played = [attempt(one, task) for task in chosen], len(chosen)
    yield from _first(_unsound(each, verbs_of(actions), found.expert) for each in plays)
    if task := _differing(plays, (attempt(other, task) for task in chosen)):
        yield f"It is not deterministic, or simulators share state: two of them play {task} differently."
        return
    if task := _differing(plays[::-1], (replay(other, each) for each in plays[::-1])):
        yield f"An episode leaves state behind: {task} goes differently after other episodes."
        return
    if task := _entangled(plays[0], plays[-1], one, other):
        yield f"Simulators share state: {task} goes differently while another episode is played."
        return
    yield from _first(_after_nonsense(one, each, bool(actions)) for each in plays)
    if isinstance(section, PluginSection) and not found.faults:
        yield from _elsewhere(section, listing, plays, found.expert)


def _first(faults: Iterable[str | None]) -> list[str]:
    """One task stands for all that have such a fault."""
    return [fault] if (fault := next(filter(None, faults), None)) else []


def _unsound(played: Play, verbs: Sequence[str], by_expert: bool) -> str | None:
    opening, task = played.opening, played.opening.task.id
    if not opening.goal.strip() or opening.score >= 100:
        return f"{task} must open with a goal, and with a score below 100."
    for action, outcome in played.steps:
        if wanted := outcome_lacks(outcome):
            return f"{task}: {action!r} is answered with {outcome}, which needs {wanted}."
        if by_expert and verbs and verbs_of([action])[0] not in verbs:
            return f"{task}: the expert's {action!r} begins with no verb of the action list."
        if by_expert and (read := parse_action(action, verbs)) != action:
            return f"{task}: a model that replies with the expert's {action!r} is taken to mean {read!r}."
    if by_expert and not (played.steps and played.steps[-1][1].ending == Ending.SUCCESS):
        return f"The expert does not win {task}: its last outcome must be Ending.SUCCESS, with a score of 100."
    return None


def _differing(plays: Sequence[Play], again: Iterable[Play]) -> str | None:
    return next((first.opening.task.id for first, second in zip(plays, again, strict=True) if first != second), None)


def _entangled(first: Play, second: Play, one: Simulator, other: Simulator) -> str | None:
    """Two episodes turn by turn, and then on two threads, as workers play them."""
    pairs = (other, first), (one, second)
    for simulator, played in pairs:
        simulator.reset(played.opening.task)
    turns = ([(simulator, played, *step) for step in played.steps] for simulator, played in pairs)
    for simulator, played, action, outcome in interleave_longest(*turns):
        if simulator.step(action) != outcome:
            return played.opening.task.id
    with ThreadPoolExecutor(2) as threads:
        return _differing((first, second), threads.map(replay, (one, other), (first, second)))


def _after_nonsense(simulator: Simulator, played: Play, listed: bool) -> str | None:
    replay(simulator, played)
    idle = play(simulator, task := played.opening.task, NONSENSE * 2)
    if idle.opening != played.opening:
        return f"An episode leaves state behind: {task.id} opens differently the second time."
    for action, outcome in idle.steps:
        if outcome.score > idle.opening.score:
            return f"{task.id}: the nonsense {action[:20]!r} raises the score to {outcome.score:g}."
        if listed and outcome.valid:
            return f"{task.id}: the nonsense {action[:20]!r} must be answered with valid=False."
    return None


def _elsewhere(section: PluginSection, listing: Listing, plays: Sequence[Play], by_expert: bool) -> Iterator[str]:
    """Python orders sets and hashes text in another way in each process."""
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    done = subprocess.run(
        [sys.executable, "-P", "-m", "hamo.envs.plays"],
        input=pickle.dumps((section.environment(), section.kinds(), listing, plays, by_expert)),
        capture_output=True,
        env=os.environ | {"PYTHONHASHSEED": seed},
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        yield f"It is not the same in another process: {said} Look for hash(), the order of a set, or global state."
