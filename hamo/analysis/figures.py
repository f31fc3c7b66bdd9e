"""The figures of an answer's scores, and the files of all figures."""

import io
import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from hamo.analysis.answer import Answer, Orders
from hamo.analysis.drawing import ABREAST, COLOURS, MOST_ARMS, MOST_PANELS, brief, legend, lined, panels, style
from hamo.analysis.effect_figures import effect_figures
from hamo.analysis.scores import ArmScores
from hamo.analysis.statistics import Estimate, Floats
from hamo.analysis.study_figures import study_figures
from hamo.analysis.wording import group_name

HEAT, DARK = "cividis", 55  # below that score, text on it is white
NAMED_ORDERS = 24  # more are drawn by rank
WHOLE = ("orders", "positions", "attribution", "loss_attribution")  # these are not cut to the first arms
STYLE: Any = {
    "text.parse_math": False,  # an arm's name stays text
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "hamo",
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    files: Mapping[str, bytes]  # by format


def plots(answer: Answer) -> dict[str, Plot]:
    arms = list(answer.scores.arms.values())[:MOST_ARMS]
    cut = f" Only the first {MOST_ARMS} arms are drawn." if len(arms) < len(answer.scores.arms) else ""
    found = {}
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of glyphs that the PDF's font lacks
        for name, caption, figure in _figures(answer, arms):
            files = {}
            for kind, options in {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}.items():
                figure.savefig(buffer := io.BytesIO(), format=kind, metadata=options)
                figure.set_layout_engine(None)  # laid out once
                files[kind] = buffer.getvalue()
            found[name] = Plot(name, caption + cut * (name not in WHOLE), files)
    return found


def _figures(answer: Answer, arms: Sequence[ArmScores]) -> Iterator[tuple[str, str, Figure]]:
    many = len({domain for arm in arms for domain in arm.domains}) > MOST_PANELS
    cut = f" Only the first {MOST_PANELS} domains are drawn." * many
    lines = f"Thin lines are seeds, and thick lines their means.{cut}"
    yield "curves", lines, _curves({arm: arm.matrix for arm in arms}, "score", ceiling=100)
    if losses := {arm: arm.loss for arm in arms if arm.loss is not None}:
        yield "loss", f"Lower is better. {lines}", _curves(losses, "held-out loss, nats per token")
    yield "matrix", f"Mean scores. A dot marks a domain that has not been taught yet.{cut}", _matrix(arms)
    yield from effect_figures(answer, [arm.name for arm in arms])
    seeds = "Final scores. Dots are seeds; bars are 95% intervals."
    if any(len(group.arms) > NAMED_ORDERS for group in answer.orders):
        caption = "Final scores. Dots are seeds, and the line their mean. Noise alone would give it a slope."
        yield "orders", caption, _ranked(answer.orders[:MOST_PANELS])
    elif groups := [("order", group.arms) for group in answer.orders]:
        yield "orders", seeds, _along(groups)
    settings = [
        name for name in dict.fromkeys(key for arm in arms for key in arm.varied) if name not in ("order", "method")
    ]
    if groups := [(setting, group) for setting in settings for group in answer.scores.along(setting)]:
        yield "ablations", f"{seeds} In a panel, arms differ in one setting alone.", _along(groups)
    if answer.variance:
        yield (
            "variance",
            "Shares of the variance after the last stage. The table has their uncertainty.",
            _shares(answer),
        )
    if answer.study and answer.study.plays:
        yield from study_figures(answer.study, arms)


def _means(values: Floats) -> Floats:
    """Over the seeds that have a score."""
    return np.array([Estimate.of(stage).mean for stage in values.T], float)


def _domains(arms: Sequence[ArmScores]) -> list[str]:
    return list(dict.fromkeys(domain for arm in arms for domain in arm.domains))[:MOST_PANELS]


def _curves(matrices: Mapping[ArmScores, Floats], label: str, ceiling: float = math.inf) -> Figure:
    """A panel per domain, or with more arms than colours, a panel per arm."""
    arms = list(matrices)
    domains, names, by_domain = _domains(arms), [arm.name for arm in arms], len(arms) < len(COLOURS)
    figure, axes = panels(len(domains), 3, 3) if by_domain else panels(len(arms), 4, 1.6)
    for row, arm in enumerate(arms):
        for column, domain in enumerate(domains):
            if domain in arm.domains:
                panel, look = (axes[column], style(row)) if by_domain else (axes[row], style(column))
                values = matrices[arm][..., arm.domains.index(domain)]
                gaps = np.pad(values, ((0, 0), (0, 1)), constant_values=np.nan).ravel()  # one line draws all seeds
                panel.plot([*arm.stages, np.nan] * len(values), gaps, ".-", c=look["color"], lw=0.7, ms=2, alpha=0.45)
                panel.plot(arm.stages, _means(values), lw=2, ms=4, clip_on=False, **look)
    top = min(ceiling, 1.1 * max(np.nanmax(matrix, initial=0) for matrix in matrices.values()) or 10)
    for panel, title in zip(axes, domains if by_domain else names, strict=True):
        panel.set(title=brief(title, 36 if by_domain else 26, lines=3), ylim=(0, top))
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    figure.supxlabel("stage", size=9)
    figure.supylabel(label, size=9)
    legend(figure, names if by_domain else domains)
    return figure


def _matrix(arms: Sequence[ArmScores]) -> Figure:
    domains, stages = _domains(arms), max((arm.stages for arm in arms), key=len)
    figure, axes = lined(len(domains), [arm.name for arm in arms])
    for panel, domain in zip(axes, domains, strict=True):
        means = np.full((len(arms), len(stages)), np.nan)
        for row, arm in enumerate(arms):
            if domain in arm.domains:
                means[row, : len(arm.stages)] = _means(arm.matrix[..., arm.domains.index(domain)])
        mesh = panel.pcolormesh(
            *(np.arange(size + 1) - 0.5 for size in means.T.shape), means, cmap=HEAT, vmin=0, vmax=100
        )
        panel.set(title=brief(domain, 30 if len(domains) > 1 else 40, lines=3), xlabel="stage")
        every = math.ceil(len(stages) * min(len(domains), ABREAST) / 21)
        panel.set_xticks(range(0, len(stages), every), stages[::every])
        for row, column in np.argwhere(~np.isnan(means)) if every == 1 else ():
            text = f"{means[row, column]:.0f}" + "\N{MIDDLE DOT}" * arms[row].unseen(column, domain)
            colour = "white" if means[row, column] < DARK else "black"
            panel.text(column, row, text, ha="center", va="center", color=colour, size=8, in_layout=False)
    figure.colorbar(mesh, ax=axes, label="score", aspect=8 + 1.5 * len(arms)).solids.set_rasterized(False)  # type: ignore[union-attr]
    return figure


def _ranked(groups: Sequence[Orders]) -> Figure:
    figure, axes = panels(len(groups), 1, 2.6)
    for panel, group in zip(axes, groups, strict=True):
        finals = np.array([arm.metrics["final"] for arm in group.arms]).T
        ranking, ranks = np.argsort(means := _means(finals)), np.arange(len(group.arms)) + 1
        panel.plot(np.tile(ranks, len(finals)), finals[:, ranking].ravel(), ".", c=COLOURS[1], ms=2)
        panel.plot(ranks, means[ranking], c=COLOURS[0])
        panel.set(title=brief(group_name(group.names)), xlabel="orders, from the lowest mean", ylabel="final")
    return figure


def _along(groups: Sequence[tuple[str, Sequence[ArmScores]]]) -> Figure:
    groups = [(setting, arms[:MOST_ARMS]) for setting, arms in groups[:MOST_PANELS]]
    if wordy := any(len(arm.varied[setting]) > 14 for setting, arms in groups for arm in arms):
        figure, axes = panels(len(groups), 1, 0.8 + 0.3 * max(len(arms) for _, arms in groups))
    else:
        figure, axes = panels(len(groups), 3, 2.6, sharey=True)
    for panel, (setting, arms) in zip(axes, groups, strict=True):
        numeric = all(re.fullmatch(r"-?\d+(\.\d+)?(e-?\d+)?", arm.varied[setting]) for arm in arms)
        arms = sorted(arms, key=lambda arm: float(arm.varied[setting])) if numeric else arms
        turn = slice(None, None, -1 if wordy else 1)  # long names go down the side
        means = []
        for at, arm in enumerate(arms):
            values = arm.metrics["final"]
            means.append(np.nan if (estimate := Estimate.of(values)).mean is None else estimate.mean)
            panel.plot(*([at + 0.12] * len(values), values)[turn], ".", c=COLOURS[1])
            panel.plot(*([at, at], estimate.interval or [np.nan] * 2)[turn], c=COLOURS[0])
        panel.plot(*(range(len(arms)), means)[turn], "o-" if numeric else "o", c=COLOURS[0])
        categories, scale = (panel.xaxis, panel.yaxis)[turn]
        every = 1 if wordy or not numeric else math.ceil(len(arms) * min(len(groups), 3) / 18)
        labels = [brief(arm.varied[setting], 45) for arm in arms]
        if len(set(labels)) < len(labels):  # long values that differ only near their ends
            labels = [brief(arm.name, 45) for arm in arms]
        categories.set_ticks(range(0, len(arms), every), labels[::every])
        categories.set_label_text(setting)
        scale.set_label_text("final")
        panel.set(title=brief(min((arm.name for arm in arms), key=len)))
        panel.set(**{"ylim": (len(arms) - 0.5, -0.5)} if wordy else {"xlim": (-0.5, len(arms) - 0.5)})
    return figure


def _shares(answer: Answer) -> Figure:
    parts = answer.variance[:MOST_PANELS]
    sources = list(dict.fromkeys(c.source for part in parts for c in part.components))
    figure, [panel] = lined(1, [f"{group_name(part.arms)}: {part.domain}" for part in parts])
    left = np.zeros(len(parts))
    for number, source in enumerate(sources):
        shares = np.array([sum(c.share for c in part.components if c.source == source) for part in parts])
        panel.barh(range(len(parts)), shares, left=left, color=style(number)["color"], edgecolor="white")
        left += shares
    panel.set(xlim=(0, 1))
    panel.xaxis.set_major_formatter(PercentFormatter(1))
    legend(figure, sources, marker="s", lw=0, ms=9)
    return figure
