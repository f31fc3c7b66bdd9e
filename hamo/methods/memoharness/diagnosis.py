"""Coarse rules that blame a failed episode on a dimension. They use no model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hamo.core.records import Ending, Episode, Turn
from hamo.methods.clipping import clip_line
from hamo.methods.memoharness.repair import is_action
from hamo.steps.sections.memoharness import Dimension

CUT_OFF, UNPARSABLE, REJECTED = 0.2, 0.2, 0.3  # shares of an episode's turns that are tolerated
LOOP = 3


@dataclass(frozen=True)
class Diagnosis:
    """A success has no dimension."""

    dimension: Dimension | None
    secondary: tuple[Dimension, ...]
    analysis: str

    @property
    def success(self) -> bool:
        return self.dimension is None


def diagnose(episode: Episode, verbs: Sequence[str]) -> Diagnosis:
    """The first rule that matches gives the dimension, and the others the secondary ones."""
    turns = len(episode.turns)
    if episode.ending is Ending.SUCCESS:
        return Diagnosis(None, (), f"solved in {turns} turns")
    ending = "the simulator crashed" if episode.ending is Ending.SIMULATOR_CRASH else "it ran out of turns"
    faults = dict(_faults(episode, verbs)) or {"orchestration": f"{ending} after {turns}"}
    main, *secondary = faults
    return Diagnosis(main, tuple(secondary), "; ".join(faults.values()))


def _faults(episode: Episode, verbs: Sequence[str]) -> Iterator[tuple[Dimension, str]]:
    turns = len(episode.turns)
    answered = [(turn.move.action or "", turn.outcome) for turn in episode.turns if turn.outcome]
    cut = sum(turn.move.reply.cut_off for turn in episode.turns)
    unparsable = sum(turn.move.unusable > 0 or not _held_action(turn, verbs) for turn in episode.turns)
    rejected = sum(not outcome.valid for _, outcome in answered)
    if cut > CUT_OFF * turns:
        yield "generation", f"{cut} of {turns} replies were cut off"
    if unparsable > UNPARSABLE * turns:
        yield "output", f"{unparsable} of {turns} replies held no action"
    if rejected and not verbs:
        yield "output", "its answer was malformed"
    elif rejected > REJECTED * turns:
        yield "tools", f"{rejected} of {turns} actions were rejected"
    for (action, _), times in Counter((action, outcome.observation) for action, outcome in answered).most_common(1):
        if times >= LOOP:
            yield "memory", f'"{clip_line(action, 50)}" got the same answer {times} times'
    if episode.ending is Ending.FAILURE:
        yield "context", f'its own choice "{clip_line(answered[-1][0], 50)}" ended the task'
    elif episode.ending is Ending.CONTEXT_LIMIT:
        yield "context", "the prompt outgrew the model's context"


def _held_action(turn: Turn, verbs: Sequence[str]) -> bool:
    """A simulator may accept more verbs than its rules list, such as ScienceWorld's `examine`."""
    return is_action(turn.move.action or "", verbs) or bool(turn.outcome and turn.outcome.valid)
