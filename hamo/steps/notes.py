"""The notes that the report reads, as far as it relies on their shapes. Any other note may be any JSON."""

from collections.abc import Mapping
from typing import Any, TypedDict

from hamo.memory.anchors import Selection
from hamo.steps.step import codec


class _Learning(TypedDict, total=False):
    adapter: str | None
    losses: list[float | None]
    rewards: list[float]
    shortened: int
    skipped: int


class _Round(TypedDict):
    pairs: int
    losses: list[float]


class _Counts(TypedDict, total=False):
    lost: list[str]
    over_turn_limit: list[str]
    left_out: list[Any]
    drawn: int
    distinct: int


class _Decision(TypedDict):
    part: str
    proposal: str
    kept: bool
    reason: str


SHAPES: dict[str, Any] = {
    "anchors": Selection,
    "chat": _Counts,
    "decisions": list[_Decision],
    "demonstrations": _Counts,
    "harness": dict[str, str],
    "outlines_cut_off": int,
    "preferences": list[_Round],
    "reinforcement": _Learning,
    "remarks": list[str],
    "replies": dict[str, dict[str, int]],
    "retrieved_again": dict[str, int],
    "similarity": dict[str, tuple[float, float, float, float, float]],
    "training": _Learning,
}


def misshapen(notes: Mapping[str, Any]) -> str | None:
    """The name of a note that the report would misread."""
    for name in sorted(notes.keys() & SHAPES):
        try:
            codec(SHAPES[name]).validate_python(notes[name])
        except ValueError:
            return name
    return None
