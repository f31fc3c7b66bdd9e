"""The one actor that all trials of a study send their missing steps to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hamo.runtime.actors import Actor
from hamo.runtime.compute import RayCompute
from hamo.runtime.resources import Effort, Hardware, ResourceSettings
from hamo.steps.builtin import Train
from hamo.steps.runner import Executor
from hamo.steps.step import Step
from hamo.store.store import Store


@dataclass(frozen=True)
class Status:
    """`asked` and `done` count work by its name; `learned` gives the stages that each trial has behind it."""

    asked: dict[str, int] = field(default_factory=dict)
    done: dict[str, int] = field(default_factory=dict)
    device_seconds: dict[str, float] = field(default_factory=dict)
    learned: dict[int, int] = field(default_factory=dict)
    retries: int = 0
    failed: dict[str, int] = field(default_factory=dict)  # by message


class Coordinator(Actor):
    def __init__(self, store: Store, hardware: Hardware, resources: ResourceSettings, scratch: Path) -> None:
        self._compute = RayCompute(hardware, resources, scratch)
        self._executor = Executor(store, self._compute)
        self._learned: dict[int, int] = {}
        self._losses: dict[int, Sequence[float]] = {}  # of each trial's finished stages
        self._training: dict[int, str] = {}
        self._ended: set[int] = set()

    async def provide(self, trial: int, steps: Sequence[Step[Any]]) -> list[bytes]:
        if isinstance(steps[0], Train):
            self._training[trial] = steps[0].key
        return await self._executor.provide(steps)

    async def reached(self, trial: int, stage: int, losses: Sequence[float]) -> None:
        self._learned[trial] = stage
        self._losses[trial] = losses
        self._training.pop(trial, None)

    async def ended(self, trial: int) -> None:
        self._ended.add(trial)
        self._losses.pop(trial, None)

    async def news(self) -> tuple[dict[int, list[float]], set[int]]:
        """The losses so far of each running trial, and the trials that have ended."""
        live = {trial: self._compute.losses.get(key, ()) for trial, key in self._training.items()}
        return {trial: [*losses, *live.get(trial, ())] for trial, losses in self._losses.items()}, self._ended

    async def status(self) -> Status:
        compute = self._compute
        seconds = dict(compute.scheduler.busy_seconds)
        return Status(
            dict(compute.asked), dict(compute.done), seconds, self._learned, compute.retries, dict(compute.failed)
        )

    async def efforts(self) -> tuple[Effort, Effort]:
        """That of the whole run, and that of its warm-up."""
        return self._compute.effort(), self._compute.warm_up or Effort()

    async def computed(self) -> dict[str, str]:
        return self._executor.computed

    async def close(self) -> None:
        await self._compute.scheduler.close()
