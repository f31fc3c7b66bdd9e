"""What the stages' journals say: each harness, the proposals to change it, and its roles' replies."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from hamo.analysis.archive import ArmRecord, TrialRecord
from hamo.analysis.gathered import Gathered
from hamo.analysis.results import noted_series

ROOM = 5_000_000  # characters of histories on the page


@dataclass(frozen=True)
class Decision:
    part: str
    proposal: str
    kept: bool
    reason: str

    @property
    def verdict(self) -> str:
        return "kept" if self.kept else "rejected"

    @property
    def ground(self) -> str:
        """The reason without its details."""
        return self.reason.partition(": ")[0]


@dataclass(frozen=True)
class Chapter:
    """One stage of one trial. `changed` has the text of each part that differs from the stage before."""

    title: str
    changed: dict[str, str]
    unchanged: list[str]
    decisions: list[Decision]

    @property
    def size(self) -> int:
        return sum(map(len, self.changed.values())) + sum(len(d.proposal) + len(d.reason) for d in self.decisions)


def decisions(trial: TrialRecord) -> Iterator[tuple[int, Decision]]:
    """Each with its stage."""
    for stage, notes in sorted(trial.notes.items()):
        yield from ((stage, Decision(**each)) for each in notes.get("decisions", ()))


def replies(trials: Iterable[TrialRecord]) -> dict[str, Counter[str]]:
    """How many were `asked` and `unusable`, for each role that was asked."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for notes in (notes for trial in trials for notes in trial.notes.values()):
        for role, own in notes.get("replies", {}).items():
            counts[role].update(own)
    return {role: own for role, own in sorted(counts.items()) if own["asked"]}


def reward_curve(trial: TrialRecord) -> list[float]:
    return noted_series(trial.notes, "reinforcement", "rewards")


def histories(study: Gathered) -> dict[str, dict[int, list[Chapter] | None]]:
    """By arm and seed. Earlier seeds get the page's room first, and a trial without any is None."""
    found: dict[str, dict[int, list[Chapter] | None]] = {name: {} for name in study.arms}
    room = ROOM
    for trials in zip(*study.trials.values(), strict=True):
        for trial in trials:
            if chapters := list(_chapters(study.arms[trial.arm], trial)):
                fits = (size := sum(chapter.size for chapter in chapters)) <= room
                found[trial.arm][trial.seed] = chapters if fits else None
                room -= size * fits
    return {name: seeds for name, seeds in found.items() if seeds}


def _chapters(arm: ArmRecord, trial: TrialRecord) -> Iterator[Chapter]:
    before: dict[str, str] = {}
    made = list(decisions(trial))
    for stage, taught in enumerate(arm.taught, 1):
        if (parts := trial.notes.get(stage, {}).get("harness")) is not None:
            changed = {part: text or "(empty)" for part, text in parts.items() if before.get(part) != text}
            changed |= {part: "(removed)" for part in before if part not in parts}
            unchanged = [part for part in parts if part not in changed]
            yield Chapter(f"{stage}, {taught}", changed, unchanged, [d for at, d in made if at == stage])
            before = parts
