"""Runs the installed `hamo` command as a user does, on real Ray."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pyarrow.parquet as pq
from safetensors.torch import load

from hamo.store.places import listing, opened

HAMO = str(Path(sys.executable).with_name("hamo"))
ON_CPU = ("engine=transformers", "precision=float32")  # for pretend GPUs
TINY = """
model: {model}
seeds: 1
parts: 2
scienceworld.tasks: [lifespan-longest-lived]
data: {{train_per_task: 6, eval_per_task: 2}}
cards.max_tokens: 4
retrieval.embedder: sentence-transformers/all-MiniLM-L6-v2
lora.dropout: 0
train: {{steps: 2, batch_size: 2, learning_rate: 1e-2, pack_tokens: 1}}
eval: {{max_turns: 3, max_tokens: 4}}
"""


class User:
    """Has a folder with the sweep `tiny.yaml`, for a small model on the real ScienceWorld."""

    def __init__(self, folder, model, out=None):
        self.folder, self.out = folder, out or folder / "runs"
        self.results = self.out / "tiny"
        (folder / "tiny.yaml").write_text(TINY.format(model=model))

    def start(self, *overrides, **environment):
        return subprocess.Popen(
            [HAMO, "run", "tiny.yaml", *overrides],
            cwd=self.folder,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        )

    def finish(self, process, status=0):
        self.output = process.communicate()[0]
        assert process.returncode == status, self.output
        assert "Traceback" not in self.output, self.output

    def run(self, *overrides, status=0, **environment):
        self.finish(self.start(*overrides, **environment), status)

    @property
    def summary(self):
        return json.loads((self.results / "summary.json").read_bytes())

    @property
    def computed(self):
        return {kind: counts["computed"] for kind, counts in self.summary["steps"].items() if counts["computed"]}

    @property
    def scores(self):
        return list(csv.DictReader((self.results / "scores.csv").read_bytes().decode().splitlines()))

    def stored(self, kind=""):
        return [
            file for file in listing(self.out / f"_store/steps/{kind}".rstrip("/")) if file.place.name.endswith(".json")
        ]

    @property
    def episodes(self):
        return pq.read_table(opened(self.results / "episodes.parquet")).to_pylist()

    def adapter(self, trial=0):
        """That of the last stage."""
        digest = [*self.summary["trials"][trial]["stages"].values()][-1]["training"]["adapter"]
        return load((self.out / "_store" / "folders" / digest / "adapter_model.safetensors").read_bytes())


def until(condition, process):
    """Wait, while the process runs, for the condition to give something."""
    while not (found := condition()):
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.02)
    return found


def descendants(process, title=""):
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        try:
            if " ".join(child.cmdline()).startswith(title):
                found.append(child)
        except psutil.Error:
            continue
    return found
