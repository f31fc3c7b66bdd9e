"""How often a test got no card or retrieved again, in the arms whose settings allow either."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hamo.analysis.gathered import Gathered
from hamo.analysis.results import OWN_AGENT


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
    counts = defaultdict(list)
    for place, plays in study.plays.items():
        if place.stage:
            counts[place.arm, place.domain].append(plays.cards)
    for (name, domain), own in counts.items():
        arm, trials = study.arms[name], study.trials[name]
        retrieves = arm.dotted["eval.cards"] == "retrieved" and arm.settings["method"] not in OWN_AGENT
        stalls = retrieves and arm.dotted.get("eval.stall") and name in study.with_cards
        if stalls or any("similarity" in notes for trial in trials for notes in trial.notes.values()):
            cards = np.concatenate(own)
            again = int((cards > arm.dotted["retrieval.k"]).sum()) if stalls else None
            last = [q for t in trials if (q := t.notes.get(len(arm.taught), {}).get("similarity", {}).get(domain))]
            similarity = np.mean(last, axis=0).tolist() if last else None
            yield Retrieval(name, domain, len(cards), int((cards == 0).sum()), again, similarity)
