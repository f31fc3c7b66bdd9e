"""Ranks products by Lucene's BM25, from memory-mapped postings that a node's processes share."""

import hashlib
import threading
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hamo.envs.webshop.words import terms

RESULTS = 50
BLOCK = 256

# Term i, in key order, has the postings starts[i]:starts[i + 1] of `products` and `weights`.
COLUMNS = {"terms": "<u8", "starts": "<i8", "products": "<i4", "weights": "<f4"}


def term_keys(text: str) -> bytes:
    """Eight bytes per term. Hashes stand for terms so that no process has to hold the vocabulary."""
    return b"".join(hashlib.blake2b(term.encode(), digest_size=8).digest() for term in terms(text))


def mapped(path: Path, dtype: str) -> NDArray[Any]:
    return np.asarray(np.memmap(path, dtype, mode="r")) if path.stat().st_size else np.empty(0, dtype)


class Index:
    """Threads take turns with one array of scores, so memory does not grow with their number."""

    def __init__(self, folder: Path, asins: NDArray[np.bytes_]) -> None:
        self._terms, self._starts, self._products, self._weights = (mapped(folder / n, t) for n, t in COLUMNS.items())
        self._asins = asins
        self._scores = np.zeros(-(-len(asins) // BLOCK) * BLOCK, np.float32)
        self._turn = threading.Lock()

    def search(self, query: str) -> dict[int, float]:
        """The best products' numbers and scores, best first. Ties go by product id; repeated words count again."""
        wanted = Counter(np.frombuffer(term_keys(query.lower()), "<u8"))
        with self._turn:
            scores = self._scores
            scores.fill(0)
            for key, times in sorted(wanted.items()):
                term = np.searchsorted(self._terms, key)
                if term < len(self._terms) and self._terms[term] == key:
                    postings = slice(self._starts[term], self._starts[term + 1])
                    weights = self._weights[postings]
                    np.add.at(scores, self._products[postings], weights if times == 1 else weights * times)
            # The 50 best blocks hold 50 scores this high, so no lower one can be a result.
            peaks = np.sort(scores.reshape(-1, BLOCK).max(axis=1))
            floor = peaks[-RESULTS] if len(peaks) >= RESULTS else 0
            found = np.flatnonzero(scores >= floor if floor else scores)
            best = found[np.lexsort((self._asins[found], -scores[found]))[:RESULTS]]
            return dict(zip(best.tolist(), scores[best].tolist(), strict=True))
