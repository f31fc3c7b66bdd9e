"""Keys and values kept between turns. A history is only ever reused under the adapter that encoded it."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hamo.core.records import Adapter
from hamo.rollout.backbone import Attend, shared_length
from hamo.rollout.products import Flash, attend_last, has_flash

GROWTH = 256  # tokens
WIDE = torch.complex128  # `cat` moves strided tensors element by element, so they are viewed as the widest type


@dataclass(eq=False)
class History:
    """`tokens` are those whose keys and values are in the buffer (L layers, K heads, T tokens)."""

    adapter: Adapter | None
    tokens: list[int]
    buffer_L2KTD: Tensor
    busy: bool = True

    @property
    def room(self) -> int:
        return self.buffer_L2KTD.shape[3]

    def reserve(self, length: int) -> None:
        if length > self.room:
            layers, pair, heads, _, width = self.buffer_L2KTD.shape
            grown = self.buffer_L2KTD.new_empty(layers, pair, heads, length + GROWTH, width)
            grown[:, :, :, : len(self.tokens)] = self.buffer_L2KTD[:, :, :, : len(self.tokens)]
            self.buffer_L2KTD = grown


def attention(histories: Sequence[History], sizes: Sequence[int]) -> Attend:
    """For one pass over so many new tokens of each history. It leaves their keys and values in the buffers."""
    for history, size in zip(histories, sizes, strict=True):
        history.reserve(len(history.tokens) + size)
    buffers = [h.buffer_L2KTD[:, :, :, : len(h.tokens) + size] for h, size in zip(histories, sizes, strict=True)]
    return (_together if has_flash(buffers[0]) else _in_turn)(buffers, list(sizes))


def _in_turn(buffers: list[Tensor], sizes: list[int]) -> Attend:
    def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        outputs, queries, news = [], torch.split(query, sizes, 2), torch.split(torch.cat([key, value]), sizes, 2)
        for buffer_L2KTD, query_1HQD, new_2KQD in zip(buffers, queries, news, strict=True):
            kept_2KTD = buffer_L2KTD[layer]
            kept_2KTD[:, :, -new_2KQD.shape[2] :] = new_2KQD
            outputs.append(attend_last(query_1HQD, kept_2KTD[:1], kept_2KTD[1:], scale))
        return torch.cat(outputs, dim=2)

    return attend


def _together(buffers: list[Tensor], sizes: list[int]) -> Attend:
    """A GPU copies a layer of every history into one row in far less time than it takes to start kernels for each."""
    layers, pair, heads, _, width = buffers[0].shape
    new_L2KQD = buffers[0].new_empty(layers, pair, heads, sum(sizes), width)
    news, flash = torch.split(new_L2KQD, sizes, 3), Flash(sizes, [each.shape[3] for each in buffers], new_L2KQD.device)
    parts = (part for each, new in zip(buffers, news, strict=True) for part in (each[:, :, :, : -new.shape[3]], new))
    rows = list(zip(*(part.view(WIDE).unbind() for part in parts), strict=True))

    def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        torch.cat([key, value], out=new_L2KQD[layer])
        if layer == layers - 1:
            for buffer_L2KTD, new in zip(buffers, news, strict=True):
                buffer_L2KTD[:, :, :, -new.shape[3] :] = new
        row_2KTD = torch.cat(rows[layer], dim=2).view(key.dtype)
        return flash(query, row_2KTD[:1], row_2KTD[1:], scale)

    return attend


class KVCache:
    """Idle histories are dropped, least recently used first, once the cache is over its size."""

    def __init__(self, model: Any, size_bytes: int) -> None:
        config = model.config
        shape = (
            config.num_hidden_layers,
            2,
            config.num_key_value_heads,
            0,
            model.model.layers[0].self_attn.head_dim,
        )
        self._empty = torch.empty(shape, dtype=model.dtype, device=model.device)
        self.size_tokens: int = size_bytes // (shape[0] * 2 * shape[2] * shape[4] * model.dtype.itemsize)
        self._histories: list[History] = []
        self._changing = threading.Lock()  # replies are released by another thread than the one that computes

    def blank(self, adapter: Adapter | None) -> History:
        """An empty history that the cache does not keep."""
        return History(adapter, [], self._empty)

    def longest(self, prompt: Sequence[int], adapter: Adapter | None) -> tuple[int, History | None]:
        """How much of the prompt is encoded, and where. Its last token never counts: it yields the logits."""
        wanted = prompt[:-1]
        found = [(shared_length(h.tokens, wanted), h) for h in self._histories if h.adapter == adapter]
        return max(found, key=lambda pair: (pair[0], -len(pair[1].tokens)), default=(0, None))

    def claim(self, adapter: Adapter | None, length: int, source: History | None) -> History:
        """A history with the first `length` tokens of `source`: `source` itself, if that is all of it."""
        if source is not None and not source.busy and length == len(source.tokens):
            source.busy = True
            return source
        if source is None:
            history = self.blank(adapter)
        else:
            history = History(adapter, source.tokens[:length], source.buffer_L2KTD[:, :, :, :length].clone())
        with self._changing:
            self._histories.append(history)
        return history

    def release(self, history: History) -> None:
        with self._changing:
            history.busy = False
            self._histories = [*(other for other in self._histories if other is not history), history]
            excess = sum(h.room for h in self._histories) - self.size_tokens
            for idle in [h for h in self._histories if not h.busy]:
                if excess <= 0:
                    break
                excess -= idle.room
                self._histories.remove(idle)
