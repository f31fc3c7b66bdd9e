"""A real Ray cluster of several nodes on this machine, with pretend GPUs and token authentication."""

import ctypes
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from more_itertools import unique_everseen

from tests.command import ON_CPU, User

PROGRAMS = Path(sys.executable).parent
SET_CHILD_SUBREAPER = 36
# What a cluster runs when it has no job. Ray Train starts the last, once for all jobs.
RAYS_OWN = (
    *("ray start", "gcs_server", "/raylet/raylet", "ray/dashboard", "ray-dashboard", "monitor.py", "ray.util.client"),
    *("ray::IDLE", "ray::DashboardAgent", "ray::RuntimeEnvAgent", "ray::_AutoscalingCoordinatorActor"),
)


def _any_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


free_port = unique_everseen(iter(_any_port, None)).__next__  # the kernel may offer one again before it is in use


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()) and time.monotonic() < deadline:
        time.sleep(0.2)
    return found


def titled(processes, title=""):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            if process.status() != "zombie" and title in " ".join(process.cmdline()):
                found.append(process)
    return found


class Nodes:
    """The head has no GPU and no CPU. Every node gets this process's environment."""

    def __init__(self):
        ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1)  # orphans then stay this process's descendants
        self._before = set(psutil.Process().children(recursive=True))
        self.folder = Path(tempfile.mkdtemp(prefix="nodes"))  # socket paths must be short
        (self.folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")  # asks no cloud
        self.token, self._port, dashboard = secrets.token_hex(32), free_port(), free_port()
        self.jobs = f"http://127.0.0.1:{dashboard}"
        self.environment = os.environ | {
            "HOME": str(self.folder),
            "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",
            "GLOO_SOCKET_IFNAME": "lo",
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            "XDG_CACHE_HOME": str(self.folder / "cache"),
        }
        self.started = []
        ports = f"--port={self._port}", f"--dashboard-port={dashboard}", f"--ray-client-server-port={free_port()}"
        self._start("--head", "--num-cpus=0", "--num-gpus=0", *ports)
        self._at_rest = set(self.processes())

    def add(self, gpus=1, hiding=None):
        """A node that is `hiding` a folder has an empty one of its own in that place."""
        mount = ("unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hiding) if hiding else ()
        return self._start(f"--address=127.0.0.2:{self._port}", "--num-cpus=1", f"--num-gpus={gpus}", before=mount)

    def submit(self, folder, *arguments):
        """`ray job submit` of a hamo command. The process's `job` is the submission's id."""
        job = secrets.token_hex(6)
        options = f"--address={self.jobs}", f"--submission-id={job}", f"--working-dir={folder}"
        command = [PROGRAMS / "ray", "job", "submit", *options, "--", "hamo", *map(str, arguments)]
        process = subprocess.Popen(
            command, env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        process.job = job
        return process

    def stop_job(self, process):
        command = [PROGRAMS / "ray", "job", "stop", f"--address={self.jobs}", process.job]
        subprocess.run(command, env=self.environment, check=True, capture_output=True)

    def processes(self, title=""):
        return titled(set(psutil.Process().children(recursive=True)) - self._before, title)

    def left_over(self):
        """The processes of jobs that are still there after 30 s."""

        def of_jobs():
            everything = self.processes()
            rays = {process for title in (*RAYS_OWN, "weed server") for process in titled(everything, title)}
            return set(everything) - rays - self._at_rest

        wait_for(lambda: not of_jobs(), 30)
        return [" ".join(process.cmdline()).strip() for process in of_jobs()]

    def kill(self, node):
        self.started.remove(node)
        _kill([node, *node.children(recursive=True)])

    def close(self):
        ours = set(psutil.Process().children(recursive=True)) - self._before
        _kill(ours - set(titled(ours, "weed server")))
        ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 0)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _start(self, *options, before=()):
        folder = Path(tempfile.mkdtemp(dir=self.folder, prefix=""))
        number = len(list(self.folder.glob("*.log"))) + 2
        common = (
            "--block",
            f"--node-ip-address=127.0.0.{number}",
            f"--temp-dir={folder}",
            "--object-store-memory=500000000",
        )
        ports = "--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"
        with (log := folder.with_suffix(".log")).open("w") as stream:
            command = [*before, PROGRAMS / "ray", "start", *common, *ports, *options]
            environment = self.environment | {"PYTHONUNBUFFERED": "1"}
            node = psutil.Popen(command, env=environment, cwd=folder, stdout=stream, stderr=stream)
        self.started.append(node)
        assert wait_for(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        return node


def _kill(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, timeout=10)


class Submitter(User):
    """Submits `tiny.yaml` as a job. Its results go to a folder beside the job's, unless `out` names a place."""

    def __init__(self, nodes, folder, model, out=None):
        (folder / "sweeps").mkdir(parents=True)
        super().__init__(folder / "sweeps", model, out or folder / "runs")
        self.nodes, self._jobs = nodes, []

    def start(self, *overrides, command=("run",), out=None):
        arguments = *command, "tiny.yaml", *ON_CPU, *overrides, "--out", out or self.out
        self._jobs.append(self.nodes.submit(self.folder, *arguments))
        return self._jobs[-1]

    def stop_all(self):
        for job in self._jobs:
            if job.poll() is None:
                self.nodes.stop_job(job)
                job.communicate()
