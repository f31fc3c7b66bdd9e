"""Writes the BM25 postings that `Index` searches, in memory that does not grow with the text."""

from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hamo.envs.webshop.index import COLUMNS, term_keys

K1, B = 0.9, 0.4
BUCKET_BITS = 7  # postings wait on disk in 128 ranges of the term's key, each sorted on its own
REMEMBERED_WORDS = 500_000
POSTING = np.dtype([("term", "<u8"), ("product", "<i4"), ("count", "<u2")])


class IndexWriter:
    """Takes lower-case documents in batches, and numbers them in the order given."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._buckets = [folder / f"bucket-{number}" for number in range(1 << BUCKET_BITS)]
        self._lengths: list[NDArray[Any]] = []
        self._keys = lru_cache(REMEMBERED_WORDS)(term_keys)

    def add(self, documents: list[bytes]) -> None:
        keys, terms, owners = self._analysed(documents)
        pairs, counts = np.unique(terms << 32 | owners, return_counts=True)
        postings = np.empty(len(pairs), POSTING)
        postings["term"] = keys[pairs >> 32]
        postings["product"] = (pairs & 0xFFFFFFFF) + sum(map(len, self._lengths))
        postings["count"] = np.minimum(counts, 0xFFFF)
        edges = np.searchsorted(postings["term"] >> (64 - BUCKET_BITS), np.arange(1, len(self._buckets), dtype="u8"))
        for bucket, part in zip(self._buckets, np.split(postings, edges), strict=True):
            with bucket.open("ab") as file:
                file.write(part.tobytes())
        self._lengths.append(np.bincount(owners, minlength=len(documents)))

    def finish(self) -> None:
        lengths = np.concatenate(self._lengths)
        total = np.count_nonzero(lengths)
        damping = K1 * (1 - B + B * _as_stored(lengths) * total / max(lengths.sum(), 1))
        written = 0
        with ExitStack() as stack:
            files = {name: stack.enter_context((self._folder / name).open("wb")) for name in COLUMNS}
            files["starts"].write(np.zeros(1, COLUMNS["starts"]).tobytes())
            for bucket in self._buckets:
                postings = np.fromfile(bucket, POSTING)
                bucket.unlink()
                order = np.argsort(postings["term"], kind="stable")
                products, counts = postings["product"][order], postings["count"][order]
                keys, spread = np.unique(postings["term"], return_counts=True)
                rarity = np.log1p((total - spread + 0.5) / (spread + 0.5))
                weights = np.repeat(rarity, spread) * counts / (counts + damping[products])
                columns = {"terms": keys, "starts": written + spread.cumsum(), "products": products, "weights": weights}
                for name, column in columns.items():
                    files[name].write(column.astype(COLUMNS[name]).tobytes())
                written += len(products)

    def _analysed(self, documents: list[bytes]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """The batch's sorted term keys, and for each occurrence its key's position and its document's.

        Only distinct words are analysed in Python. A word such as `t-shirt` gives several terms, and `the` none.
        """
        split = pc.ascii_split_whitespace(pa.array(documents, pa.large_string()))
        words = split.flatten().dictionary_encode()
        analysed = [self._keys(word) for word in words.dictionary.to_pylist()]
        keys, positions = np.unique(np.frombuffer(b"".join(analysed), "<u8"), return_inverse=True)
        offsets = np.cumsum([0, *map(len, analysed)]) // 8
        occurrences = pa.LargeListArray.from_arrays(offsets, positions).take(words.indices)
        owners = pc.list_parent_indices(split).take(pc.list_parent_indices(occurrences))
        return keys, occurrences.flatten().to_numpy(), owners.to_numpy()


def _as_stored(lengths: NDArray[Any]) -> NDArray[Any]:
    """Lucene keeps a length in one byte: exactly below 24, and then the top four bits of the excess."""
    excess = np.maximum(lengths - 24, 0)
    dropped = np.maximum(np.frexp(excess)[1] - 4, 0)
    return lengths - excess + (excess >> dropped << dropped)
