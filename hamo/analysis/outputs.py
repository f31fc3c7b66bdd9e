"""Writes `scores.csv`, `episodes.parquet` and `summary.json`. Each replaces its predecessor whole."""

import csv
import io
import json
import platform
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hamo.analysis.results import Results, TrialResult, show
from hamo.analysis.statistics import conduct, estimates
from hamo.core.records import Turn
from hamo.store.store import publish

PACKAGES = (
    "hamo",
    "alfworld",
    "faiss-cpu",
    "peft",
    "ray",
    "scienceworld",
    "sentence-transformers",
    "spacy",
    "textworld",
    "torch",
    "transformers",
    "vllm",
)
TURN = pa.struct(
    {
        "reply": pa.string(),
        "cut_off": pa.bool_(),
        "action": pa.string(),
        "observation": pa.string(),
        "valid": pa.bool_(),
        "score": pa.float64(),
    }
)
EPISODE = pa.schema(
    {
        "arm": pa.string(),
        "method": pa.string(),
        "seed": pa.int64(),
        "stage": pa.int64(),
        "trained": pa.string(),
        "domain": pa.string(),
        "task": pa.string(),
        "task_type": pa.string(),
        "repeat": pa.int64(),
        "score": pa.float64(),
        "eval.score": pa.string(),
        "best": pa.float64(),
        "final": pa.float64(),
        "last_nonnegative": pa.float64(),
        "ending": pa.string(),
        "cards": pa.list_(pa.string()),
        "turns": pa.int64(),
        "transcript": pa.list_(TURN),
    }
)


def write_outputs(results: Results, folder: Path) -> None:
    publish(folder / "scores.csv", _scores(results).encode(), replace=True)
    publish(folder / "episodes.parquet", _episodes(results), replace=True)
    publish(folder / "summary.json", json.dumps(_summary(results), indent=1).encode(), replace=True)


def _scores(results: Results) -> str:
    varied = [name for name in results.arms[0].varied if name not in ("method", "eval.score")]
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(["arm", "method", "seed", "stage", "trained", "domain", "score", *varied, "eval.score"])
    for trials in results.by_arm().values():
        for trial in trials:
            arm, rule = trial.arm, trial.arm.settings.eval.score
            values = [_inert(show(arm.varied[name])) for name in varied]
            for e in trial.evaluations:
                place = [trial.seed, e.stage, e.trained, e.domain]
                table.writerow([_inert(arm.name), arm.settings.method, *place, e.score(rule), *values, rule])
    return text.getvalue()


def _inert(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _episodes(results: Results) -> bytes:
    sink = io.BytesIO()
    with pq.ParquetWriter(sink, EPISODE, compression="zstd") as writer:
        for trials in results.by_arm().values():
            for trial in trials:
                writer.write_table(pa.Table.from_pylist(_episode_rows(trial), EPISODE))
    return sink.getvalue()


def _episode_rows(trial: TrialResult) -> list[dict[str, Any]]:
    settings = trial.arm.settings
    return [
        {
            "arm": trial.arm.name,
            "method": settings.method,
            "seed": trial.seed,
            "stage": evaluation.stage,
            "trained": evaluation.trained,
            "domain": evaluation.domain,
            "task": episode.task.id,
            "task_type": episode.task.kind,
            "repeat": repeat,
            "score": episode.scores.under(settings.eval.score),
            "eval.score": settings.eval.score,
            **vars(episode.scores),
            "ending": episode.ending.value,
            "cards": episode.cards,
            "turns": len(episode.turns),
            "transcript": [_turn_row(turn) for turn in episode.turns],
        }
        for evaluation in trial.evaluations
        for repeat, episodes in enumerate(evaluation.repeats)
        for episode in episodes
    ]


def _turn_row(turn: Turn) -> dict[str, Any]:
    said = {"reply": turn.move.reply.text, "cut_off": turn.move.reply.cut_off, "action": turn.move.action}
    return said | (vars(turn.outcome) if turn.outcome else {})


def _summary(results: Results) -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    by_arm = results.by_arm()
    return {
        "name": results.name,
        "complete": results.complete,
        "reference": results.reference,
        "seeds": results.seeds,
        **results.provenance,
        "versions": versions,
        "remarks": results.remarks,
        "arms": {arm.name: _arm_summary(results, by_arm[arm.name]) for arm in results.arms},
        "trials": [
            {
                "arm": trial.arm.name,
                "seed": trial.seed,
                "failure": trial.failure and asdict(trial.failure),
                "stages": {stage: notes for stage, notes in trial.notes.items() if notes},
            }
            for trial in results.trials
        ],
    }


def _arm_summary(results: Results, trials: list[TrialResult]) -> dict[str, Any]:
    reports = {domain: report for trial in trials for domain, report in trial.recordings.items()}
    return {
        "settings": results.resolved(trials[0].arm),
        "scores": [{"domain": d, "stage": s, **asdict(estimate)} for (d, s), estimate in estimates(trials).items()],
        "ceiling": {domain: score for trial in trials for domain, score in trial.ceilings.items()},
        "conduct": conduct(trials),
        "trajectories": {domain: asdict(report) for domain, report in reports.items()},
    }
