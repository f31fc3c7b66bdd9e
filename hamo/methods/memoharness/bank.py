"""The experience bank: an entry per case and round, the patterns above them, and the harnesses tried."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from statistics import fmean

import numpy as np

from hamo.core.records import Ending, Episode, ScoringRule, Task, task_of
from hamo.memory.retrieval import DECIMALS, Vectors
from hamo.methods.clipping import clip_line, size
from hamo.methods.memoharness.diagnosis import Diagnosis, diagnose
from hamo.methods.memoharness.harness import Changes, Harness
from hamo.steps.sections.memoharness import Dimension

RECENT = 5  # rewards in a case's mean and trend
STEP = 0.05  # the mean step between them that makes a trend
SOLUTION = 2000  # bytes of a demonstration's steps


@dataclass(frozen=True)
class Case:
    """What a task shows before its first action. `task.kind` is its cluster."""

    task: Task
    environment: str
    goal: str
    observation: str
    vector: Vectors = field(compare=False, repr=False)

    @cached_property
    def complexity(self) -> float:
        return min(1, len(self.goal.split()) / 50)

    def affinity(self, other: Case) -> float:
        """The features' share of the richer similarity, without the terms that are equal for all cases."""
        same = self.environment == other.environment
        return 3 * same + (same and self.task.kind == other.task.kind) + 1 - abs(self.complexity - other.complexity)


@dataclass(frozen=True)
class Entry:
    """`changes` are from the harness that last played the case. Of the play it keeps what prompts can show."""

    case: Case
    stage: int
    round: int
    harness: Harness
    changes: Changes
    reward: float
    tokens: int
    diagnosis: Diagnosis
    last_turns: str
    solution: str

    @property
    def success(self) -> bool:
        return self.diagnosis.success


@dataclass(frozen=True)
class Standing:
    """A case's statistics."""

    streak: int
    failures: Counter[Dimension]
    reward: float
    trend: str

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> Standing:
        streak = next((n for n, entry in enumerate(reversed(entries)) if entry.success), len(entries))
        rewards = [entry.reward for entry in entries[-RECENT:]]
        step = round((rewards[-1] - rewards[0]) / max(len(rewards) - 1, 1), DECIMALS)
        trend = "improving" if step > STEP else "degrading" if step < -STEP else "stable"
        failures = Counter(entry.diagnosis.dimension for entry in entries if entry.diagnosis.dimension)
        return cls(streak, failures, fmean(rewards), trend)


@dataclass(frozen=True)
class Pattern:
    """`rounds` are the first and the last in its `stage` that it draws on."""

    id: int
    environment: str
    stage: int
    rounds: tuple[int, int]
    dimension: Dimension
    description: str
    cases: tuple[str, ...]
    change: str
    effect: str


@dataclass(frozen=True)
class Candidate:
    """A harness with the results that it earned itself. `successes` is a share, and `tokens` a mean."""

    stage: int
    round: int
    harness: Harness
    reward: float
    successes: float
    tokens: float

    @classmethod
    def of(cls, stage: int, number: int, harness: Harness, episodes: Sequence[Episode], rule: ScoringRule) -> Candidate:
        reward = round(fmean(reward_of(episode, rule) for episode in episodes), DECIMALS)
        successes = fmean(episode.ending is Ending.SUCCESS for episode in episodes)
        return cls(stage, number, harness, reward, successes, fmean(episode.usage.total for episode in episodes))


def reward_of(episode: Episode, rule: ScoringRule) -> float:
    return episode.scores.under(rule) / 100


@dataclass(frozen=True)
class Bank:
    """Everything is in order of arrival. `fresh` counts the entries since the last distillation."""

    entries: tuple[Entry, ...] = ()
    patterns: tuple[Pattern, ...] = ()
    archive: tuple[Candidate, ...] = ()
    fresh: int = 0

    def entry(self, case: Case, played: Candidate, episode: Episode, rule: ScoringRule, verbs: Sequence[str]) -> Entry:
        diagnosis = diagnose(episode, verbs)
        before = self.histories[case.task.id][-1].harness if case.task.id in self.histories else Harness()
        # A shop repeats the goal on every page, where it would crowd out what is new.
        turns = [
            (turn.move.action or "", turn.outcome.observation.replace(case.goal, ""), turn.outcome.valid)
            for turn in episode.turns
            if turn.outcome
        ]
        last = " | ".join(f"{clip_line(action, 80)} -> {clip_line(answer, 100)}" for action, answer, _ in turns[-3:])
        steps = [(action, answer) for action, answer, valid in turns if valid]
        return Entry(
            case=case,
            stage=played.stage,
            round=played.round,
            harness=played.harness,
            changes=played.harness.changes_from(before),
            reward=reward_of(episode, rule),
            tokens=episode.usage.total,
            diagnosis=diagnosis,
            last_turns=last,
            solution=_solution(steps, verbs) if diagnosis.success else "",
        )

    def with_round(self, entries: Sequence[Entry], candidate: Candidate) -> Bank:
        archive = (*self.archive, candidate)
        return replace(self, entries=(*self.entries, *entries), archive=archive, fresh=self.fresh + len(entries))

    @cached_property
    def histories(self) -> dict[str, list[Entry]]:
        """Each case's entries, by its id."""
        found: dict[str, list[Entry]] = {}
        for entry in self.entries:
            found.setdefault(entry.case.task.id, []).append(entry)
        return found

    def rounds(self, case: Case) -> list[Entry]:
        """Its entries in the last stage that played it. A stage that comes again starts its streaks anew."""
        history = self.histories[case.task.id]
        return [entry for entry in history if entry.stage == history[-1].stage]

    def standing(self, case: Case) -> Standing:
        return Standing.of(self.rounds(case))

    def latest(self, most: int, wanted: Callable[[Entry], bool]) -> list[Entry]:
        """Newest first."""
        return list(islice(filter(wanted, reversed(self.entries)), most))

    def persistent(self, cases: Iterable[Case], streak: int) -> list[Case]:
        """Those of the cases that have failed so many times running, the longest streak first."""
        failing = (case for case in cases if self.standing(case).streak >= streak)
        return sorted(failing, key=lambda case: -self.standing(case).streak)

    def near(self, case: Case, features: bool) -> Neighbours:
        """Every other case, the nearest first. Ties go to the lower id."""
        if not self.entries:
            return Neighbours(())
        cases, vectors_ND = self._index
        similarity_N = vectors_ND @ case.vector + ([case.affinity(other) for other in cases] if features else 0)
        ranked = (cases[row].task.id for row in np.argsort(-similarity_N.round(DECIMALS), kind="stable"))
        return Neighbours(tuple(self.histories[id] for id in ranked if task_of(id) != task_of(case.task.id)))

    @cached_property
    def _index(self) -> tuple[list[Case], Vectors]:
        cases = [self.histories[id][-1].case for id in sorted(self.histories)]
        return cases, np.array([case.vector for case in cases], np.float64)


@dataclass(frozen=True)
class Neighbours:
    histories: tuple[Sequence[Entry], ...]

    def first(self, most: int, wanted: Callable[[Entry], bool]) -> list[Entry]:
        """A case appears at most once, with its newest entry that is wanted."""
        return list(islice(self._newest(wanted), most))

    def _newest(self, wanted: Callable[[Entry], bool]) -> Iterator[Entry]:
        for history in self.histories:
            yield from islice(filter(wanted, reversed(history)), 1)


def _solution(steps: Sequence[tuple[str, str]], verbs: Sequence[str]) -> str:
    """The accepted actions, with as much of their answers as fits. A very long one loses its middle.

    A model may copy the layout. So the label is one that the parser drops, and nothing follows a single answer.
    """
    label = "Action" if verbs else "Answer"
    actions = [f"{label}: {clip_line(action, 200)}" for action, _ in steps]
    room = min(200, (SOLUTION - sum(size(action) + 2 for action in actions)) // max(len(steps), 1))
    if verbs and room >= 20:
        return "\n".join(
            f"{action}\n{clip_line(answer, room)}" for action, (_, answer) in zip(actions, steps, strict=True)
        )
    return clip_line(" ".join(actions), SOLUTION)
