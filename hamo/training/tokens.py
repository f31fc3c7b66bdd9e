"""Sampled segments as compact text. An agent that rebuilds its prompt repeats most of it, which compresses away."""

import base64
import lzma
from collections.abc import Iterable

import numpy as np

from hamo.core.records import Segment

# Each token is one word: its id, shifted past these two flags.
OWN, FIRST = 1, 2


def compress(segments: Iterable[Segment]) -> str:
    """Log-probabilities are left out, since the trainer computes its own."""
    parts = []
    for segment in segments:
        words = np.array(segment.tokens, "<u4") << 2 | np.array(segment.mask)
        words[0] |= FIRST
        parts.append(words.tobytes())
    return base64.b64encode(lzma.compress(b"".join(parts), preset=1)).decode() if parts else ""


def expand(text: str) -> list[Segment]:
    words = np.frombuffer(lzma.decompress(base64.b64decode(text)), "<u4")
    parts = np.split(words, np.flatnonzero(words & FIRST)[1:])
    return [Segment(tuple((part >> 2).tolist()), tuple((part & OWN).astype(bool).tolist())) for part in parts]
