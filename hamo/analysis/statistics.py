"""Means and intervals over seeds. A seed is the unit; episodes are not."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from scipy import stats

from hamo.analysis.results import TrialResult
from hamo.core.records import Ending


@dataclass(frozen=True)
class Estimate:
    """One seed gives no interval, and neither do equal seeds: they do not prove certainty."""

    n: int
    mean: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        if max(values) - min(values) < 1e-9:
            return cls(len(values), fmean(values))
        low, high = stats.t.interval(0.95, len(values) - 1, fmean(values), stats.sem(values))
        return cls(len(values), fmean(values), float(low), float(high))


def estimates(trials: Sequence[TrialResult]) -> dict[tuple[str, int], Estimate]:
    """An arm's score by domain and stage, over the seeds that have one."""
    scores = defaultdict(list)
    for trial in trials:
        for evaluation in trial.evaluations:
            scores[evaluation.domain, evaluation.stage].append(evaluation.score(trial.arm.settings.eval.score))
    return {place: Estimate.of(values) for place, values in sorted(scores.items())}


def conduct(trials: Sequence[TrialResult]) -> dict[str, int]:
    """How an arm's episodes ended, and how many of their turns were wasted."""
    counts: Counter[str] = Counter(dict.fromkeys(map(str, Ending), 0))
    for episode in (e for trial in trials for evaluation in trial.evaluations for e in evaluation.episodes):
        counts.update(
            {episode.ending.value: 1},
            episodes=1,
            turns=len(episode.turns),
            invalid_actions=sum(turn.outcome is not None and not turn.outcome.valid for turn in episode.turns),
            cut_off_replies=sum(turn.move.reply.cut_off for turn in episode.turns),
        )
    return dict(counts)
