"""Which of a stage's harnesses goes on, and what became of each change that was proposed."""

from collections.abc import Sequence
from itertools import pairwise

from hamo.methods.memoharness.bank import Candidate
from hamo.methods.memoharness.harness import DIMENSION_OF, Changes, spell
from hamo.steps.journal import Journal
from hamo.steps.sections.memoharness import MemoHarnessSettings

SUCCESSES_LOST = 0.2  # the share of the canary's cases that a proposal may lose without gaining reward


def select(candidates: Sequence[Candidate], settings: MemoHarnessSettings) -> Candidate:
    """The best within the token limit, then the cheapest, then the earliest. If none is within it, the cheapest."""
    if not (feasible := [candidate for candidate in candidates if affordable(candidate, settings)]):
        return min(candidates, key=lambda candidate: candidate.tokens)
    return max(feasible, key=lambda candidate: (merit(candidate, settings), -candidate.tokens))


def affordable(candidate: Candidate, settings: MemoHarnessSettings) -> bool:
    return settings.token_limit is None or candidate.tokens <= settings.token_limit


def fails_canary(before: Candidate, after: Candidate, tolerance: float) -> bool:
    gain, lost = round(after.reward - before.reward, 9), round(before.successes - after.successes, 9)
    return gain < -tolerance or (lost > SUCCESSES_LOST and gain <= 0)


def record(changes: Changes, kept: bool, reason: str, journal: Journal) -> None:
    for name, value in changes.items():
        journal.decided(DIMENSION_OF[name], spell({name: value}), kept, reason)


def record_fates(
    candidates: Sequence[Candidate], best: Candidate, settings: MemoHarnessSettings, journal: Journal
) -> None:
    """A change is kept if the selected harness has its value from that round."""
    edits = [(before, after, after.harness.changes_from(before.harness)) for before, after in pairwise(candidates)]
    last_set = {name: after.round for _, after, changes in edits if after.round <= best.round for name in changes}
    for before, after, changes in edits:
        details = f"round {after.round} took the reward from {before.reward:.2f} to {after.reward:.2f}"
        for name, value in changes.items():
            if kept := last_set.get(name) == after.round:
                reason = "in the selected harness"
            elif after.round < best.round:
                reason = "replaced by a later change"
            elif not affordable(after, settings):
                reason = "over the token limit"
            elif merit(after, settings) < merit(best, settings):
                reason = "an earlier harness scored higher"
            else:
                reason = "an earlier harness was as good and no dearer"
            record({name: value}, kept, f"{reason}: {details}", journal)


def merit(candidate: Candidate, settings: MemoHarnessSettings) -> float:
    return candidate.reward if settings.rank == "reward" else candidate.successes
