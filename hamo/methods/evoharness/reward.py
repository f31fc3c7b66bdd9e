"""The cost-aware reward, paid once for a whole episode."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise

from hamo.core.records import Ending, Episode
from hamo.methods.evoharness.replies import META, read
from hamo.methods.evoharness.texts import plain
from hamo.steps.sections.evoharness import EvoHarnessSettings

WIN = 10
REPEATS = 10  # that are penalised at most


def annealed(update: int, updates: int) -> float:
    """The share of the diversity reward that is paid after so many finished updates."""
    return (1 + math.cos(math.pi * min(update, updates) / updates)) / 2


def reward(episode: Episode, verbs: Sequence[str], max_turns: int, share: float, own: EvoHarnessSettings) -> float:
    """`share` is `annealed`. A turn is invalid if it is ill-formed, or the workspace or the environment rejects it."""
    attempts = [read(turn.move.reply.text, verbs) for turn in episode.turns]
    actions = [plain(str(attempt)) for attempt in attempts]
    won = episode.ending is Ending.SUCCESS
    outcome = won if own.reward == "won" else episode.scores.final / 100
    unused = won * max(0, max_turns - len(attempts)) / max_turns
    if own.diversity_of == "verb_ratio":
        leading = [re.split(r"[ \[]", action)[0] for action in actions if action]
        variety = len(set(leading)) / max(len(leading), 1)
    else:
        variety = len({attempt.meta for attempt in attempts if attempt.meta}) / len(META)
    repeats = sum(before == after for before, after in pairwise(actions))
    invalid = sum(
        not attempt.well_formed or turn.move.unusable > 0 or (turn.outcome is not None and not turn.outcome.valid)
        for attempt, turn in zip(attempts, episode.turns, strict=True)
    )
    earned = WIN * outcome + own.efficiency * unused + own.diversity * share * variety
    return earned - own.repeat_cost * min(repeats, REPEATS) - own.invalid_cost * invalid
