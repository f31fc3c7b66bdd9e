"""The figures of differences: between arms, between cards and weights, and between a stage's places in an order."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hamo.analysis.answer import Answer
from hamo.analysis.claims import NATS, POINTS, unit_of
from hamo.analysis.drawing import COLOURS, MOST_ARMS, MOST_PANELS, brief, lined, panels
from hamo.analysis.positions import OUTCOMES
from hamo.analysis.statistics import Estimate

TELLING = ("final", "learning", "forgetting", "average", "loss", "loss_rise")  # metrics for the forest plot


def effect_figures(answer: Answer, names: Sequence[str]) -> Iterator[tuple[str, str, Figure]]:
    for prefix, unit in (("", POINTS), ("loss_", NATS)):
        if present := {c.metric for c in answer.contrasts if c.difference.n and unit_of(c.metric) == unit}:
            metrics = ([metric for metric in TELLING if metric in present] or sorted(present))[:3]
            caption = "Each arm less the reference, with 95% intervals. Filled marks pass Holm's correction."
            yield f"{prefix}contrasts", caption, _forest(answer, names, metrics)
        split = [each for each in answer.attributions if unit_of(each.metric) == unit]
        if shown := {f"{each.arm}: {each.metric}": each.parts for each in split[:MOST_PANELS]}:
            caption = (
                "Weights, memory and their interaction add up to the gain. A card's is what it adds to the weights."
            )
            yield f"{prefix}attribution", f"{caption} Bars are 95% intervals.", _parts(shown, unit.name)
    if any(effect.levels for group in answer.orders for effect in group.effects):
        yield "positions", "A taught domain's score against the mean, with 95% intervals.", _positions(answer)


def _mark(panel: Any, row: int, estimate: Estimate, filled: bool = True) -> None:
    if estimate.mean is not None:
        panel.plot(estimate.interval or [np.nan] * 2, [row, row], c=COLOURS[0])
        panel.plot(estimate.mean, row, "o", c=COLOURS[0], mfc=COLOURS[0] if filled else "white")


def _title(panel: Any, title: str) -> None:
    panel.axvline(0, c="grey", lw=0.8)
    panel.tick_params(labelbottom=True)
    panel.set(title=brief(title, 32, lines=3))


def _forest(answer: Answer, names: Sequence[str], metrics: Sequence[str]) -> Figure:
    names = [name for name in names if name != answer.scores.reference]
    figure, axes = lined(len(metrics), names)
    for panel, metric in zip(axes, metrics, strict=True):
        _title(panel, metric)
        for c in answer.contrasts:
            if c.metric == metric and c.arm in names:
                _mark(panel, names.index(c.arm), c.difference, c.settled)
    figure.supxlabel(f"{unit_of(metrics[0]).name} against {brief(answer.scores.reference, 80)}", size=9)
    return figure


def _parts(shown: Mapping[str, Mapping[str, Estimate]], unit: str) -> Figure:
    names = list(dict.fromkeys(name for parts in shown.values() for name in parts))
    figure, axes = lined(len(shown), names, sharex=True)
    for panel, (title, parts) in zip(axes, shown.items(), strict=True):
        _title(panel, title)
        for name, estimate in parts.items():
            _mark(panel, names.index(name), estimate)
    figure.supxlabel(unit, size=9)
    return figure


def _positions(answer: Answer) -> Figure:
    shown = [(group, effect) for group in answer.orders for effect in group.effects if effect.levels][:MOST_PANELS]
    tallest = min(max(len(effect.levels) for _, effect in shown), MOST_ARMS)
    figure, axes = panels(len(shown), 2, 0.9 + 0.2 * tallest, sharex=True)
    for panel, (group, effect) in zip(axes, shown, strict=True):
        _title(panel, f"{group.names[0]}: {OUTCOMES[effect.outcome]}")
        levels = list(effect.levels)[:MOST_ARMS]
        for row, level in enumerate(levels):
            _mark(panel, row, effect.levels[level])
        panel.set_yticks(range(len(levels)), [brief(level, 40, lines=1) for level in levels])
        panel.set(ylim=(len(levels) - 0.5, -0.5), ylabel=effect.factor)
    figure.supxlabel("points", size=9)
    return figure
