"""How much of the machine or cluster a study may use. None of it changes a result beyond rounding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from hamo.core.settings import setting

if TYPE_CHECKING:
    from hamo.runtime.cluster import Node

A800_BYTES = 80 * 2**30


@dataclass(frozen=True)
class ResourceSettings:
    train_workers: int | None = setting(
        None,
        "Workers per training, each with a GPU or a share of the cores. The default is one, or more if the model "
        "needs them or GPUs would idle.",
        ge=1,
    )
    cpu_devices: int | None = setting(
        None,
        "Without GPUs: among how many engines and trainers a node's cores are divided. The default is one, or "
        "several for a long study outside a cluster.",
        ge=1,
    )
    gpu_gb: float | None = setting(
        None, "The memory of one GPU, from which sharding follows. The default is that of the smallest.", gt=0
    )
    episodes: int | None = setting(
        None,
        "Most episodes at once per engine: 64 on a GPU and 12 without, or fewer if its cache is full.",
        ge=1,
    )
    wait_seconds: float = setting(600, "How long to wait for devices that jobs other than studies hold.", gt=0)
    patience_seconds: float = setting(
        120, "How long the storage may fail, or a simulator take over a move. Experts get five times as long.", gt=0
    )
    checkpoint_seconds: float = setting(300, "How often a training saves its state, from which it resumes.", ge=0)
    endpoint_requests: int = setting(16, "Most requests at once to one endpoint's server.", ge=1, le=1000)
    endpoint_retries: int = setting(
        10, "Further tries after a lost connection, a timeout, a rate limit or a server's error.", ge=0, le=1000
    )
    endpoint_seconds: float = setting(300, "How long each try waits for an endpoint's reply.", gt=0, le=86_400)

    def most_episodes(self, on_gpu: bool) -> int:
        return self.episodes or (64 if on_gpu else 12)


@dataclass(frozen=True)
class Hardware:
    """`cores` is the smallest count among the nodes, and `total_cores` their sum. `node_gpus` is the largest."""

    gpus: int
    cores: int
    total_cores: int
    node_gpus: int = 0
    gpu_bytes: int = A800_BYTES


@dataclass(frozen=True)
class Terms:
    """What one launch may use. `vet` raises for a node that is unfit for it.

    The `vetted` nodes are tried before it starts; without any, Ray is embedded and its one node counts as fit.
    `train_width` is how many GPUs are worth giving to a training. Without GPUs, each node is `cpu_devices` devices.
    """

    hardware: Hardware
    resources: ResourceSettings
    max_gpus: int | None
    vet: Callable[[Node], object]
    vetted: Sequence[Node] = ()
    train_width: int = 1
    cpu_devices: int = 1


@dataclass(frozen=True)
class Effort:
    """Busy device seconds by role, and the tokens that they got through."""

    seconds: dict[str, float] = field(default_factory=dict)
    tokens: dict[str, int] = field(default_factory=dict)
    request_seconds: float = 0  # of the engines, summed over all that they served at once
