"""The designs that `study.py` sets against hamo. It starts this file with a pickled `Order`.

All run hamo's method code on hamo's engine. All prepare task lists, openings and experts once for the whole study, as
a paper's data files would. `peer` keeps cards and embeddings too. `levelled` is `peer` with hamo's routes for a CPU
put into its TRL.
"""

import asyncio
import pickle
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest import mock

from stock import Free, Stock, in_lock_step, independently

from hamo.core.records import Checkpoint, Completion, Request, Served, Usage
from hamo.rollout.world import World
from hamo.runtime.actors import prepare_process
from hamo.steps.builtin import Evaluate
from hamo.steps.runner import Executor, Runner
from hamo.steps.step import Step
from hamo.store.store import Store
from hamo.sweep.trial import Trial, walk
from hamo.training.settings import TrainJob, TrainLog

DATA = ("tasks", "opening", "expert")


@dataclass(frozen=True)
class Order:
    """The process leaves each trial's result in `report`, with the clock, its seconds by step kind and its counts."""

    design: str
    trials: Sequence[Trial]
    store: Store
    cores: int
    episodes: int
    report: Path


class Design:
    """A `Compute` whose engine and trainer take turns on the device. Simulators work beside them."""

    def __init__(self, order: Order) -> None:
        self._usual, self._store = order.design == "usual", order.store
        self._kept, self._keeper = () if self._usual else ("ask", "embed"), Executor(order.store, self)
        self._levelled = order.design == "levelled"
        self._served = order.trials[0].models.backbone
        self._stock = Stock(",".join(order.trials[0].arm.settings.scienceworld.environment().simplifications))
        self.worlds = [World(self._stock) for _ in range(order.episodes)]
        self._device, self._free = asyncio.Lock(), Free(self.worlds)
        self._embedder: Any = None
        self._base: Any = None
        self._thread, self._cores = ThreadPoolExecutor(1), order.cores
        self.seconds: Counter[str] = Counter()
        self._tokens: Counter[str] = Counter()

    @property
    def counts(self) -> Counter[str]:
        return self._tokens + Counter(simulator_calls=self._stock.calls.total())

    async def provide(self, steps: Sequence[Step[Any]]) -> list[bytes]:
        if (kind := steps[0].kind) in DATA:
            return await self._keeper.provide(steps)
        async with self._device:
            started = time.monotonic()
            if kind in self._kept:
                contents = await self._keeper.provide(steps)
            elif kind == Evaluate.kind:
                contents = [await self._evaluate(step) for step in steps]
            else:
                outputs = await asyncio.gather(*(step.compute(self, self._store) for step in steps))
                contents = [step.encode(output) for step, output in zip(steps, outputs, strict=True)]
            self.seconds[kind] += time.monotonic() - started
            return contents

    async def tasks(self, environment: Any, *which: Any) -> Any:
        async with self._free.lease() as world:
            return await world.tasks(*which)

    async def opening(self, environment: Any, task: Any) -> Any:
        async with self._free.lease() as world:
            return await world.reset(task)

    async def expert(self, environment: Any, task: Any) -> Any:
        async with self._free.lease() as world:
            return await world.expert(task)

    async def generate(self, served: Served, request: Request) -> Completion:
        usage = Usage().plus(request, completion := await self._engine.generate(request))
        self._tokens.update(tokens_encoded=usage.encoded, tokens_generated=usage.generated)
        return completion

    async def embed(self, embedder: Checkpoint, text: str) -> bytes:
        from sentence_transformers import SentenceTransformer

        self._embedder = self._embedder or self._compute(lambda: SentenceTransformer(embedder.path, device="cpu"))
        return bytes(self._compute(lambda: self._embedder.encode(text, normalize_embeddings=True)).astype("<f4"))

    async def train(self, job: TrainJob, store: Store) -> tuple[str, TrainLog]:
        import trl_training

        if self._usual:
            vars(self).pop("_engine", None)
        prepare = trl_training.level if self._levelled else lambda model: model
        base = self._base or self._compute(lambda: prepare(trl_training.load(job.backbone)))
        self._base = None if self._usual else base
        name, style = uuid.uuid4().hex, "defaults" if self._usual else "unpadded"
        log = self._compute(lambda: trl_training.train(base, job, store.folder(name), style))
        self._tokens.update(tokens_trained=log.tokens)
        return name, log

    def _compute(self, work: Callable[[], Any]) -> Any:
        """On the engine's thread and on all cores. Two teams of OpenMP threads in one process would slow both."""
        import torch

        self._thread.submit(torch.set_num_threads, self._cores)
        return self._thread.submit(work).result()

    async def _evaluate(self, step: Evaluate) -> bytes:
        play = in_lock_step if self._usual else independently
        async with self._free.lease_all():
            episodes = await play(step.rollouts, self.worlds, lambda request: self.generate(self._served, request))
        return step.encode([replace(episode, segments=()) for episode in episodes])

    @cached_property
    def _engine(self) -> Any:
        from hamo.rollout.engines import transformers

        with mock.patch.object(transformers, "ThreadPoolExecutor", lambda _: self._thread):
            return transformers.TransformersEngine(self._served)


async def carry_out(order: Order) -> None:
    design, reports = Design(order), []
    for trial in order.trials:
        result = await walk(trial, Runner(order.store, design.provide))
        assert result.complete, result.failure
        reports.append((result, time.monotonic(), design.seconds.copy(), design.counts))
    for world in design.worlds:
        world.close()
    order.report.write_bytes(pickle.dumps(reports))


if __name__ == "__main__":
    given = pickle.loads(Path(sys.argv[1]).read_bytes())
    prepare_process(given.cores, gpu=False)  # hamo's own settings for threads, so that they do not favour it
    asyncio.run(carry_out(given))
