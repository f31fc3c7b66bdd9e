"""Ray Train worker groups. A `fit()` and a backbone load are slow, so one group serves a queue of trainings."""

import asyncio
import os
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup

from hamo.core.errors import HamoError, InfrastructureError, StoreError
from hamo.core.records import Adapter, Backbone
from hamo.runtime.actors import PLACING_S, Actor, ActorWorker, answer, loaded, prepare_process, spawn
from hamo.runtime.cluster import on
from hamo.runtime.pools import Nodes
from hamo.runtime.scratch import scratch_folder
from hamo.store.snapshots import StoredSnapshots
from hamo.store.store import FOLDER_FILES, Store
from hamo.training.settings import TrainJob, TrainLog

Order = tuple[TrainJob, Store] | None  # None ends the group
LOSS_SECONDS = 2


@dataclass(frozen=True)
class Group:
    """`nodes` has each worker's.

    Ray Train gives its placement group no name. So workers reserve `tag` bytes of memory, by which it can be found.
    """

    backbone: Backbone
    nodes: Nodes
    threads: int
    gpu: bool
    sharded: bool
    checkpoint_seconds: float
    tag: int = field(default_factory=lambda: 2**20 + secrets.randbelow(2**25))


class Foreman(Actor):
    """Runs one `fit()`, carries orders to its workers and their results back. Ray Train's actors end with it."""

    def __init__(self, group: Group) -> None:
        self._group = group
        self._orders: list[asyncio.Queue[Order]] = [asyncio.Queue() for _ in group.nodes]
        self._results: asyncio.Queue[tuple[int, object]] = asyncio.Queue()
        self._arrivals = asyncio.Barrier(len(group.nodes))
        self._meeting = ""
        self._losses: list[float] = []
        self._fit: Any = None
        self._in_step = True

    async def start(self, own: Any) -> None:
        """Returns once every worker has loaded the backbone."""
        self._fit = asyncio.create_task(asyncio.to_thread(_fit, self._group, own))
        await self._unless_stopped(self._collect())

    async def train(self, job: TrainJob, store: Store) -> object:
        self._losses = []
        for queue in self._orders:
            queue.put_nowait((job, store))
        return await self._unless_stopped(self._collect())

    async def losses(self) -> list[float]:
        """Of the latest order, so far."""
        return self._losses

    async def healthy(self) -> bool:
        return self._in_step and not (self._fit and self._fit.done())

    async def close(self) -> None:
        for queue in self._orders:
            queue.put_nowait(None)
        if self._in_step:
            await asyncio.wait([self._fit])

    async def arrive(self, meeting: str) -> str:
        """Every worker is told where the first would meet the others."""
        self._meeting = self._meeting or meeting
        await self._arrivals.wait()
        return self._meeting

    async def note(self, loss: float) -> None:
        self._losses.append(loss)

    async def exchange(self, rank: int, result: object) -> Order:
        self._results.put_nowait((rank, result))
        return await self._orders[rank].get()

    async def _collect(self) -> object:
        """The first worker's result, once all have one."""
        results = {}
        for _ in self._orders:
            rank, results[rank] = await self._results.get()
            if isinstance(results[rank], StoreError | InfrastructureError) and len(self._orders) > 1:
                self._in_step = False  # the others may have gone on, and wait for this one
                return results[rank]
        return results[0]

    async def _unless_stopped(self, waiting: Any) -> object:
        awaited = asyncio.ensure_future(waiting)
        await asyncio.wait([awaited, self._fit], return_when=asyncio.FIRST_COMPLETED)
        if awaited.done():
            return awaited.result()
        awaited.cancel()
        cause = str(self._fit.exception()).strip().splitlines()[-1]
        raise InfrastructureError(f"The Ray Train workers stopped: {cause}")


def _fit(group: Group, foreman: Any) -> None:
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    class Attached(DataParallelTrainer):  # type: ignore[misc]
        """Ray's cleaner of placement groups needs the API server, and outlives a killed job. `stop` does its work."""

        def _create_default_callbacks(self) -> list[Any]:
            callbacks = super()._create_default_callbacks()
            return [callback for callback in callbacks if type(callback).__name__ != "PlacementGroupCleanerCallback"]

    os.environ.update(RAY_TRAIN_ENABLE_PREEMPTION_WATCHER="0", RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S=str(PLACING_S))
    with scratch_folder() as scratch:
        Attached(
            _serve,
            train_loop_config={"group": group, "foreman": foreman, "scratch": scratch},
            scaling_config=ScalingConfig(
                num_workers=len(group.nodes),
                use_gpu=group.gpu,
                resources_per_worker={"GPU": int(group.gpu), "memory": group.tag},
                label_selector=[on(node) for node in group.nodes],
            ),
            run_config=RunConfig(
                name=scratch.name, storage_path=str(scratch), failure_config=FailureConfig(controller_failure_limit=0)
            ),
        ).fit()


def _serve(config: dict[str, Any]) -> None:
    """The function that Ray Train runs on each worker."""
    import ray.train

    group, foreman = config["group"], config["foreman"]
    rank = ray.train.get_context().get_world_rank()
    _meet(group, foreman, rank, config["scratch"])
    from hamo.training.loop import Trainer

    trainer = Trainer(group.backbone, group.sharded)
    result: object = None
    while (order := ray.get(foreman.exchange.remote(rank, result))) is not None:
        job, store = order
        try:
            with scratch_folder() as scratch:
                job = with_local_adapters(job, store, scratch)
                (folder := scratch / "trained").mkdir()
                snapshots = StoredSnapshots(store, job.name, group.checkpoint_seconds) if job.name else None
                log = trainer.train(job, folder, foreman.note.remote, snapshots)
                result = None if rank else (store.keep_folder(folder), log)
        except HamoError as error:
            result = error


def with_local_adapters(job: TrainJob, store: Store, scratch: Path) -> TrainJob:
    """Each has been checked against its digest, and is on this node."""

    @cache
    def local(adapter: Adapter | None) -> Adapter | None:
        return adapter and replace(adapter, path=str(store.adapter(adapter.digest, scratch, FOLDER_FILES)))

    lesson = job.reinforcement and replace(job.reinforcement, reference=local(job.reinforcement.reference))
    return replace(job, parent=local(job.parent), reinforcement=lesson)


def _meet(group: Group, foreman: Any, rank: int, scratch: Path) -> None:
    """TorchTrainer's store would listen on every interface. Ours is a file, or listens on its node's address alone."""
    listener, meeting = None, ""
    if len(set(group.nodes)) > 1 and rank == 0:
        listener = socket.create_server((ray.util.get_node_ip_address(), 0))
        meeting = "{}:{}".format(*listener.getsockname())
    meeting = ray.get(foreman.arrive.remote(meeting))
    prepare_process(group.threads, group.gpu)
    import torch

    distributed: Any = torch.distributed  # its stores have no type hints

    if (workers := len(group.nodes)) > 1:
        host, _, port = meeting.rpartition(":")
        store = (
            distributed.TCPStore(host, int(port), workers, rank == 0, master_listen_fd=listener and listener.detach())
            if meeting
            else distributed.FileStore(str(scratch / "meeting"), workers)
        )
        backend = "nccl" if torch.cuda.is_available() else "gloo"
        distributed.init_process_group(backend, store=store, world_size=workers, rank=rank)


class TrainWorker(ActorWorker):
    def __init__(self, group: Group) -> None:
        super().__init__(spawn(Foreman, group, node=group.nodes[0]), slots=1)
        self._tag = group.tag

    async def stop(self) -> None:
        await super().stop()
        await asyncio.to_thread(self._unplace)

    def _unplace(self) -> None:
        """The placement group of a `fit()` that was killed would hold its GPUs until the job ends."""
        for name, placed in ray.util.placement_group_table().items():
            if placed["state"] != "REMOVED" and placed["bundles"][0].get("memory") == self._tag:
                ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID(bytes.fromhex(name))))

    async def train(
        self, job: TrainJob, store: Store, on_losses: Callable[[list[float]], object]
    ) -> tuple[str, TrainLog]:
        training = asyncio.ensure_future(answer(self.handle.train.remote(job, store)))
        while not (await asyncio.wait([training], timeout=LOSS_SECONDS))[0]:
            with suppress(InfrastructureError):  # the result will tell
                on_losses(await answer(self.handle.losses.remote()))
        if isinstance(result := training.result(), HamoError):
            raise result
        return result


async def start_trainer(group: Group) -> TrainWorker:
    worker = TrainWorker(group)
    try:
        await loaded("A trainer", worker.handle, lambda: worker.handle.start.remote(worker.handle))
    except HamoError:
        await worker.stop()
        raise
    return worker
