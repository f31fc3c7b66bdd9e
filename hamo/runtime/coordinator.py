"""The one actor that all trials of a study send their missing steps to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hamo.runtime.actors import Actor
from hamo.runtime.compute import RayCompute
from hamo.runtime.resources import Hardware, ResourceSettings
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

    async def provide(self, steps: Sequence[Step[Any]]) -> list[bytes]:
        return await self._executor.provide(steps)

    async def reached(self, trial: int, stage: int) -> None:
        self._learned[trial] = stage

    async def status(self) -> Status:
        compute = self._compute
        seconds = dict(compute.scheduler.busy_seconds)
        return Status(
            dict(compute.asked), dict(compute.done), seconds, self._learned, compute.retries, dict(compute.failed)
        )

    async def computed(self) -> dict[str, str]:
        return self._executor.computed

    async def close(self) -> None:
        await self._compute.scheduler.close()
