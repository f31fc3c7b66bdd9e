"""Runs one scaled-down `ablations` study in three ways on this machine's cores, and checks that the results agree.

python benchmarks/study.py [--json] [--ways peer levelled usual] [KEY=VALUE ...]

`hamo` is `hamo run` on an empty store. `peer` is one process with a warm engine, warm simulators and a warm TRL
model. `usual` is a process per trial. A fourth way, `levelled`, is `peer` without the handicaps that TRL has only on a
CPU. The seeds-only study is the reference arm alone: `hamo` runs it anew, and the others, whose trials are
independent, run it first.
"""

import argparse
import asyncio
import json
import pickle
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from designs import Order
from rich.console import Console
from rich.table import Table
from safetensors.numpy import load_file
from timing import HAMO, timed

from hamo.analysis.results import TrialResult
from hamo.steps.runner import Runner
from hamo.store.store import Store
from hamo.sweep.checkpoints import download
from hamo.sweep.run import Site, find_site
from hamo.sweep.study import expand_study, make_ready
from hamo.sweep.trial import walk

HERE = Path(__file__).parent
COUNTS = ("tokens_trained", "tokens_encoded", "tokens_generated", "simulator_calls")
TOLERANCE = 0.01  # of an adapter's up-projections, which start at zero and so hold only what was learned


@dataclass
class Run:
    """`causes` has the seconds of training and of the engine's work."""

    store: Store
    seconds: float = 0
    causes: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    results: list[TrialResult] = field(default_factory=list)


def run_hamo(overrides: Sequence[str], out: Path) -> tuple[Run, Site]:
    seconds = timed(HAMO, "run", HERE / "study.yaml", *overrides, "--out", out)
    study = expand_study(str(HERE / "study.yaml"), overrides)
    site = find_site(study, make_ready(study), str(out))
    site.trials.sort(key=lambda trial: trial.arm.name != study.reference)
    costs = json.loads((site.archive.folder / "summary.json").read_text())["costs"]["invocation"]
    counts = Counter({name: costs[name] for name in COUNTS[:3]}, simulator_calls=simulator_calls(site.store))
    results = [asyncio.run(walk(trial, Runner(site.store))) for trial in site.trials]
    return Run(site.store, seconds, Counter(costs["device_seconds"]), counts, results), site


def simulator_calls(store: Store) -> int:
    """From what was stored: a load and a look around per start, a load per list or gold path, and the actions."""

    def stored(kind: str) -> list[Any]:
        return [json.loads(store.get(kind, file.stem)) for file in (store.root / "steps" / kind).glob("*/*.json")]

    experts = sum(3 + len(trajectory["exchanges"]) for trajectory in stored("expert"))
    episodes = sum(2 + len(episode["turns"]) for chunk in stored("evaluate") for episode in chunk)
    return len(stored("tasks")) + 2 * len(stored("opening")) + experts + episodes


def run_design(design: str, site: Site, folder: Path) -> tuple[Run, Run]:
    """The whole study, and how things stood after the reference arm."""
    (store := Store(folder / design)).prepare()
    cores, episodes = site.terms.hardware.cores, site.terms.resources.most_episodes(on_gpu=False)
    history = [done := Run(store)]
    for trials in [[trial] for trial in site.trials] if design == "usual" else [site.trials]:
        order = Order(design, trials, store, cores, episodes, folder / "report")
        (folder / "order").write_bytes(pickle.dumps(order))
        started = time.monotonic()
        seconds = timed(sys.executable, HERE / "designs.py", folder / "order")
        for result, clock, kinds, counts in pickle.loads(order.report.read_bytes()):
            causes = done.causes + Counter(train=kinds["train"], engine=kinds["evaluate"] + kinds["ask"])
            results = [*history[-1].results, result]
            history.append(Run(store, done.seconds + clock - started, causes, done.counts + counts, results))
        history[-1].seconds = done.seconds + seconds
        done = history[-1]
        print(f"{design}: {len(done.results)} trials in {done.seconds:.0f} s", file=sys.stderr, flush=True)
    return done, history[len(site.record.seeds)]


def agreement(ours: Run, theirs: Run) -> dict[str, Any]:
    def learned(run: Run, notes: dict[str, Any]) -> np.ndarray:
        weights = load_file(run.store.folder(notes["training"]["adapter"]) / "adapter_model.safetensors")
        return np.concatenate([weights[name].ravel() for name in sorted(weights) if "lora_B" in name])

    def chosen(notes: dict[str, Any]) -> tuple[Any, ...]:
        return notes["anchors"], notes["replay"], notes["training"]["examples"], len(notes["training"]["losses"])

    def turns(run: Run) -> list[Any]:
        evaluations = (evaluation for result in run.results for evaluation in result.evaluations)
        return [episode.turns for evaluation in evaluations for episode in evaluation.episodes]

    trials = zip(ours.results, theirs.results, strict=True)
    stages = [(a.notes[stage], b.notes[stage]) for a, b in trials for stage in a.notes if stage]
    adapters = ((learned(ours, a), learned(theirs, b)) for a, b in stages)
    return {
        "same_anchors_examples_updates": all(chosen(a) == chosen(b) for a, b in stages),
        "largest_adapter_difference": max(float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in adapters),
        "same_episodes": sum(a == b for a, b in zip(turns(ours), turns(theirs), strict=True)),
        "episodes": len(turns(ours)),
    }


def figures(runs: dict[str, Run]) -> dict[str, Any]:
    def causes(run: Run) -> dict[str, float]:
        return {"training": run.causes["train"], "rollouts": run.causes["engine"]} | {
            "other": run.seconds - run.causes.total()
        }

    return {
        "seconds": {way: run.seconds for way, run in runs.items()},
        "causes": {way: causes(run) for way, run in runs.items()},
        "counts": {way: {name: run.counts[name] for name in COUNTS} for way, run in runs.items()},
        "agreement": {way: agreement(runs["hamo"], run) for way, run in runs.items() if way != "hamo"},
    }


def table(title: str, found: dict[str, Any]) -> Table:
    rows = {
        way: {"seconds": seconds, **found["causes"][way], **found["counts"][way]}
        for way, seconds in found["seconds"].items()
    }
    shown = Table(title, *rows)
    for name, ours in rows["hamo"].items():
        shown.add_row(name, *(f"{row[name]:,.0f} ({row[name] / ours:.2f}x)" for row in rows.values()))
    return shown


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--json", action="store_true", help="end with the figures on one line")
    parser.add_argument("--ways", nargs="*", choices=["peer", "levelled", "usual"], default=["peer", "usual"])
    arguments = parser.parse_args()
    overrides = ["max_gpus=0", *arguments.overrides]
    settings = expand_study(str(HERE / "study.yaml"), overrides).arms[0].settings
    for model in (settings.model, settings.retrieval.embedder):
        download("model", model)
    with tempfile.TemporaryDirectory() as name:
        hamo, site = run_hamo(overrides, Path(name, "whole"))
        print(f"hamo: {len(hamo.results)} trials in {hamo.seconds:.0f} s", file=sys.stderr, flush=True)
        whole, seeds = {"hamo": hamo}, {"hamo": run_hamo([*overrides, "vary={}"], Path(name, "seeds"))[0]}
        for way in arguments.ways:
            whole[way], seeds[way] = run_design(way, site, Path(name))
        found = figures(whole) | {"seeds_only": figures(seeds)}
    Console().print(table("Ablations", found), table("Seeds only", found["seeds_only"]), found["agreement"])
    if arguments.json:
        print(json.dumps(found))
    for way, same in found["agreement"].items():
        if not same["same_anchors_examples_updates"] or same["largest_adapter_difference"] > TOLERANCE:
            sys.exit(f"{way} did not give hamo's results.")


if __name__ == "__main__":
    main()
