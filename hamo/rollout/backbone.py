"""Loads a transformers model that takes many sequences in one row, with no padding.

All of a decoder but attention works token by token, so only attention has to know where sequences begin.
The caller passes `attend=` to the model's forward, and every attention layer delegates to it.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface, AutoModelForCausalLM

from hamo.core.records import Backbone

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from malloc.h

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


def _keep_memory() -> None:
    """glibc would return large tensors' memory to the kernel, and every pass on a CPU would pay for its pages again."""
    if not torch.cuda.is_available():
        for option, value in {M_TRIM_THRESHOLD: -1, M_MMAP_MAX: 0}.items():
            ctypes.CDLL(None).mallopt(option, value)


def load_backbone(backbone: Backbone, device: str | None = None) -> Any:
    """The frozen model, by default on this process's GPU if it has one."""
    _keep_memory()
    torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a plan for every new length, and lengths rarely repeat
    model = AutoModelForCausalLM.from_pretrained(
        backbone.checkpoint.path,
        dtype=getattr(torch, backbone.precision),
        attn_implementation="hamo_packed",
        device_map=device or ("cuda" if torch.cuda.is_available() else "cpu"),
    )
    return model.requires_grad_(False).eval()


def shared_length(a: Sequence[int], b: Sequence[int]) -> int:
    """The length of the common prefix."""
    length = min(len(a), len(b))
    if tuple(a[:length]) == tuple(b[:length]):
        return length
    return int(np.argmax(np.not_equal(a[:length], b[:length])))
