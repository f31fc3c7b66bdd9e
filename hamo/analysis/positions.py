"""What a stage's position, and the stage just before it, do to its domain's score.

Each seed gets its own least-squares fit of stage + position + predecessor over all orders, so intervals are over
seeds, and hold for the orders that were run.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from hamo.analysis.scores import ArmScores
from hamo.analysis.statistics import NOISE, Estimate, Floats
from hamo.analysis.variance import order_effect

OUTCOMES = {"gain": "gain at its stage", "final": "final score"}
MOST_STAGES = 200
RANK = 1e-10  # an eigenvalue below this share of the largest is rounding


@dataclass(frozen=True)
class Effect:
    """Each level of `position` or `predecessor` less the mean of all. Without levels, `problem` says why."""

    outcome: str
    factor: str
    levels: Mapping[str, Estimate] = field(default_factory=dict)
    p: float | None = None  # that equal levels would differ this much
    problem: str | None = None


@dataclass(frozen=True)
class Lesson:
    """One stage of one order, with its outcome in each seed."""

    stage: str
    position: int
    predecessor: str
    values: Floats


def effects(arms: Sequence[ArmScores]) -> list[Effect]:
    """Of those arms that teach the same stages as the first. A method that no order moves has none."""
    arms = [arm for arm in arms if arm.order and arm.stages == tuple(range(len(arm.order) + 1))]
    arms = [arm for arm in arms if sorted(arm.order) == sorted(arms[0].order) and len(arm.order) <= MOST_STAGES]
    if len({arm.order for arm in arms}) < 2 or not any(
        (abs(np.diff(arm.matrix, axis=1)) > NOISE).any() for arm in arms
    ):
        return []
    found = []
    for outcome in ["final"] if any(arm.taught_only for arm in arms) else OUTCOMES:
        lessons = [each for arm in arms for each in _lessons(arm, outcome) if not np.isnan(each.values).all()]
        if lessons:
            # A first stage has no predecessor, and how well it does alone must not count for or against one.
            later = [lesson for lesson in lessons if lesson.position > 1]
            found += [_effect(outcome, "position", lessons), _effect(outcome, "predecessor", later)]
    return found


def _lessons(arm: ArmScores, outcome: str) -> Iterator[Lesson]:
    """A final score goes with its domain's last stage. A single domain's is the whole order's, and no stage's."""
    names, seed = ("", *arm.order), next(at for at, own in enumerate(arm.trained) if all(own[1:]))
    for domain, curves in zip(arm.domains, arm.matrix.T, strict=True):
        taught = arm.taught_at(seed, domain)
        if outcome == "gain":
            yield from (Lesson(names[at], at, names[at - 1], curves[at] - curves[at - 1]) for at in taught)
        elif len(arm.domains) > 1:
            yield from (Lesson(names[at], at, names[at - 1], curves[-1]) for at in taught[-1:])


def _effect(outcome: str, factor: str, lessons: Sequence[Lesson]) -> Effect:
    columns: dict[tuple[str, Any], int] = {}
    cells = [
        columns.setdefault((name, getattr(lesson, name)), len(columns))
        for lesson in lessons
        for name in ("stage", "position", "predecessor")
    ]
    levels = sorted(level for name, level in columns if name == factor)
    confounded = Effect(outcome, factor, problem="these orders cannot tell it from the other effects")
    if len(levels) < 2:
        return confounded
    design = sparse.csr_array((np.ones(len(cells)), (np.arange(len(cells)) // 3, cells)))
    gram = (design.T @ design).toarray()
    inverse, wanted = np.linalg.pinv(gram, RANK, hermitian=True), _deviations(factor, levels, columns)
    if not np.allclose(wanted @ inverse @ gram, wanted, atol=1e-6):
        return confounded
    values = np.array([lesson.values for lesson in lessons])
    if not (whole := ~np.isnan(values).any(axis=0)).any():
        return Effect(outcome, factor, problem="no seed has finished every order")
    fitted = wanted @ inverse @ (design.T @ values[:, whole])
    estimates = {str(level): Estimate.of(row) for level, row in zip(levels, fitted, strict=True)}
    return Effect(outcome, factor, estimates, order_effect(fitted.T))


def _deviations(factor: str, levels: Sequence[Any], columns: Mapping[tuple[str, Any], int]) -> Floats:
    """Each level less the mean of all, as weights on the columns. A position from 2 has the mean predecessor."""
    weights = np.zeros((len(levels), len(columns)))
    for row, level in zip(weights, levels, strict=True):
        row[columns[factor, level]] = 1
        if factor == "position":
            before = [at for (name, own), at in columns.items() if name == "predecessor" and bool(own) == (level > 1)]
            row[before] = 1 / len(before)
    return weights - weights.mean(axis=0)
