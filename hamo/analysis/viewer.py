"""The episode viewer's data: every episode's score, and as many transcripts as a page can hold."""

import base64
import gzip
import json
from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest
from typing import Any

import numpy as np

from hamo.analysis.gathered import ENDINGS, Gathered, Place

MOST_EPISODES = 1_500_000
TEXT_BYTES = 30 * 2**20  # of transcripts, before compression
PACKED_BYTES = 10 * 2**20  # of all the data, as it stands in the page
SHOWN = ["goal", "opening", "cards", "experience", "transcript"]


def viewer_data(study: Gathered) -> str:
    """JSON, compressed with gzip, in base64."""
    seed_order = {seed: at for at, seed in enumerate(study.study.seeds)}
    arm_order = {name: at for at, name in enumerate(study.arms)}
    places = sorted(study.plays, key=lambda p: (seed_order[p.seed], arm_order[p.arm], p.domain, p.stage))
    series = [list(group) for _, group in groupby(places, lambda place: (place.seed, place.arm, place.domain))]
    totals = np.cumsum([sum(study.plays[place].scores.size for place in own) for own in series])
    series = series[: np.searchsorted(totals, MOST_EPISODES, side="right")]
    lists = {tasks: at for at, tasks in enumerate(dict.fromkeys(study.plays[own[0]].tasks for own in series))}
    scores = [
        {
            **own[0]._asdict(),
            "tasks": lists[study.plays[own[0]].tasks],
            "stages": [
                {
                    "stage": place.stage,
                    "trained": study.plays[place].evaluation.trained,
                    "scores": [round(score, 1) for score in study.plays[place].scores.ravel().tolist()],
                    "endings": "".join(map(str, study.plays[place].endings.ravel().tolist())),
                }
                for place in own
            ],
        }
        for own in series
    ]
    budget = TEXT_BYTES
    while True:
        texts = dict(_transcripts(study, series, budget))
        data = {"endings": ENDINGS, "lists": list(lists), "series": scores, "transcripts": texts}
        packed = base64.b64encode(gzip.compress(json.dumps(data, separators=(",", ":")).encode(), 6, mtime=0))
        if len(packed) <= PACKED_BYTES or not texts:
            return packed.decode()
        budget = int(0.7 * budget * PACKED_BYTES / len(packed))


def _transcripts(study: Gathered, series: Sequence[Sequence[Place]], budget: int) -> Iterator[tuple[str, Any]]:
    """By series, stage and episode. If not all fit, the first seed's series share the budget evenly."""
    sizes = [sum(study.plays[place].evaluation.size for place in own) for own in series]
    all_fit = sum(sizes) <= budget
    if not all_fit:
        series = [own for own in series if own[0].seed == series[0][0].seed]
    left = budget
    for number, (own, size) in enumerate(zip(series, sizes, strict=False)):
        plays = [study.plays[place] for place in own]
        episodes = plays[0].scores.size
        count = episodes if all_fit else max(1, int(episodes * budget / len(series) / size))
        chosen = _telling(np.array([each.scores.ravel() for each in plays]))[:count]
        file = study.archive.open(study.arms[own[0].arm], own[0].seed)
        for each in plays:
            table = file.episodes([each.evaluation], SHOWN).take(chosen)
            if (left := left - table.nbytes) < -budget // 4:
                return
            for episode, row in zip(chosen, table.to_pylist(), strict=True):
                yield f"{number}/{each.evaluation.stage}/{episode}", row


def _telling(scores: Any) -> list[int]:
    """Episodes of `scores[stage, episode]`: in turn the most forgotten, the most improved and the next in line."""
    forgotten = np.argsort(scores[-1] - scores.max(axis=0), kind="stable")
    improved = np.argsort(scores[0] - scores[-1], kind="stable")
    turns = zip_longest(forgotten.tolist(), improved.tolist(), range(scores.shape[1]))
    return list(dict.fromkeys(episode for turn in turns for episode in turn))
