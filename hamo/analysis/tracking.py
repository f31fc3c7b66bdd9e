"""A W&B run per trial, grouped by arm. It is a view of stored results, so an outage costs nothing."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from hamo.analysis.results import Results, TrialResult
from hamo.core.keys import fingerprint
from hamo.core.settings import setting
from hamo.store.store import publish

TIMEOUT_S = 30


@dataclass(frozen=True)
class WandbSettings:
    project: str | None = setting(None, "The W&B project to upload to. Without one, runs stay offline.", min_length=1)
    entity: str | None = setting(None, "The W&B user or team.", min_length=1)


def log_trials(results: Results, settings: WandbSettings, folder: Path) -> str | None:
    """Log each complete trial once. If W&B fails, say so in the returned sentence."""
    online = settings.project is not None and os.environ.get("WANDB_MODE", "online") == "online"
    for trial in results.trials:
        if trial.failure:
            continue
        config = {
            "study": results.name,
            "arm": trial.arm.name,
            "seed": trial.seed,
            **results.resolved(trial.arm),
        }
        rows = _rows(trial)
        slot = fingerprint(results.name, trial.arm.name, trial.seed)[:12]
        run_id = f"{slot}{fingerprint(config, rows)[:8]}"  # other settings are another run
        marker = folder / "wandb" / "logged" / f"{run_id}-{fingerprint(settings, online)[:8]}"
        if marker.exists():
            continue
        # W&B never appends to an offline run, so the trial's earlier one would count as a further seed.
        for earlier in folder.glob(f"wandb/offline-run-*-{slot}*"):
            shutil.rmtree(earlier)
            for stale in marker.parent.glob(f"{earlier.name.rpartition('-')[2]}-*"):
                stale.unlink()
        try:
            _log(run_id, config, rows, settings, folder, online)
        except Exception as error:
            return f"W&B failed, which changes no result. The next run logs what is missing. Cause: {error}"
        publish(marker, b"")
    return None


def _rows(trial: TrialResult) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    updates = 0
    for stage, notes in sorted(trial.notes.items()):
        for loss in notes.get("training", {}).get("losses", ()):
            updates += 1
            rows.append({"update": updates, "train/loss": loss})
        rule = trial.arm.settings.eval.score
        scores = {f"score/{e.domain}": e.score(rule) for e in trial.evaluations if e.stage == stage}
        rows.append({"stage": stage, **scores, "score/mean": fmean(scores.values())})
    return rows


def _log(
    run_id: str,
    config: dict[str, Any],
    rows: list[dict[str, Any]],
    settings: WandbSettings,
    folder: Path,
    online: bool,
) -> None:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_CACHE_DIR", str(folder / "wandb" / "cache"))
    import wandb

    quiet = wandb.Settings(
        silent=True,
        console="off",
        x_disable_meta=True,
        x_disable_stats=True,
        x_save_requirements=False,
        disable_git=True,
        init_timeout=TIMEOUT_S,
        login_timeout=TIMEOUT_S,
    )
    with wandb.init(
        id=run_id,
        name=f"{config['arm']} seed={config['seed']}",
        group=config["arm"],
        job_type="trial",
        project=settings.project or "hamo",
        entity=settings.entity,
        config=config,
        dir=folder,
        mode="online" if online else "offline",
        resume="allow" if online else None,
        reinit="create_new",
        settings=quiet,
    ) as run:
        run.define_metric("score/*", step_metric="stage")
        run.define_metric("train/*", step_metric="update")
        for step, row in enumerate(rows):
            run.log(row, step=step)  # with explicit steps, a resumed run drops the points that it has
