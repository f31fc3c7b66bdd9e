"""The workers of one training. Each holds the whole adapter, and the frozen backbone whole or a shard of it."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from hamo.core.records import Backbone
from hamo.rollout.backbone import load_backbone


class Team:
    """Without a process group it is one worker. Every worker must make the same calls in the same order."""

    def __init__(self, sharded: bool) -> None:
        self.rank, self.size = 0, 1
        if distributed.is_initialized():
            self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self.sharded = sharded and self.size > 1

    def load(self, backbone: Backbone) -> Any:
        """FSDP2 manages the backbone alone, so that adapters can come and go while it stays loaded."""
        if not self.sharded:
            return load_backbone(backbone)
        model = load_backbone(backbone, device="cpu")
        mesh = init_device_mesh("cuda" if torch.cuda.is_available() else "cpu", (self.size,))
        for module in (*model.model.layers, model):
            fully_shard(module, mesh=mesh)
        return model

    def gathered_bytes(self, model: Any) -> int:
        """What FSDP2 holds beside its shards: the embeddings, and two layers each with a buffer to receive it."""
        parts = (model.model.embed_tokens, model.lm_head, *[model.model.layers[0]] * 4)
        return int(self.sharded * sum(p.numel() * p.dtype.itemsize for part in parts for p in part.parameters()))

    def deal(self, needs: Sequence[int]) -> Iterator[tuple[int, bool, int]]:
        """This worker's packs: the number of each, whether it counts, and the greatest need among those beside it.

        A pass needs every shard, so a sharded worker that is left without a pack runs one that does not count.
        """
        for first in range(0, len(needs), self.size):
            greatest = max(needs[first : first + self.size])
            if first + self.rank < len(needs):
                yield first + self.rank, True, greatest
            elif self.sharded:
                yield first, False, greatest

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor with its sum over the workers, in one exchange."""
        if self.size > 1:
            distributed.all_reduce(flat := torch.cat([tensor.flatten() for tensor in tensors]))
            for tensor, total in zip(tensors, torch.split(flat, [tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(total.view_as(tensor))

    def first(self, value: Any) -> Any:
        """The first worker's value."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box, 0)
        return box[0]
