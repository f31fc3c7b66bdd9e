"""How often a test got no card or retrieved again, in the arms whose settings allow either."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hamo.analysis.gathered import Gathered


@dataclass(frozen=True)
class Retrieval:
    """Test episodes from stage 1. `similarity` is the nearest card's after the last stage, from least to most."""

    arm: str
    domain: str
    episodes: int
    no_card: int
    again: int | None
    similarity: list[float] | None  # each of five quantiles, as a mean over seeds


def retrievals(study: Gathered) -> Iterator[Retrieval]:
    counts, noted = defaultdict(list), defaultdict(list)
    seeds = {(trial.arm, trial.seed): trial.notes for trial in study.records}
    for place, plays in study.plays.items():
        if place.stage:
            counts[place.arm, place.domain].append(plays.cards)
            if resumed := seeds[place.arm, place.seed].get(place.stage, {}).get("retrieved_again"):
                noted[place.arm, place.domain].append(resumed[place.domain])
    for (name, domain), own in counts.items():
        arm, trials = study.arms[name], study.trials[name]
        again = sum(noted[name, domain]) if (name, domain) in noted else None
        if again is not None or any("similarity" in notes for trial in trials for notes in trial.notes.values()):
            cards = np.concatenate(own)
            last = [q for t in trials if (q := t.notes.get(len(arm.taught), {}).get("similarity", {}).get(domain))]
            similarity = np.mean(last, axis=0).tolist() if last else None
            yield Retrieval(name, domain, len(cards), int((cards == 0).sum()), again, similarity)
