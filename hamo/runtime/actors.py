"""What all Ray workers have in common: placement with a deadline, and failures told apart from bugs."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from hamo.core.errors import HamoError, InfrastructureError, ResourceError, headline
from hamo.runtime.cluster import DRIVER, on

PLACING_S = 90  # for a process to start on a node that has room


async def answer[T](call: Awaitable[T]) -> T:
    """Await an actor's call. Our own errors come back as they were raised, and a lost process as infrastructure."""
    try:
        return await call
    except RayTaskError as error:
        if isinstance(error.cause, HamoError):
            raise error.cause from None
        raise
    except RayError as error:
        raise InfrastructureError(f"A Ray worker was lost: {str(error).splitlines()[0]}") from None


async def loaded[T](what: str, handle: Any, load: Callable[[], Awaitable[T]]) -> T:
    """Await a new actor's loading. If that fails, the actor gives up its devices and another may be tried."""
    try:
        await asyncio.wait_for(answer(handle.healthy.remote()), PLACING_S)  # Ray itself would wait for ever
        return await answer(load())
    except (HamoError, RayTaskError, TimeoutError) as error:
        ray.kill(handle)
        if isinstance(error, HamoError):
            raise
        if not isinstance(error, RayTaskError):
            raise InfrastructureError(f"{what} did not start. Another job may have taken its GPU.") from None
        logs = ray._private.worker.global_worker.node.get_logs_dir_path()
        cause = headline(error)
        raise InfrastructureError(f"{what} did not start: {cause} See its node's worker-* logs in {logs}.") from None


def prepare_process(threads: int, gpu: bool) -> None:
    """Call before anything imports torch. Models are on disk by now, so no worker needs the network."""
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", VLLM_NO_USAGE_STATS="1")
    # That sampler compiles a kernel at start-up, which needs nvcc. Seeded requests never use it.
    os.environ.setdefault("VLLM_USE_FLASHINFER_SAMPLER", "0")
    if not gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # Spinning for work is quick on a core of one's own, but here simulators need the same cores.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    import torch

    # Without NVIDIA's driver, the GPU is one that Ray was told to pretend.
    if gpu and DRIVER.exists() and not torch.cuda.is_available():
        raise ResourceError(
            f"PyTorch {torch.__version__} cannot use this node's GPU. Install a CUDA build that suits its driver, "
            "or set max_gpus=0."
        )
    torch.set_num_threads(threads)


class Actor:
    """Base of the classes that run as actors."""

    async def healthy(self) -> bool:
        return True

    async def close(self) -> None:
        """End child processes."""


class ActorWorker:
    """The scheduler's handle on an actor."""

    def __init__(self, handle: Any, slots: int) -> None:
        self.handle = handle
        self._slots = slots

    @property
    def slots(self) -> int:
        return self._slots

    async def alive(self) -> bool:
        try:
            return bool(await asyncio.wait_for(answer(self.handle.healthy.remote()), PLACING_S))
        except InfrastructureError, TimeoutError:
            return False

    async def stop(self) -> None:
        try:
            await asyncio.wait_for(answer(self.handle.close.remote()), 30)
        except InfrastructureError, TimeoutError:
            pass
        finally:
            ray.kill(self.handle)


def spawn(actor: type[Actor], *arguments: object, node: str, **options: Any) -> Any:
    """Start an actor that reserves no CPU: the scheduler bounds how many are busy."""
    remote = ray.remote(actor).options(
        num_cpus=0, max_concurrency=10_000, label_selector=on(node), enable_task_events=False, **options
    )
    return remote.remote(*arguments)
