"""Cutting and matching the text that agents and roles are shown."""

import re

_GAP = " ... "
_COMMON = frozenset({"a", "an", "and", "for", "i", "in", "is", "it", "of", "on", "or", "the", "to", "with", "your"})


def size(text: str) -> int:
    """In bytes, which follow tokens more closely than characters do in other scripts than Latin."""
    return len(text.encode(errors="ignore"))


def clip(text: str, most: int) -> str:
    """On one line, and without its middle if its `size` is above `most`."""
    data = " ".join(text.split()).encode(errors="ignore")
    if len(data) > most:
        half = max(most - len(_GAP), 0) // 2
        data = data[:half] + _GAP.encode() + data[len(data) - half :]
    return data.decode(errors="ignore")


def plain(text: str) -> str:
    """Without case and spacing."""
    return " ".join(text.casefold().split())


def words(text: str) -> set[str]:
    """Those that can tell entries apart, without a plural's s."""
    return {word.removesuffix("s") or word for word in re.findall(r"[^\W_]+", text.casefold()) if word not in _COMMON}
