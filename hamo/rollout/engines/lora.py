"""Applies several LoRA adapters in one forward pass, each to its own run of tokens."""

import json
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from hamo.core.errors import AdapterError
from hamo.core.records import Adapter

LOADED_ADAPTERS = 16
Factors = dict[str, tuple[Tensor, Tensor]]


class LoraRouter:
    """PEFT can mix adapters only across the rows of a padded batch; here all tokens share one row."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._runs: list[tuple[Factors, slice]] = []
        self._linears = {name: m for name, m in model.named_modules() if isinstance(m, torch.nn.Linear)}
        for name, module in self._linears.items():
            module.register_forward_hook(partial(self._add, name))
        self.load = lru_cache(LOADED_ADAPTERS)(self._load)

    def route(self, runs: list[tuple[Adapter, slice]]) -> None:
        """Set which tokens of the next forward pass get which adapter."""
        self._runs = [(self.load(adapter), tokens) for adapter, tokens in runs]

    def _load(self, adapter: Adapter) -> Factors:
        config = json.loads(Path(adapter.path, "adapter_config.json").read_text())
        weights = load_file(Path(adapter.path, "adapter_model.safetensors"), device=str(self._model.device))
        scale = config["lora_alpha"] / config["r"]
        factors = {}
        for name in self._linears:
            if (down := weights.pop(f"base_model.model.{name}.lora_A.weight", None)) is not None:
                up = weights.pop(f"base_model.model.{name}.lora_B.weight") * scale
                factors[name] = (down.T.to(self._model.dtype), up.T.to(self._model.dtype))
        if weights:
            raise AdapterError(f"Adapter {adapter.digest[:12]} has weights for no layer of the model: {min(weights)}")
        return factors

    def _add(self, name: str, module: Any, inputs: tuple[Tensor], output_1TO: Tensor) -> None:
        for factors, tokens in self._runs:
            if name in factors:
                down, up = factors[name]
                output_1TO[0, tokens].addmm_(inputs[0][0, tokens] @ down, up)
