"""Every arm against the reference, and the verdicts on a sweep's claims."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hamo.analysis.claims import Claim
from hamo.analysis.scores import Scores, Seed
from hamo.analysis.statistics import ALPHA, Estimate, holm, sign_flip

Verdict = Literal["supported", "contradicted", "equivalent", "undecided"]


@dataclass(frozen=True)
class Contrast:
    """`seeds_needed` is set while the contrast is open."""

    metric: str
    arm: str
    reference: str
    difference: Estimate
    p: float | None
    p_holm: float | None
    seeds_needed: int | None

    @property
    def settled(self) -> bool:
        return self.p_holm is not None and self.p_holm < ALPHA


@dataclass(frozen=True)
class Ruling:
    """`standing` is `declared`, `provisional` while declared seeds are missing, or `exploratory`."""

    claim: Claim
    contrast: Contrast
    p_equivalent: float | None
    p_sign_flip: float | None
    verdict: Verdict
    standing: str


def against_reference(scores: Scores, margin: float) -> list[Contrast]:
    """Each metric is a family for Holm's correction."""
    contrasts = []
    for metric in scores.metrics:
        pairs = {arm: scores.pair(metric, arm, scores.reference) for arm in scores.arms if arm != scores.reference}
        differences = {arm: Estimate.between(*pair) for arm, pair in pairs.items() if pair}
        values = [difference.p_beyond() for difference in differences.values()]
        family = sum(p is not None for p in values)
        for (arm, difference), p, p_holm in zip(differences.items(), values, holm(values), strict=True):
            needed = None if _below(p_holm) else difference.seeds_needed(max(abs(difference.mean or 0), margin), family)
            contrasts.append(Contrast(metric, arm, scores.reference, difference, p, p_holm, needed))
    return contrasts


def judge(claims: Sequence[Claim], scores: Scores, seeds: Sequence[Seed], declared: int = 0) -> list[Ruling]:
    """Verdicts from the given seeds alone. The claims are one family, of `declared` claims if they were declared."""
    used = np.array([seed in seeds for seed in scores.seeds])
    nothing = np.full(len(used), np.nan)
    pairs = [scores.pair(claim.metric, claim.arm, claim.reference) or (nothing, nothing) for claim in claims]
    pairs = [(ours[used], theirs[used]) for ours, theirs in pairs]
    differences = [Estimate.between(*pair) for pair in pairs]
    family = declared or len(claims)
    # Two arms are unlike only if they differ by more than the margin. A direction needs no more than a difference.
    beyond = [d.p_beyond(c.margin if c.expect == "same" else 0) for c, d in zip(claims, differences, strict=True)]
    within = holm([d.p_within(c.margin) for c, d in zip(claims, differences, strict=True)], family)

    rulings = []
    for claim, (ours, theirs), difference, p, p_holm, p_within in zip(
        claims, pairs, differences, beyond, holm(beyond, family), within, strict=True
    ):
        mean = difference.mean or 0
        verdict: Verdict = "undecided"
        if _below(p_within):
            verdict = "equivalent"
        elif _below(p_holm):
            verdict = "supported" if claim.expect == ("higher" if mean > 0 else "lower") else "contradicted"
        gap = abs(abs(mean) - claim.margin) if claim.expect == "same" else max(abs(mean), claim.margin)
        needed = difference.seeds_needed(gap, family) if verdict == "undecided" else None
        standing = "exploratory" if not declared else "declared" if difference.n == len(seeds) else "provisional"
        contrast = Contrast(claim.metric, claim.arm, claim.reference, difference, p, p_holm, needed)
        rulings.append(Ruling(claim, contrast, p_within, sign_flip(ours - theirs), verdict, standing))
    return rulings


def _below(p: float | None) -> bool:
    return p is not None and p < ALPHA
