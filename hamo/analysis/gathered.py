"""A study's trials, read once from its folder. Transcripts stay on disk."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hamo.analysis.archive import Archive, ArmRecord, Scored, TrialFile, TrialRecord
from hamo.analysis.changes import altered
from hamo.analysis.results import Spending
from hamo.analysis.scores import ArmScores, Scores, measured
from hamo.analysis.statistics import Floats
from hamo.core.records import Ending
from hamo.steps.builtin import ENDPOINT_TOKENS

ENDINGS = [str(ending) for ending in Ending]
TOKENS = ("tokens_trained", "tokens_encoded", "tokens_generated")


class Place(NamedTuple):
    arm: str
    seed: int
    stage: int
    domain: str


@dataclass(frozen=True)
class Plays:
    """One evaluation's episodes, as arrays by repeat and task. An ending is its position in ENDINGS."""

    evaluation: Scored
    tasks: tuple[str, ...]
    kinds: tuple[str, ...]
    scores: Floats
    endings: NDArray[np.int32]
    cards: NDArray[np.int32]  # how many each episode was shown, in one row


@dataclass(frozen=True)
class Cost:
    """`as_run` shares each step evenly among the arms that use it. `alone` charges each of them in full."""

    as_run: Mapping[str, float]
    alone: Mapping[str, float]


class Spent(NamedTuple):
    """The tokens behind one trial's final score: by purpose, and then the same by kind."""

    learning: int
    final_test: int
    trained: int
    encoded: int
    generated: int
    endpoint: int

    @classmethod
    def of(cls, spending: Spending) -> Spent:
        kinds = [*((name,) for name in TOKENS), ENDPOINT_TOKENS]
        learning, test = (
            [sum(cost.get(name, 0) for name in kind) for kind in kinds]
            for cost in (spending.learning, spending.final_test)
        )
        return cls._make([sum(learning), sum(test), *map(sum, zip(learning, test, strict=True))])

    @property
    def total(self) -> int:
        return self.learning + self.final_test


class Gathered:
    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.study = archive.study()
        self.first = archive.declared()
        self.arms = {arm.name: arm for arm in self.study.arms}
        self.trials: dict[str, list[TrialRecord]] = {name: [] for name in self.arms}
        self.plays: dict[Place, Plays] = {}
        self.spent: dict[str, dict[int, Spent]] = {name: {} for name in self.arms}  # by seed, of complete trials
        self._lists: dict[tuple[str, ...], tuple[str, ...]] = {}
        steps: dict[str, Mapping[str, int]] = {}
        used: dict[str, set[str]] = {name: set() for name in self.arms}
        for arm in self.study.arms:
            for seed in self.study.seeds:
                file = archive.open(arm, seed)
                self.trials[arm.name].append(file.record)
                self._read_plays(file)
                steps |= (costs := file.costs())
                used[arm.name].update(costs)
                if spending := file.record.spending:
                    self.spent[arm.name][seed] = Spent.of(spending)
        users = Counter(key for keys in used.values() for key in keys)
        self.total_cost = _total(steps, dict.fromkeys(steps, 1))
        self.costs = {
            name: Cost(_total(steps, {key: 1 / users[key] for key in keys}), _total(steps, dict.fromkeys(keys, 1)))
            for name, keys in used.items()
        }

    @property
    def records(self) -> list[TrialRecord]:
        return [trial for trials in self.trials.values() for trial in trials]

    @property
    def complete(self) -> bool:
        return all(trial.complete for trial in self.records)

    @cached_property
    def with_cards(self) -> set[str]:
        """The arms in which any test was shown a card."""
        return {place.arm for place, plays in self.plays.items() if plays.cards.any()}

    def conduct(self, arm: str, from_stage: int = 0) -> Counter[str]:
        counts: Counter[str] = Counter()
        for evaluation in (e for trial in self.trials[arm] for e in trial.evaluations if e.stage >= from_stage):
            counts.update(evaluation.conduct)
        return counts

    def scores(self) -> Scores:
        arms = {arm.name: _arm_scores(arm, self.trials[arm.name]) for arm in self.study.arms}
        return Scores(arms, self.study.seeds, self.study.reference)

    def declared_scores(self) -> Scores:
        """Of the arms in the first launch's claims, with its seeds and settings, whatever has become of them since."""
        claimed = {name for claim in self.first.claims for name in (claim.arm, claim.reference)}
        arms = {}
        for old in (arm for arm in self.first.arms if arm.name in claimed):
            arm = self.arms[old.name] if old.name in self.unaltered else old
            arms[old.name] = _arm_scores(old, [self.archive.open(arm, seed).record for seed in self.first.seeds])
        return Scores(arms, self.first.seeds, self.first.reference)

    @cached_property
    def unaltered(self) -> set[str]:
        """The arms that are as they were at the first launch."""
        return {old.name for old in self.first.arms if old.name in self.arms and not altered(old, self.arms[old.name])}

    def final(self, arms: Sequence[str], domain: str) -> tuple[Floats, Plays] | None:
        """`scores[seed, arm, task, repeat]` after the last stage, for the seeds in which all the arms have them.

        None if under two seeds do, or if the arms played different tasks.
        """
        last = {name: len(self.arms[name].settings["order"]) for name in arms}
        places = ([Place(name, seed, last[name], domain) for name in arms] for seed in self.study.seeds)
        rows = [[self.plays[place] for place in row] for row in places if all(place in self.plays for place in row)]
        if len(rows) < 2 or len({(plays.tasks, plays.scores.shape) for row in rows for plays in row}) > 1:
            return None
        return np.array([[plays.scores.T for plays in row] for row in rows]), rows[0][0]

    def _read_plays(self, file: TrialFile) -> None:
        if not (trial := file.record).evaluations:
            return
        table = file.episodes(trial.evaluations, ["task", "task_type", "score", "ending", "cards"])
        scores, endings = table["score"].to_numpy(), pc.index_in(table["ending"], pa.array(ENDINGS)).to_numpy()
        cards = pc.list_value_length(table["cards"]).to_numpy()
        lists: dict[str, list[tuple[str, ...]]] = {}
        start = 0
        for e in trial.evaluations:
            if e.domain not in lists:
                columns = (tuple(table[name].slice(start, e.tasks).to_pylist()) for name in ("task", "task_type"))
                lists[e.domain] = [self._lists.setdefault(column, column) for column in columns]
            rows, (tasks, kinds) = slice(start, start := start + e.tasks * e.repeats), lists[e.domain]
            arrays = scores[rows].reshape(e.repeats, -1), endings[rows].reshape(e.repeats, -1), cards[rows]
            self.plays[Place(trial.arm, trial.seed, e.stage, e.domain)] = Plays(e, tasks, kinds, *arrays)


def _arm_scores(arm: ArmRecord, trials: Sequence[TrialRecord]) -> ArmScores:
    domains, trained = tuple(arm.settings["stream"]), ["", *arm.taught]
    matrix, loss = np.full((2, len(trials), len(trained), len(domains)), np.nan)
    for row, trial in enumerate(trials):
        for e in trial.evaluations:
            place = row, e.stage, domains.index(e.domain)
            matrix[place], loss[place] = e.score, np.nan if e.loss is None else e.loss
    stages = tuple(range(len(trained)))
    return ArmScores(arm.name, stages, domains, matrix, [trained] * len(matrix), arm.varied, measured(loss))


def _total(steps: Mapping[str, Mapping[str, int]], weights: Mapping[str, float]) -> dict[str, float]:
    total: dict[str, float] = {}
    for key in sorted(weights):
        for name, amount in steps[key].items():
            total[name] = total.get(name, 0) + weights[key] * amount
    return total
