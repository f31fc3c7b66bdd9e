"""An object in a child process of its own, for simulators that leak, hang or cannot share a process.

The child never outlives its owner. They exchange JSON lines over a socket pair, so there is no port or file.
"""

import fcntl
import json
import os
import pkgutil
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import psutil

from hamo.core.errors import InfrastructureError, SimulatorCrash

WATCH_S = 0.1  # between looks at a busy child's memory


@dataclass(frozen=True)
class Limits:
    """A child is killed beyond `deadline_s` in one call or `memory_mb`, and replaced beyond `recycle_mb`."""

    deadline_s: float = 600
    memory_mb: int = 4096
    recycle_mb: int = 512


class Process:
    """Hosts `factory()`, named as `module:attribute`. The child starts at the first call. Not for two threads."""

    def __init__(self, title: str, factory: str, limits: Limits, variables: Mapping[str, str] | None = None) -> None:
        self._title, self._factory, self._limits, self._variables = title, factory, limits, variables or {}
        self.child: psutil.Popen | None = None
        self._channel: socket.socket

    def call(self, method: str, *arguments: Any) -> Any:
        """Raises `SimulatorCrash` if the method raises, and `InfrastructureError` if the process fails."""
        try:
            if self.child is None:
                self._start()
            self._channel.settimeout(self._limits.deadline_s)
            self._channel.sendall(_line([method, arguments]))
            return self._answer(SimulatorCrash)
        except (OSError, psutil.Error) as error:
            self.close()
            raise InfrastructureError(f"{self._title}'s process died or could not be reached: {error}") from None
        except BaseException:
            self.close()  # a late answer would be taken for the next call's
            raise

    def recycle(self) -> None:
        """Call between episodes: a child that has grown or died is dropped, and the next call starts a fresh one."""
        if self.child is not None and (self.child.poll() is not None or self._megabytes() > self._limits.recycle_mb):
            self.close()

    def close(self) -> None:
        if (child := self.child) is not None:
            self.child = None
            if child.poll() is None:
                child.kill()
            child.communicate()
            self._channel.close()

    def _start(self) -> None:
        self._channel, theirs = socket.socketpair()
        variables = {
            "PYTHONPATH": os.pathsep.join(sys.path),
            "PYTHONHASHSEED": "0",  # sets iterate alike in every child
            "OPENBLAS_NUM_THREADS": "1",
        }
        with theirs:
            self.child = psutil.Popen(
                [sys.executable, "-P", "-m", __name__, self._factory, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **variables, **self._variables},
                process_group=0,  # Ctrl-C is for the owner
            )
        self._answer(InfrastructureError)

    def _answer(self, failure: type[InfrastructureError]) -> Any:
        limits, received = self._limits, bytearray()
        deadline = time.monotonic() + limits.deadline_s
        self._channel.settimeout(WATCH_S)
        while not received.endswith(b"\n"):
            try:
                if not (chunk := self._channel.recv(1 << 16)):
                    raise ConnectionError("it ended without an answer")
                received += chunk
            except TimeoutError:
                if time.monotonic() > deadline:
                    raise InfrastructureError(f"{self._title} gave no answer in {limits.deadline_s:g} s.") from None
            if self._megabytes() > limits.memory_mb:
                raise InfrastructureError(f"{self._title} outgrew its {limits.memory_mb} MB of memory.")
        status, value = json.loads(received)
        if status != "ok":
            raise (failure if status == "raised" else InfrastructureError)(f"{self._title} raised {value}")
        return value

    def _megabytes(self) -> float:
        assert self.child is not None
        return self.child.memory_info().rss / 2**20


def _line(value: Any) -> bytes:
    return json.dumps(value).encode() + b"\n"


def _serve(factory: str, channel: socket.socket) -> None:
    # Only the owner holds standard input open. When that closes, the kernel sends SIGIO, which on Linux ends
    # this process even in the middle of native code. A parent-death signal would follow the owner's thread instead.
    fcntl.fcntl(sys.stdin, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(sys.stdin, fcntl.F_SETFL, os.O_ASYNC)
    try:
        hosted = pkgutil.resolve_name(factory)()
        channel.sendall(_line(["ok", None]))
        for request in channel.makefile("rb"):
            method, arguments = json.loads(request)
            channel.sendall(_line(["ok", getattr(hosted, method)(*arguments)]))
    except Exception as error:
        status = "starved" if isinstance(error, MemoryError | OSError) else "raised"
        channel.sendall(_line([status, f"{type(error).__name__}: {error}"]))
        channel.recv(1)  # the owner ends it, so that a crash is never taken for a death


if __name__ == "__main__":
    _serve(sys.argv[1], socket.socket(fileno=int(sys.argv[2])))
