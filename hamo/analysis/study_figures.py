"""The figures that need more of a study than its scores."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter, PercentFormatter

from hamo.analysis.drawing import COLOURS, MOST_ARMS, MOST_PANELS, brief, legend, lined, panels, style
from hamo.analysis.gathered import Gathered
from hamo.analysis.harnesses import reward_curve
from hamo.analysis.scores import ArmScores
from hamo.analysis.statistics import Estimate
from hamo.analysis.study_tables import CONDUCT, device_seconds


def study_figures(study: Gathered, arms: Sequence[ArmScores]) -> Iterator[tuple[str, str, Figure]]:
    names = [arm.name for arm in arms]
    if curves := _coverage_curves(study):
        yield "anchors", "Cards covered as anchors are picked. Dots are the knees.", _coverage(curves)
    if reinforced := [name for name in names if any(reward_curve(trial) for trial in study.trials[name])]:
        caption = "GRPO's mean reward in each update, through all stages. Lines are seeds."
        yield "rewards", caption, _rewards(study, reinforced[:MOST_PANELS])
    if len(finished := [arm for arm in arms if study.spent[arm.name]]) > 1:
        caption = "Final scores against the tokens of learning and the final test. Dots are seeds; bars, 95% intervals."
        yield "tokens", caption, _tokens(study, finished)
    yield "cost", "Estimated device time of the finished steps of all seeds.", _cost(study, names)
    yield "conduct", "From stage 1, since nothing has been learned at stage 0.", _conduct(study, names)


def _rewards(study: Gathered, names: Sequence[str]) -> Figure:
    figure, axes = panels(len(names), 3, 2.6)
    for panel, name in zip(axes, names, strict=True):
        for rewards in map(reward_curve, study.trials[name]):
            panel.plot(range(1, len(rewards) + 1), rewards, ".-", c=COLOURS[0], lw=0.8, ms=2, alpha=0.7)
        panel.set(title=brief(name), xlabel="update", ylabel="reward")
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return figure


def _tokens(study: Gathered, arms: Sequence[ArmScores]) -> Figure:
    figure, [panel] = panels(1, 1, 3.6 + 0.1 * len(arms))
    for number, arm in enumerate(arms):
        spent, look = study.spent[arm.name], style(number)
        tokens = [each.total for each in spent.values()]
        finals = arm.metrics["final"][[study.study.seeds.index(seed) for seed in spent]]
        final, middle = Estimate.of(finals), np.mean(tokens)
        panel.plot(tokens, finals, ".", c=look["color"], alpha=0.5)
        panel.plot([middle] * 2, final.interval or [np.nan] * 2, c=look["color"], lw=1)
        panel.plot(middle, final.mean, ms=7, **look)
    panel.set(xscale="log", xlabel="tokens", ylabel="final", ylim=np.clip(panel.get_ylim(), -2, 102))
    low, high = panel.get_xlim()
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.xaxis.set_minor_formatter(EngFormatter(sep="") if high < 20 * low else NullFormatter())
    legend(figure, [arm.name for arm in arms], lw=0)
    return figure


def _coverage_curves(study: Gathered) -> dict[str, set[tuple[tuple[int, ...], int]]]:
    """The distinct curves of each stage, with their knees."""
    curves: dict[str, set[tuple[tuple[int, ...], int]]] = {}
    for trial in study.records:
        for stage, notes in trial.notes.items():
            if anchors := notes.get("anchors"):
                name = study.arms[trial.arm].settings["order"][stage - 1]
                curves.setdefault(name, set()).add((tuple(anchors["coverage"]), anchors["knee"]))
    return dict(list(curves.items())[:MOST_PANELS])


def _coverage(curves: Mapping[str, set[tuple[tuple[int, ...], int]]]) -> Figure:
    figure, axes = panels(len(curves), 3, 2.3)
    for panel, (stage, own) in zip(axes, curves.items(), strict=True):
        for curve, knee in sorted(own)[:MOST_ARMS]:
            panel.plot(
                curve, "o-", c=COLOURS[0], lw=1, markevery=[min(knee, len(curve) - 1)], mfc=COLOURS[1], alpha=0.8
            )
        panel.set(title=brief(stage, 32, lines=3), xlabel="picks", ylabel="cards covered")
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(6, integer=True))
    return figure


def _cost(study: Gathered, names: Sequence[str]) -> Figure:
    figure, [panel] = lined(1, names)
    both = [(study.arms[name], study.costs[name]) for name in names]
    seconds = np.array([[device_seconds(arm, cost.as_run), device_seconds(arm, cost.alone)] for arm, cost in both])
    unit, size = ("hours", 3600) if seconds.max() > 7200 else ("minutes", 60)
    for number, lengths in enumerate(seconds.T / size):
        panel.barh(np.arange(len(names)) + 0.4 * number - 0.2, lengths, 0.4, color=COLOURS[number])
    panel.set(xlabel=f"device {unit}")
    legend(figure, ["as run", "as if run alone"], marker="s", lw=0, ms=9)
    return figure


def _conduct(study: Gathered, names: Sequence[str]) -> Figure:
    figure, axes = lined(3, names)
    counts = [study.conduct(name, from_stage=1) for name in names]
    for panel, title in zip(axes, ("invalid actions", "cut-off replies", "turn limit"), strict=True):
        part, whole = CONDUCT[title]
        panel.barh(
            range(len(names)), [own[part] / own[whole] if own[whole] else np.nan for own in counts], color=COLOURS[0]
        )
        panel.set(title=title, xlabel=f"of {whole}", xlim=(0, 1), xticks=[0, 0.5, 1])
        panel.xaxis.set_major_formatter(PercentFormatter(1))
    return figure
