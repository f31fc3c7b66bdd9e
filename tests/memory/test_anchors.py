import math
import random
from fractions import Fraction

import numpy as np
import pytest

from hamo.memory.anchors import AnchorSettings, knee, select_anchors
from hamo.memory.cards import Card
from hamo.memory.retrieval import Memory, nearest


def random_vectors(seed, count):
    """Unit vectors. Most seeds draw them from a few lattice points, so duplicates and ties abound."""
    rng = np.random.default_rng(seed)
    if seed % 3:
        vectors = rng.integers(0, 2, (count, rng.integers(2, 8))).astype(np.float32)
        vectors[vectors.sum(1) == 0, 0] = 1
    else:
        vectors = rng.normal(size=(count, 16)).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def memory_of(vectors):
    return Memory(tuple(Card(f"{row:05}", "d", "t", "o", "s") for row in range(len(vectors))), vectors)


def brute_neighbours(vectors, query, k, own):
    similarity = [round(math.fsum(float(a) * float(b) for a, b in zip(v, query, strict=True)), 9) for v in vectors]
    return sorted((j for j in range(len(vectors)) if j != own), key=lambda j: (-similarity[j], j))[:k]


def brute_anchors(vectors, k):
    """The paper's procedure word for word, with the knee as: picks whose gain beats the mean gain."""
    cards = range(len(vectors))
    neighbours = [brute_neighbours(vectors, vectors[i], k, i) for i in cards]
    reverse = [{i for i in cards if j in neighbours[i]} for j in cards]
    picks, gains, covered = [], [], set()
    while left := [j for j in cards if j not in picks and reverse[j] - covered]:
        best = max(left, key=lambda j: (len(reverse[j] - covered), len(reverse[j]), -j))
        picks.append(best)
        gains.append(len(reverse[best] - covered))
        covered |= reverse[best]
    above = [pick for pick, gain in zip(picks, gains, strict=True) if gain > Fraction(sum(gains), len(gains))]
    return sorted(above or picks or [0]), [sum(gains[:m]) for m in range(len(gains) + 1)], picks


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 8, 21, 70])
def test_selection_equals_brute_force(count):
    for seed in range(30):
        vectors, k = random_vectors(seed, count), random.Random(seed).choice([1, 3, 3, 3, 5])
        anchors, curve, picks = brute_anchors(vectors, k)
        selection = select_anchors(memory_of(vectors), AnchorSettings("knee", k), seed=0)
        assert [int(card) for card in selection.ids] == anchors
        assert list(selection.coverage) == curve
        if len(picks) >= 2:
            two = select_anchors(memory_of(vectors), AnchorSettings(2, k), seed=0)
            assert [int(card) for card in two.ids] == sorted(picks[:2])


def test_retrieval_equals_brute_force():
    for seed in range(30):
        vectors = random_vectors(seed, 90)
        keys, queries, k = vectors[:70], vectors[70:], 1 + seed % 7
        expected = [brute_neighbours(keys, query, k, None) for query in queries]
        assert nearest(keys, queries, k, [None] * len(queries)) == expected


def test_a_tie_among_many_distinct_cards_goes_to_the_lowest():
    vectors = np.eye(200, dtype=np.float32)
    assert nearest(vectors, vectors[[0, 150]], 3, [0, 150]) == [[1, 2, 3], [0, 1, 2]]


@pytest.mark.parametrize(("curve", "expected"), [([0], 1), ([0, 2, 4, 6], 3), ([0, 5, 6, 7], 1), ([0, 3, 5, 6], 1)])
def test_knee(curve, expected):
    assert knee(curve) == expected


def test_the_ablations():
    stage = memory_of(random_vectors(0, 60))

    def ids(select, seed=0):
        return select_anchors(stage, AnchorSettings(select), seed).ids

    assert len(ids("all")) == len(ids(1000)) == 60
    assert len(ids(50)) == 50
    assert set(ids("knee")) < set(ids(50))
    assert len(ids("random")) == len(ids("knee"))
    assert ids("random") == ids("random") != ids("random", seed=1)
    assert ids("random") != ids("knee") == ids("knee", seed=1)


def test_the_order_of_arrival_does_not_matter():
    whole = memory_of(random_vectors(1, 20))
    early, late = whole.without({card.id for card in whole.cards[10:]}), whole.without({c.id for c in whole.cards[:10]})
    for memory in (early + late, late + early):
        assert memory.cards == whole.cards
        assert (memory.vectors == whole.vectors).all()
