"""Several examples in one row with no padding, and with their common opening computed once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hamo.core.records import Segment
from hamo.rollout.backbone import shared_length
from hamo.rollout.products import attend_last


@dataclass(frozen=True)
class Pack:
    """The row is the `shared` first tokens of all examples, then the rest of each."""

    examples: tuple[Segment, ...]
    shared: int

    @classmethod
    def of(cls, examples: Sequence[Segment]) -> Pack:
        # Sharing stops before the first position that predicts a supervised token.
        openings = [example.tokens[: example.mask.index(True) - 1] for example in examples]
        return cls(tuple(examples), shared_length(min(openings), max(openings)) if len(examples) > 1 else 0)

    @property
    def lengths(self) -> list[int]:
        # An example's last token is only ever a target.
        return [self.shared, *(len(example.tokens) - 1 - self.shared for example in self.examples)]

    def __len__(self) -> int:
        return sum(self.lengths)

    @property
    def pairs(self) -> int:
        """Of a token and one that it attends to."""
        return self.shared**2 // 2 + sum(own * (self.shared + own // 2) for own in self.lengths[1:])

    def logprobs(self, model: Any) -> Tensor:
        """The log-probability of every supervised token, example after example."""
        logits_AV, targets_A = self.logits(model)
        return -torch.nn.functional.cross_entropy(logits_AV.float(), targets_A, reduction="none")

    def logits(self, model: Any) -> tuple[Tensor, Tensor]:
        """Those that predict the supervised tokens, and these tokens. No other logits are made."""
        tokens, positions = list(self.examples[0].tokens[: self.shared]), list(range(self.shared))
        keep, targets = [], []
        for example in self.examples:
            for position in range(self.shared, len(example.tokens) - 1):
                if example.mask[position + 1]:
                    keep.append(len(tokens))
                    targets.append(example.tokens[position + 1])
                tokens.append(example.tokens[position])
                positions.append(position)
        logits_1AV = model(
            input_ids=torch.tensor([tokens], device=model.device),
            position_ids=torch.tensor([positions], device=model.device),
            logits_to_keep=torch.tensor(keep, device=model.device),
            use_cache=False,
            attend=self._attend,
        ).logits
        return logits_1AV.squeeze(0), torch.tensor(targets, device=model.device)

    def _attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        queries, keys, values = (torch.split(part, self.lengths, dim=2) for part in (query, key, value))
        outputs = [attend_last(queries[0], keys[0], values[0], scale)] if self.shared else []
        for own in range(1, len(queries)):
            seen = (torch.cat([parts[0], parts[own]], dim=2) for parts in (keys, values))
            outputs.append(attend_last(queries[own], next(seen), next(seen), scale))
        return torch.cat(outputs, dim=2)


def pack(examples: Sequence[Segment], fits: Callable[[Pack], bool]) -> list[Pack]:
    """Fill each pack while it fits; an example that never does gets its own. Sorting puts like openings together."""
    packs: list[Pack] = []
    for example in sorted(examples, key=lambda example: example.tokens):
        if packs and fits(joined := Pack.of([*packs[-1].examples, example])):
            packs[-1] = joined
        else:
            packs.append(Pack.of([example]))
    return packs
