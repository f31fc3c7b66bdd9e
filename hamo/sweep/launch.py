"""Runs trials through Ray Tune. Tune keeps nothing that matters: the store is what a study resumes from."""

import asyncio
import logging
import os
import shutil
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from itertools import takewhile
from typing import Any

import ray
from ray import tune
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hamo.analysis.archive import Archive
from hamo.analysis.results import Failure, TrialResult, training_losses
from hamo.analysis.tracking import Tracker
from hamo.runtime.actors import SLIVER, answer, await_room, spawn
from hamo.runtime.coordinator import Coordinator, Status
from hamo.runtime.resources import Effort, Hardware, ResourceSettings
from hamo.runtime.trainers import LOSS_SECONDS
from hamo.steps.runner import Runner
from hamo.store.store import Store
from hamo.sweep.progress import Progress
from hamo.sweep.trial import Trial, describe, walk

SAVE_SECONDS = 10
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


def _run_trial(
    config: dict[str, int], trials: Sequence[Trial], store: Store, archive: Archive, coordinator: Any
) -> dict[str, Any]:
    number = config["trial"]
    runner = Runner(store, lambda steps: answer(coordinator.provide.remote(number, steps)))
    learned, saving = -1, None

    def save(result: TrialResult) -> None:
        nonlocal saving
        saving = None
        trials[number].save(result, runner, archive)

    def on_change(result: TrialResult) -> None:
        """Keep the trial's file fresh, for a status or a report from elsewhere."""
        nonlocal learned, saving
        if learned != (learned := result.learned):
            coordinator.reached.remote(number, learned, training_losses(result.notes))
        saving = saving or asyncio.get_running_loop().call_later(SAVE_SECONDS, save, result)

    save(result := asyncio.run(walk(trials[number], runner, on_change)))
    coordinator.ended.remote(number)
    return {"failure": result.failure and asdict(result.failure)}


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


def launch(
    trials: Sequence[Trial],
    store: Store,
    archive: Archive,
    hardware: Hardware,
    resources: ResourceSettings,
    progress: Progress,
    tracker: Tracker,
) -> Invocation:
    os.environ.update(TUNE_ENVIRONMENT)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    scratch = store.root / "drafts" / f"launch-{uuid.uuid4().hex}"
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    coordinator = spawn(Coordinator, store, hardware, resources, scratch, scheduling_strategy=here)
    # Enough trials to keep the devices busy and their swaps rare; each is a process.
    at_once = min(64, max(16, 8 * hardware.gpus)) if hardware.gpus else 6
    trainable = tune.with_parameters(_run_trial, trials=trials, store=store, archive=archive, coordinator=coordinator)
    tuner = tune.Tuner(
        tune.with_resources(trainable, {"cpu": SLIVER}),
        param_space={"trial": tune.grid_search(range(len(trials)))},
        tune_config=tune.TuneConfig(max_concurrent_trials=at_once, reuse_actors=True),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(scratch),
            verbose=0,
            failure_config=tune.FailureConfig(max_failures=2),
        ),
    )
    invocation = Invocation()
    try:
        await_room("the trials", [{"CPU": SLIVER}], resources.wait_seconds)
        with (
            _streaming(tracker, trials, archive, coordinator),
            progress.following(lambda: ray.get(coordinator.status.remote())),
        ):
            for result in tuner.fit():
                if result.error:
                    invocation.failures[result.config["trial"]] = describe(result.error)
                elif failure := result.metrics["failure"]:
                    invocation.failures[result.config["trial"]] = Failure(**failure)
    except KeyboardInterrupt:
        invocation.interrupted = True
    finally:
        with suppress(RayError):
            invocation.status = ray.get(coordinator.status.remote(), timeout=10)
            invocation.effort, invocation.warm_up = ray.get(coordinator.efforts.remote(), timeout=10)
            invocation.computed = ray.get(coordinator.computed.remote(), timeout=10)
            ray.get(coordinator.close.remote(), timeout=1 if invocation.interrupted else 30)
        ray.kill(coordinator)
        shutil.rmtree(scratch, ignore_errors=True)
    return invocation
