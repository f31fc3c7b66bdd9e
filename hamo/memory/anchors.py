"""Anchors: the few cards of a stage that most of its other cards count among their neighbours."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from hamo.core.keys import generator
from hamo.core.settings import setting
from hamo.memory.retrieval import Memory, nearest


@dataclass(frozen=True)
class AnchorSettings:
    select: Literal["knee", "all", "random"] | int = setting(
        "knee",
        "Train on the coverage picks up to the knee, on all trajectories, on as many random ones as the knee "
        "would take, or on a fixed number of picks.",
        ge=1,
    )
    neighbours: int = setting(3, "Nearest cards per card, from which coverage is counted.", ge=1, le=100)


@dataclass(frozen=True)
class Selection:
    ids: tuple[str, ...]
    coverage: tuple[int, ...]  # cards covered after 0, 1, 2, ... picks
    knee: int


def cover(neighbours: Sequence[Sequence[int]]) -> tuple[list[int], list[int]]:
    """All cards in greedy order, and the coverage curve for as long as picks cover something new.

    A card covers those that have it as a neighbour. Equal gains go to the card that covers more in all,
    then to the lower row. Gains only fall, so a card whose gain is still current when it tops the heap wins.
    """
    covers: list[set[int]] = [set() for _ in neighbours]
    for card, nearby in enumerate(neighbours):
        for neighbour in nearby:
            covers[neighbour].add(card)
    heap = [(-len(members), -len(members), card) for card, members in enumerate(covers)]
    heapq.heapify(heap)
    order, curve = [], [0]
    covered: set[int] = set()
    while heap:
        negative_gain, negative_size, card = heapq.heappop(heap)
        gain = len(covers[card] - covered)
        if gain != -negative_gain:
            heapq.heappush(heap, (-gain, negative_size, card))
            continue
        order.append(card)
        if gain:
            covered |= covers[card]
            curve.append(len(covered))
    return order, curve


def knee(curve: Sequence[int]) -> int:
    """The first point highest above the chord. A straight curve keeps every pick, and a lone card itself."""
    picks = len(curve) - 1
    heights = [curve[m] * picks - m * curve[picks] for m in range(picks + 1)]
    return heights.index(max(heights)) or max(picks, 1)


def by_coverage(memory: Memory, neighbours: int) -> tuple[list[int], list[int]]:
    return cover(nearest(memory.vectors, memory.vectors, neighbours, own=range(len(memory.cards))))


def select_anchors(stage: Memory, settings: AnchorSettings, seed: int) -> Selection:
    order, curve = by_coverage(stage, settings.neighbours)
    at_knee = knee(curve)
    if settings.select == "random":
        chosen = generator(seed).sample(range(len(order)), at_knee)
    else:
        counts = {"knee": at_knee, "all": len(order)}
        chosen = order[: counts[settings.select] if isinstance(settings.select, str) else settings.select]
    return Selection(tuple(stage.cards[row].id for row in sorted(chosen)), tuple(curve), at_knee)
