"""W&B: a run per trial, grouped by arm, and a summary run. They are views, so an outage costs nothing.

A run's id follows from its trial, and each point has a fixed step: all losses in order, then the scores. So a run that
is resumed or rebuilt repeats no point and adds no seed.
"""

import io
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from hamo.analysis.results import noted_series, training_losses
from hamo.core.keys import fingerprint
from hamo.core.settings import setting
from hamo.store.places import publish

if TYPE_CHECKING:
    from hamo.analysis.archive import ArmRecord, TrialRecord
    from hamo.analysis.figures import Plot
    from hamo.analysis.table import Table

TIMEOUT_S = 30
AXES = {"score/*": "stage", "loss/*": "stage", "train/*": "update", "dpo/*": "dpo_update", "grpo/*": "grpo_update"}


@dataclass(frozen=True)
class WandbSettings:
    project: str | None = setting(None, "The W&B project to upload to. Without one, runs stay offline.", min_length=1)
    entity: str | None = setting(None, "The W&B user or team.", min_length=1)


class Tracker:
    """Never raises. After W&B's first failure it does nothing more, and `problem` says why."""

    def __init__(self, study: str, settings: WandbSettings, folder: Path) -> None:
        self.problem: str | None = None
        self._study, self._settings, self._folder = study, settings, folder
        self._online = settings.project is not None and os.environ.get("WANDB_MODE", "online") == "online"
        self._runs: dict[str, Any] = {}
        self._sent: dict[str, int] = {}

    def stream(self, arm: ArmRecord, seed: int, losses: Sequence[float]) -> None:
        """Log those of a running trial's losses that are new."""
        if losses and not self.problem:
            with self._guarded():
                self._log(arm, seed, _loss_rows(losses))

    def finish(self, arm: ArmRecord, trial: TrialRecord) -> None:
        """Log a complete trial, once."""
        run_id = self._id((arm.name, trial.seed), arm.protocol)
        if not trial.complete or self.problem or (self._marker(run_id).exists() and run_id not in self._runs):
            return
        with self._guarded():
            self._log(arm, trial.seed, [*_loss_rows(training_losses(trial.notes)), *_result_rows(arm, trial)])
            self._end(run_id)

    def summarise(self, tables: Mapping[str, Table], plots: Mapping[str, Plot], findings: Sequence[str]) -> None:
        run_id, state = self._id("summary", ""), fingerprint(list(tables.values()), findings).encode()
        if self.problem or ((marker := self._marker(run_id)).exists() and marker.read_bytes() == state):
            return
        with self._guarded():
            run = self._open(run_id, name=f"{self._study} summary", job_type="summary", notes="\n".join(findings))
            import wandb
            from PIL import Image

            media = {
                f"tables/{t.name}": wandb.Table(list(t.header), [list(r) for r in t.rows]) for t in tables.values()
            }
            for plot in plots.values():
                media[f"figures/{plot.name}"] = wandb.Image(
                    Image.open(io.BytesIO(plot.files["png"])), caption=plot.caption
                )
            run.log(media)
            self._end(run_id, state)

    def close(self) -> None:
        """The runs of unfinished trials are marked as failed, until a later run resumes them."""
        while self._runs:
            with suppress(Exception):
                self._runs.popitem()[1].finish(exit_code=1)

    def keep_only(self, arms: Sequence[ArmRecord], seeds: Sequence[int]) -> None:
        """Remove the offline runs of trials that the study no longer has."""
        current = {self._id((arm.name, seed), arm.protocol) for arm in arms for seed in seeds}
        for run in () if self.problem else self._folder.glob("wandb/offline-run-*"):
            if (run_id := run.name.rpartition("-")[2]) not in current and not run_id.startswith(self._slot("summary")):
                self._forget(run)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.problem = f"W&B failed, which changes no result. `hamo report` logs what is missing. Cause: {error}"

    def _slot(self, what: object) -> str:
        return fingerprint(self._study, what)[:12]

    def _id(self, what: object, state: object) -> str:
        return self._slot(what) + fingerprint(state)[:8]

    def _marker(self, run_id: str) -> Path:
        return self._folder / "wandb" / "logged" / f"{run_id}-{fingerprint(self._settings, self._online)[:8]}"

    def _forget(self, run: Path) -> None:
        shutil.rmtree(run, ignore_errors=True)
        for marker in self._folder.glob(f"wandb/logged/{run.name.rpartition('-')[2]}-*"):
            marker.unlink(missing_ok=True)

    def _log(self, arm: ArmRecord, seed: int, rows: Sequence[dict[str, Any]]) -> None:
        if (run_id := self._id((arm.name, seed), arm.protocol)) not in self._runs:
            # A project also holds other studies and earlier settings, which must not join this arm's mean.
            group = f"{arm.name[:80]} ({self._study[:30]} {arm.protocol[:6]})" if self._settings.project else arm.name
            config = {
                "study": self._study,
                "arm": arm.name,
                "seed": seed,
                "protocol": arm.protocol[:12],
                **arm.settings,
            }
            run = self._open(run_id, name=f"{arm.name} seed={seed}", group=group, job_type="trial", config=config)
            for metric, axis in AXES.items():
                run.define_metric(metric, step_metric=axis)
        for step in range(self._sent[run_id], len(rows)):
            self._runs[run_id].log(rows[step], step=step, commit=True)
            self._sent[run_id] = step + 1

    def _open(self, run_id: str, **description: Any) -> Any:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        for variable in ("WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            os.environ.setdefault(variable, str(self._folder / "wandb" / "cache"))
        import wandb

        # W&B never appends to an offline run, so the trial's earlier one would count as a further seed.
        for earlier in self._folder.glob(f"wandb/offline-run-*-{run_id[:12]}*"):
            self._forget(earlier)
        quiet = wandb.Settings(
            silent=True,
            console="off",
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
            disable_git=True,
            init_timeout=TIMEOUT_S,
            login_timeout=TIMEOUT_S,
            finish_timeout=4 * TIMEOUT_S,
            finish_timeout_raises=True,
        )
        self._sent[run_id] = 0
        self._runs[run_id] = wandb.init(
            id=run_id,
            project=self._settings.project or "hamo",
            entity=self._settings.entity,
            dir=self._folder,
            mode="online" if self._online else "offline",
            resume="allow" if self._online else None,
            reinit="create_new",
            settings=quiet,
            **description,
        )
        return self._runs[run_id]

    def _end(self, run_id: str, state: bytes = b"") -> None:
        """The marker follows the upload, so a run whose upload was cut short is logged again."""
        self._runs.pop(run_id).finish()
        publish(self._marker(run_id), state, replace=True)


def _loss_rows(losses: Sequence[float]) -> list[dict[str, Any]]:
    return [{"update": update, "train/loss": loss} for update, loss in enumerate(losses, 1)]


def _result_rows(arm: ArmRecord, trial: TrialRecord) -> Iterator[dict[str, Any]]:
    rounds = (each for _, notes in sorted(trial.notes.items()) for each in notes.get("preferences", ()))
    losses = (loss for each in rounds for loss in each["losses"])
    yield from ({"dpo_update": update, "dpo/loss": loss} for update, loss in enumerate(losses, 1))
    rewards = enumerate(noted_series(trial.notes, "reinforcement", "rewards"), 1)
    yield from ({"grpo_update": update, "grpo/reward": reward} for update, reward in rewards)
    for stage in sorted({evaluation.stage for evaluation in trial.evaluations}):
        own = [e for e in trial.evaluations if e.stage == stage]
        row: dict[str, Any] = {"stage": stage}
        for measure in ("score", "loss"):
            values = {f"{measure}/{e.domain}": v for e in own if (v := getattr(e, measure)) is not None}
            whole = len(values) == len(arm.settings["stream"])
            row |= values | ({f"{measure}/mean": fmean(values.values())} if whole else {})
        yield row
