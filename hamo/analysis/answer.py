"""Everything that the outputs say, computed once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hamo.analysis.attribution import Attribution, attributions
from hamo.analysis.changes import changes
from hamo.analysis.contrasts import Contrast, Ruling, against_reference, judge
from hamo.analysis.gathered import Gathered
from hamo.analysis.positions import Effect, effects
from hamo.analysis.published import Comparison, compare
from hamo.analysis.remarks import study_remarks
from hamo.analysis.retrievals import Retrieval, retrievals
from hamo.analysis.scores import MEASURING, MEASURING_LOSS, ArmScores, Scores
from hamo.analysis.statistics import Estimate, Floats
from hamo.analysis.variance import Component, decompose, on_new_tasks, order_effect

FEWEST_TYPES = 5  # below it, ScienceWorld's task types say too little about other types


@dataclass(frozen=True)
class Decomposition:
    """Of one episode's final score in a domain, or without episodes, of a trial's `final`."""

    arms: tuple[str, ...]
    domain: str
    seeds: int
    components: Sequence[Component]


@dataclass(frozen=True)
class Orders:
    """Arms that differ in order alone, with `final[seed, arm]` for the seeds that have them all."""

    arms: Sequence[ArmScores]
    final: Floats
    p: float | None
    effects: Sequence[Effect]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(arm.name for arm in self.arms)


@dataclass(frozen=True)
class Answer:
    """`study` is None for a score table from elsewhere. `new_tasks` is by arm and domain."""

    name: str
    scores: Scores
    margin: float
    remarks: Sequence[str]
    contrasts: Sequence[Contrast]
    orders: Sequence[Orders]
    variance: Sequence[Decomposition]
    study: Gathered | None = None
    rulings: Sequence[Ruling] = ()
    changes: Sequence[str] = ()
    published: Sequence[Comparison] = ()
    new_tasks: dict[tuple[str, str], tuple[Estimate, str]] = field(default_factory=dict)
    attributions: Sequence[Attribution] = ()
    retrievals: Sequence[Retrieval] = ()


def answer_scores(name: str, scores: Scores, margin: float, remarks: Sequence[str]) -> Answer:
    orders = []
    for arms in scores.along("order"):
        final = np.array([arm.metrics["final"] for arm in arms]).T
        final = final[~np.isnan(final).any(axis=1)]
        orders.append(Orders(arms, final, order_effect(final), effects(arms)))
    variance = [
        Decomposition(group.names, "final", len(group.final), components)
        for group in orders
        if len(group.final) > 1 and (components := decompose(group.final[:, :, None, None]))
    ]
    contrasts = against_reference(scores, margin)
    notes = [*remarks]
    if unpaired := list(dict.fromkeys(c.arm for c in contrasts if not c.difference.paired)):
        notes.append(f"For want of shared seeds, these are compared unpaired, by Welch's test: {', '.join(unpaired)}.")
    notes += _unlike(contrasts)
    return Answer(name, scores, margin, list(dict.fromkeys(notes)), contrasts, orders, variance)


def _unlike(contrasts: Sequence[Contrast]) -> Iterator[str]:
    for contrast in contrasts:
        if keys := [key for key in contrast.unlike if key in MEASURING]:
            yield f"{contrast.arm} is not measured as the reference is ({', '.join(keys)})."
        if keys := [key for key in contrast.unlike if key in MEASURING_LOSS]:
            yield f"{contrast.arm}'s loss is over other tokens than the reference's ({', '.join(keys)})."
    if metrics := dict.fromkeys(contrast.metric for contrast in contrasts if "order" in contrast.unlike):
        yield f"In some orders, these are means over other domains than the reference's: {', '.join(metrics)}."


def answer_study(gathered: Gathered) -> Answer:
    study, scores = gathered.study, gathered.scores()
    answer = answer_scores(study.name, scores, study.margin, list(study_remarks(gathered)))
    first = gathered.first
    same_seeds = set(study.seeds) <= set(first.seeds)
    standing = [claim for claim in first.claims if same_seeds and {claim.arm, claim.reference} <= gathered.unaltered]
    rulings = judge(first.claims, gathered.declared_scores(), declared=True)
    rulings += [ruling for ruling in judge(study.claims, scores, declared=False) if ruling.claim not in standing]
    return replace(
        answer,
        study=gathered,
        variance=list(_decompositions(gathered, answer)),
        rulings=rulings,
        changes=list(changes(first, study)),
        published=list(compare(gathered.arms, scores)) if study.paper else [],
        new_tasks=dict(_new_tasks(gathered)),
        attributions=list(attributions(gathered, scores)),
        retrievals=list(retrievals(gathered)),
    )


def _decompositions(gathered: Gathered, answer: Answer) -> Iterator[Decomposition]:
    groups = [group.names for group in answer.orders if len(group.final) > 1]
    grouped = {name for group in groups for name in group}
    groups += [(name,) for name in gathered.arms if name not in grouped]
    for arms in sorted(groups, key=lambda arms: answer.scores.reference not in arms):
        for domain in answer.scores.arms[arms[0]].domains:
            if (found := gathered.final(arms, domain)) and (components := decompose(found[0])):
                yield Decomposition(arms, domain, len(found[0]), components)


def _new_tasks(gathered: Gathered) -> Iterator[tuple[tuple[str, str], tuple[Estimate, str]]]:
    reference = gathered.study.reference
    for name, arm in gathered.arms.items():
        for domain in arm.settings["stream"] if name != reference else ():
            if found := gathered.final([name, reference], domain):
                scores, plays = found
                by_type = domain == "scienceworld" and len(set(plays.kinds)) >= FEWEST_TYPES
                estimate = on_new_tasks(
                    (scores[:, 0] - scores[:, 1]).mean(axis=2), plays.kinds if by_type else plays.tasks
                )
                if estimate:
                    yield (name, domain), (estimate, "task types" if by_type else "tasks of these types")
