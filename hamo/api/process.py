"""Has a command's work done by a child process.

A run sets variables, streams and signal handlers, needs an event loop of its own, and must set up Ray before Ray is
imported. In a child it can, whatever the caller has done, and it reads the user's files afresh each time.
"""

import codecs
import json
import os
import selectors
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from hamo.core import errors

POLL_S = 0.2
CHUNK = 2**16


def call(command: str, request: Mapping[str, Any]) -> Any:
    """What the command returns. Its output goes to `sys.stdout` and `sys.stderr`, and its error is raised here."""
    with TemporaryFile() as exchange:
        exchange.write(json.dumps([command, request]).encode())
        exchange.seek(0)
        status = _supervise(exchange)
        exchange.seek(0)
        answer = json.loads(exchange.read() or "null")
    if not isinstance(answer, dict):
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        raise errors.InfrastructureError(f"The process of hamo.{command} {how}. What it has stored is safe.")
    if "error" in answer:
        raise getattr(errors, answer["error"])(answer["message"])
    return answer["value"]


def _supervise(exchange: IO[bytes]) -> int:
    """The child has a session of its own, so that it gets an interrupt once, from a terminal or a notebook alike."""
    program = [sys.executable, "-P", "-u", "-m", "hamo.api.child", str(exchange.fileno())]
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        program, env=_environment(), pass_fds=[exchange.fileno()], start_new_session=True, **pipes
    ) as child:
        try:
            try:
                _relay(child)
            except BaseException:
                child.send_signal(signal.SIGINT)
                _relay(child)  # a second interrupt does not wait for it
                raise
        finally:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
        return child.wait()


def _relay(child: subprocess.Popen[bytes]) -> None:
    """Until the child has ended. Some of Ray's processes may hold its pipes for longer."""
    with selectors.DefaultSelector() as pipes:
        for pipe, stream in ((child.stdout, sys.stdout), (child.stderr, sys.stderr)):
            assert pipe
            pipes.register(pipe, selectors.EVENT_READ, (stream, codecs.getincrementaldecoder("utf-8")("replace")))
        while pipes.get_map():
            ended = child.poll() is not None
            if not (ready := pipes.select(0 if ended else POLL_S)) and ended:
                return
            for key, _ in ready:
                stream, decoder = key.data
                if not (chunk := os.read(key.fd, CHUNK)):
                    pipes.unregister(key.fileobj)
                encoding = getattr(stream, "encoding", None) or "utf-8"
                with suppress(OSError, ValueError):  # a closed stream is no reason to stop a study
                    text = decoder.decode(chunk).encode(encoding, "backslashreplace").decode(encoding)
                    print(text, end="", file=stream, flush=True)
    child.wait()


def _environment() -> dict[str, str]:
    """The child imports the caller's hamo, and joins the caller's Ray."""
    variables = {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_TELEMETRY": "1", **os.environ}
    variables["PYTHONIOENCODING"] = "utf-8:backslashreplace"
    for name in ("MPLBACKEND", "FORCE_COLOR"):  # a notebook sets both, but cannot redraw a progress line
        variables.pop(name, None)
    if (home := str(Path(__file__).parents[2])) != sysconfig.get_path("purelib"):
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [home, variables.get("PYTHONPATH")]))
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        variables["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
    return variables
