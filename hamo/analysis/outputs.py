"""Writes every output file. Each replaces its predecessor whole."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from hamo.analysis.answer import Answer
from hamo.analysis.contrasts import Contrast
from hamo.analysis.episodes import EPISODE
from hamo.analysis.figures import FIGURES, Plot, plots
from hamo.analysis.findings import findings
from hamo.analysis.gathered import Gathered
from hamo.analysis.page import render
from hamo.analysis.statistics import Estimate
from hamo.analysis.tables import TABLES, Table, tables
from hamo.core.keys import fingerprint
from hamo.store.store import drafting, publish

CONTRAST = ("metric", "arm", "reference", "n", "difference", "low", "high", "p", "p_holm")
SHEETS = ("contrasts.csv", "metrics.csv")


def write_outputs(answer: Answer, folder: Path) -> tuple[Mapping[str, Table], Mapping[str, Plot]]:
    """The numbers first, so that they are there whatever becomes of the figures."""

    def write(name: str, content: str | bytes) -> None:
        publish(folder / name, content.encode() if isinstance(content, str) else content, replace=True)

    if answer.study:
        write("scores.csv", _sheet(_score_rows(answer.study)))
    write("contrasts.csv", _sheet([CONTRAST, *([_contrast(c)[key] for key in CONTRAST] for c in answer.contrasts)]))
    write("metrics.csv", _sheet(_metric_rows(answer)))
    write("summary.json", json.dumps(_summary(answer), indent=1))
    with ThreadPoolExecutor(1) as beside:
        episodes = [beside.submit(_write_episodes, answer.study, folder / "episodes.parquet")] if answer.study else []
        made, drawn = tables(answer), plots(answer)
        current: dict[str, str | bytes] = {f"tables/{name}.md": table.markdown() for name, table in made.items()}
        current |= {f"tables/{name}.tex": table.latex() for name, table in made.items()}
        current |= {
            f"figures/{name}.{kind}": plot.files[kind] for name, plot in drawn.items() for kind in ("svg", "pdf")
        }
        for name in _optional_files():
            if name in current:
                write(name, current[name])
            else:
                (folder / name).unlink(missing_ok=True)  # of an earlier state of the study
        write("report.html", render(answer, made, drawn))
        for writing in episodes:
            writing.result()
    return made, drawn


def _optional_files() -> Iterator[str]:
    yield from (f"tables/{name}.{kind}" for name in TABLES for kind in ("md", "tex"))
    yield from (f"figures/{name}.{kind}" for name in FIGURES for kind in ("svg", "pdf"))


def _sheet(rows: Iterable[Sequence[object]]) -> str:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


def _score_rows(study: Gathered) -> Iterator[list[object]]:
    varied = [name for name in study.study.arms[0].varied if name not in ("method", "eval.score")]
    yield ["arm", "method", "seed", "stage", "trained", "domain", "score", *varied, "eval.score"]
    for trial in study.records:
        arm = study.arms[trial.arm]
        values = [*(arm.varied[name] for name in varied), arm.dotted["eval.score"]]
        for e in trial.evaluations:
            yield [arm.name, arm.settings["method"], trial.seed, e.stage, e.trained, e.domain, e.score, *values]


def _metric_rows(answer: Answer) -> Iterator[list[object]]:
    yield ["metric", "arm", "seed", "value"]
    for arm in answer.scores.arms.values():
        for metric, values in arm.metrics.items():
            seeds = zip(answer.scores.seeds, values.tolist(), strict=True)
            yield from ([metric, arm.name, seed, value] for seed, value in seeds if not np.isnan(value))


def _write_episodes(study: Gathered, file: Path) -> None:
    """A trial at a time. A file that already holds these trials is left as it is."""
    stamp = fingerprint(
        [(trial.arm, trial.seed, trial.digest, study.arms[trial.arm].protocol) for trial in study.records]
    )
    with suppress(OSError, ValueError, KeyError):
        if pq.read_metadata(file).metadata[b"trials"] == stamp.encode():
            return
    with drafting(file, replace=True) as stream, pq.ParquetWriter(stream, EPISODE, compression="zstd") as writer:
        for trial in study.records:
            if trial.evaluations:
                writer.write_table(study.archive.open(study.arms[trial.arm], trial.seed).episodes(trial.evaluations))
        writer.add_key_value_metadata({"trials": stamp})


def _estimate(estimate: Estimate) -> dict[str, Any]:
    return {"n": estimate.n, "mean": estimate.mean, **estimate.bounds}


def _contrast(contrast: Contrast) -> dict[str, Any]:
    difference = contrast.difference
    numbers = {"n": difference.n, "difference": difference.mean, **difference.bounds}
    return vars(contrast) | numbers | {key: getattr(difference, key) for key in ("paired", "deviation", "detectable")}


def _summary(answer: Answer) -> dict[str, Any]:
    scores, study = answer.scores, answer.study
    summary: dict[str, Any] = {"name": answer.name, "reference": scores.reference, "seeds": scores.seeds}
    arms: dict[str, dict[str, Any]] = {
        name: {
            "scores": [
                {"domain": domain, "stage": stage, **_estimate(estimate)}
                for domain, curves in sorted(zip(arm.domains, arm.matrix.T, strict=True), key=lambda pair: pair[0])
                for stage, estimate in zip(arm.stages, map(Estimate.of, curves), strict=True)
                if estimate.n
            ],
            "metrics": {metric: _estimate(Estimate.of(values)) for metric, values in arm.metrics.items()},
        }
        for name, arm in scores.arms.items()
    }
    summary |= {
        "findings": findings(answer),
        "remarks": study.study.remarks if study else answer.remarks,
        "arms": arms,
        "contrasts": [_contrast(contrast) for contrast in answer.contrasts],
        "orders": [{"arms": [arm.name for arm in group.arms], "p": group.p} for group in answer.orders],
        "variance": [asdict(part) for part in answer.variance],
    }
    if not study:
        return summary
    for name, arm in arms.items():
        trials = study.trials[name]
        arm |= {
            "settings": study.arms[name].settings,
            "cost": asdict(study.costs[name]),
            "ceiling": {domain: score for trial in trials for domain, score in trial.ceilings.items()},
            "conduct": study.conduct(name),
            "trajectories": {domain: asdict(report) for trial in trials for domain, report in trial.recordings.items()},
        }
    provenance = study.study.provenance
    return {
        **summary,
        "complete": study.complete,
        **provenance,
        "costs": {"study": study.total_cost, **provenance["costs"]},
        "claims": [
            vars(ruling) | vars(ruling.claim) | {"claim": str(ruling.claim), "contrast": _contrast(ruling.contrast)}
            for ruling in answer.rulings
        ],
        "changes": answer.changes,
        "published": [vars(comparison) | {"ours": _estimate(comparison.ours)} for comparison in answer.published],
        "trials": [
            {
                "arm": trial.arm,
                "seed": trial.seed,
                "complete": trial.complete,
                "failure": trial.failure and asdict(trial.failure),
                "stages": {stage: notes for stage, notes in trial.notes.items() if notes},
            }
            for trial in study.records
        ],
    }
