import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from huggingface_hub import constants

from hamo.cli import main
from hamo.envs.alfworld.games import find_games
from tests.sweep.fetch.mirror import Mirror, confine


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    """Every test here starts with empty folders, and can reach nothing but this server."""
    server = Mirror()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    confine(server.server_port, monkeypatch.setattr)
    for name in ("ALFWORLD_DATA", "WEBSHOP_DATA", *(name for name in os.environ if name.lower().endswith("_proxy"))):
        monkeypatch.delenv(name, raising=False)
    folders = {"HOME": "home", "XDG_CACHE_HOME": "cache", "HAMO_DATA": "data", "HF_HUB_CACHE": "models"}
    for name, folder in folders.items():
        monkeypatch.setenv(name, str(tmp_path / folder))
    monkeypatch.setenv("HAMO_MIRROR", server.url)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "models"))
    monkeypatch.chdir(tmp_path)
    yield server
    server.release.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def fetch(monkeypatch, capsys):
    """Runs the command, and gives its exit status and all that it printed."""

    def run(*arguments):
        find_games.cache_clear()
        monkeypatch.setattr(sys, "argv", ["hamo", "data", "fetch", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def start(mirror):
    """Starts the command in a process of its own."""
    children = []

    def run(*arguments):
        command = [sys.executable, "-m", "tests.sweep.fetch.mirror", str(mirror.server_port), "data", "fetch"]
        variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        children.append(subprocess.Popen([*command, *map(str, arguments)], env=variables, **pipes))
        return children[-1]

    yield run
    for child in children:
        child.kill()
        child.wait()
        child.stdout.close()
