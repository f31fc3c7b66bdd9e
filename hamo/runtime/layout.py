"""Over how many GPUs a model must be split, by its size and their memory."""

import json
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rich.filesize import decimal

from hamo.core.errors import InputError
from hamo.core.records import Backbone, Served
from hamo.runtime.resources import Hardware

TRAINING_SHARE = 0.6  # of a GPU's memory that weights may take; activations need the rest
SERVING_SHARE = 0.85  # that weights and the cache may take
CACHED_CONTEXTS = 4  # that an engine's cache must hold


@dataclass(frozen=True)
class Size:
    """In bytes."""

    weights: int
    cached_token: int
    heads: int


@cache
def size_of(backbone: Backbone) -> Size:
    config = json.loads(Path(backbone.checkpoint.path, "config.json").read_bytes())
    hidden, heads, layers = config["hidden_size"], config["num_attention_heads"], config["num_hidden_layers"]
    width, key_heads = config.get("head_dim") or hidden // heads, config.get("num_key_value_heads") or heads
    layer = hidden * (2 * width * (heads + key_heads) + 3 * config["intermediate_size"])
    embeddings = hidden * config["vocab_size"] * (1 if config.get("tie_word_embeddings") else 2)
    each = 2 if backbone.precision == "bfloat16" else 4
    return Size(each * (layers * layer + embeddings), each * layers * 2 * key_heads * width, heads)


def training_shards(backbone: Backbone, hardware: Hardware) -> int:
    """1 if every worker can hold the whole backbone."""
    if not hardware.gpus:
        return 1
    weights = size_of(backbone).weights
    if (shards := math.ceil(weights / (TRAINING_SHARE * hardware.gpu_bytes))) > hardware.gpus:
        raise InputError(
            f"{backbone.checkpoint.name} has {decimal(weights)} of weights, so training needs {shards} GPUs of "
            f"{decimal(hardware.gpu_bytes)}, and the study has {hardware.gpus}. Give it more, or a smaller model."
        )
    return shards


def engine_gpus(served: Served, hardware: Hardware) -> int:
    """vLLM splits the attention heads evenly among the GPUs of one node. The transformers engine uses one GPU."""
    if not hardware.gpus or served.engine != "vllm":
        return 1
    size = size_of(served.backbone)
    needed = size.weights + CACHED_CONTEXTS * served.context * size.cached_token
    most = min(hardware.gpus, hardware.node_gpus)
    splits = [gpus for gpus in (1, 2, 4, 8, 16) if gpus <= max(most, 1) and size.heads % gpus == 0]
    if size.weights + served.context * size.cached_token > SERVING_SHARE * hardware.gpu_bytes * splits[-1]:
        raise InputError(
            f"{served.backbone.checkpoint.name} and one context do not fit the {splits[-1]} GPUs of "
            f"{decimal(hardware.gpu_bytes)} that one engine can have. Lower context, or use a smaller model."
        )
    return next((gpus for gpus in splits if needed <= SERVING_SHARE * hardware.gpu_bytes * gpus), splits[-1])
