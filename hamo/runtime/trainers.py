"""Ray Train worker groups. A `fit()` and a backbone load are slow, so one group serves a queue of trainings."""

import asyncio
import shutil
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from hamo.core.errors import HamoError, InfrastructureError
from hamo.core.records import Backbone
from hamo.runtime.actors import SLIVER, Actor, answer, await_room, prepare_process, spawn
from hamo.training.settings import TrainJob, TrainLog

Order = tuple[TrainJob, Path] | None  # None ends the group
LOSS_SECONDS = 2


@dataclass(frozen=True)
class Group:
    backbone: Backbone
    workers: int
    threads: int
    gpu: bool


class Mailbox(Actor):
    """Carries orders to every worker of a running `fit()`, and their results back."""

    def __init__(self, workers: int) -> None:
        self._orders: list[asyncio.Queue[Order]] = [asyncio.Queue() for _ in range(workers)]
        self._results: list[asyncio.Queue[object]] = [asyncio.Queue() for _ in range(workers)]
        self._losses: list[float] = []

    async def note(self, rank: int, loss: float) -> None:
        if rank == 0:
            self._losses.append(loss)

    async def losses(self) -> list[float]:
        """Of the latest order, so far."""
        return self._losses

    async def send(self, order: Order) -> None:
        self._losses = []
        for queue in self._orders:
            queue.put_nowait(order)

    async def collect(self) -> object:
        """Wait for every worker, and return the first one's result."""
        return [await queue.get() for queue in self._results][0]  # noqa: RUF015

    async def exchange(self, rank: int, result: object) -> Order:
        self._results[rank].put_nowait(result)
        return await self._orders[rank].get()


def _serve(config: dict[str, Any]) -> None:
    """The function that Ray Train runs on each worker."""
    import ray.train

    group: Group = config["group"]
    prepare_process(group.threads, group.gpu)
    import torch

    from hamo.training.loop import Trainer

    rank = ray.train.get_context().get_world_rank()
    if group.workers > 1:
        # TorchTrainer's TCP store would listen on every interface, so the workers meet in a file.
        backend = "nccl" if torch.cuda.is_available() else "gloo"
        torch.distributed.init_process_group(backend, config["meeting"], world_size=group.workers, rank=rank)
    trainer = Trainer(group.backbone)
    result: object = None
    while (order := ray.get(config["mailbox"].exchange.remote(rank, result))) is not None:
        try:
            result = trainer.train(order[0], order[1], lambda loss: config["mailbox"].note.remote(rank, loss))
        except HamoError as error:
            result = error


def _fit(group: Group, mailbox: Any, folder: Path) -> None:
    from ray.train import RunConfig, ScalingConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    folder.mkdir(parents=True)
    try:
        DataParallelTrainer(
            _serve,
            train_loop_config={"group": group, "mailbox": mailbox, "meeting": f"file://{folder}/meeting"},
            scaling_config=ScalingConfig(
                num_workers=group.workers, use_gpu=group.gpu, resources_per_worker=_bundle(group)
            ),
            run_config=RunConfig(name=folder.name, storage_path=str(folder.parent)),
        ).fit()
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _bundle(group: Group) -> dict[str, float]:
    return {"CPU": SLIVER, "GPU": 1} if group.gpu else {"CPU": SLIVER}


class TrainWorker:
    slots = 1

    def __init__(self, group: Group, scratch: Path) -> None:
        self._mailbox = spawn(Mailbox, group.workers)
        # A reused run name would make Ray Train return the earlier run's results.
        folder = scratch / f"train-{uuid.uuid4().hex}"
        self._fit = asyncio.wrap_future(ThreadPoolExecutor(1).submit(_fit, group, self._mailbox, folder))

    async def train(self, job: TrainJob, folder: Path, on_losses: Callable[[list[float]], object]) -> TrainLog:
        await answer(self._mailbox.send.remote((job, folder)))
        training = asyncio.ensure_future(self.result())
        while not (await asyncio.wait([training], timeout=LOSS_SECONDS))[0]:
            with suppress(InfrastructureError):  # the result will tell
                on_losses(await answer(self._mailbox.losses.remote()))
        result = training.result()
        if isinstance(result, HamoError):
            raise result
        assert isinstance(result, TrainLog)
        return result

    async def result(self) -> object:
        collected = asyncio.ensure_future(answer(self._mailbox.collect.remote()))
        await asyncio.wait([collected, self._fit], return_when=asyncio.FIRST_COMPLETED)
        if collected.done():
            return collected.result()
        collected.cancel()
        cause = str(self._fit.exception()).strip().splitlines()[-1]
        raise InfrastructureError(f"The Ray Train workers stopped: {cause}")

    async def alive(self) -> bool:
        try:
            return not self._fit.done() and bool(await answer(self._mailbox.healthy.remote()))
        except InfrastructureError:
            return False

    async def stop(self) -> None:
        self._mailbox.send.remote(None)
        await asyncio.wait([self._fit], timeout=60)
        ray.kill(self._mailbox)


async def start_trainer(group: Group, scratch: Path, wait_seconds: float) -> TrainWorker:
    await asyncio.to_thread(await_room, "a training", [_bundle(group)] * group.workers, wait_seconds)
    worker = TrainWorker(group, scratch)
    await worker.result()  # each worker reports once it has loaded the backbone
    return worker
