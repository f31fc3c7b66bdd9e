"""The table that ends a run, and what a reader must know to trust it."""

from collections import Counter
from collections.abc import Iterator

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hamo.analysis.recordings import account, listing
from hamo.analysis.results import Results, TrialResult
from hamo.analysis.statistics import Estimate, conduct, estimates
from hamo.core.records import Ending

RULES = {
    "best": "the best score that an episode reached",
    "final": "an episode's last score, floored at zero",
    "last_nonnegative": "an episode's last non-negative score",
}


def print_results(results: Results, console: Console) -> None:
    table = _table(results)
    if not console.is_terminal:  # a log has no width, so nothing is folded
        console.width = 10_000
    console.print(table)
    for remark in dict.fromkeys(_remarks(results)):
        console.print(Text(remark), soft_wrap=True)


def _table(results: Results) -> Table:
    last = max(len(arm.settings.order) for arm in results.arms)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in ("arm", "domain"):
        table.add_column(heading, overflow="fold")
    for heading in ("seeds", *(f"stage {stage}" for stage in range(last)), "final", "95% interval"):
        table.add_column(heading, justify="right", overflow="fold")
    for trials in results.by_arm().values():
        arm, scores, seeds = trials[0].arm, estimates(trials), len(trials)
        stages = len(arm.settings.order)
        for domain in arm.settings.stream:
            earlier = [_mean(scores.get((domain, stage)), seeds) if stage < stages else "" for stage in range(last)]
            final = scores.get((domain, stages))
            count = str(seeds) if final and final.n == seeds else f"{final.n if final else 0} of {seeds}"
            table.add_row(Text(arm.name), domain, count, *earlier, _mean(final, seeds), Text(_interval(final)))
    return table


def _mean(estimate: Estimate | None, seeds: int) -> str:
    return "-" if estimate is None else f"{estimate.mean:.1f}" + ("" if estimate.n == seeds else f" (n={estimate.n})")


def _interval(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    if estimate.low is None:
        return "one seed" if estimate.n == 1 else "seeds equal"
    return f"[{estimate.low:.1f}, {estimate.high:.1f}]"


def _remarks(results: Results) -> Iterator[str]:
    for arm in results.arms:
        rule, split = arm.settings.eval.score, arm.settings.eval.split
        yield f"Scores are 0-100 on {split} tasks: the mean of {RULES[rule]} (eval.score={rule})."
    yield "Intervals are Student's t over seeds, for these tasks."
    yield from results.remarks
    recorded = {domain for trial in results.trials for domain in trial.recordings}
    for trial in results.trials:
        for domain, ceiling in trial.ceilings.items():
            expert = "The simulator's own expert" if domain in recorded else "The expert"
            yield f"{expert} scores {ceiling:.1f} on {domain} within {trial.arm.settings.eval.max_turns} turns."
    for trial in results.trials:
        for domain, report in trial.recordings.items():
            yield from account(domain, report, "summary.json lists them all")
            if trial.arm.settings.data.thoughts and not report.thoughts:
                yield f"{domain}: data.thoughts is on, but its trajectories have no thoughts."
    for notes in (notes for trial in results.trials for notes in trial.notes.values()):
        yield from listing(notes.get("chat", {}).get("left_out", ()), "summary.json lists them all")
    for name, trials in results.by_arm().items():
        if crashes := conduct(trials).get(Ending.SIMULATOR_CRASH):
            yield f"{name}: {crashes} episodes ended in a repeatable simulator crash and kept their score so far."
        if overlong := conduct(trials).get(Ending.CONTEXT_LIMIT):
            yield f"{name}: {overlong} episodes ended because a prompt did not fit the context."
        if limits := _limits(trials):
            yield f"{name}, per seed: {limits}."
    failures = Counter(trial.failure.message for trial in results.trials if trial.failure)
    for message, trials_hit in failures.items():
        yield f"INCOMPLETE, {trials_hit} of {len(results.trials)} trials: {message}"
    if failures:
        yield "Finished steps are stored. Run the same command again to go on."


def _limits(trials: list[TrialResult]) -> str:
    most: Counter[str] = Counter()
    for trial in trials:
        counts: Counter[str] = Counter()
        for notes in trial.notes.values():
            demonstrations, training = notes.get("demonstrations", {}), notes.get("training", {})
            counts["demonstrations do not win and were left out"] += len(demonstrations.get("lost", ()))
            counts["demonstrations exceed eval.max_turns"] += len(demonstrations.get("over_turn_limit", ()))
            rounds, chat = notes.get("preferences", ()), notes.get("chat", {})
            for each in (training, *rounds):
                counts["examples lost final turns to train.max_tokens"] += each.get("shortened", 0)
                counts["examples were left out by train.max_tokens"] += each.get("skipped", 0)
            counts["DPO rounds had no pair"] += sum(not each["pairs"] for each in rounds)
            counts["chat examples are repeats"] += chat.get("drawn", 0) - chat.get("distinct", 0)
        most |= counts
    return "; ".join(f"up to {count} {what}" for what, count in most.items())
