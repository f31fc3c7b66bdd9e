"""Joins the user's Ray cluster, or starts an embedded one that listens on loopback and calls nothing outside."""

import io
import logging
import os
import secrets
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from hamo.core.errors import InputError, headline
from hamo.runtime.resources import A800_BYTES, Hardware

# Ray reads some of these when it is imported, so this module imports it late.
QUIET = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to 127.0.0.1
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_HOST_IP": "127.0.0.1",
}
DRIVER = Path("/dev/nvidiactl")
OBJECT_STORE_BYTES = 2**30
CALL_S = 1800  # a node's first look at WebShop builds its index


@dataclass(frozen=True)
class Node:
    id: str
    label: str
    gpus: int
    cores: int


class _Log(io.TextIOWrapper):
    def write(self, text: str) -> int:
        with suppress(OSError):  # a full disk is reported by what is being stored
            super().write(text)
        return len(text)


class Cluster:
    """Finds the hardware at once, but starts an embedded Ray only when there is work for it."""

    def __init__(self) -> None:
        connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        self.embedded = not connected and os.environ.get("RAY_ADDRESS", "local") in ("", "local")
        if self.embedded:
            os.environ.update(QUIET)
            os.environ.setdefault("MALLOC_ARENA_MAX", "1")  # per-thread arenas fragment under training
            os.environ.setdefault("RAY_worker_niceness", "0")  # at Ray's 15, any busy program starves the workers
            os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
            self.hardware = _this_machine()
        else:
            self.hardware = _join(connected)

    def own_memory(self) -> int:
        """The bytes that are free for this study alone. On a cluster, other jobs may come."""
        from ray._private.utils import estimate_available_memory  # honours a container's limit

        return int(estimate_available_memory()) if self.embedded else 0

    @contextmanager
    def running(self, log: Path) -> Iterator[None]:
        """Whatever Ray prints meanwhile goes to `log`: some of it has no switch."""
        log.parent.mkdir(parents=True, exist_ok=True)
        with (
            _Log(log.open("wb", buffering=0), write_through=True, errors="replace") as stream,
            redirect_stdout(stream),
            redirect_stderr(stream),
            self._embed() if self.embedded else nullcontext(),
        ):
            # A batch system's SIGTERM then ends the run as Ctrl-C does. Ray's own handler would abort it.
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
            try:
                yield
            finally:
                signal.signal(signal.SIGTERM, previous)

    @contextmanager
    def _embed(self) -> Iterator[None]:
        import ray

        try:
            # The API server asks cloud metadata addresses where it runs, and has no switch for that.
            with mock.patch("ray._private.node.Node.start_api_server"):
                _init(
                    address="local",
                    include_dashboard=False,
                    num_cpus=self.hardware.cores,
                    num_gpus=self.hardware.gpus,
                    object_store_memory=OBJECT_STORE_BYTES,
                )
            yield
        finally:
            ray.shutdown()


def _init(**options: Any) -> None:
    import ray

    ray.init(log_to_driver=False, logging_level=logging.CRITICAL, **options)


def _ask_driver(*options: str) -> list[str]:
    found = shutil.which("nvidia-smi")
    return subprocess.run([found, *options], capture_output=True, text=True).stdout.splitlines() if found else []


def count_gpus() -> int:
    """On this machine."""
    gpus = sum(line.startswith("GPU ") for line in _ask_driver("--list-gpus"))
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        gpus = min(gpus, sum(name.strip() not in ("", "-1") for name in visible.split(",")))
    return gpus


def gpu_bytes() -> int:
    """Of this machine's smallest GPU. One that Ray was told to pretend is taken for an A800."""
    sizes = _ask_driver("--query-gpu=memory.total", "--format=csv,noheader,nounits")
    return min((int(size) * 2**20 for size in sizes if size.strip().isdigit()), default=A800_BYTES)


def working_nodes(gpu: bool) -> list[Node]:
    """The living nodes that a study with or without GPUs would use."""
    import ray

    nodes = (
        Node(
            node["NodeID"],
            f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})",
            *(int(node["Resources"].get(name, 0)) for name in ("GPU", "CPU")),
        )
        for node in ray.nodes()
        if node["Alive"]
    )
    return [node for node in nodes if (node.gpus if gpu else node.cores)]


def on(node: str) -> dict[str, str]:
    """Ray's label selector for a node."""
    return {"ray.io/node-id": node}


def call_on[T](node: Node, function: Callable[[], T]) -> T:
    """Call a function in a process of its own on that node."""
    import ray

    task = ray.remote(num_cpus=0, label_selector=on(node.id), max_calls=1, max_retries=0)(lambda: function())
    try:
        return ray.get(call := task.remote(), timeout=CALL_S)
    except (ray.exceptions.RayError, TimeoutError) as error:
        ray.cancel(call, force=True)
        raise InputError(f"{node.label} does not run hamo: {headline(error).rstrip('.')}.") from None


def _this_machine() -> Hardware:
    from ray._private.utils import get_num_cpus  # honours a container's quota

    allowed = len(psutil.Process().cpu_affinity()) if sys.platform == "linux" else psutil.cpu_count()
    cores = max(1, min(allowed, int(get_num_cpus(override_docker_cpu_warning=True))))
    return Hardware(gpus := count_gpus(), cores, cores, gpus, gpu_bytes())


def _join(connected: bool) -> Hardware:
    if not connected:
        try:
            _init()
        except Exception as error:
            raise InputError(
                f"Cannot join the Ray cluster at RAY_ADDRESS={os.environ['RAY_ADDRESS']}: {str(error).splitlines()[0]} "
                "Check the address and RAY_AUTH_TOKEN, or unset RAY_ADDRESS to run on this machine."
            ) from None
    cores, with_gpus = [node.cores for node in working_nodes(gpu=False)], working_nodes(gpu=True)
    with ThreadPoolExecutor() as threads:
        memory = min(threads.map(lambda node: call_on(node, gpu_bytes), with_gpus), default=A800_BYTES)
    gpus = [node.gpus for node in with_gpus]
    return Hardware(sum(gpus), min(cores, default=0), sum(cores), max(gpus, default=0), memory)
