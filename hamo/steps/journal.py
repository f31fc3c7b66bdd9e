"""What a harness learned in a stage, for the report. It is kept among the stage's notes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from hamo.core.records import Episode

LONGEST = 2000  # characters of a proposal
CUT = " [...]"


@dataclass(frozen=True)
class Journal:
    """Entries keep their order, so make them after concurrent work has been gathered."""

    notes: dict[str, Any]

    def decided(self, part: str, proposal: str, kept: bool, reason: str) -> None:
        """A proposed change to a part of the harness, and why it was kept or rejected."""
        shown = proposal if len(proposal) <= LONGEST else proposal[: LONGEST - len(CUT)] + CUT
        self.notes.setdefault("decisions", []).append({"part": part, "proposal": shown, "kept": kept, "reason": reason})

    def holds(self, parts: Mapping[str, str]) -> None:
        """The harness as the stage leaves it, in words."""
        self.notes["harness"] = dict(parts)

    def remark(self, sentence: str) -> None:
        """For under the results table."""
        self.notes.setdefault("remarks", []).append(sentence)

    def count(self, role: str, asked: int, unusable: int) -> None:
        counts = self.notes.setdefault("replies", {}).setdefault(role, {"asked": 0, "unusable": 0})
        counts["asked"] += asked
        counts["unusable"] += unusable

    def count_turns(self, role: str, episodes: Iterable[Episode]) -> None:
        """A turn is one question, however many calls it takes."""
        moves = [turn.move for episode in episodes for turn in episode.turns]
        self.count(role, len(moves), sum(move.unusable > 0 for move in moves))
