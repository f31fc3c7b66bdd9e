"""Times a command as its user would see it, from the start of its process to the end."""

import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HAMO = Path(sys.executable).with_name("hamo")


def timed(*command: str | Path, folder: Path | None = None) -> float:
    """In seconds. A command that fails ends the benchmark with its last output."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        started = time.monotonic()
        if subprocess.run(command, cwd=folder, stdout=log, stderr=log).returncode:
            log.seek(0)
            sys.exit(f"{shlex.join(map(str, command))}\n{log.read()[-4000:]}")
        return time.monotonic() - started
