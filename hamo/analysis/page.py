"""`report.html`: one file that needs no network. Jinja escapes all text, and the viewer inserts only text nodes."""

import base64
import hashlib
from collections.abc import Iterator, Mapping
from importlib.resources import files
from typing import Any

import jinja2
import matplotlib
from matplotlib.colors import to_hex

from hamo.analysis import wording as say
from hamo.analysis.answer import Answer
from hamo.analysis.claims import METRICS, NATS, POINTS, unit_of
from hamo.analysis.drawing import MOST_ARMS
from hamo.analysis.figures import DARK, HEAT, Plot
from hamo.analysis.findings import findings
from hamo.analysis.gathered import Gathered
from hamo.analysis.harnesses import histories
from hamo.analysis.positions import OUTCOMES
from hamo.analysis.scores import ArmScores
from hamo.analysis.statistics import Estimate
from hamo.analysis.table import Table
from hamo.analysis.viewer import viewer_data

MOST_ROWS = 2000  # of a table; its files have them all
MOST_CELLS = 200  # of an arm's matrix


def render(answer: Answer, tables: Mapping[str, Table], plots: Mapping[str, Plot]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("hamo.analysis"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    script = (files("hamo.analysis") / "templates" / "viewer.js").read_text("utf-8")
    study, arms = answer.study, list(answer.scores.arms.values())[:MOST_ARMS]
    meanings = {name: meaning for name, meaning in METRICS.items() if name in answer.scores.metrics}
    unlike: dict[tuple[str, ...], dict[str, None]] = {}
    for comparison in answer.published:
        unlike.setdefault(comparison.differences, {})[comparison.arm] = None
    return templates.get_template("report.html").render(
        answer=answer,
        size=f"{say.counted(len(answer.scores.arms), 'arm')}, {say.counted(len(answer.scores.seeds), 'seed')}",
        findings=findings(answer),
        tables=tables,
        plots=plots,
        most_rows=MOST_ROWS,
        most_arms=MOST_ARMS,
        outcomes=OUTCOMES,
        say=say,
        matrices={arm.name: _matrix(arm) for arm in arms if arm.matrix[0].size <= MOST_CELLS},
        metrics={name: meaning for name, meaning in meanings.items() if unit_of(name) == POINTS},
        loss_metrics={name: meaning for name, meaning in meanings.items() if unit_of(name) == NATS},
        unlike={differences: list(names) for differences, names in unlike.items() if differences},
        declared=study and study.first,
        provenance=study and dict(_provenance(study)),
        settings=study and study.arms[answer.scores.reference].essentials,
        episodes=viewer_data(study) if study and study.plays else None,
        histories=histories(study) if study else {},
        script=script,
        script_hash=hashlib.sha256(script.encode()).digest(),
    )


def _matrix(arm: ArmScores) -> list[dict[str, Any]]:
    rows, seeds = [], arm.scored_seeds
    for position, stage in enumerate(arm.stages):
        cells = []
        for column, domain in enumerate(arm.domains):
            estimate = Estimate.of(arm.matrix[:, position, column])
            colour = "#ffffff" if estimate.mean is None else to_hex(matplotlib.colormaps[HEAT](estimate.mean / 100))
            ink = "#fff" if estimate.mean is not None and estimate.mean < DARK else "#000"
            cells.append(
                {
                    "domain": domain,
                    "scored": estimate.n > 0,
                    "text": say.mean(estimate, seeds),
                    "interval": say.interval(estimate),
                    "style": f"background:{colour};color:{ink}",
                    "unseen": arm.unseen(position, domain),
                }
            )
        rows.append({"stage": stage, "trained": arm.taught(position), "cells": cells})
    return rows


def _provenance(study: Gathered) -> Iterator[tuple[str, str]]:
    record = study.study.provenance
    yield "Latest run", record["started"]
    for key in ("hardware", "models", "versions"):
        yield key.capitalize(), ", ".join(f"{name} {value}" for name, value in record[key].items())
    yield "Device time", record["rates"]
    yield "Seeds", ", ".join(map(str, study.study.seeds))
