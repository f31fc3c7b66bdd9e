"""A training's state between two updates, as safetensors. Batches, rates and dropout follow from the seed."""

from collections import defaultdict
from pathlib import Path

import torch
from safetensors.torch import load, load_file, save, save_file
from torch import Tensor

from hamo.training.settings import TrainLog

MOMENTS = "optimiser.safetensors"


def capture(optimiser: torch.optim.Optimizer, log: TrainLog) -> bytes:
    weights = {f"{number}.weight": weight.detach().cpu() for number, weight in enumerate(_weights(optimiser))}
    logged = {"losses": torch.tensor(log.losses, dtype=torch.float64), "tokens": torch.tensor(log.tokens)}
    return save(logged | weights | _moments(optimiser))


@torch.no_grad()
def restore(optimiser: torch.optim.Optimizer, state: bytes) -> TrainLog:
    """Set the optimiser and its weights."""
    tensors = load(state)
    log = TrainLog(tuple(tensors.pop("losses").tolist()), int(tensors.pop("tokens")))
    for number, weight in enumerate(_weights(optimiser)):
        weight.copy_(tensors.pop(f"{number}.weight"))
    _set_moments(optimiser, tensors)
    return log


def write_moments(optimiser: torch.optim.Optimizer, folder: Path, lineage: str) -> None:
    """With its lineage in it, the folder gets a digest that no other lineage's has."""
    save_file(_moments(optimiser), folder / MOMENTS, metadata={"lineage": lineage})


def read_moments(optimiser: torch.optim.Optimizer, folder: Path) -> None:
    _set_moments(optimiser, load_file(folder / MOMENTS))


def _weights(optimiser: torch.optim.Optimizer) -> list[Tensor]:
    return list(optimiser.param_groups[0]["params"])


def _moments(optimiser: torch.optim.Optimizer) -> dict[str, Tensor]:
    states = enumerate(optimiser.state[weight] for weight in _weights(optimiser))
    return {f"{number}.{name}": each.cpu() for number, state in states for name, each in state.items()}


def _set_moments(optimiser: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        number, _, name = key.partition(".")
        moments[int(number)][name] = tensor.clone()
    optimiser.load_state_dict({**optimiser.state_dict(), "state": dict(moments)})
