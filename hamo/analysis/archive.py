"""What a study keeps in its folder, from which every output is built without weights, data or Ray.

A trial's file is named by its settings, so results of other settings never enter a report. It holds the trial's
episodes, with its record in the footer, so that the two always agree.
"""

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from platformdirs import user_cache_path

from hamo.analysis.claims import Claim
from hamo.analysis.episodes import EPISODE, conduct, episode_table
from hamo.analysis.results import Failure, Spending, TrialResult, show
from hamo.core.errors import InputError, StoreError
from hamo.core.keys import fingerprint
from hamo.steps.recorded import Report
from hamo.steps.settings import EvalSettings, Settings
from hamo.steps.step import codec
from hamo.store.places import Place, Remote, drafting, opened, publish

Costs = Mapping[str, Mapping[str, int]]  # by step

FORMAT = 1
STARTED = "%Y-%m-%d %H:%M UTC"  # in a study's provenance
LEDGER_KEY = 16  # characters of a step's key in a trial's costs
SILENT_S = 180  # without a pulse, after which a run counts as gone
# Settings that an older study's record lacks, with the defaults that it ran under.
ADDED = {
    f"{section.name}.{each.name}": show(each.default)
    for section in fields(Settings)
    if is_dataclass(section.type)
    for each in fields(section.type)
    if "optional" in each.metadata
}


@dataclass(frozen=True)
class ArmRecord:
    """`sources` hashes each model, environment and data file. `seconds_per` prices each kind of token."""

    name: str
    settings: dict[str, Any]
    sources: dict[str, str]
    varied: dict[str, str]
    taught: tuple[str, ...]  # by each stage from 1
    seconds_per: dict[str, float]

    @cached_property
    def dotted(self) -> dict[str, Any]:
        return dict(flatten(self.settings))

    @cached_property
    def tests(self) -> int:
        """The evaluations of a complete trial."""
        own, asked = self.settings, EvalSettings(untaught=self.dotted.get("eval.untaught", True))
        settings = Settings(stream=tuple(own["stream"]), parts=own["parts"], eval=asked)
        return sum(len(settings.tested(self.taught[:stage])) for stage in range(len(self.taught) + 1))

    @cached_property
    def protocol(self) -> str:
        return fingerprint({key: value for key, value in self.essentials.items() if value != ADDED.get(key)})

    @cached_property
    def essentials(self) -> dict[str, str]:
        """All that its scores depend on. Files count by their content, wherever they are."""
        idle = (".trajectories", "agent_tuning.chat", "text.manifest", "eval.ceiling")
        own = {key: show(value, brief=True) for key, value in self.dotted.items() if not key.endswith(idle)}
        return ADDED | own | self.sources


@dataclass(frozen=True)
class StudyRecord:
    """The study as one launch had it."""

    name: str
    reference: str
    seeds: tuple[int, ...]
    arms: tuple[ArmRecord, ...]
    claims: tuple[Claim, ...]
    margin: float
    paper: bool
    remarks: tuple[str, ...]
    provenance: dict[str, Any]
    format: int = FORMAT


@dataclass(frozen=True)
class Scored:
    """One evaluation. Its episodes are one row group of the trial's file, and take `size` bytes in memory."""

    stage: int
    trained: str
    domain: str
    score: float
    tasks: int
    repeats: int
    size: int
    conduct: dict[str, int]
    loss: float | None = None


@dataclass(frozen=True)
class TrialRecord:
    """A trial that is neither complete nor failed is still running, or was stopped."""

    arm: str
    seed: int
    complete: bool = False
    failure: Failure | None = None
    evaluations: tuple[Scored, ...] = ()
    notes: dict[int, dict[str, Any]] = field(default_factory=dict)
    ceilings: dict[str, float] = field(default_factory=dict)
    recordings: dict[str, Report] = field(default_factory=dict)
    learned: int = 0
    spending: Spending | None = None
    digest: str = ""  # of all that the file holds


@dataclass(frozen=True)
class Pulse:
    """The latest word from a run. `failed` counts lost work by its message."""

    time: float
    running: bool
    line: str = ""
    seconds_left: float | None = None
    failed: dict[str, int] = field(default_factory=dict)

    @property
    def age(self) -> float:
        return max(time.time() - self.time, 0)

    @property
    def alive(self) -> bool:
        return self.running and self.age < SILENT_S


@dataclass(frozen=True)
class Archive:
    folder: Place

    @property
    def desk(self) -> Path:
        """Where libraries that need a disk write: the folder itself, or one in this machine's cache for S3."""
        if isinstance(self.folder, Remote):
            return user_cache_path("hamo") / "studies" / f"{self.folder.name}-{fingerprint(self.folder)[:8]}"
        return self.folder

    def save_study(self, study: StudyRecord) -> None:
        publish(self.folder / "study.json", codec(StudyRecord).dump_json(study, indent=1), replace=True)

    def study(self) -> StudyRecord:
        if not (self.folder / "study.json").exists():
            raise InputError(f"There is no study in {self.folder}. Run it first, or give the --out that it ran with.")
        return self._study("study.json")

    def declare(self, study: StudyRecord) -> None:
        """The first declaration stands, unless that launch never scored more than the untrained model."""
        file = self.folder / "declared.json"
        if not file.exists() or not self._has_results(self.declared()):
            publish(file, codec(StudyRecord).dump_json(study, indent=1), replace=True)

    def declared(self) -> StudyRecord:
        return self._study("declared.json")

    def save_pulse(self, pulse: Pulse) -> None:
        publish(self.folder / "progress.json", codec(Pulse).dump_json(pulse), replace=True)

    def pulse(self) -> Pulse:
        try:
            return self._read(self.folder / "progress.json", Pulse)
        except StoreError:
            return Pulse(0, False)

    def file(self, arm: ArmRecord, seed: int) -> Place:
        return self.folder / "trials" / f"{fingerprint(arm.name, arm.protocol)[:16]}-{seed}.parquet"

    def save_trial(self, arm: ArmRecord, trial: TrialResult, steps: Iterable[str], costs: Costs) -> None:
        """`steps` are the keys of all that the trial has used, and so stand for its results."""
        file, rule = self.file(arm, trial.seed), trial.arm.settings.eval.score
        places = [(evaluation.stage, evaluation.domain) for evaluation in trial.evaluations]
        state = trial.complete, trial.failure, trial.learned, trial.notes, trial.recordings, trial.spending
        digest = fingerprint(sorted(steps), places, state)
        earlier, kept = self._readable(arm, trial.seed), set[str]()
        if earlier and earlier.record.digest == digest:
            return
        if earlier and not trial.complete:  # it stopped short of steps that it will come to again
            kept = earlier.steps()
        with drafting(file, replace=True) as stream, pq.ParquetWriter(stream, EPISODE, compression="zstd") as writer:
            scored = []
            for e in trial.evaluations:
                table = episode_table(trial, e)
                writer.write_table(table, row_group_size=len(table))
                shape = len(e.openings), len(e.repeats), table.nbytes
                scored.append(Scored(e.stage, e.trained, e.domain, e.score(rule), *shape, conduct(e), e.loss))
            record = TrialRecord(
                arm=arm.name,
                seed=trial.seed,
                complete=trial.complete,
                failure=trial.failure,
                evaluations=tuple(scored),
                notes=trial.notes,
                ceilings=trial.ceilings,
                recordings=trial.recordings,
                learned=trial.learned,
                spending=trial.spending,
                digest=digest,
            )
            ledger = json.dumps({key[:LEDGER_KEY]: cost for key, cost in costs.items()})
            footer = {"record": codec(TrialRecord).dump_json(record), "costs": ledger, "kept": " ".join(sorted(kept))}
            writer.add_key_value_metadata(footer)

    def open(self, arm: ArmRecord, seed: int) -> TrialFile:
        return TrialFile(self.file(arm, seed), TrialRecord(arm.name, seed))

    def _study(self, name: str) -> StudyRecord:
        if (study := self._read(self.folder / name, StudyRecord)).format != FORMAT:
            raise InputError(f"{self.folder} has format {study.format}, but this release reads {FORMAT}. Upgrade hamo.")
        return study

    def _has_results(self, study: StudyRecord) -> bool:
        learning = [arm for arm in study.arms if arm.settings["method"] != "base"] or study.arms
        trials = (self.open(arm, seed).record for seed in study.seeds for arm in learning)
        try:
            return any(evaluation.stage for trial in trials for evaluation in trial.evaluations)
        except StoreError:
            return True

    def _readable(self, arm: ArmRecord, seed: int) -> TrialFile | None:
        try:
            return self.open(arm, seed)
        except StoreError:
            return None

    def _read(self, file: Place, kind: Any) -> Any:
        try:
            return codec(kind).validate_json(file.read_bytes())
        except FileNotFoundError, ValueError:
            raise StoreError(
                f"{file} is missing or damaged. Restore it, or delete it and run the study again."
            ) from None


class TrialFile:
    """One version of a trial's file, whatever a running study writes meanwhile."""

    def __init__(self, path: Place, unstarted: TrialRecord) -> None:
        self.record = unstarted
        self._file: Any = None
        if path.exists():
            stream = opened(path)
            try:
                self._file = pq.ParquetFile(stream)
                self.record = codec(TrialRecord).validate_json(self._file.metadata.metadata[b"record"])
            except OSError, ValueError, KeyError:
                raise StoreError(
                    f"{path} is damaged. A run with its settings rebuilds it; or delete it to do without that trial."
                ) from None

    def costs(self) -> Costs:
        return json.loads(self._file.metadata.metadata[b"costs"]) if self._file else {}

    def steps(self) -> set[str]:
        """The costly steps that the trial needs, by the start of their keys."""
        kept = self._file.metadata.metadata.get(b"kept", b"") if self._file else b""
        return {*self.costs(), *kept.decode().split()}

    def episodes(self, evaluations: Iterable[Scored], columns: Sequence[str] | None = None) -> pa.Table:
        """The evaluations may come from the record of an earlier version."""
        try:
            groups = [self.record.evaluations.index(evaluation) for evaluation in evaluations]
        except ValueError:
            raise StoreError(f"A trial of {self.record.arm} restarted while it was being read. Try again.") from None
        return self._file.read_row_groups(groups, columns, use_threads=False)


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        yield from flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]
