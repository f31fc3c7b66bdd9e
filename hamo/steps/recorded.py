"""A domain's experts from trajectory files: identified, filtered, sampled, and only then replayed.

Every record ends up counted in a `Report`. Steps are keyed by a record's content, never by its file.
"""

import asyncio
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from weakref import WeakKeyDictionary

from hamo.core.errors import InputError
from hamo.core.keys import derive_seed
from hamo.core.protocols import Environment
from hamo.core.records import Match, Recording, Task, Trajectory, task_of
from hamo.envs.folders import data_home, named_file
from hamo.envs.record_files import Contents
from hamo.envs.recordings import read_recordings
from hamo.rollout.reenactment import Reenactment
from hamo.steps.builtin import ListTasks
from hamo.steps.runner import Runner
from hamo.steps.settings import Settings
from hamo.steps.step import Compute, Step
from hamo.store.store import Store

CHUNK = 64  # recordings per stored identification


@dataclass(frozen=True)
class Identify(Step[list[Match | str]]):
    """Each recording's task, or the reason why it has none."""

    kind, version, output = "identify", 1, list[Match | str]
    environment: Environment
    recordings: tuple[Recording, ...]

    async def compute(self, compute: Compute, store: Store) -> list[Match | str]:
        return await asyncio.gather(*(compute.identify(self.environment, each) for each in self.recordings))


@dataclass(frozen=True)
class Reenact(Step[Reenactment]):
    kind, version, output = "reenact", 1, Reenactment
    environment: Environment
    task: Task
    recording: Recording

    async def compute(self, compute: Compute, store: Store) -> Reenactment:
        return await compute.reenact(self.environment, self.task, self.recording)


@dataclass(frozen=True)
class Problem:
    """A record that cannot be trained on. `position` counts `unit`s from 1."""

    file: str
    unit: str
    position: int
    reason: str

    def __str__(self) -> str:
        return f"{self.file}, {self.unit} {self.position}: {self.reason}"


@dataclass(frozen=True)
class Entry:
    file: str
    unit: str
    position: int
    recording: Recording

    def problem(self, reason: str) -> Problem:
        return Problem(self.file, self.unit, self.position, reason)


@dataclass
class Report:
    """What became of the records: each is in `kept`, in one count of `set_aside`, or among the `problems`."""

    records: int = 0
    kept: int = 0
    set_aside: dict[str, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    compared: int = 0
    matched: int = 0
    translated: int = 0
    translation: tuple[str, str] | None = None  # an example
    partial: int = 0  # kept with a score below 100
    unlearned: int = 0  # kept actions marked `loss: false`
    thoughts: int = 0  # trained on

    def put_aside(self, why: str) -> None:
        self.set_aside[why] = self.set_aside.get(why, 0) + 1

    def observe(self, played: Reenactment) -> None:
        self.compared += played.compared
        self.matched += played.compared - len(played.differing)
        self.translated += len(played.translated)
        self.translation = self.translation or next(iter(played.translated), None)

    def admits(self, entry: Entry, played: Reenactment) -> bool:
        """Count a replay, and say whether it may be trained on."""
        self.observe(played)
        if fault := played.fault(entry.recording):
            self.problems.append(entry.problem(fault))
            return False
        self.kept += 1
        self.partial += not played.trajectory.won
        self.unlearned += sum(not turn.learned for turn in entry.recording.turns)
        return True


@dataclass(frozen=True)
class Recorded:
    """Replayed trajectories by their task. Recordings that differ only in a WebShop budget share a task."""

    experts: Mapping[Task, Sequence[Trajectory]]
    report: Report


def locate(name: str) -> str:
    """The absolute path of a file in the working folder, or else among the fetched trajectories."""
    if not os.path.exists(path := named_file(name)):  # noqa: PTH110
        where = "" if path == Path(name) else f" in the working folder or in {data_home() / 'trajectories'}"
        raise InputError(
            f"There is no trajectory file {name}{where}. Correct the path, or get ETO's with `hamo data fetch ENV`."
        )
    return str(path.resolve())


def read_entries(files: Iterable[str]) -> tuple[list[Entry], list[Problem]]:
    """The good and the bad records of located files. A file without a good one is an `InputError`."""
    entries, problems = [], []
    for file in files:
        status = Path(locate(file)).stat()
        contents = _contents(file, status.st_mtime_ns, status.st_size)
        bad = [Problem(file, contents.unit, position, reason) for position, reason in contents.bad.items()]
        if not contents.records:
            raise InputError(f"None of the {len(bad)} records is a trajectory. The first is {bad[0]}.")
        entries += [Entry(file, contents.unit, position, found) for position, found in contents.records.items()]
        problems += bad
    return entries, problems


@lru_cache(32)
def _contents(file: str, modified: int, size: int) -> Contents[Recording]:
    return read_recordings(file)


_gathered: WeakKeyDictionary[Runner, dict[object, Recorded]] = WeakKeyDictionary()


async def recorded_experts(runner: Runner, settings: Settings, domain: str) -> Recorded:
    """The experts in a domain's located files. They depend on neither the seed nor the method."""
    known, key = _gathered.setdefault(runner, {}), (settings.domain(domain), settings.data)
    if key not in known:
        known[key] = await _gather(runner, settings, domain)
    return known[key]


async def _gather(runner: Runner, settings: Settings, domain: str) -> Recorded:
    section = settings.domain(domain)
    environment, kinds = section.environment(), section.kinds()
    entries, bad = read_entries(section.trajectories)
    report = Report(records=len(entries) + len(bad), problems=bad)

    bare = [_without_thoughts(entry.recording) for entry in entries]
    chunks = await runner.run([Identify(environment, tuple(bare[i : i + CHUNK])) for i in range(0, len(bare), CHUNK)])
    listed = None
    if section.splits != "disjoint":
        lists = await runner.run([ListTasks(environment, kind, "train") for kind in kinds])
        listed = {task.id for tasks in lists for task in tasks}

    eligible: dict[Task, list[tuple[Entry, Reenact]]] = defaultdict(list)
    for entry, recording, match in zip(entries, bare, (match for chunk in chunks for match in chunk), strict=True):
        if isinstance(match, str):
            report.problems.append(entry.problem(match))
        elif why := why_aside(match, kinds, listed):
            report.put_aside(why)
        else:
            task = Task(task_of(match.task.id), match.task.kind)
            eligible[task].append((entry, Reenact(environment, match.task, recording)))

    drawn = set(_draw(eligible, settings.data.train_per_task, settings.data.seed))
    for _ in (each for task in eligible.keys() - drawn for each in eligible[task]):
        report.put_aside("beyond data.train_per_task")
    chosen = [(task, take, *each) for task in sorted(drawn) for take, each in enumerate(eligible[task], 1)]
    plays = await runner.run([step for *_, step in chosen])
    experts: dict[Task, list[Trajectory]] = defaultdict(list)
    for (task, take, entry, _), played in zip(chosen, plays, strict=True):
        if report.admits(entry, played):
            turns = zip(played.trajectory.exchanges, entry.recording.turns, strict=False)
            exchanges = tuple(
                replace(e, thought=t.thought if settings.data.thoughts else "", learned=t.learned) for e, t in turns
            )
            experts[task].append(replace(played.trajectory, exchanges=exchanges, take=take))
            report.thoughts += sum(bool(exchange.thought) for exchange in exchanges)
    report.problems.sort(key=lambda problem: (problem.file, problem.position))
    return Recorded(dict(experts), report)


def why_aside(match: Match, kinds: Collection[str], listed: Collection[str] | None) -> str | None:
    """Why a sound record is not trained on. `listed` has the ids of a published training list."""
    if match.held_out:
        return f"removed as {match.held_out} tasks"
    if match.task.kind not in kinds:
        return "of task types not chosen"
    if listed is not None and task_of(match.task.id) not in listed:
        return "outside the published training list"
    return None


def _draw(tasks: Iterable[Task], limit: int | None, seed: int) -> Iterator[Task]:
    """Up to `limit` of each type. A task's rank is its own, so a larger sample contains every smaller one."""
    taken: dict[str, int] = defaultdict(int)
    for task in sorted(tasks, key=lambda task: derive_seed(seed, "sample", task.id)):
        taken[task.kind] += 1
        if limit is None or taken[task.kind] <= limit:
            yield task


def _without_thoughts(recording: Recording) -> Recording:
    """Thoughts change no replay, so arms with and without them share their steps."""
    return replace(recording, turns=tuple(replace(turn, thought="", learned=True) for turn in recording.turns))
