"""Which stage of which trial is exported."""

import reprlib
from dataclasses import dataclass
from typing import Any

from hamo.analysis.archive import Archive, ArmRecord, StudyRecord, TrialRecord
from hamo.core.errors import HamoError, InputError
from hamo.sweep.schema import suggestion

LISTED = 20  # arms or seeds in a refusal


@dataclass(frozen=True)
class Choice:
    """`trials` has the arm's trial of every seed."""

    study: StudyRecord
    arm: ArmRecord
    seed: int
    stage: int
    trials: dict[int, TrialRecord]

    @property
    def notes(self) -> list[dict[str, Any]]:
        """Of the stages up to this one."""
        return [self.trials[self.seed].notes.get(stage, {}) for stage in range(1, self.stage + 1)]

    @property
    def plugins(self) -> dict[str, Any]:
        """The records of those that the arm uses."""
        return {
            name: own for name, own in self.study.provenance.get("plugins", {}).items() if name in self.arm.settings
        }

    def revision(self, model: str) -> str:
        return str(self.study.provenance["models"][model])


def choose(archive: Archive, name: str | None, seed: int | None, stage: int | None) -> Choice:
    """An unfinished last stage is refused, so that an earlier one never passes for it."""
    study = archive.study()
    arms = {arm.name: arm for arm in study.arms}
    if (arm := arms.get(study.reference if name is None else name)) is None:
        raise InputError(
            f"--arm: {study.name} has no arm {reprlib.repr(name)}.{suggestion(str(name), arms)} It has {_some(*arms)}."
        )
    seed, last = study.seeds[0] if seed is None else seed, len(arm.taught)
    if seed not in study.seeds:
        raise InputError(f"--seed: {study.name} has no seed {seed!r}. It has {_some(*study.seeds)}.")
    if (stage := last if stage is None else stage) not in range(1, last + 1):
        raise InputError(f"--stage: {arm.name} has no stage {stage!r} that teaches. Choose from 1 to {last}.")
    trials = {each: archive.open(arm, each).record for each in study.seeds}
    if (learned := trials[seed].learned) < stage:
        earlier = f", or export what it has with --stage {learned}" if learned else ""
        raise HamoError(f"{arm.name} has not learned stage {stage} with seed {seed}. Finish the study{earlier}.")
    return Choice(study, arm, seed, stage, trials)


def _some(*values: object) -> str:
    return ", ".join(map(repr, values[:LISTED])) + " and more" * (len(values) > LISTED)
