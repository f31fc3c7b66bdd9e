"""The tables that need more of a study than its scores."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean

from hamo.analysis import wording as say
from hamo.analysis.answer import Answer
from hamo.analysis.archive import ArmRecord, TrialRecord
from hamo.analysis.gathered import TOKENS, Gathered, Spent
from hamo.analysis.harnesses import decisions, replies
from hamo.analysis.remarks import why_missing
from hamo.analysis.statistics import Estimate
from hamo.analysis.table import Table


def study_tables(answer: Answer, study: Gathered) -> list[Table]:
    harnesses = [_learned(study), _decisions(study), _replies(study)]
    return [*harnesses, _tokens(answer, study), _cost(study), _conduct(study), _retrieval(answer), _failures(study)]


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
    if any(each.again is not None for each in answer.retrievals):
        caption += " Under eval.stall, they include the discarded ends of episodes that retrieved again."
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
    outlines = [_outlines(study.trials[name]) for name in counts]
    if not any(cut for cut, _ in outlines):
        return Table("conduct", caption, ["arm", "episodes", *CONDUCT], rows)
    rows = [[*row, say.percent(*own)] for row, own in zip(rows, outlines, strict=True)]
    caption += " Outlines are a share of the cards written."
    return Table("conduct", caption, ["arm", "episodes", *CONDUCT, "cut-off outlines"], rows)


def _outlines(trials: Sequence[TrialRecord]) -> tuple[int, int]:
    """How many were cut off, and how many were written."""
    noted = [notes for trial in trials for notes in trial.notes.values() if "outlines_cut_off" in notes]
    written = sum(notes.get("demonstrations", {}).get("kept", 0) for notes in noted)
    return sum(notes["outlines_cut_off"] for notes in noted), written


def _retrieval(answer: Answer) -> Table:
    rows = [
        [
            *(each.arm, each.domain, f"{each.episodes:,}", say.percent(each.no_card, each.episodes)),
            say.ABSENT if each.again is None else say.percent(each.again, each.episodes),
            ", ".join(f"{value:.2f}" for value in each.similarity) if each.similarity else say.ABSENT,
        ]
        for each in answer.retrievals
    ]
    caption = (
        "Test episodes from stage 1 that got no card (retrieval.threshold), or retrieved again (eval.stall). The "
        "similarity is that of a task's nearest card after the last stage: the least, the quartiles and the most."
    )
    header = ["arm", "domain", "episodes", "no card", "retrieved again", "similarity"]
    return Table("retrieval", caption, header, rows, labels=2)


def _failures(study: Gathered) -> Table:
    rows = [[t.arm, why_missing(t), str(t.seed), str(len(t.evaluations))] for t in study.records if not t.complete]
    caption = "Trials that did not finish. The scores that they reached count; the others are missing."
    return Table("failures", caption, ["arm", "reason", "seed", "scores reached"], rows, labels=2)
