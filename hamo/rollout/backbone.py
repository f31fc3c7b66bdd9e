"""Loads a transformers model that takes many sequences in one row, with no padding.

All of a decoder but attention works token by token, so only attention has to know where sequences begin.
The caller passes `attend=` to the model's forward, and every attention layer delegates to it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AutoModelForCausalLM

from hamo.core.records import Backbone

# (layer, query_1HTD, key_1KTD, value_1KTD, scale) -> output_1HTD; H query heads, K key heads, T tokens.
Attend = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]


def _delegate(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: None,
    scaling: float,
    attend: Attend,
    **_: Any,
) -> tuple[Tensor, None]:
    return attend(module.layer_idx, query, key, value, scaling).transpose(1, 2), None


AttentionInterface.register("hamo_packed", _delegate)


def load_backbone(backbone: Backbone, device: str | None = None) -> Any:
    """The frozen model, by default on this process's GPU if it has one."""
    model = AutoModelForCausalLM.from_pretrained(
        backbone.checkpoint.path,
        dtype=getattr(torch, backbone.precision),
        attn_implementation="hamo_packed",
        device_map=device or ("cuda" if torch.cuda.is_available() else "cpu"),
    )
    return model.requires_grad_(False).eval()


def attend_last(query_1HQD: Tensor, key_1KTD: Tensor, value_1KTD: Tensor, scale: float) -> Tensor:
    """Causal attention for the last Q of a sequence's T tokens."""
    _, heads, queries, width = query_1HQD.shape
    if queries == 1:
        # One token sees everything, so the query heads that share a key head can pose as its queries.
        grouped = query_1HQD.reshape(1, key_1KTD.shape[1], -1, width)
        return scaled_dot_product_attention(grouped, key_1KTD, value_1KTD, scale=scale).reshape(1, heads, 1, width)
    mask = causal_lower_right(queries, key_1KTD.shape[2])
    return scaled_dot_product_attention(query_1HQD, key_1KTD, value_1KTD, mask, scale=scale, enable_gqa=True)


def shared_length(a: Sequence[int], b: Sequence[int]) -> int:
    """The length of the common prefix."""
    length = min(len(a), len(b))
    if tuple(a[:length]) == tuple(b[:length]):
        return length
    return int(np.argmax(np.not_equal(a[:length], b[:length])))
