"""GRPO's loss: the clipped surrogate, a KL term and an entropy bonus, as a mean over reply tokens.

A tensor that ends in `_R` has a value for each reply token of an update, and one that ends in `_A` for each of a pack.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, count, pairwise
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from hamo.core.records import Segment
from hamo.training.packing import Pack, pack
from hamo.training.settings import PolicyLoss, Reinforcement
from hamo.training.team import Team
from hamo.training.tokens import expand

ROWS = 256  # of logits at a time. With 152,000 words, each float32 copy of them takes 156 MB
LONGEST_RUN = 128  # segments that share one opening
LONGEST_GAP = 20.0  # in nats, beyond which a ratio of probabilities is cut before it overflows


def scores(packed: Pack, model: Any, temperature: float) -> tuple[Tensor, Tensor]:
    """Each reply token's log-probability, and the entropy where it was drawn. Only the logits are kept for backward."""
    logits_AV, targets_A = packed.logits(model)
    rows = zip(torch.split(logits_AV, ROWS), torch.split(targets_A, ROWS), strict=True)
    scored = partial(checkpoint, _scored, use_reentrant=False, preserve_rng_state=False)
    logprobs_A, entropies_A = torch.cat([scored(*each, temperature) for each in rows], dim=1)
    return logprobs_A, entropies_A


def _scored(logits_AV: Tensor, targets_A: Tensor, temperature: float) -> Tensor:
    logprobs_AV = (logits_AV.float() / temperature).log_softmax(-1)
    return torch.stack([logprobs_AV.gather(1, targets_A[:, None])[:, 0], -(logprobs_AV.exp() * logprobs_AV).sum(-1)])


def token_losses(
    logprobs: Tensor, entropies: Tensor, old: Tensor, reference: Tensor, advantages: Tensor, loss: PolicyLoss
) -> Tensor:
    ratios = (logprobs - old).clamp(max=LONGEST_GAP).exp()
    gains = torch.minimum(ratios * advantages, ratios.clamp(1 - loss.clip, 1 + loss.clip) * advantages)
    gains = torch.where(advantages < 0, torch.maximum(gains, loss.dual_clip * advantages), gains)
    gaps = (reference - logprobs).clamp(max=LONGEST_GAP)
    divergences = gaps.expm1() - gaps if loss.estimator == "k3" else logprobs - reference
    return loss.kl * divergences - gains - loss.entropy * entropies


class Lesson:
    """An update's plays. They stay compressed but for one batch, since rebuilt prompts can come to gigabytes.

    Until `old_R` is set, the policy counts as the one that played. Until `reference_R` is, that one is the reference.
    """

    def __init__(self, given: Reinforcement, backbone: Any, team: Team, fits: Callable[[Pack], bool]) -> None:
        self._plays, self._loss = given.plays, given.loss
        self._backbone, self._team, self._fits = backbone, team, fits
        lengths = [sum(sum(segment.mask) for segment in expand(play.tokens)) for play in self._plays]
        self._starts = [0, *accumulate(lengths)]
        advantages = torch.tensor([play.advantage for play in self._plays], dtype=torch.float32)
        self._advantages_R = advantages.repeat_interleave(torch.tensor(lengths)).to(backbone.device)
        self.old_R: Tensor | None = None
        self.reference_R: Tensor | None = None
        self.measured = 0  # tokens that `measure` has computed

    @torch.no_grad()
    def measure(self, batch_size: int) -> Tensor:
        """The log-probabilities under the adapter as it is now, on every worker."""
        logprobs_R, plays = torch.zeros_like(self._advantages_R), range(len(self._plays))
        for first in plays[::batch_size]:
            packs, places = self._packed(plays[first : first + batch_size])
            for number, counts, _ in self._team.deal(list(map(len, packs))):
                logprobs_R[places[number]] += counts * scores(packs[number], self._backbone, self._loss.temperature)[0]
            self.measured += sum(map(len, packs))
        self._team.add_up([logprobs_R])
        return logprobs_R

    def batch(self, plays: Sequence[int]) -> tuple[list[Pack], Callable[[int], Tensor]]:
        """Its packs, and what gives a pack's share of its loss."""
        packs, places = self._packed(plays)
        replies = sum(map(len, places))

        def share(number: int) -> Tensor:
            logprobs_A, entropies_A = scores(packs[number], self._backbone, self._loss.temperature)
            at_A = places[number]
            old_A = logprobs_A.detach() if self.old_R is None else self.old_R[at_A]
            reference_A = old_A if self.reference_R is None else self.reference_R[at_A]
            losses_A = token_losses(logprobs_A, entropies_A, old_A, reference_A, self._advantages_R[at_A], self._loss)
            return losses_A.sum() / replies

        return packs, share

    def _packed(self, plays: Sequence[int]) -> tuple[list[Pack], list[list[int]]]:
        """With each pack, where its reply tokens lie among the update's. Equal segments may differ in advantage."""
        segments, places = [], {}
        for play in plays:
            coming = count(self._starts[play])
            for segment in expand(self._plays[play].tokens):
                segments.append(segment)
                places[id(segment)] = [next(coming) for own in segment.mask if own]
        packs = [packed for run in _runs(segments) for packed in pack(run, self._fits)]
        return packs, [[at for segment in packed.examples for at in places[id(segment)]] for packed in packs]


def _runs(segments: Sequence[Segment]) -> list[list[Segment]]:
    """Sorted, and cut so that sharing each run's opening saves the most tokens.

    One segment that parts early from the others of its run would have the rest of their opening computed for each.
    """
    ordered = sorted(segments, key=lambda segment: segment.tokens)
    shared = [Pack.of(pair).shared for pair in pairwise(ordered)]
    best = [(0, 0)]  # for the first so many segments: the tokens saved, and how many the last run has
    for last in range(len(ordered)):
        openings = [0, *accumulate(reversed(shared[max(last + 1 - LONGEST_RUN, 0) : last]), min)]
        best.append(max((best[last - more][0] + more * length, more + 1) for more, length in enumerate(openings)))
    runs, end = [], len(ordered)
    while end:
        runs.append(ordered[end - best[end][1] : end])
        end -= best[end][1]
    return runs[::-1]
