"""Engine actors: each keeps one backbone loaded and serves every adapter."""

import asyncio
import shutil
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any

from hamo.core.errors import InfrastructureError
from hamo.core.protocols import Engine
from hamo.core.records import Adapter, Completion, Episode, Request, Segment, Served
from hamo.rollout.probe import Agreement, verify
from hamo.runtime.actors import Actor, ActorWorker, loaded, prepare_process, spawn
from hamo.runtime.pools import Nodes
from hamo.runtime.relay import Asked, Desk, Replies
from hamo.runtime.scratch import scratch_folder
from hamo.store.store import Store

KEPT_ADAPTERS = 32  # on this node's disk, beside those in use


class EngineActor(Actor):
    def __init__(self, store: Store) -> None:
        self._store = store
        self._engine: Engine
        self._closing = ExitStack()
        self._scratch = self._closing.enter_context(scratch_folder())
        self._adapters: dict[str, asyncio.Task[tuple[Adapter, Agreement]]] = {}  # the least recently used first
        self._users: Counter[str] = Counter()
        self._healthy = True
        self._desk = Desk(self.generate)

    async def load(self, served: Served, threads: int, gpus: int) -> int:
        prepare_process(threads, gpus > 0)
        if served.engine == "vllm":
            from hamo.rollout.engines.vllm import VllmEngine

            self._engine = VllmEngine(served, max(gpus, 1))
        else:
            from hamo.rollout.engines.transformers import TransformersEngine

            self._engine = TransformersEngine(served)
        self._closing.callback(self._engine.close)
        return self._engine.cache_tokens

    async def generate(self, request: Request) -> Completion:
        async with self._serving(request.adapter) as adapter:
            return await self._engine.generate(replace(request, adapter=adapter))

    async def score(self, segment: Segment, adapter: Adapter | None) -> list[float]:
        async with self._serving(adapter) as local:
            return await self._engine.score(segment, local)

    async def exchange(self, asked: Asked) -> Replies:
        return await self._desk.exchange(asked)

    async def agreement(self, digest: str) -> Agreement:
        async with self._using(digest) as (_, agreement):
            return agreement

    async def healthy(self) -> bool:
        return self._healthy

    async def close(self) -> None:
        self._closing.close()

    @asynccontextmanager
    async def _serving(self, adapter: Adapter | None) -> AsyncIterator[Adapter | None]:
        try:
            if adapter is None:
                yield None
            else:
                async with self._using(adapter.digest) as (local, _):
                    yield local
        except InfrastructureError:
            self._healthy = False
            raise

    @asynccontextmanager
    async def _using(self, digest: str) -> AsyncIterator[tuple[Adapter, Agreement]]:
        """The adapter on this node, once it has matched its digest and the trainer's log-probabilities."""
        known = self._adapters.pop(digest, None)
        if known is None or (known.done() and known.exception()):  # it may have been trained again
            known = asyncio.create_task(self._fetch(digest))
        self._adapters[digest] = known
        self._users[digest] += 1
        for old in [old for old in self._adapters if not self._users[old]][:-KEPT_ADAPTERS]:
            del self._adapters[old]
            shutil.rmtree(self._scratch / old, ignore_errors=True)
        try:
            yield await known
        finally:
            self._users[digest] -= 1

    async def _fetch(self, digest: str) -> tuple[Adapter, Agreement]:
        adapter = Adapter(digest, str(await asyncio.to_thread(self._store.adapter, digest, self._scratch)))
        return adapter, await verify(self._engine, adapter)


class EngineWorker(ActorWorker):
    """Admits only as many episodes as its cache holds: beyond that, histories are encoded again every turn."""

    def __init__(self, handle: Any, most: int, cache_tokens: int, context: int) -> None:
        super().__init__(handle, most)
        self._cache_tokens = cache_tokens
        self._typical = context / 4  # an episode's final length, until some have ended

    @property
    def slots(self) -> int:
        return max(1, min(super().slots, int(self._cache_tokens / (1.25 * self._typical))))

    def observe(self, episode: Episode) -> None:
        length = max((len(segment.tokens) for segment in episode.segments), default=self._typical)
        self._typical += (length - self._typical) / 8


async def start_engine(
    served: Served, store: Store, episodes: int, threads: int, gpu: bool, nodes: Nodes
) -> EngineWorker:
    gpus = len(nodes) if gpu else 0
    handle = spawn(EngineActor, store, node=nodes[0], num_gpus=gpus)
    cache_tokens = await loaded("An engine", handle, lambda: handle.load.remote(served, threads, gpus))
    return EngineWorker(handle, episodes, cache_tokens, served.context)
