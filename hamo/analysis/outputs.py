"""Writes every output file. Each replaces its predecessor whole."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pyarrow.parquet as pq

from hamo.analysis.answer import Answer
from hamo.analysis.episodes import EPISODE
from hamo.analysis.figures import Plot, plots
from hamo.analysis.gathered import Gathered
from hamo.analysis.harnesses import decisions
from hamo.analysis.page import render
from hamo.analysis.summary import contrast_record, summarise
from hamo.analysis.table import Table
from hamo.analysis.tables import tables
from hamo.core.errors import InputError
from hamo.core.keys import fingerprint
from hamo.store.places import Place, drafting, opened, publish

CONTRAST = ("metric", "arm", "reference", "n", "difference", "low", "high", "p", "p_holm")
LEDGER = ".hamo-outputs"  # the files that hamo wrote into the folder, which alone it may replace or delete


def write_outputs(answer: Answer, folder: Place) -> tuple[Mapping[str, Table], Mapping[str, Plot]]:
    ours = set(ledger.read_bytes().decode().split()) if (ledger := folder / LEDGER).exists() else set()
    contrasts = [CONTRAST, *([row[key] for key in CONTRAST] for row in map(contrast_record, answer.contrasts))]
    numbers = {"contrasts.csv": _sheet(contrasts), "metrics.csv": _sheet(metric_rows(answer))}
    numbers["summary.json"] = json.dumps(summarise(answer), indent=1)
    with ThreadPoolExecutor(1) as beside:
        episodes = None
        if study := answer.study:  # its numbers come first, so that they are there whatever becomes of the figures
            sheets = {"scores.csv": score_rows(study), "decisions.csv": _decision_rows(study)}
            _write(folder, numbers | {name: _sheet(rows) for name, rows in sheets.items()})
            episodes = beside.submit(_write_episodes, study, folder / "episodes.parquet")
        made, drawn = tables(answer), plots(answer)
        files: dict[str, str | bytes] = {"report.html": render(answer, made, drawn), **({} if study else numbers)}
        for table in made.values():
            files |= {f"tables/{table.name}.md": table.markdown(), f"tables/{table.name}.tex": table.latex()}
        files |= {f"figures/{plot.name}.{kind}": plot.files[kind] for plot in drawn.values() for kind in ("svg", "pdf")}
        if not study and (theirs := [name for name in files if name not in ours and (folder / name).exists()]):
            raise InputError(f"--out: this would replace {folder / theirs[0]}, which hamo did not write. Give another.")
        _write(folder, {LEDGER: "\n".join(sorted({*ours, *files})), **files})
        for stale in ours - files.keys():
            if re.fullmatch(r"(tables|figures)/\w+\.\w+", stale):
                (folder / stale).unlink(missing_ok=True)
        _write(folder, {LEDGER: "\n".join(sorted(files))})
        if episodes:
            episodes.result()
    return made, drawn


def _write(folder: Place, files: Mapping[str, str | bytes]) -> None:
    for name, content in files.items():
        publish(folder / name, content.encode() if isinstance(content, str) else content, replace=True)


def _sheet(rows: Iterable[Sequence[object]]) -> str:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


def score_rows(study: Gathered) -> Iterator[list[object]]:
    varied = [name for name in study.study.arms[0].varied if name not in ("method", "eval.score")]
    measures = ["score"] + ["loss"] * any(e.loss is not None for trial in study.records for e in trial.evaluations)
    yield ["arm", "method", "seed", "stage", "trained", "domain", *measures, *varied, "eval.score"]
    for trial in study.records:
        arm = study.arms[trial.arm]
        values = [*(arm.varied[name] for name in varied), arm.dotted["eval.score"]]
        for e in trial.evaluations:
            place = [arm.name, arm.settings["method"], trial.seed, e.stage, e.trained, e.domain]
            yield [*place, *(getattr(e, name) for name in measures), *values]


def _decision_rows(study: Gathered) -> Iterator[list[object]]:
    yield ["arm", "seed", "stage", "part", "verdict", "reason", "proposal"]
    for trial in study.records:
        yield from ([trial.arm, trial.seed, n, d.part, d.verdict, d.reason, d.proposal] for n, d in decisions(trial))


def metric_rows(answer: Answer) -> Iterator[list[object]]:
    yield ["metric", "arm", "seed", "value"]
    for arm in answer.scores.arms.values():
        for metric, values in arm.metrics.items():
            seeds = zip(answer.scores.seeds, values.tolist(), strict=True)
            yield from ([metric, arm.name, seed, value] for seed, value in seeds if not np.isnan(value))


def _write_episodes(study: Gathered, file: Place) -> None:
    """A trial at a time. A file that already holds these trials is left as it is."""
    stamp = fingerprint(
        [(trial.arm, trial.seed, trial.digest, study.arms[trial.arm].protocol) for trial in study.records]
    )
    with suppress(OSError, ValueError, KeyError):
        if pq.read_metadata(opened(file)).metadata[b"trials"] == stamp.encode():
            return
    with drafting(file, replace=True) as stream, pq.ParquetWriter(stream, EPISODE, compression="zstd") as writer:
        for trial in study.records:
            if trial.evaluations:
                writer.write_table(study.archive.open(study.arms[trial.arm], trial.seed).episodes(trial.evaluations))
        writer.add_key_value_metadata({"trials": stamp})
