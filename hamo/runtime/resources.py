"""How much of the machine or cluster a study may use. None of it changes a result."""

from dataclasses import dataclass, field

from hamo.core.settings import setting


@dataclass(frozen=True)
class ResourceSettings:
    train_workers: int = setting(
        1, "Data-parallel workers per training, each with a GPU or a share of the cores.", ge=1
    )
    episodes: int | None = setting(
        None,
        "Most episodes at once per engine: 64 on a GPU and 12 without, or fewer if its cache is full.",
        ge=1,
    )
    wait_seconds: float = setting(600, "How long to wait for devices that other jobs hold.", gt=0)

    def most_episodes(self, on_gpu: bool) -> int:
        return self.episodes or (64 if on_gpu else 12)


@dataclass(frozen=True)
class Hardware:
    """`cores` is the smallest count among the nodes, and `total_cores` their sum."""

    gpus: int
    cores: int
    total_cores: int


@dataclass(frozen=True)
class Effort:
    """Busy device seconds by role, and the tokens that they got through."""

    seconds: dict[str, float] = field(default_factory=dict)
    tokens: dict[str, int] = field(default_factory=dict)
    request_seconds: float = 0  # of the engines, summed over all that they served at once
