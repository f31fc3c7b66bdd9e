"""Matrix products and attention, each by the fastest route that torch has on the device."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import linear, scaled_dot_product_attention

X86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
BLOCK = 256  # queries whose scores are made at once on a CPU
FEW = 48  # queries
MASKS = 64


def onednn_is_faster(tensor: Tensor) -> bool:
    """torch sends float32 products to MKL, which reaches half of oneDNN's rate on AMD's cores."""
    return X86 and tensor.is_cpu and tensor.dtype == torch.float32


def onednn(left_MK: Tensor, right_NK: Tensor, bias_N: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left_MK, right_NK, bias_N, "none", [], "")


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, left_MK: Tensor, right_NK: Tensor, bias_N: Tensor | None) -> Tensor:
        context.save_for_backward(left_MK if right_NK.requires_grad else None, right_NK)
        return onednn(left_MK, right_NK, bias_N)

    @staticmethod
    def backward(context: Any, gradient_MN: Tensor) -> tuple[Tensor | None, ...]:
        left_MK, right_NK = context.saved_tensors
        gradient_MN = gradient_MN.contiguous()
        to_left = onednn(gradient_MN, right_NK.T) if context.needs_input_grad[0] else None
        if left_MK is None:
            return to_left, None, None
        if left_MK.numel() < gradient_MN.numel():  # oneDNN copies its first operand, and not its second
            return to_left, onednn(left_MK.T, gradient_MN.T).T, None
        return to_left, onednn(gradient_MN.T, left_MK.T), None


def product(left_MK: Tensor, right_NK: Tensor, bias_N: Tensor | None = None) -> Tensor:
    """`linear`, for a frozen bias."""
    route: Any = _Product.apply if onednn_is_faster(left_MK) else linear
    return route(left_MK, right_NK, bias_N)


def attend_last(query_1HQD: Tensor, key_1KTD: Tensor, value_1KTD: Tensor, scale: float) -> Tensor:
    """Causal attention for the last Q of a sequence's T tokens."""
    (_, heads, queries, width), (_, key_heads, length, _) = query_1HQD.shape, key_1KTD.shape
    if queries <= FEW:
        # The query heads that share a key head pose as its queries, so that the keys are read once.
        grouped, mask = query_1HQD.reshape(1, key_heads, -1, width), None
        if queries > 1:
            mask = _future(queries, length, heads // key_heads, grouped.dtype, grouped.device)
        output = scaled_dot_product_attention(grouped, key_1KTD, value_1KTD, mask, scale=scale)
        return output.reshape(query_1HQD.shape)
    if query_1HQD.is_cpu:
        keys, values = (part.squeeze(0).contiguous() for part in (key_1KTD, value_1KTD))  # else oneDNN crawls
        return _in_blocks(query_1HQD.squeeze(0), keys, values, scale).unsqueeze(0)
    return _fused(query_1HQD, key_1KTD, value_1KTD, scale)


def fuses_shared_keys(dtype: torch.dtype) -> bool:
    """No GPU kernel takes shared key heads in float32. Given them, torch would keep all scores."""
    return dtype != torch.float32


def _fused(query_1HQD: Tensor, key_1KTD: Tensor, value_1KTD: Tensor, scale: float) -> Tensor:
    if not (grouped := fuses_shared_keys(query_1HQD.dtype)):
        group = query_1HQD.shape[1] // key_1KTD.shape[1]
        key_1KTD, value_1KTD = (part.repeat_interleave(group, dim=1) for part in (key_1KTD, value_1KTD))
    mask = causal_lower_right(query_1HQD.shape[2], key_1KTD.shape[2])
    return scaled_dot_product_attention(query_1HQD, key_1KTD, value_1KTD, mask, scale=scale, enable_gqa=grouped)


def has_flash(like_D: Tensor) -> bool:
    """Whether FlashAttention takes heads of this kind."""
    fits = like_D.is_cuda and like_D.dtype == torch.bfloat16 and like_D.shape[-1] in range(8, 257, 8)
    return fits and torch.cuda.get_device_capability(like_D.device) >= (8, 0)


class Flash:
    """`attend_last` for many sequences in one kernel. Each has so many queries and keys, one after another in a row."""

    def __init__(self, queries: Sequence[int], keys: Sequence[int], device: torch.device) -> None:
        starts = torch.tensor([[0, *accumulate(each)] for each in (queries, keys)], dtype=torch.int32, device=device)
        self._layout = (*starts, max(queries), max(keys))

    def __call__(self, query_1HQD: Tensor, key_1KTD: Tensor, value_1KTD: Tensor, scale: float) -> Tensor:
        parts = (part[0].transpose(0, 1) for part in (query_1HQD, key_1KTD, value_1KTD))
        output_QHD, *_ = torch.ops.aten._flash_attention_forward(
            *parts, *self._layout, dropout_p=0.0, is_causal=True, return_debug_mask=False, scale=scale
        )
        return output_QHD.transpose(0, 1)[None]


@lru_cache(MASKS)
@torch.inference_mode(False)  # a training may be given the same one
def _future(queries: int, length: int, heads: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The mask of the last queries, once for each head. Every layer of a pass asks for the same ones."""
    future_QT = torch.full((queries, length), -torch.inf, dtype=dtype, device=device).triu_(length - queries + 1)
    return future_QT.repeat(heads, 1)


class _Weights(torch.autograd.Function):
    """The attention that the last B tokens pay to S keys, head after head. Scores are float32, as in fused kernels."""

    @staticmethod
    def forward(context: Any, query_RD: Tensor, key_SD: Tensor, future_BB: Tensor, scale: float) -> Tensor:
        scores_RS, size = product(query_RD.float() * scale, key_SD.float()), len(future_BB)
        scores_RS.view(-1, size, len(key_SD))[:, :, -size:] += future_BB
        weights_RS = torch.softmax(scores_RS, -1, out=scores_RS).to(query_RD.dtype)
        context.save_for_backward(query_RD, key_SD, weights_RS)
        context.scale = scale
        return weights_RS

    @staticmethod
    def backward(context: Any, gradient_RS: Tensor) -> tuple[Tensor | None, ...]:
        query_RD, key_SD, weights_RS = context.saved_tensors
        to_scores_RS = torch._softmax_backward_data(gradient_RS, weights_RS, -1, weights_RS.dtype)
        to_query_RD, to_key_DS = product(to_scores_RS, key_SD.T), product(query_RD.T, to_scores_RS.T)
        return to_query_RD * context.scale, to_key_DS.T * context.scale, None, None


def _in_blocks(query_HQD: Tensor, key_KTD: Tensor, value_KTD: Tensor, scale: float) -> Tensor:
    """torch's fused kernel for CPUs runs at a fraction of a product's rate, and scores the future too."""
    future_BB, outputs = _future(BLOCK, BLOCK, 1, torch.float32, query_HQD.device), []
    weigh: Any = _Weights.apply
    for query_GQD, key_TD, value_TD in zip(query_HQD.chunk(len(key_KTD)), key_KTD, value_KTD, strict=True):
        (group, queries, width), blocks = query_GQD.shape, []
        seen = len(key_TD) - queries
        for query_GBD in torch.split(query_GQD, BLOCK, dim=1):
            seen += (size := query_GBD.shape[1])
            weights_RS = weigh(query_GBD.reshape(-1, width), key_TD[:seen], future_BB[:size, :size], scale)
            blocks.append(product(weights_RS, value_TD[:seen].T).view(group, size, width))
        outputs.append(torch.cat(blocks, dim=1))
    return torch.cat(outputs)
