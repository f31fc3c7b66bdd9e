"""What a reader must know to trust a study's scores."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from hamo.analysis.archive import TrialRecord
from hamo.analysis.gathered import Gathered
from hamo.analysis.recordings import account, listing
from hamo.core.records import Ending

RULES = {
    "best": "the best score that an episode reached",
    "final": "an episode's last score, floored at zero",
    "last_nonnegative": "an episode's last non-negative score",
}


def study_remarks(gathered: Gathered) -> Iterator[str]:
    arms, records = gathered.arms, gathered.records
    for arm in arms.values():
        rule, split = arm.dotted["eval.score"], arm.dotted["eval.split"]
        yield f"Scores are 0-100 on {split} tasks: the mean of {RULES[rule]} (eval.score={rule})."
    yield "Intervals are Student's t over seeds, for these tasks."
    yield from gathered.study.remarks
    recorded = {domain for trial in records for domain in trial.recordings}
    for trial in records:
        for domain, ceiling in trial.ceilings.items():
            expert = "The simulator's own expert" if domain in recorded else "The expert"
            yield f"{expert} scores {ceiling:.1f} on {domain} within {arms[trial.arm].dotted['eval.max_turns']} turns."
    for trial in records:
        for domain, report in trial.recordings.items():
            yield from account(domain, report, "summary.json lists them all")
            if arms[trial.arm].dotted["data.thoughts"] and not report.thoughts:
                yield f"{domain}: data.thoughts is on, but its trajectories have no thoughts."
    for notes in (notes for trial in records for notes in trial.notes.values()):
        yield from listing(notes.get("chat", {}).get("left_out", ()), "summary.json lists them all")
        yield from notes.get("remarks", ())
    limited: dict[str, list[str]] = defaultdict(list)
    for name, trials in gathered.trials.items():
        conduct = gathered.conduct(name)
        if crashes := conduct.get(Ending.SIMULATOR_CRASH):
            yield f"{name}: {crashes} episodes ended in a repeatable simulator crash and kept their score so far."
        if overlong := conduct.get(Ending.CONTEXT_LIMIT):
            yield f"{name}: {overlong} episodes ended because a prompt did not fit the context."
        limited[_limits(trials)].append(name)
    for limits, names in limited.items():
        if limits:
            yield f"{'All arms' if len(names) == len(arms) > 1 else ' / '.join(names)}, at most per seed: {limits}."
    yield from _unlike(gathered)
    failures = Counter(why_missing(trial) for trial in records if not trial.complete)
    for message, trials_hit in failures.items():
        yield f"INCOMPLETE, {trials_hit} of {len(records)} trials: {message}"
    if failures:
        yield "Finished steps are stored. Run the same command again to go on."


def why_missing(trial: TrialRecord) -> str:
    return trial.failure.message if trial.failure else "Not finished yet."


def _unlike(gathered: Gathered) -> Iterator[str]:
    reference = gathered.arms[gathered.study.reference]
    for name, arm in gathered.arms.items():
        if set(arm.settings["stream"]) != set(reference.settings["stream"]):
            yield f"{name} has other domains than the reference, so the two are compared domain by domain only."


def _limits(trials: list[TrialRecord]) -> str:
    most: Counter[str] = Counter()
    for trial in trials:
        counts: Counter[str] = Counter()
        for notes in trial.notes.values():
            demonstrations, training = notes.get("demonstrations", {}), notes.get("training", {})
            counts["losing demonstrations left out"] += len(demonstrations.get("lost", ()))
            counts["demonstrations longer than eval.max_turns"] += len(demonstrations.get("over_turn_limit", ()))
            rounds, chat = notes.get("preferences", ()), notes.get("chat", {})
            for each in (training, *rounds, notes.get("reinforcement", {})):
                counts["examples shortened by train.max_tokens"] += each.get("shortened", 0)
                counts["examples left out by train.max_tokens"] += each.get("skipped", 0)
            counts["DPO rounds without a pair"] += sum(not each["pairs"] for each in rounds)
            counts["repeated chat examples"] += chat.get("drawn", 0) - chat.get("distinct", 0)
        most |= counts
    return "; ".join(f"{what}, {count}" for what, count in most.items())
