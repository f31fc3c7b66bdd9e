"""Engine actors: each keeps one backbone loaded and serves every adapter."""

import asyncio
from typing import Any

from hamo.core.errors import InfrastructureError
from hamo.core.protocols import Engine
from hamo.core.records import Adapter, Completion, Episode, Request, Served
from hamo.rollout.probe import verify
from hamo.runtime.actors import Actor, ActorWorker, await_room, loaded, prepare_process, spawn


class EngineActor(Actor):
    def __init__(self) -> None:
        self._engine: Engine
        self._probes: dict[Adapter, asyncio.Task[None]] = {}
        self._healthy = True

    async def load(self, served: Served, threads: int, gpu: bool) -> int:
        prepare_process(threads, gpu)
        if served.engine == "vllm":
            from hamo.rollout.engines.vllm import VllmEngine

            self._engine = VllmEngine(served)
        else:
            from hamo.rollout.engines.transformers import TransformersEngine

            self._engine = TransformersEngine(served)
        return self._engine.cache_tokens

    async def generate(self, request: Request) -> Completion:
        try:
            if (adapter := request.adapter) is not None:
                if adapter not in self._probes:
                    self._probes[adapter] = asyncio.create_task(verify(self._engine, adapter))
                await self._probes[adapter]
            return await self._engine.generate(request)
        except InfrastructureError:
            self._healthy = False
            raise

    async def healthy(self) -> bool:
        return self._healthy

    async def close(self) -> None:
        self._engine.close()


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


async def start_engine(served: Served, episodes: int, threads: int, gpu: bool, wait_seconds: float) -> EngineWorker:
    if gpu:
        await asyncio.to_thread(await_room, "an engine", [{"GPU": 1}], wait_seconds)
    handle = spawn(EngineActor, num_gpus=int(gpu))
    cache_tokens = await loaded("An engine", handle, handle.load.remote(served, threads, gpu))
    return EngineWorker(handle, episodes, cache_tokens, served.context)
