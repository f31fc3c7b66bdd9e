"""Times a stage's work on embedded cards: making the memory, choosing anchors, and a retrieval for every card.

python benchmarks/retrieval.py [--cards 30000]

The vectors are made up, with the default embedder's 768 dimensions, in tight clusters as task types give them.
"""

import argparse
import time

import numpy as np

from hamo.memory.anchors import AnchorSettings, select_anchors
from hamo.memory.cards import Card
from hamo.memory.retrieval import Memory

WIDTH = 768
CLUSTERS = 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cards", type=int, default=30_000)
    count, rng = parser.parse_args().cards, np.random.default_rng(0)
    centres = rng.normal(size=(CLUSTERS, WIDTH))[rng.integers(CLUSTERS, size=count)]
    keys, queries = (centres + 0.3 * rng.normal(size=(2, count, WIDTH))).astype(np.float32)
    keys, queries = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True) for vectors in (keys, queries))
    cards = tuple(Card(f"task/{number}", "", "", "", "") for number in range(count))

    started = time.perf_counter()
    memory = Memory() + Memory(cards, keys)
    anchors = select_anchors(memory, AnchorSettings(), seed=0).ids
    between = time.perf_counter()
    memory.search(queries, 2, exclude=[card.id for card in cards])
    ended = time.perf_counter()
    print(
        f"{count} cards: {len(anchors)} anchors in {between - started:.1f} s, "
        f"{count} retrievals in {ended - between:.1f} s, {ended - started:.1f} s in all"
    )


if __name__ == "__main__":
    main()
