"""Leaner passes for the layers of a model in training. They compute what transformers' and PEFT's own do."""

import weakref
from functools import partial
from typing import Any

import numpy as np
import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor

from hamo.rollout.products import BLOCK, fuses_shared_keys, product

ADAPTER = "default"  # PEFT's name for a model's only one
LEVELS = 2**16  # of the random number that decides on an input's dropout


def streamline(model: Any) -> None:
    """Call again after an adapter has been attached."""
    passes = {LoraLayer: _adapted, torch.nn.Linear: _frozen, type(model.model.norm): _normalised}
    for module in model.modules():
        for kind, forward in passes.items():
            if isinstance(module, kind):
                module.forward = partial(forward, weakref.proxy(module))  # a cycle would keep unloaded adapters


def kept_bytes(model: Any) -> tuple[int, int]:
    """What one layer keeps for the backward pass: per token, and per pair of a query and a key."""
    config, each, on_cpu = model.config, model.dtype.itemsize, model.device.type == "cpu"
    hidden, inner, width = config.hidden_size, config.intermediate_size, model.model.layers[0].self_attn.head_dim
    queries, keys = width * config.num_attention_heads, width * config.num_key_value_heads
    adapters = (each + 1) * (5 * hidden + queries + inner)  # their inputs after dropout, and its masks
    norms = 4 * (2 * hidden + queries + keys)
    attention = 2 * each * (queries + (keys if on_cpu or fuses_shared_keys(model.dtype) else queries))
    per_pair = each * config.num_attention_heads * on_cpu  # a GPU's kernel keeps no scores
    return adapters + norms + attention + each * 3 * inner + per_pair * BLOCK // 2, per_pair


def _frozen(layer: Any, inputs_1TI: Tensor) -> Tensor:
    return product(inputs_1TI.squeeze(0), layer.weight, layer.bias).unsqueeze(0)


def _adapted(layer: Any, inputs_1TI: Tensor) -> Tensor:
    """PEFT would copy the inputs to float32, and then go over the outputs three times."""
    inputs_TI, base = inputs_1TI.squeeze(0), layer.base_layer
    outputs_TO = product(inputs_TI, base.weight, base.bias)
    if not layer.disable_adapters:
        scale, dropout = layer.scaling[ADAPTER], layer.lora_dropout[ADAPTER]
        if inputs_TI.is_cpu and dropout.training and isinstance(dropout, torch.nn.Dropout):
            inputs_TI, scale = inputs_TI * _kept(inputs_TI, dropout.p), scale / (1 - dropout.p)
        else:
            inputs_TI = dropout(inputs_TI)
        down_RI, up_OR = (factor[ADAPTER].weight.to(inputs_TI.dtype) for factor in (layer.lora_A, layer.lora_B))
        outputs_TO.addmm_(inputs_TI @ down_RI.T * scale, up_OR.T)
    return outputs_TO.unsqueeze(0)


def _kept(inputs: Tensor, dropout: float) -> Tensor:
    """Dropout's mask. On a CPU, torch's own draws can take longer than all products, so it only seeds NumPy's."""
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(inputs.numel() // 4 + 1)
    kept = bits.view(np.uint16)[: inputs.numel()] >= int(dropout * LEVELS)
    return torch.from_numpy(kept.view(np.uint8)).view(inputs.shape)


def _normalised(layer: Any, inputs: Tensor) -> Tensor:
    """One kernel on a GPU, where transformers has seven."""
    return torch.nn.functional.rms_norm(inputs, layer.weight.shape, layer.weight, layer.variance_epsilon)
