"""The tables of an answer's scores, and the list of all tables."""

from collections.abc import Iterator, Sequence

from hamo.analysis import wording as say
from hamo.analysis.answer import Answer
from hamo.analysis.claims import LOSS_MARGIN, NATS, POINTS, unit_of
from hamo.analysis.positions import OUTCOMES
from hamo.analysis.published import UNSTATED
from hamo.analysis.statistics import NOISE, Estimate
from hamo.analysis.study_tables import study_tables
from hamo.analysis.table import Table


def tables(answer: Answer) -> dict[str, Table]:
    found = [_main(answer), _metrics(answer), _final_loss(answer), _loss(answer), _claims(answer), _contrasts(answer)]
    found += [_attribution(answer), _positions(answer), _variance(answer), _new_tasks(answer), _published(answer)]
    found += study_tables(answer, answer.study) if answer.study else []
    return {table.name: table for table in found if table.rows}


def _estimates(answer: Answer, metrics: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    for name, arm in answer.scores.arms.items():
        seeds, values = arm.final.n, {m: answer.scores.values(name, m) for m in metrics}
        estimates = {metric: Estimate.of(() if each is None else each) for metric, each in values.items()}
        yield name, [say.estimated(each, seeds, unit=unit_of(metric)) for metric, each in estimates.items()]


def _main(answer: Answer) -> Table:
    scores = answer.scores
    finals = [metric for metric in scores.metrics if metric.startswith("final")]
    gaps = {contrast.arm: contrast for contrast in answer.contrasts if contrast.metric == "final"}
    rows = []
    for arm, cells in _estimates(answer, finals):
        n, planned = scores.arms[arm].final.n, len(scores.seeds)
        versus = ["reference" if arm == scores.reference else say.ABSENT, ""]
        if gap := gaps.get(arm):
            versus = [say.estimated(gap.difference, n, signed=True), say.probability(gap.p_holm)]
        rows.append(
            [arm, f"{n} of {planned}" if answer.study and n < planned else str(n), cells[0], *versus, *cells[1:]]
        )
    header = ["arm", "seeds", "final", "difference", "Holm p", *(metric.partition(":")[2] for metric in finals[1:])]
    caption = (
        "Scores after the last stage, with 95% t intervals over seeds for these test tasks. Domains count equally. "
        "One seed, or equal seeds, give no interval."
    )
    return Table("main", caption, header, rows)


def _metrics(answer: Answer) -> Table:
    metrics = [name for name in answer.scores.metrics if not name.startswith("final") and unit_of(name) == POINTS]
    rows = []
    for arm, cells in _estimates(answer, metrics):
        final = answer.scores.arms[arm].final
        deviation = f"{say.number(final.deviation)} {say.span(final.deviation_interval)}" if final.error else say.ABSENT
        rows.append([arm, *cells, deviation])
    caption = "Computed for each seed, then averaged, with 95% intervals."
    return Table("metrics", caption, ["arm", *metrics, "SD of final over seeds"], rows)


def _final_loss(answer: Answer) -> Table:
    metrics = sorted((name for name in answer.scores.metrics if unit_of(name) == NATS), key=lambda name: ":" in name)
    rows = [[arm, *cells] for arm, cells in _estimates(answer, metrics) if answer.scores.arms[arm].loss is not None]
    caption = (
        "In nats per token, with 95% intervals. Lower is better. Models with different tokenizers cannot be compared."
    )
    return Table("final_loss", caption, ["arm", *metrics], rows)


def _loss(answer: Answer) -> Table:
    measured = {arm: arm.loss for arm in answer.scores.arms.values() if arm.loss is not None}
    domains = list(dict.fromkeys(domain for arm in measured for domain in arm.domains))
    rows = []
    for arm, loss in measured.items():
        for position, stage in enumerate(arm.stages):
            own = dict(zip(arm.domains, loss[:, position].T, strict=True))
            cells = (say.estimated(Estimate.of(own.get(name, ())), arm.scored_seeds, unit=NATS) for name in domains)
            rows.append([arm.name, f"{stage} {arm.taught(position)}", *cells])
    caption = "The held-out loss of the expert's actions after each stage, in nats per token, with 95% intervals."
    return Table("loss", caption, ["arm", "stage", *domains], rows, labels=2)


def _claims(answer: Answer) -> Table:
    rows = [
        [
            *(str(r.claim), r.verdict, r.standing, f"{r.claim.margin:g} {unit.name}", str(r.contrast.difference.n)),
            say.estimated(r.contrast.difference, signed=True, unit=unit),
            *map(say.probability, (r.contrast.p_holm, r.p_equivalent, r.p_sign_flip)),
            say.seeds_needed(r.contrast.seeds_needed),
        ]
        for r in answer.rulings
        for unit in [unit_of(r.claim.metric)]
    ]
    header = ["claim", "verdict", "standing", "margin", "n", "difference", "Holm p", "equivalence p", "sign-flip p"]
    caption = (
        "Verdicts at 5%, with Holm's correction over the claims. Equivalence takes two one-sided tests against the "
        "margin. The sign-flip test is an uncorrected check that cannot reach 0.05 below six seeds."
    )
    return Table("claims", caption, [*header, "seeds needed"], rows, labels=3)


def _contrasts(answer: Answer) -> Table:
    rows = [
        [
            *(c.metric, c.arm, f"{c.difference.n}{'' if c.difference.paired else ' (unpaired)'}"),
            *(say.number(c.difference.mean, signed=True, unit=unit), say.interval(c.difference, unit)),
            *(say.probability(c.p), say.probability(c.p_holm)),
            *(say.number(c.difference.detectable(c.family), unit=unit), say.seeds_needed(c.seeds_needed)),
        ]
        for c in answer.contrasts
        for unit in [unit_of(c.metric)]
    ]
    header = ["metric", "arm", "n", "difference", "95% interval", "p", "Holm p", "detectable", "seeds needed"]
    caption = (
        "Exploratory: each arm less the reference, paired by seed, with Holm's correction within each metric. "
        "Detectable is the difference that these seeds find four times in five. Seeds needed is for a new "
        f"study to find the observed difference, or {answer.margin:g} points if that is more. "
        "Both allow for the correction."
    )
    if "loss" in answer.scores.metrics:
        caption += f" Losses are in nats per token, where lower is better and the margin is {LOSS_MARGIN:g}."
    return Table("contrasts", caption, header, rows, labels=2)


def _new_tasks(answer: Answer) -> Table:
    rows = [
        [arm, domain, unit, say.number(estimate.mean, signed=True), say.interval(estimate)]
        for (arm, domain), (estimate, unit) in answer.new_tasks.items()
    ]
    caption = "Final scores less the reference's, with intervals that treat the test tasks as a sample, like the seeds."
    return Table("new_tasks", caption, ["arm", "domain", "holds for new", "difference", "95% interval"], rows, labels=3)


def _attribution(answer: Answer) -> Table:
    cells: dict[tuple[str, str, str], dict[str, str]] = {}
    for each in answer.attributions:
        (measure, _, domain), unit = each.metric.partition(":"), unit_of(each.metric)
        for part, estimate in each.parts.items():
            row = cells.setdefault((each.arm, "loss, nats" if measure == "loss" else "score", part), {})
            row[domain] = say.estimated(estimate, len(answer.scores.seeds), signed=True, unit=unit)
    domains = list(dict.fromkeys(domain for row in cells.values() for domain in row))
    rows = [[*labels, *(row.get(domain, say.ABSENT) for domain in domains)] for labels, row in cells.items()]
    caption = (
        "The gain from stage 0 to the end, paired by seed, with exploratory 95% intervals. Weights is the gain without "
        "cards, and memory the gain without the adapter. With their interaction they add up to the gain. A card's row "
        "is what that card adds to the weights."
    )
    return Table("attribution", caption, ["arm", "in", "part", *(domain or "mean" for domain in domains)], rows, 3)


def _positions(answer: Answer) -> Table:
    cells: dict[tuple[str, str, str], dict[str, str]] = {}
    for group in answer.orders:
        for effect in sorted(group.effects, key=lambda effect: effect.factor):
            for level, estimate in effect.levels.items():
                row = cells.setdefault((say.group_name(group.names), effect.factor, level), {})
                row[effect.outcome] = say.estimated(estimate, len(answer.scores.seeds), signed=True)
    outcomes = [outcome for outcome in OUTCOMES if any(outcome in row for row in cells.values())]
    rows = [[*labels, *(row.get(outcome, say.ABSENT) for outcome in outcomes)] for labels, row in cells.items()]
    caption = (
        "Points by which a taught domain does better than at the mean position, or after the mean predecessor. Each "
        "is adjusted for the other and for the stage. The 95% intervals are over seeds, uncorrected, for these orders."
    )
    return Table("positions", caption, ["arm", "effect of", "level", *(OUTCOMES[name] for name in outcomes)], rows, 3)


def _variance(answer: Answer) -> Table:
    rows = [
        [
            *(say.group_name(part.arms), part.domain, c.source, str(part.seeds), say.percent(c.share)),
            *(
                say.number(c.variance) + (" (negative)" if c.variance < 0 else ""),
                say.span((c.low, c.high) if c.high > NOISE else None),
            ),
        ]
        for part in answer.variance
        for c in part.components
    ]
    caption = (
        f"The variance of one {'episode' if answer.study else 'trial'}'s final score, in squared points. "
        "A negative estimate is noise, and has no share. Telling decoding apart needs eval.repeats of 2 or more."
    )
    return Table(
        "variance", caption, ["arm", "domain", "source", "seeds", "share", "variance", "95% interval"], rows, 3
    )


def _published(answer: Answer) -> Table:
    rows = [
        [
            *(c.arm, c.domain, f"{c.source}, {c.model}", "differs" if c.differences else "as we read it", c.stage),
            say.estimated(c.ours, len(answer.scores.seeds)) + (" (far)" if c.far_base else ""),
            f"{c.published:.2f}",
        ]
        for c in answer.published
    ]
    header = ["arm", "domain", "in the paper", "protocol", "stage", "ours", "published"]
    return Table("published", f"The HaMo paper's scores (arXiv 2610.34724). {UNSTATED}", header, rows, labels=4)
