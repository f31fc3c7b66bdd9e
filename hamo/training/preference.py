"""Direct preference optimisation. A pair is one pack, so its loss never waits on another pack or worker."""

import torch
from torch import Tensor

from hamo.core.records import Segment
from hamo.rollout.backbone import shared_length
from hamo.training.packing import Pack


def pair(chosen: Segment, rejected: Segment) -> Pack:
    """Replies that both sides begin with cancel in the margin, so they are computed once and not scored."""
    sides = (chosen, rejected)
    common = min(shared_length(chosen.tokens, rejected.tokens), shared_length(chosen.mask, rejected.mask))
    # One side may be a prefix of the other, and a pack needs a scored token in each.
    common = min(common, *(len(side.mask) - 1 - side.mask[::-1].index(True) for side in sides))
    return Pack.of([Segment(side.tokens, (False,) * common + side.mask[common:]) for side in sides])


def margin(packed: Pack, logprobs: Tensor) -> Tensor:
    """How much likelier a pair's chosen side is than its rejected side, in nats."""
    chosen = sum(packed.examples[0].mask)
    return logprobs[:chosen].sum() - logprobs[chosen:].sum()


def dpo_loss(policy_margin: Tensor, reference_margin: Tensor, beta: float) -> Tensor:
    return -torch.nn.functional.logsigmoid(beta * (policy_margin - reference_margin))
