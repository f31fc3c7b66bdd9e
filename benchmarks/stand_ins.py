"""Made-up environments, and timed stand-ins for the GPUs' work. Nothing here loads a model or starts a simulator."""

import asyncio
import math
import time
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from ray.util.placement_group import placement_group, remove_placement_group

from hamo.core.keys import derive_seed, fingerprint
from hamo.core.records import (
    Completion,
    Ending,
    Episode,
    Exchange,
    Move,
    Opening,
    Outcome,
    Reply,
    Scores,
    Task,
    Trajectory,
    Turn,
    Usage,
)
from hamo.runtime.cluster import on
from hamo.runtime.compute import RayCompute
from hamo.runtime.scheduler import Scheduler
from hamo.runtime.scratch import scratch_folder
from hamo.training.settings import TrainLog

# Seconds on one A800. Loads and stops are guesses; the rest follow `hamo plan ablations`, whose rates are assumed.
LOAD = {"engine": 90, "train": 45}
STOP, UPDATE = 10, 2.96
EPISODE, CARD = 81, 21  # in one of an engine's 64 slots
LINGER = 0.3  # real seconds, in which a trial prepares its next stage
TURNS = 20


@dataclass(frozen=True)
class World:
    """An environment, its simulator and its section of the settings in one."""

    name: str
    train: int
    test: int
    trajectories: tuple = ()
    splits: str = "disjoint"

    def environment(self):
        return self

    start = environment

    def kinds(self):
        return (self.name,)

    def tasks(self, kind, split):
        return [Task(f"{kind}/{split}/{n}", kind) for n in range(self.train if split == "train" else self.test)]

    def reset(self, task):
        return Opening(task, f"Do {task.id}.", "You are in a room.")

    def briefing(self):
        return "Actions: {actions}", ("go on: take a step",)

    def remarks(self):
        return []

    def close(self):
        pass


class StandIn:
    """Holds pretend GPUs through a real placement group. It starts no process: at this speed that would take hours."""

    def __init__(self, placement, slots, compute):
        self.placement, self.slots, self._compute = placement, slots, compute

    async def alive(self):
        return True

    async def work(self, seconds):
        await asyncio.sleep(seconds / self._compute.speed)
        self._compute.ledger["work"] += seconds / self.slots
        self._compute.ledger["span"] = (time.monotonic() - self._compute.began) * self._compute.speed

    async def train(self, job, store, on_losses):
        compute, train = self._compute, job.train
        updates = train.steps or train.epochs * math.ceil(compute.shrink * len(job.examples) / train.batch_size)
        await self.work(updates * UPDATE)
        with scratch_folder() as folder:
            (folder / "adapter_model.safetensors").write_text(job.name)
            digest = store.keep_folder(folder)
        compute.chains[digest] = compute.chains[job.parent and job.parent.digest] + updates * UPDATE
        compute.ledger["chain"] = max(compute.ledger["chain"], compute.chains[digest] + EPISODE)
        return digest, TrainLog((1.0,), len(job.examples))

    async def stop(self):
        await asyncio.sleep(STOP / self._compute.speed)
        await asyncio.to_thread(remove_placement_group, self.placement)


class Simulated(RayCompute):
    """Time runs `speed` times as fast. One task stands for `shrink`, so an engine has that many times fewer slots.

    Its `ledger`, in simulated seconds, goes into the study's summary among the tokens.
    """

    def __init__(self, speed, shrink, store, terms):
        super().__init__(store, terms)
        self.scheduler = Scheduler(resident=False, linger=max(LINGER, 5 / speed))
        self.speed, self.shrink, self.began = speed, shrink, None
        self.ledger, self.chains = self.tokens, Counter()

    async def tasks(self, environment, kind, split):
        return environment.tasks(kind, split)

    async def opening(self, environment, task):
        return environment.reset(task)

    async def expert(self, environment, task):
        won = Exchange("go on", Outcome("Done.", 100, ending=Ending.SUCCESS))
        return Trajectory(environment.name, environment.reset(task), (won,))

    async def embed(self, embedder, text):
        vector = np.random.default_rng(derive_seed(text)).normal(size=768)
        return (vector / np.linalg.norm(vector)).astype("<f4").tobytes()

    async def generate(self, served, request):
        await self._serve("cards", served, CARD, urgent=True)
        return Completion(request.stop[:1], (0.0,), 0)

    async def play(self, rollout, urgent=False):
        await self._serve("episodes", rollout.served, EPISODE, urgent)
        text, score = fingerprint(rollout.seed), float(rollout.seed % 101)
        turns = tuple(Turn(Move(Reply("go on", False), "go on"), Outcome(f"{n} {text * 3}", 0)) for n in range(TURNS))
        return Episode(rollout.task, Ending.TURN_LIMIT, Scores.of([score]), turns, rollout.agent.cards, Usage(), ())

    async def _serve(self, work, served, seconds, urgent):
        async def attempt():
            async with self.scheduler.lease(self._engines(served), urgent) as engine:
                await engine.work(seconds)

        await self._retry(work, attempt)

    def _engines(self, served):
        return self._standing_in(super()._engines(served))

    def _trainers(self, backbone):
        return self._standing_in(super()._trainers(backbone))

    def _standing_in(self, pool):
        async def start(nodes):
            placement = placement_group([{"GPU": 1}] * len(nodes), bundle_label_selector=list(map(on, nodes)))
            assert await asyncio.to_thread(placement.wait, 60), "the scheduler lent GPUs that Ray does not have"
            await asyncio.sleep(LOAD[pool.role] / self.speed)
            self.ledger["loads"] += 1
            return StandIn(placement, pool.slots, self)

        self.began = self.began or time.monotonic()
        return replace(pool, start=start)
