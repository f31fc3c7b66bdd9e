"""Exact cosine retrieval. Ties go to the lower card id, whatever order the cards arrived in."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hamo.core.endpoints import vet_local_model
from hamo.core.keys import OPTIONAL
from hamo.core.settings import setting
from hamo.memory.cards import CARD_FIELDS, Card

Vectors = NDArray[np.float32]  # one unit vector per row

DECIMALS = 9  # similarities that agree this far are tied
ROUNDING = 1e-4  # generous for a float32 product of unit vectors
SHOWN = 5  # decimals of a similarity outside this module, so that equal texts reach a threshold of 1
BATCH = 512  # queries


@dataclass(frozen=True)
class RetrievalSettings:
    k: int = setting(1, "Cards per prompt, in training and in testing.", ge=1, le=100)
    embedder: str = setting(
        "sentence-transformers/all-mpnet-base-v2", "A sentence-transformers model.", vet=vet_local_model
    )
    key: str = setting(
        "{task}\n{outline}\n{observation}",
        "The text embedded for a card. The embedder cuts long texts at the end.",
        placeholders=CARD_FIELDS,
    )
    query: str = setting("{task}\n{observation}", "The text embedded for a task.", placeholders=("task", "observation"))
    threshold: float | None = setting(
        None, "Leave out cards below this cosine similarity, in training and in testing.", ge=-1, le=1, **OPTIONAL
    )


def nearest(keys_ND: Vectors, queries_QD: Vectors, k: int, own: Sequence[int | None]) -> list[list[int]]:
    """For each query, the rows of its k nearest keys, leaving out its `own` row. Ties go to the lower row."""
    if not len(keys_ND) or not len(queries_QD):
        return [[] for _ in own]
    # Cards are often identical. Searching each distinct vector once keeps large ties cheap.
    groups: dict[bytes, list[int]] = {}
    for row, key in enumerate(keys_ND):
        groups.setdefault(key.tobytes(), []).append(row)
    members = [rows[: k + 1] for rows in groups.values()]
    distinct_MD = keys_ND[[rows[0] for rows in members]]
    rank = max(len(members) - k - 1, 0)  # from the least similar, of the last key that can be wanted

    found: list[list[int]] = []
    for queries_BD in np.split(queries_QD, range(BATCH, len(queries_QD), BATCH)):
        for query_D, rough_M in zip(queries_BD, queries_BD @ distinct_MD.T, strict=True):
            candidates_C = np.flatnonzero(rough_M >= np.partition(rough_M, rank)[rank] - ROUNDING)
            exact_C = (distinct_MD[candidates_C].astype(np.float64) * query_D).sum(1).round(DECIMALS)
            ranked = sorted(
                (-s, row) for s, c in zip(exact_C.tolist(), candidates_C, strict=True) for row in members[c]
            )
            found.append([row for _, row in ranked if row != own[len(found)]][:k])
    return found


@dataclass(frozen=True, eq=False)
class Memory:
    """Cards in id order, with their vectors. Adding or releasing gives a new memory."""

    cards: tuple[Card, ...] = ()
    vectors: Vectors = field(default_factory=lambda: np.empty((0, 0), np.float32))

    def __add__(self, other: Memory) -> Memory:
        latest = {card.id: (card, v) for m in (self, other) for card, v in zip(m.cards, m.vectors, strict=True)}
        rows = [latest[card_id] for card_id in sorted(latest)]
        return Memory(tuple(card for card, _ in rows), np.array([vector for _, vector in rows], np.float32))

    def without(self, ids: Iterable[str]) -> Memory:
        gone = set(ids)
        return self._rows([row for row, card in enumerate(self.cards) if card.id not in gone])

    def of(self, domain: str) -> Memory:
        return self._rows([row for row, card in enumerate(self.cards) if card.domain == domain])

    def search(self, queries: Vectors, k: int, exclude: Sequence[str]) -> list[list[tuple[Card, float]]]:
        """Each query's k nearest cards and their similarities, other than the card that `exclude` names for it."""
        rows = {card.id: row for row, card in enumerate(self.cards)}
        found = nearest(self.vectors, queries, k, [rows.get(card_id) for card_id in exclude])
        return [
            [(self.cards[row], round(float(self.vectors[row] @ query.astype(np.float64)), SHOWN)) for row in near]
            for query, near in zip(queries, found, strict=True)
        ]

    def _rows(self, rows: list[int]) -> Memory:
        return Memory(tuple(self.cards[row] for row in rows), self.vectors[rows])
