"""A training's state between two updates, as safetensors. Batches, rates and dropout follow from the seed."""

from collections import defaultdict
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from hamo.training.settings import TrainLog


def capture(optimiser: torch.optim.Optimizer, log: TrainLog) -> bytes:
    tensors = {"losses": torch.tensor(log.losses, dtype=torch.float64), "tokens": torch.tensor(log.tokens)}
    for number, weight in enumerate(optimiser.param_groups[0]["params"]):
        tensors |= {f"{number}.{name}": each for name, each in {"weight": weight, **optimiser.state[weight]}.items()}
    return save({name: tensor.detach().cpu() for name, tensor in tensors.items()})


@torch.no_grad()
def restore(optimiser: torch.optim.Optimizer, state: bytes) -> TrainLog:
    """Set the optimiser and its weights."""
    tensors = load(state)
    log = TrainLog(tuple(tensors.pop("losses").tolist()), int(tensors.pop("tokens")))
    moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        number, _, name = key.partition(".")
        moments[int(number)][name] = tensor.clone()
    weights: list[Any] = optimiser.param_groups[0]["params"]
    for index, weight in enumerate(weights):
        weight.copy_(moments[index].pop("weight"))
    optimiser.load_state_dict({**optimiser.state_dict(), "state": dict(moments)})
    return log
