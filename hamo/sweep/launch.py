"""Runs trials through Ray Tune. Tune keeps nothing that matters: the store is what a study resumes from."""

import logging
import math
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.exceptions import RayError

from hamo.analysis.archive import Archive
from hamo.analysis.results import Failure
from hamo.analysis.tracking import Tracker
from hamo.core.errors import StoreError
from hamo.rollout.endpoints.keys import read_keys
from hamo.runtime.actors import spawn
from hamo.runtime.census import study_name
from hamo.runtime.cluster import on
from hamo.runtime.compute import RayCompute
from hamo.runtime.coordinator import Coordinator, Status
from hamo.runtime.resources import Effort, Terms
from hamo.runtime.scratch import scratch_folder
from hamo.runtime.trainers import LOSS_SECONDS
from hamo.store.store import Store
from hamo.sweep.batches import run_batch
from hamo.sweep.casting import endpoints
from hamo.sweep.division import train_width, trials_at_once
from hamo.sweep.progress import Progress
from hamo.sweep.trial import Trial, describe

TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
}


@dataclass
class Invocation:
    """What one launch did. Failures are keyed by the trial's position."""

    computed: dict[str, str] = field(default_factory=dict)
    status: Status = field(default_factory=Status)
    failures: dict[int, Failure] = field(default_factory=dict)
    effort: Effort = field(default_factory=Effort)
    warm_up: Effort = field(default_factory=Effort)
    interrupted: bool = False


@contextmanager
def _streaming(tracker: Tracker, trials: Sequence[Trial], archive: Archive, coordinator: Any) -> Iterator[None]:
    """W&B has a thread of its own, so that it never holds up a trial or the progress line."""
    stopped, logged = threading.Event(), set[int]()

    def stream() -> None:
        with suppress(RayError):
            while not stopped.wait(LOSS_SECONDS) and not tracker.problem:
                losses, ended = ray.get(coordinator.news.remote())
                for number in takewhile(lambda _: not stopped.is_set(), {*losses, *ended} - logged):
                    arm, seed = trials[number].record, trials[number].seed
                    if number in ended:
                        logged.add(number)
                        with suppress(OSError, StoreError):  # the report logs it then
                            tracker.finish(arm, archive.open(arm, seed).record)
                    else:
                        tracker.stream(arm, seed, losses[number])

    thread = threading.Thread(target=stream, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def _tuner(trials: Sequence[Trial], terms: Terms, node: str, scratch: Path, **shared: Any) -> tuple[Any, list[range]]:
    """Trials stay on this node, which has the sweep's own files."""
    at_once, processes = trials_at_once(terms)
    size = math.ceil(min(at_once, len(trials)) / processes)
    batches = [range(first, min(first + size, len(trials))) for first in range(0, len(trials), size)]
    # A trial needs some resource. A token amount of memory is one that no job and no CPU-less head denies it.
    place = tune.PlacementGroupFactory([{"memory": 2**20}], bundle_label_selector=[on(node)])
    tuner = tune.Tuner(
        tune.with_resources(tune.with_parameters(run_batch, **shared), place),
        param_space={
            "batch": tune.grid_search(range(len(batches))),
            "trials": tune.sample_from(lambda config: ray.put({n: trials[n] for n in batches[config["batch"]]})),
        },
        tune_config=tune.TuneConfig(max_concurrent_trials=processes, reuse_actors=True),
        run_config=tune.RunConfig(
            name="tune", storage_path=str(scratch), verbose=0, failure_config=tune.FailureConfig(max_failures=2)
        ),
    )
    return tuner, batches


def launch(
    trials: Sequence[Trial],
    store: Store,
    archive: Archive,
    terms: Terms,
    progress: Progress,
    tracker: Tracker,
) -> Invocation:
    os.environ.update(TUNE_ENVIRONMENT)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    here, gpus = ray.get_runtime_context().get_node_id(), terms.hardware.gpus
    terms = replace(terms, train_width=train_width(trials, gpus))
    name, sources = study_name(), {plugin.source for trial in trials for plugin in trial.arm.settings.plugins}
    coordinator = spawn(Coordinator, store, terms, name, RayCompute, sources, node=here, name=name)
    coordinator.start.remote(read_keys(each for trial in trials for each in endpoints(trial.arm.settings).values()))
    invocation = Invocation()
    try:
        with (
            scratch_folder() as scratch,
            _streaming(tracker, trials, archive, coordinator),
            progress.following(lambda: ray.get(coordinator.status.remote())),
        ):
            tuner, batches = _tuner(trials, terms, here, scratch, store=store, archive=archive, coordinator=coordinator)
            for result in tuner.fit():
                if result.error:
                    invocation.failures |= dict.fromkeys(batches[result.config["batch"]], describe(result.error))
                else:
                    invocation.failures |= {number: Failure(**why) for number, why in result.metrics["failures"]}
    except KeyboardInterrupt:
        invocation.interrupted = True
    finally:
        with suppress(RayError):
            invocation.status = ray.get(coordinator.status.remote(), timeout=10)
            invocation.effort, invocation.warm_up = ray.get(coordinator.efforts.remote(), timeout=10)
            invocation.computed = ray.get(coordinator.computed.remote(), timeout=10)
            ray.get(coordinator.close.remote(), timeout=1 if invocation.interrupted else 30)
        ray.kill(coordinator)
    return invocation
