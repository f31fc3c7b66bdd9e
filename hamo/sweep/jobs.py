"""The forecast jobs of a trial, and the marks in the store of those that some run has finished."""

from collections.abc import Iterable
from pathlib import Path

from hamo.analysis.results import TrialResult
from hamo.methods import METHODS
from hamo.steps.forecast import Forecast, Job
from hamo.steps.settings import Settings
from hamo.store.store import Store


def forecast(settings: Settings, seed: int, on_gpu: bool) -> list[Job]:
    work = Forecast(settings, seed, on_gpu)
    work.evaluate()
    for stage in settings.order:
        work.reach(str(stage))
        METHODS[settings.method].forecast(work)
        work.evaluate()
    return work.jobs


def mark_done(jobs: Iterable[Job], result: TrialResult, store: Store) -> None:
    scored = {(evaluation.stage, evaluation.domain) for evaluation in result.evaluations}
    for job in jobs:
        done = (job.stage, job.domain) in scored if job.kind == "evaluate" else job.stage <= result.learned
        if done and not (mark := _mark(job, store)).exists():
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()


def is_done(job: Job, store: Store) -> bool:
    return _mark(job, store).exists()


def _mark(job: Job, store: Store) -> Path:
    return store.root / "jobs" / job.kind / job.key[:32]
