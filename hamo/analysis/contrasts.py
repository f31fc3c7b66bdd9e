"""Every arm against the reference, and the verdicts on a sweep's claims."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hamo.analysis.claims import Claim, margin_of
from hamo.analysis.scores import Scores
from hamo.analysis.statistics import ALPHA, Estimate, holm, sign_flip

Verdict = Literal["supported", "contradicted", "equivalent", "undecided"]


@dataclass(frozen=True)
class Contrast:
    """`seeds_needed` is set while the contrast is open. `unlike` names settings that measure the arms differently."""

    metric: str
    arm: str
    reference: str
    difference: Estimate
    p: float | None
    p_holm: float | None
    family: int
    seeds_needed: int | None
    unlike: tuple[str, ...]

    @property
    def settled(self) -> bool:
        return _below(self.p_holm)


@dataclass(frozen=True)
class Ruling:
    """`standing` is `declared`, `provisional` while declared seeds are missing, or `exploratory`."""

    claim: Claim
    contrast: Contrast
    p_equivalent: float | None
    p_sign_flip: float | None
    verdict: Verdict
    standing: str


def against_reference(scores: Scores, points: float) -> list[Contrast]:
    """Each metric is a family for Holm's correction. `points` is the margin for scores."""
    contrasts = []
    for metric in scores.metrics:
        margin = margin_of(metric, points)
        pairs = {arm: scores.pair(metric, arm, scores.reference) for arm in scores.arms if arm != scores.reference}
        differences = {arm: Estimate.between(*pair) for arm, pair in pairs.items() if pair}
        values = [difference.p_beyond() for difference in differences.values()]
        family = sum(p is not None for p in values)
        for (arm, difference), p, p_holm in zip(differences.items(), values, holm(values), strict=True):
            settled = _below(p_holm) or inside(difference, margin)
            needed = None if settled else difference.seeds_needed(max(abs(difference.mean or 0), margin), family)
            unlike = scores.unlike(metric, arm, scores.reference)
            contrasts.append(Contrast(metric, arm, scores.reference, difference, p, p_holm, family, needed, unlike))
    return contrasts


def judge(claims: Sequence[Claim], scores: Scores, declared: bool) -> list[Ruling]:
    """The claims are one family."""
    nothing = np.full(len(scores.seeds), np.nan)
    pairs = [scores.pair(claim.metric, claim.arm, claim.reference) or (nothing, nothing) for claim in claims]
    differences = [Estimate.between(*pair) for pair in pairs]
    family = len(claims)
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
        needed = needed and max(needed, difference.n + 1)
        standing = "exploratory" if not declared else "declared" if difference.n == len(scores.seeds) else "provisional"
        unlike = scores.unlike(claim.metric, claim.arm, claim.reference)
        contrast = Contrast(claim.metric, claim.arm, claim.reference, difference, p, p_holm, family, needed, unlike)
        rulings.append(Ruling(claim, contrast, p_within, sign_flip(ours - theirs), verdict, standing))
    return rulings


def inside(difference: Estimate, margin: float) -> bool:
    return difference.interval is not None and max(map(abs, difference.interval)) < margin


def _below(p: float | None) -> bool:
    return p is not None and p < ALPHA
