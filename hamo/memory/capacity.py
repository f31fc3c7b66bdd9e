"""A memory of bounded size, which keeps the cards that cover most others."""

from dataclasses import dataclass

from more_itertools import roundrobin

from hamo.core.keys import OPTIONAL
from hamo.core.settings import setting
from hamo.memory.anchors import by_coverage
from hamo.memory.retrieval import Memory


@dataclass(frozen=True)
class MemorySettings:
    cap: int | None = setting(
        None, "Most cards kept after a stage, by coverage within each domain. The default is all.", ge=1, **OPTIONAL
    )


def capped(memory: Memory, cap: int | None, neighbours: int) -> Memory:
    """Domains take turns. In one ranking, a new domain's many cards would crowd out the few left of an old one."""
    if cap is None or len(memory.cards) <= cap:
        return memory
    domains = map(memory.of, sorted({card.domain for card in memory.cards}))
    ranked = [[own.cards[row].id for row in by_coverage(own, neighbours)[0]] for own in domains]
    return memory.without(list(roundrobin(*ranked))[cap:])
