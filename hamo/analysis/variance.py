"""Where the variance comes from, by the expected mean squares of a balanced design.

Seeds and tasks are random and crossed. The orders that were run are a fixed factor. Repeats are nested in seed and
task but crossed with order, since arms share their sampling seeds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import stats

from hamo.analysis.statistics import NOISE, Estimate, Floats, spread, variance_limits

SEED, ORDER, TASK, REPEAT = range(4)
FACTORS = ("seed", "order", "task")
DECODING = "decoding"

Term = frozenset[int]


@dataclass(frozen=True)
class Component:
    """`variance` is in squared points and may be negative, which counts as zero in `share`."""

    source: str
    variance: float
    low: float
    high: float
    share: float


def mean_squares(values: Floats) -> dict[Term, tuple[float, int]]:
    """The mean square and degrees of freedom of every term that has any, from `values[seed, order, task, repeat]`."""
    axes = [axis for axis, size in enumerate(values.shape) if size > 1]
    sums: dict[Term, tuple[float, int]] = {}
    for crossed in (subset for size in range(1, len(axes) + 1) for subset in combinations(axes, size)):
        effect = values.mean(axis=tuple(set(axes) - set(crossed)), keepdims=True)
        for axis in crossed:
            effect = effect - effect.mean(axis=axis, keepdims=True)
        term = frozenset(crossed) | ({SEED, TASK} if REPEAT in crossed else set())
        total, df = sums.get(term, (0.0, 0))
        own_df = math.prod(values.shape[axis] - 1 for axis in crossed)
        sums[term] = total + float((effect**2).mean()) * values.size, df + own_df
    return {term: (total / df, df) for term, (total, df) in sums.items()}


def decompose(values: Floats) -> list[Component]:
    """The parts of the variance of one value, or none if all values are equal.

    Intervals combine each mean square's chi-squared limits (the modified large-sample method).
    """
    if spread(values.ravel()) is None:
        return []
    squares = mean_squares(values)
    terms = sorted(squares, key=lambda term: (REPEAT in term, TASK in term, len(term), sorted(term)))
    replicates = {term: values.size / math.prod(values.shape[axis] for axis in term) for term in terms}
    weights = np.linalg.inv([[replicates[other] * (other >= term) for other in terms] for term in terms])
    observed = np.array([squares[term][0] for term in terms])
    limits = np.array([variance_limits(*squares[term]) for term in terms]).T

    sources: dict[str, Floats] = {}
    for term, row in zip(terms, weights, strict=True):
        name = _source(term, values.shape)
        sources[name] = sources.get(name, 0) + row
    total = sum(max(row @ observed, 0) for row in sources.values())
    components = []
    for source, row in sources.items():
        variance, slack = float(row @ observed), row * (limits - observed)
        low, high = variance - np.linalg.norm(slack.min(axis=0)), variance + np.linalg.norm(slack.max(axis=0))
        variance = 0.0 if abs(variance) < NOISE else variance
        share = float(max(variance, 0) / total)
        components.append(Component(source, variance, max(float(low), 0), max(float(high), 0), share))
    return components


def _source(term: Term, shape: Sequence[int]) -> str:
    if REPEAT in term:
        return DECODING
    name = "\N{MULTIPLICATION SIGN}".join(FACTORS[axis] for axis in sorted(term))
    confounded = shape[REPEAT] == 1 and SEED in term and (TASK in term or shape[TASK] == 1)
    return f"{name} + {DECODING}" if confounded else name


def order_effect(values: Floats) -> float | None:
    """The p of an F test on `values[seed, order]`, blocked by seed.

    Orders that share a first stage are more alike than others, so it has Greenhouse and Geisser's correction.
    """
    if len(values) < 2:
        return None
    squares = mean_squares(values[:, :, None, None])
    (effect, df), (error, error_df) = squares[frozenset({ORDER})], squares[frozenset({SEED, ORDER})]
    if error < NOISE:
        return None
    covariance = np.cov(values - values.mean(axis=1, keepdims=True), rowvar=False)
    epsilon = np.trace(covariance) ** 2 / (df * (covariance**2).sum())
    return float(stats.f.sf(effect / error, epsilon * df, epsilon * error_df))


def on_new_tasks(differences: Floats, clusters: Sequence[str]) -> Estimate | None:
    """The mean of `differences[seed, task]`, with an interval that treats the clusters of tasks as a sample too."""
    names, members = np.unique(clusters, return_inverse=True)
    seeds, count, mean = len(differences), len(names), float(differences.mean())
    if min(seeds, count) < 2:
        return None
    # Each cluster's pull on the mean over tasks, so that a large cluster counts for more.
    pulls = np.array([np.bincount(members, row - mean) for row in differences]) * count / len(clusters)
    squares = mean_squares(pulls[:, None, :, None])
    by_seed, by_cluster, both = (squares[frozenset(term)] for term in ({SEED}, {TASK}, {SEED, TASK}))
    terms = [by_seed, by_cluster, (-both[0], both[1])]
    if min(by_seed[0], by_cluster[0]) < both[0]:  # a negative component counts as zero
        terms = [max(by_seed, by_cluster)]
    new = Estimate.combined(seeds, mean, [(square / pulls.size, df) for square, df in terms])
    # The pooled degrees of freedom can make it narrower than the interval for these tasks, which it must not be.
    return min(new, Estimate.of(differences.mean(axis=1)), key=lambda estimate: estimate.interval or (math.inf,))
