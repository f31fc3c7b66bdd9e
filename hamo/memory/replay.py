"""Replay: trajectories of earlier stages that are trained on again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from more_itertools import roundrobin

from hamo.core.keys import generator
from hamo.core.records import Trajectory
from hamo.core.settings import setting


@dataclass(frozen=True)
class ReplaySettings:
    ratio: float = setting(1.0, "Replayed trajectories per anchor, rounded up and capped by the pool.", ge=0, le=10**6)
    sampler: Literal["stage", "uniform"] = setting(
        "stage", "Split the sample evenly over earlier stages, or draw it from the whole pool."
    )


def sample_replay(
    pool: Sequence[Sequence[Trajectory]], anchors: int, settings: ReplaySettings, seed: int
) -> list[Trajectory]:
    """Draw from earlier stages without replacement. Under one seed, a larger sample contains every smaller one."""
    rng = generator(seed)
    shuffled = [rng.sample(stage, len(stage)) for stage in pool]
    rng.shuffle(shuffled)  # so that no stage always gets the remainder
    queue = list(roundrobin(*shuffled))
    if settings.sampler == "uniform":
        rng.shuffle(queue)
    return sorted(queue[: math.ceil(round(settings.ratio * anchors, 9))], key=lambda trajectory: trajectory.id)
