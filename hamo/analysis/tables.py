"""The answer's tables, as text cells. The page, Markdown, LaTeX and W&B all show these."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from hamo.analysis import wording as say
from hamo.analysis.answer import Answer
from hamo.analysis.archive import ArmRecord
from hamo.analysis.gathered import TOKENS, Gathered, Spent
from hamo.analysis.harnesses import decisions, replies
from hamo.analysis.published import UNSTATED
from hamo.analysis.remarks import why_missing
from hamo.analysis.statistics import NOISE, Estimate

LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # after a line break, these would be its arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "\N{MULTIPLICATION SIGN}": r"$\times$"}
)


@dataclass(frozen=True)
class Table:
    """The first `labels` columns are words, and the rest are numbers."""

    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1

    def markdown(self) -> str:
        def escaped(text: str) -> str:
            return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))

        rule = ["---" if column < self.labels else "---:" for column in range(len(self.header))]
        lines = [map(escaped, self.header), rule, *(map(escaped, row) for row in self.rows)]
        return f"{escaped(self.caption)}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def latex(self) -> str:
        def line(cells: Sequence[str]) -> str:
            return " & ".join(" ".join(cell.split()).translate(LATEX) for cell in cells) + " \\\\\n"

        columns = "l" * self.labels + "r" * (len(self.header) - self.labels)
        return (
            f"% Needs the package booktabs. {self.caption.translate(LATEX)}\n\\begin{{tabular}}{{{columns}}}\n"
            f"\\toprule\n{line(self.header)}\\midrule\n{''.join(map(line, self.rows))}\\bottomrule\n\\end{{tabular}}\n"
        )


def tables(answer: Answer) -> dict[str, Table]:
    found = [_main(answer), _metrics(answer), _claims(answer), _contrasts(answer), _variance(answer)]
    if study := answer.study:
        found += [_new_tasks(answer), _published(answer), _learned(study), _decisions(study), _replies(study)]
        found += [_tokens(answer, study), _cost(study), _conduct(study), _failures(study)]
    return {table.name: table for table in found if table.rows}


def _estimates(answer: Answer, metrics: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    for arm in answer.scores.arms:
        values = (answer.scores.values(arm, metric) for metric in metrics)
        estimates = [Estimate.of(() if each is None else each) for each in values]
        yield arm, [say.estimated(each, Estimate.of(answer.scores.arms[arm].metrics["final"]).n) for each in estimates]


def _main(answer: Answer) -> Table:
    scores = answer.scores
    finals = [metric for metric in scores.metrics if metric.startswith("final")]
    gaps = {contrast.arm: contrast for contrast in answer.contrasts if contrast.metric == "final"}
    rows = []
    for arm, cells in _estimates(answer, finals):
        n, planned = Estimate.of(scores.arms[arm].metrics["final"]).n, len(scores.seeds)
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
    metrics = [metric for metric in answer.scores.metrics if not metric.startswith("final")]
    rows = []
    for arm, cells in _estimates(answer, metrics):
        final = Estimate.of(answer.scores.arms[arm].metrics["final"])
        deviation = f"{say.number(final.deviation)} {say.span(final.deviation_interval)}" if final.error else say.ABSENT
        rows.append([arm, *cells, deviation])
    caption = "Computed for each seed, then averaged, with 95% intervals."
    return Table("metrics", caption, ["arm", *metrics, "SD of final over seeds"], rows)


def _claims(answer: Answer) -> Table:
    rows = [
        [
            *(str(r.claim), r.verdict, r.standing, f"{r.claim.margin:g}", str(r.contrast.difference.n)),
            say.estimated(r.contrast.difference, signed=True),
            *map(say.probability, (r.contrast.p_holm, r.p_equivalent, r.p_sign_flip)),
            say.seeds_needed(r.contrast.seeds_needed),
        ]
        for r in answer.rulings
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
            *(say.number(c.difference.mean, signed=True), say.interval(c.difference)),
            *(say.probability(c.p), say.probability(c.p_holm)),
            *(say.number(c.difference.detectable(c.family)), say.seeds_needed(c.seeds_needed)),
        ]
        for c in answer.contrasts
    ]
    header = ["metric", "arm", "n", "difference", "95% interval", "p", "Holm p", "detectable", "seeds needed"]
    caption = (
        "Exploratory: each arm less the reference, paired by seed, with Holm's correction within each metric. "
        "Detectable is the difference that these seeds find four times in five. Seeds needed is for a new "
        f"study to find the observed difference, or {answer.margin:g} points if that is more. "
        "Both allow for the correction."
    )
    return Table("contrasts", caption, header, rows, labels=2)


def _new_tasks(answer: Answer) -> Table:
    rows = [
        [arm, domain, unit, say.number(estimate.mean, signed=True), say.interval(estimate)]
        for (arm, domain), (estimate, unit) in answer.new_tasks.items()
    ]
    caption = "Final scores less the reference's, with intervals that treat the test tasks as a sample, like the seeds."
    return Table("new_tasks", caption, ["arm", "domain", "holds for new", "difference", "95% interval"], rows, labels=3)


def _variance(answer: Answer) -> Table:
    rows = [
        [
            *(group_name(part.arms), part.domain, c.source, str(part.seeds), say.percent(c.share)),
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


def group_name(arms: Sequence[str]) -> str:
    return arms[0] if len(arms) == 1 else f"{arms[0]} ({len(arms)} orders)"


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


def _learned(study: Gathered) -> Table:
    rows = []
    for name, arm in study.arms.items():
        for stage, taught in enumerate(arm.taught, 1):
            if noted := [t.notes[stage] for t in study.trials[name] if "harness" in t.notes.get(stage, {})]:
                verdicts = Counter(each["kept"] for notes in noted for each in notes.get("decisions", ()))
                means = (say.number(verdicts[kept] / len(noted)) for kept in (True, False))
                rows.append([name, f"{stage} {taught}", str(len(noted)), *means])
    caption = "Proposals to change each harness, as means over seeds. Their size differs from method to method."
    return Table("learned", caption, ["arm", "stage", "seeds", "kept", "rejected"], rows, labels=2)


def _decisions(study: Gathered) -> Table:
    rows = []
    for name, trials in study.trials.items():
        counts = Counter((d.part, d.verdict, d.ground) for trial in trials for _, d in decisions(trial))
        rows += [[name, *kind, f"{count:,}"] for kind, count in sorted(counts.items())]
    caption = "What became of the proposals of all seeds, and why. decisions.csv has each of them."
    return Table("decisions", caption, ["arm", "part", "verdict", "reason", "proposals"], rows, labels=4)


def _replies(study: Gathered) -> Table:
    rows = [
        [name, role, f"{own['asked']:,}", f"{own['unusable']:,}", say.percent(own["unusable"], own["asked"])]
        for name, trials in study.trials.items()
        for role, own in replies(trials).items()
    ]
    caption = (
        "Replies of all seeds, outside test episodes. An unusable one is malformed or unsound, and changes nothing. "
        "For the agent and the teacher it counts turns, and leaves out actions that only the environment rejected."
    )
    return Table("replies", caption, ["arm", "role", "asked", "unusable", "share"], rows, labels=2)


def _tokens(answer: Answer, study: Gathered) -> Table:
    rows = []
    for name, spent in study.spent.items():
        if spent:
            final = answer.scores.arms[name].metrics["final"][[answer.scores.seeds.index(seed) for seed in spent]]
            means = [fmean(column) for column in zip(*spent.values(), strict=True)]
            score = say.estimated(Estimate.of(final), len(answer.scores.seeds))
            total = fmean(each.total for each in spent.values())
            rows.append([name, score, *(f"{amount:,.0f}" for amount in (total, *means))])
    caption = (
        "Mean tokens that a finished trial spent on learning and on its final test, with its roles and its shared "
        "steps in full. The last four columns split them by kind. Tests at earlier stages only measure, and are left "
        "out. Prompt tokens that an engine had cached are free, but an endpoint's all count."
    )
    parts = (name.replace("_", " ") for name in Spent._fields)
    return Table("tokens", caption, ["arm", "final", "all tokens", *parts], rows)


def device_seconds(arm: ArmRecord, cost: Mapping[str, float]) -> float:
    return sum(cost.get(name, 0) * seconds for name, seconds in arm.seconds_per.items())


def _cost(study: Gathered) -> Table:
    rows = []
    for name, both in study.costs.items():
        trials = f"{sum(trial.complete for trial in study.trials[name])} of {len(study.trials[name])}"
        for basis, cost in (("as run", both.as_run), ("alone", both.alone)):
            amounts = [
                say.duration(device_seconds(study.arms[name], cost)),
                *(f"{cost.get(t, 0):,.0f}" for t in TOKENS),
            ]
            rows.append([name, basis, trials, *(amounts if cost else [say.ABSENT] * len(amounts))])
    caption = (
        "The finished steps of all seeds. As run, a step is shared evenly among the arms that use it; "
        "alone, each pays in full. Steps that an earlier run stored count too. Tokens are counted; device time is "
        "estimated from them at the rates of hamo plan."
    )
    header = ["arm", "basis", "trials finished", "device time", *(name.replace("_", " ") for name in TOKENS)]
    return Table("cost", caption, header, rows, labels=2)


CONDUCT = {
    "invalid actions": ("invalid_actions", "turns"),
    "cut-off replies": ("cut_off_replies", "turns"),
    "unusable replies": ("unusable_replies", "turns"),
    "turn limit": ("turn_limit", "episodes"),
    "context limit": ("context_limit", "episodes"),
    "simulator crash": ("simulator_crash", "episodes"),
}


def _conduct(study: Gathered) -> Table:
    counts = {name: study.conduct(name, from_stage=1) for name in study.arms}
    rows = [
        [name, f"{own['episodes']:,}", *(say.percent(own[part], own[whole]) for part, whole in CONDUCT.values())]
        for name, own in counts.items()
    ]
    caption = "From stage 1. Actions and replies are shares of turns; the rest, of episodes."
    return Table("conduct", caption, ["arm", "episodes", *CONDUCT], rows)


def _failures(study: Gathered) -> Table:
    rows = [[t.arm, why_missing(t), str(t.seed), str(len(t.evaluations))] for t in study.records if not t.complete]
    caption = "Trials that did not finish. The scores that they reached count; the others are missing."
    return Table("failures", caption, ["arm", "reason", "seed", "scores reached"], rows, labels=2)
