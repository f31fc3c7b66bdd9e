"""Does the work of steps on pools of Ray workers, and retries it when a worker is lost."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import ray

from hamo.core.endpoints import Endpoint
from hamo.core.errors import InfrastructureError, PromptTooLong, headline
from hamo.core.protocols import Environment
from hamo.core.records import (
    Adapter,
    Backbone,
    Checkpoint,
    Completion,
    Episode,
    Match,
    Opening,
    Recording,
    Reply,
    Request,
    Segment,
    Served,
    Split,
    Task,
    Trajectory,
    Usage,
)
from hamo.rollout.endpoints.conversation import Question
from hamo.rollout.episode import Rollout
from hamo.rollout.probe import Agreement
from hamo.rollout.reenactment import Reenactment
from hamo.runtime import embedders, environments
from hamo.runtime.actors import ActorWorker, answer
from hamo.runtime.engines import EngineWorker, start_engine
from hamo.runtime.layout import engine_gpus, training_shards
from hamo.runtime.pools import Nodes, Pool
from hamo.runtime.resources import Effort, Terms
from hamo.runtime.scheduler import Scheduler
from hamo.runtime.switchboard import Switchboard
from hamo.runtime.trainers import Group, TrainWorker, start_trainer
from hamo.steps.builtin import token_cost
from hamo.store.store import Store
from hamo.training.settings import TrainJob, TrainLog

ATTEMPTS = 3
EMBEDDER_THREADS = 4
CPU_LOADING_S = 30  # a worker on one core starts in about that long, so a shorter pause is not worth a swap


class RayCompute:
    """Without GPUs, a device is a node's cores or a share of them. Only on a whole node do workers stay loaded."""

    def __init__(self, store: Store, terms: Terms) -> None:
        self._store, self._terms = store, terms
        self._hardware = hardware = terms.hardware
        self._resources = terms.resources
        self._gpu = hardware.gpus > 0
        self._threads = 1 if self._gpu else max(1, hardware.cores // terms.cpu_devices)
        if terms.cpu_devices == 1:
            self.scheduler = Scheduler(resident=not self._gpu)
        else:
            self.scheduler = Scheduler(resident=False, linger=CPU_LOADING_S, weight=1 / terms.cpu_devices)
        self.ranks: dict[str, float] = {}  # by the name of each training that has been asked for
        # Work that waits for no engine is bound by the cores, so more simulators would only cost memory.
        self._cores = asyncio.Semaphore(hardware.total_cores)
        # Nor does an engine's cache bound the episodes that an endpoint plays.
        self._lines = asyncio.Semaphore(
            min(self._resources.endpoint_requests, self._resources.most_episodes(self._gpu))
        )
        self.switchboard = Switchboard(terms.resources, self._count_retry)
        self.asked: Counter[str] = Counter()
        self.done: Counter[str] = Counter()
        self.failed: Counter[str] = Counter()  # by message
        self.retries = 0
        self.tokens: Counter[str] = Counter()
        self.warm_up: Effort | None = None  # up to the end of the first training, while workers are still starting
        self.losses: dict[str, list[float]] = {}  # so far, by the name of each running training

    def effort(self) -> Effort:
        return Effort(dict(self.scheduler.busy_seconds), dict(self.tokens), self.scheduler.lease_seconds["engine"])

    async def tasks(self, environment: Environment, kind: str, split: Split) -> list[Task]:
        return await self._simulate("task lists", environment, lambda actor: actor.tasks.remote(kind, split))

    async def opening(self, environment: Environment, task: Task) -> Opening:
        return await self._simulate("openings", environment, lambda actor: actor.opening.remote(task))

    async def expert(self, environment: Environment, task: Task) -> Trajectory:
        return await self._simulate("experts", environment, lambda actor: actor.expert.remote(task))

    async def identify(self, environment: Environment, recording: Recording) -> Match | str:
        return await self._simulate("recordings", environment, lambda actor: actor.identify.remote(recording))

    async def reenact(self, environment: Environment, task: Task, recording: Recording) -> Reenactment:
        return await self._simulate("experts", environment, lambda actor: actor.reenact.remote(task, recording))

    async def generate(self, served: Served, request: Request) -> Completion:
        completion: Completion = await self._ask("replies", served, lambda actor: actor.generate.remote(request))
        self._count(Usage().plus(request, completion))
        return completion

    async def score(self, served: Served, segment: Segment, adapter: Adapter | None) -> list[float]:
        logprobs: list[float] = await self._ask("losses", served, lambda a: a.score.remote(segment, adapter), False)
        self._count(Usage(len(segment.tokens)))
        return logprobs

    async def chat(self, endpoint: Endpoint, question: Question) -> tuple[Reply, Usage]:
        reply, usage = await self._retry("replies", partial(self.switchboard.chat, endpoint, question))
        self._count(usage, by_endpoint=True)
        return reply, usage

    async def embed(self, embedder: Checkpoint, text: str) -> bytes:
        start = partial(embedders.start_embedder, embedder, max(1, min(EMBEDDER_THREADS, self._hardware.cores // 2)))
        most = max(1, self._hardware.total_cores // (2 * EMBEDDER_THREADS))
        pool = Pool("embed", embedder, start, slots=embedders.QUEUE, max_workers=most)

        async def attempt() -> bytes:
            async with self.scheduler.lease(pool, urgent=True) as worker:
                return await answer(worker.handle.embed.remote(text))

        return await self._retry("embeddings", attempt)

    async def train(self, job: TrainJob, store: Store) -> tuple[str, TrainLog]:
        async def attempt() -> tuple[str, TrainLog]:
            async with self.scheduler.lease(self._trainers(job.backbone), True, self.ranks.get(job.name, 0)) as trainer:
                return await trainer.train(job, store, partial(self.losses.__setitem__, job.name))

        try:
            digest, log = await self._retry("trainings", attempt)
        finally:
            self.losses.pop(job.name, None)
        self.tokens.update(tokens_trained=log.tokens)
        self.warm_up = self.warm_up or self.effort()
        return digest, log

    async def play(self, rollout: Rollout, urgent: bool = False) -> Episode:
        pool = self._worlds(rollout.environment)

        async def by_chat() -> Episode:
            coordinator = ray.get_runtime_context().current_actor
            async with self._lines, self.scheduler.lease(pool, urgent=True) as worlds:
                return await answer(worlds.handle.play_by_chat.remote(rollout, coordinator))

        async def on_engine(served: Served) -> Episode:
            async with (
                self.scheduler.lease(self._engines(served), urgent) as engine,
                self.scheduler.lease(pool, urgent=True) as worlds,
            ):
                episode: Episode = await answer(worlds.handle.play.remote(rollout, engine.handle))
                engine.observe(episode)
                return episode

        attempt = partial(on_engine, rollout.served) if isinstance(rollout.served, Served) else by_chat
        episode = await self._retry("episodes", attempt)
        self._count(episode.usage, by_endpoint=attempt is by_chat)
        return episode

    async def agreement(self, served: Served, digest: str) -> Agreement:
        return await self._ask("probes", served, lambda actor: actor.agreement.remote(digest))

    async def _ask[T](self, work: str, served: Served, call: Callable[[Any], Awaitable[T]], urgent: bool = True) -> T:
        async def attempt() -> T:
            async with self.scheduler.lease(self._engines(served), urgent) as engine:
                return await answer(call(engine.handle))

        return await self._retry(work, attempt)

    def _count(self, usage: Usage, by_endpoint: bool = False) -> None:
        self.tokens.update(token_cost([usage], by_endpoint))

    def _count_retry(self) -> None:
        self.retries += 1

    async def _simulate[T](self, work: str, environment: Environment, call: Callable[[Any], Awaitable[T]]) -> T:
        async def attempt() -> T:
            async with self._cores, self.scheduler.lease(self._worlds(environment), urgent=True) as worlds:
                return await answer(call(worlds.handle))

        return await self._retry(work, attempt)

    def _trainers(self, backbone: Backbone) -> Pool[TrainWorker]:
        asked, shards = self._resources.train_workers, training_shards(backbone, self._hardware)

        def start(nodes: Nodes) -> Awaitable[TrainWorker]:
            nodes = nodes if self._gpu else nodes * (asked or 1)
            threads, seconds = max(1, self._threads // len(nodes)), self._resources.checkpoint_seconds
            return start_trainer(Group(backbone, nodes, threads, self._gpu, shards > 1, seconds))

        devices = max(shards, asked or self._terms.train_width) if self._gpu else 1
        return Pool("train", backbone, start, devices=devices, fewest=devices if asked else shards)

    def _engines(self, served: Served) -> Pool[EngineWorker]:
        episodes = self._resources.most_episodes(self._gpu)
        start = partial(start_engine, served, self._store, episodes, self._threads, self._gpu)
        return Pool("engine", served, start, episodes, engine_gpus(served, self._hardware), together=True)

    def _worlds(self, environment: Environment) -> Pool[ActorWorker]:
        start = partial(environments.start_environments, environment, self._resources.patience_seconds)
        return Pool("environment", environment, start, slots=environments.WORLDS)

    async def _retry[T](self, work: str, attempt: Callable[[], Awaitable[T]]) -> T:
        self.asked[work] += 1
        try:
            result = await self._attempts(attempt)
        except PromptTooLong:  # an ordinary answer
            self.done[work] += 1
            raise
        except Exception as error:
            self.failed[headline(error)] += 1
            raise
        self.done[work] += 1
        return result

    async def _attempts[T](self, attempt: Callable[[], Awaitable[T]]) -> T:
        for _ in range(ATTEMPTS - 1):
            try:
                return await attempt()
            except InfrastructureError:
                self._count_retry()
        return await attempt()
