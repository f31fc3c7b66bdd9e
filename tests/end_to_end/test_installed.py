"""`hamo run smoke` from a wheel, in an empty folder, with real weights and every system call for the network traced."""

import csv
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from tests.wandb_files import offline_runs

PROJECT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    built, work, home = (tmp_path_factory.mktemp(name) for name in ("built", "work", "home"))
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", built], cwd=PROJECT, check=True)
    zipfile.ZipFile(next(built.glob("*.whl"))).extractall(built / "site")
    # None of the caller's switches is passed on: hamo must be quiet by itself.
    environment = {name: os.environ[name] for name in ("PATH", "JAVA_HOME") if name in os.environ}
    environment |= {"HOME": str(home), "HF_HUB_CACHE": HF_HUB_CACHE, "PYTHONPATH": str(built / "site")}
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind", "-o", built / "trace"]
    program = f"import hamo.cli; assert hamo.__file__.startswith({str(built)!r}); hamo.cli.main()"
    command = [*trace, sys.executable, "-c", program, "run", "smoke"]
    done = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return SimpleNamespace(done=done, results=work / "runs" / "smoke", home=home, trace=(built / "trace").read_text())


def test_it_learns_two_stages_and_writes_every_output(smoke):
    summary = json.loads((smoke.results / "summary.json").read_text())
    assert summary["complete"]
    assert summary["steps"]["train"] == {"computed": 2, "reused": 0}
    assert summary["steps"]["ask"]["computed"] == 8
    scores = csv.DictReader((smoke.results / "scores.csv").read_text().splitlines())
    assert [(row["stage"], row["trained"]) for row in scores] == [
        ("0", ""),
        ("1", "scienceworld-1"),
        ("2", "scienceworld-2"),
    ]
    episodes = pq.read_table(smoke.results / "episodes.parquet").to_pylist()
    assert [len(episode["cards"]) for episode in episodes] == [0, 0, 1, 1, 1, 1]
    [run] = offline_runs(smoke.results)
    losses = [loss for stage in "12" for loss in summary["trials"][0]["stages"][stage]["training"]["losses"]]
    assert run.losses == list(enumerate(losses, 1))
    assert "viewer" in (smoke.results / "report.html").read_text()


def test_the_terminal_gets_progress_and_a_table_and_nothing_from_ray(smoke):
    first, *progress = smoke.done.stderr.splitlines()
    assert first.startswith("smoke: arms 1, seeds 1")
    assert all(re.match(r"\d:\d\d:\d\d  stages \d/2", line) for line in progress), progress
    assert re.search(r"hamo +scienceworld +1 .* one seed", smoke.done.stdout)
    assert len(smoke.done.stdout.splitlines()) < 15


def test_the_embedded_ray_listens_on_loopback_and_calls_nothing_else(smoke):
    calls = [line for line in smoke.trace.splitlines() if "AF_INET" in line]
    assert any("bind(" in line for line in calls)
    assert [line for line in calls if not re.search(r'"(127\.0\.0\.1|::1|::ffff:127\.0\.0\.1)"', line)] == []
    assert not (smoke.home / ".ray").exists()
