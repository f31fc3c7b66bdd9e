"""Joins the user's Ray cluster, or starts an embedded one that listens on loopback and calls nothing outside."""

import logging
import os
import secrets
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from hamo.core.errors import InputError
from hamo.runtime.resources import Hardware

# Ray reads some of these when it is imported, so this module imports it late.
QUIET = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to 127.0.0.1
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_HOST_IP": "127.0.0.1",
}
OBJECT_STORE_BYTES = 2**30


class Cluster:
    """Finds the hardware at once, but starts an embedded Ray only when there is work for it."""

    def __init__(self) -> None:
        connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        self._embedded = not connected and os.environ.get("RAY_ADDRESS", "local") in ("", "local")
        if self._embedded:
            os.environ.update(QUIET)
            os.environ.setdefault("MALLOC_ARENA_MAX", "1")  # per-thread arenas fragment under training
            os.environ.setdefault("RAY_worker_niceness", "0")  # at Ray's 15, any busy program starves the workers
            os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
            self.hardware = _this_machine()
        else:
            self.hardware = _join(connected)

    @contextmanager
    def running(self, log: Path) -> Iterator[None]:
        """Whatever Ray prints meanwhile goes to `log`: some of it has no switch."""
        log.parent.mkdir(parents=True, exist_ok=True)
        with (
            log.open("w", buffering=1) as stream,
            redirect_stdout(stream),
            redirect_stderr(stream),
            self._embed() if self._embedded else nullcontext(),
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


def count_gpus() -> int:
    """On this machine."""
    gpus = 0
    if shutil.which("nvidia-smi"):
        listing = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True).stdout
        gpus = sum(line.startswith("GPU ") for line in listing.splitlines())
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        gpus = min(gpus, sum(name.strip() not in ("", "-1") for name in visible.split(",")))
    return gpus


def _this_machine() -> Hardware:
    from ray._private.utils import get_num_cpus  # honours a container's quota

    allowed = len(psutil.Process().cpu_affinity()) if sys.platform == "linux" else psutil.cpu_count()
    cores = max(1, min(allowed, int(get_num_cpus(override_docker_cpu_warning=True))))
    return Hardware(count_gpus(), cores, cores)


def _join(connected: bool) -> Hardware:
    import ray

    if not connected:
        try:
            _init()
        except Exception as error:
            raise InputError(
                f"Cannot join the Ray cluster at RAY_ADDRESS={os.environ['RAY_ADDRESS']}: {str(error).splitlines()[0]} "
                "Check the address and RAY_AUTH_TOKEN, or unset RAY_ADDRESS to run on this machine."
            ) from None
    cores = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    return Hardware(int(ray.cluster_resources().get("GPU", 0)), min(filter(None, cores), default=0), sum(cores))
