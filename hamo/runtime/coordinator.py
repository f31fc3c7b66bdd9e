"""The one actor that all trials of a study send their missing steps to."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hamo.core.endpoints import Endpoint
from hamo.core.plugins.loading import load
from hamo.core.plugins.source import Source
from hamo.core.records import Reply, Usage
from hamo.rollout.endpoints.conversation import Question
from hamo.rollout.endpoints.keys import Key
from hamo.runtime.actors import Actor
from hamo.runtime.census import Census
from hamo.runtime.compute import RayCompute
from hamo.runtime.resources import Effort, Terms
from hamo.steps.builtin import Train
from hamo.steps.runner import Executor
from hamo.steps.step import Step
from hamo.store.store import TRAIN, Store


@dataclass(frozen=True)
class Status:
    """`asked` and `done` count work by its name; `learned` gives the stages that each trial has behind it."""

    asked: dict[str, int] = field(default_factory=dict)
    done: dict[str, int] = field(default_factory=dict)
    device_seconds: dict[str, float] = field(default_factory=dict)
    learned: dict[int, int] = field(default_factory=dict)
    retries: int = 0
    failed: dict[str, int] = field(default_factory=dict)  # by message
    node_seconds: dict[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


class Coordinator(Actor):
    """`name` is this actor's, by which other studies find it. `compute` may be a simulation's."""

    def __init__(
        self,
        store: Store,
        terms: Terms,
        name: str,
        compute: Callable[[Store, Terms], RayCompute],
        plugins: Collection[Source] = (),
    ) -> None:
        for source in plugins:  # before any call brings an object of theirs
            load(source)
        self._compute = compute(store, terms)
        self._census = Census(self._compute.scheduler, terms, name)
        self._counting: asyncio.Task[None] | None = None
        self._executor = Executor(store, self._compute, self._compute.scheduler.halt)
        self._learned: dict[int, int] = {}
        self._ahead: dict[int, float] = {}
        self._losses: dict[int, Sequence[float]] = {}  # of each trial's finished stages
        self._training: dict[int, str] = {}
        self._ended: set[int] = set()
        self._started = asyncio.Event()

    async def start(self, keys: Mapping[str, Key]) -> None:
        """Keys come in a call, which goes from process to process. Ray's head would keep a constructor's arguments."""
        self._compute.switchboard.keys = keys
        self._counting = asyncio.create_task(self._census.keep())
        self._started.set()

    async def chat(self, endpoint: Endpoint, question: Question) -> tuple[Reply, Usage]:
        """A turn of an episode that an endpoint plays."""
        return await self._compute.switchboard.chat(endpoint, question)

    async def demand(self) -> tuple[int, ...]:
        """Other studies ask this, and they may be of other releases."""
        return tuple(self._census.demand())

    async def provide(self, trial: int, steps: Sequence[Step[Any]]) -> list[bytes]:
        await self._started.wait()
        if isinstance(steps[0], Train):
            self._training[trial] = steps[0].key
        if steps[0].kind == TRAIN:
            ranks = self._compute.ranks
            ranks[steps[0].key] = max(ranks.get(steps[0].key, 0), self._ahead.get(trial, 0))
        return await self._executor.provide(steps)

    async def reached(self, trial: int, stage: int, losses: Sequence[float], ahead: float) -> None:
        """Trials with the most training `ahead` train first, since nothing else can shorten the study."""
        self._learned[trial] = stage
        self._ahead[trial] = ahead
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
        return Status(
            asked=dict(compute.asked),
            done=dict(compute.done),
            device_seconds=dict(compute.scheduler.busy_seconds),
            learned=self._learned,
            retries=compute.retries,
            failed=dict(compute.failed),
            node_seconds={self._census.labels[node]: s for node, s in compute.scheduler.node_seconds.items()},
            notes=(*self._census.notes.values(), *compute.switchboard.remarks),
        )

    async def efforts(self) -> tuple[Effort, Effort]:
        """That of the whole run, and that of its warm-up."""
        return self._compute.effort(), self._compute.warm_up or Effort()

    async def computed(self) -> dict[str, str]:
        return self._executor.computed

    async def close(self) -> None:
        await self._compute.scheduler.close()
