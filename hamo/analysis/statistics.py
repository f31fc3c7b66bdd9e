"""Intervals, tests and power over seeds. A seed is the unit; episodes are not.

Values that are missing are NaN. Seeds that are all equal give no interval and no test: they do not prove certainty.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, stats
from statsmodels.stats.multitest import multipletests

Floats = NDArray[np.float64]

ALPHA = 0.05
POWER = 0.8
MOST_SEEDS = 1000
NOISE = 1e-9  # a spread below this is rounding


def known(values: ArrayLike) -> Floats:
    array = np.asarray(values, float)
    return array[~np.isnan(array)]


def spread(values: Floats) -> float | None:
    return float(values.std(ddof=1)) if len(values) > 1 and np.ptp(values) > NOISE else None


@cache
def critical(df: float, alpha: float = ALPHA) -> float:
    return float(stats.t.isf(alpha / 2, df))


@dataclass(frozen=True)
class Estimate:
    """A mean over `n` seeds, with its standard error and degrees of freedom if it has any."""

    n: int
    mean: float | None
    error: float | None = None
    df: float = math.nan
    paired: bool = True

    @classmethod
    def of(cls, values: ArrayLike) -> Estimate:
        values = known(values)
        n, deviation = len(values), spread(values)
        return cls(n, float(values.mean()) if n else None, deviation and deviation / math.sqrt(n), n - 1)

    @classmethod
    def between(cls, ours: Floats, theirs: Floats) -> Estimate:
        """The difference, paired by position. Arms of several seeds that share under two get Welch's instead."""
        pairs = cls.of(ours - theirs)
        sides = [cls.of(ours), cls.of(theirs)]
        n = min(side.n for side in sides)
        if pairs.n > 1 or pairs.n == n:
            return pairs
        mean = float(known(ours).mean() - known(theirs).mean())
        if n == 1:
            return cls(n, mean, paired=False)
        return cls.combined(n, mean, [((side.error or 0) ** 2, side.df) for side in sides], paired=False)

    @classmethod
    def combined(cls, n: int, mean: float, terms: Sequence[tuple[float, float]], paired: bool = True) -> Estimate:
        """Its variance is a sum of terms, each with its degrees of freedom, pooled by Satterthwaite's rule."""
        if (variance := sum(term for term, _ in terms)) < NOISE**2:
            return cls(n, mean, paired=paired)
        return cls(n, mean, math.sqrt(variance), variance**2 / sum(term**2 / df for term, df in terms), paired)

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.mean is None or self.error is None:
            return None
        half = critical(self.df) * self.error
        return self.mean - half, self.mean + half

    @property
    def bounds(self) -> dict[str, float | None]:
        return dict(zip(("low", "high"), self.interval or (None, None), strict=True))

    @property
    def deviation(self) -> float | None:
        """The standard deviation between seeds."""
        return self.error and self.error * math.sqrt(self.n)

    @property
    def deviation_interval(self) -> tuple[float, float] | None:
        if self.deviation is None:
            return None
        low, high = variance_limits(self.deviation**2, self.df)
        return math.sqrt(low), math.sqrt(high)

    def p_beyond(self, margin: float = 0) -> float | None:
        """The two-sided p against a true value within the margin of zero."""
        if self.mean is None or self.error is None:
            return None
        return min(1.0, 2 * float(stats.t.sf((abs(self.mean) - margin) / self.error, self.df)))

    def p_within(self, margin: float) -> float | None:
        """The larger p of the two one-sided tests against a true value outside the margin."""
        if self.mean is None or self.error is None:
            return None
        return float(stats.t.sf((margin - abs(self.mean)) / self.error, self.df))

    def detectable(self, family: int = 1) -> float | None:
        """The smallest true difference that these seeds would find four times in five, at Holm's strictest level."""
        return self.error and self.error * _noncentrality(self.df, ALPHA / family)

    def seeds_needed(self, effect: float, family: int) -> int | None:
        """Seeds for a new study to find the effect at Holm's strictest level. Above MOST_SEEDS means more."""
        if (deviation := self.deviation) is None:
            return None

        def enough(seeds: int) -> bool:
            return detectable_deviations(seeds, ALPHA / family) * deviation <= effect

        return bisect_left(range(MOST_SEEDS + 1), True, lo=2, key=enough)


def detectable_deviations(seeds: int, alpha: float = ALPHA) -> float:
    """The detectable effect, in standard deviations of the paired difference."""
    return _noncentrality(seeds - 1, alpha) / math.sqrt(seeds)


@cache
def _noncentrality(df: float, alpha: float) -> float:
    bar = critical(df, alpha)
    return float(optimize.brentq(lambda shift: stats.nct.sf(bar, df, shift) - POWER, 0, 2 * bar + 2, rtol=1e-6))


def variance_limits(mean_square: float, df: float) -> tuple[float, float]:
    low, high = mean_square * df / stats.chi2.ppf([1 - ALPHA / 2, ALPHA / 2], df)
    return float(low), float(high)


def holm(values: Sequence[float | None], family: int = 0) -> list[float | None]:
    """Holm's correction of the p-values that exist. Up to `family`, absent ones count as tests that failed."""
    present = [p for p in values if p is not None]
    padded = present + [1.0] * (family - len(present))
    adjusted = iter(multipletests(padded, method="holm")[1] if present else ())
    return [None if p is None else float(next(adjusted)) for p in values]


def sign_flip(differences: Floats) -> float | None:
    """The two-sided p that assumes only symmetry. Exact up to 13 seeds, and never below 2 / 2**seeds."""
    if spread(values := known(differences)) is None:
        return None
    return float(stats.permutation_test([values], np.mean, permutation_type="samples", rng=0).pvalue)
