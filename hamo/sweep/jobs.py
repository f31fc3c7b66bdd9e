"""The forecast jobs of a trial, and the marks in the store of those that some run has finished."""

from collections.abc import Iterable
from dataclasses import replace

from hamo.analysis.results import OWN_AGENT, TrialResult
from hamo.core.keys import fingerprint
from hamo.methods import METHODS
from hamo.steps.forecast import Forecast, Job
from hamo.steps.settings import Settings
from hamo.store.places import Place, listing, publish
from hamo.store.store import Store

MARKS = "jobs"


def forecast(settings: Settings, seed: int, on_gpu: bool) -> list[Job]:
    work, method = Forecast(settings, seed, on_gpu), METHODS[settings.method]
    taught, loss = method.taught(settings), settings.eval.loss and settings.method not in OWN_AGENT
    work.evaluate(settings.stream, loss)
    for stage in settings.order:
        work.reach(str(stage))
        method.forecast(work)
        work.evaluate(settings.tested(taught[: work.stage]), loss)
    if not settings.plugin(settings.method):
        return work.jobs
    # A user's method may read any setting, so none of its work is known to equal another arm's.
    trial = fingerprint(settings, seed, on_gpu)
    return [replace(job, key=fingerprint(trial, at)) for at, job in enumerate(work.jobs)]


def mark_done(jobs: Iterable[Job], result: TrialResult, store: Store, file: str) -> None:
    """A mark holds the name of the trial's file, so that it can go when that does."""
    scored = {(evaluation.stage, evaluation.domain) for evaluation in result.evaluations}
    for job in jobs:
        done = (job.stage, job.domain) in scored if job.kind == "evaluate" else job.stage <= result.learned
        if done and not (mark := _mark(job, store)).exists():
            publish(mark, file.encode(), replace=True)


def unmarked(jobs: Iterable[Job], store: Store) -> list[Job]:
    marks = {mark.place for mark in listing(store.root / MARKS)}
    return [job for job in jobs if _mark(job, store) not in marks]


def _mark(job: Job, store: Store) -> Place:
    return store.root / MARKS / job.kind / job.key[:32]
