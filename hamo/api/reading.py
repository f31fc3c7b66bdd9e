"""Reads results from the trials' files, as a report does. A study's CSV files may be those of an earlier run."""

import json
from collections.abc import Iterable, Sequence
from functools import partial as bind
from typing import Any

import pandas as pd
import pyarrow as pa

from hamo.analysis.answer import answer_study
from hamo.analysis.archive import Archive
from hamo.analysis.episodes import EPISODE
from hamo.analysis.gathered import Gathered
from hamo.analysis.outputs import CONTRAST, metric_rows, score_rows
from hamo.analysis.summary import summarise
from hamo.api.results import IncompleteStudy, Results
from hamo.core.errors import InputError, explained
from hamo.sweep.folders import study_folder
from hamo.sweep.schema import suggestion

WHOLE = ("seed", "stage", "n")
REAL = ("score", "loss", "value", "difference", "low", "high", "p", "p_holm")


def read_results(sweep: str, overrides: Sequence[str], out: str, partial: bool) -> Results:
    try:
        study = Gathered(archive := Archive(study_folder(sweep, overrides, out)))
        answer = answer_study(study)
    except OSError as error:
        raise explained(error) from None
    summary = json.loads(json.dumps(summarise(answer)))
    contrasts = [CONTRAST, *([row[column] for column in CONTRAST] for row in summary["contrasts"])]
    results = Results(
        name=study.study.name,
        folder=str(archive.folder),
        complete=study.complete,
        scores=_frame(score_rows(study)),
        contrasts=_frame(contrasts),
        metrics=_frame(metric_rows(answer)),
        summary=summary,
        _episodes=bind(_episodes, study),
    )
    if not study.complete and not partial:
        raise _incomplete(study, results)
    return results


def _frame(table: Iterable[Sequence[Any]]) -> pd.DataFrame:
    """A column has one type, even without rows. What is no measure is text, such as a varied setting."""
    header, *rows = table
    types = {name: "int64" if name in WHOLE else "float64" if name in REAL else "str" for name in header}
    return pd.DataFrame(rows, columns=list(header), dtype=object).astype(types)


def _episodes(study: Gathered, columns: Sequence[str] | None) -> pd.DataFrame:
    names = list(dict.fromkeys(EPISODE.names if columns is None else columns))
    if (unknown := [name for name in names if name not in EPISODE.names]) or not names:
        problem = (
            f"have no column {unknown[0]!r}.{suggestion(str(unknown[0]), EPISODE.names)}" if names else "need one."
        )
        raise InputError(f"columns: episodes {problem} Choose from {', '.join(EPISODE.names)}.")
    tables = [
        study.archive.open(study.arms[trial.arm], trial.seed).episodes(trial.evaluations, names).select(names)
        for trial in study.records
        if trial.evaluations
    ]
    return pa.concat_tables(tables or [EPISODE.empty_table().select(names)]).to_pandas()


def _incomplete(study: Gathered, results: Results) -> IncompleteStudy:
    left = [trial for trial in study.records if not trial.complete]
    causes = (f" {t.arm} failed with seed {t.seed}: {t.failure.message}" for t in left if t.failure)
    error = IncompleteStudy(
        f"{results.name} is incomplete, by {len(left)} of its {len(study.records)} trials.{next(causes, '')} "
        "Run it again to go on, or load what there is with partial=True."
    )
    error.results = results
    return error
