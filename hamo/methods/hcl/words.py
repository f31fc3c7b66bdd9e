"""HCL compares texts by their words, and needs no embedder."""

import math
import re
from collections.abc import Callable, Sequence
from functools import lru_cache

SAME_CLUSTER = 0.82


@lru_cache(maxsize=4096)  # the router ranks the same memories again and again
def words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", text.lower()))


def overlap(one: frozenset[str], other: frozenset[str]) -> float:
    """Shared words over the geometric mean of the two counts."""
    return len(one & other) / math.sqrt(len(one) * len(other) or 1)


def jaccard(one: frozenset[str], other: frozenset[str]) -> float:
    return len(one & other) / len(one | other) if one or other else 1.0


def diverse[T](items: Sequence[T], text: Callable[[T], str]) -> list[T]:
    """The first item, then each time the one that is least like any before it."""
    bags = [words(text(item)) for item in items]
    likeness = dict.fromkeys(range(len(items)), 0.0)
    ordered = []
    while likeness:
        chosen = min(likeness, key=likeness.__getitem__)
        ordered.append(items[chosen])
        likeness = {at: max(was, jaccard(bags[at], bags[chosen])) for at, was in likeness.items() if at != chosen}
    return ordered


def clusters_first[T](items: Sequence[T], text: Callable[[T], str]) -> list[T]:
    """The first item of each cluster of near-equal texts, then the others."""
    leaders: list[frozenset[str]] = []
    first: list[T] = []
    others: list[T] = []
    for item in items:
        bag = words(text(item))
        if any(jaccard(bag, leader) >= SAME_CLUSTER for leader in leaders):
            others.append(item)
        else:
            leaders.append(bag)
            first.append(item)
    return first + others
