"""Matching the text that agents and roles are shown."""

import re

_COMMON = frozenset({"a", "an", "and", "for", "i", "in", "is", "it", "of", "on", "or", "the", "to", "with", "your"})


def plain(text: str) -> str:
    """Without case and spacing."""
    return " ".join(text.casefold().split())


def words(text: str) -> set[str]:
    """Those that can tell entries apart, without a plural's s."""
    return {word.removesuffix("s") or word for word in re.findall(r"[^\W_]+", text.casefold()) if word not in _COMMON}
