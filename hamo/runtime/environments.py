"""Environment actors: each keeps warm simulators and runs an episode on each, independently of the others."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

from hamo.core.plugins import loading
from hamo.core.plugins.source import Source
from hamo.core.protocols import Environment
from hamo.core.records import Episode, Match, Opening, Recording, Reply, Split, Task, Trajectory, Usage
from hamo.rollout.endpoints.conversation import Question
from hamo.rollout.episode import Rollout, play, play_by_chat
from hamo.rollout.reenactment import Reenactment, reenact
from hamo.rollout.world import World
from hamo.runtime.actors import Actor, ActorWorker, answer, loaded, spawn
from hamo.runtime.pools import Nodes
from hamo.runtime.relay import Relay

WORLDS = 32  # per actor


class EnvironmentActor(Actor):
    def __init__(self, environment: Environment, patience: float) -> None:
        self._environment, self._patience = environment, patience
        self._idle: list[World] = []
        self._relays: WeakValueDictionary[Any, Relay] = WeakValueDictionary()  # by engine

    async def load(self, plugins: Sequence[Source]) -> None:
        """Their agents may come to play here."""
        for source in plugins:
            loading.load(source)

    async def tasks(self, kind: str, split: Split) -> list[Task]:
        with self._world() as world:
            return await world.tasks(kind, split)

    async def opening(self, task: Task) -> Opening:
        with self._world() as world:
            return await world.reset(task)

    async def expert(self, task: Task) -> Trajectory:
        with self._world() as world:
            return await world.expert(task)

    async def identify(self, recording: Recording) -> Match | str:
        with self._world() as world:
            return await world.identify(recording)

    async def reenact(self, task: Task, recording: Recording) -> Reenactment:
        with self._world() as world:
            return await reenact(world, self._environment.name, task, recording)

    async def play(self, rollout: Rollout, engine: Any) -> Episode:
        with self._world() as world:
            return await play(rollout, world, self._relays.setdefault(engine, Relay(engine)).generate)

    async def play_by_chat(self, rollout: Rollout, coordinator: Any) -> Episode:
        async def chat(question: Question) -> tuple[Reply, Usage]:
            return await answer(coordinator.chat.remote(rollout.served, question))

        with self._world() as world:
            return await play_by_chat(rollout, world, chat)

    async def close(self) -> None:
        for world in self._idle:
            world.close()

    @contextmanager
    def _world(self) -> Iterator[World]:
        world = self._idle.pop() if self._idle else World(self._environment, self._patience)
        try:
            yield world
        finally:
            self._idle.append(world)


async def start_environments(environment: Environment, patience: float, nodes: Nodes) -> ActorWorker:
    handle = spawn(EnvironmentActor, environment, patience, node=nodes[0])
    await loaded("A simulator's host", handle, lambda: handle.load.remote(loading.loaded()))
    return ActorWorker(handle, WORLDS)
