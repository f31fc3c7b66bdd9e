"""Whether a launch is better served by few wide workers or by many narrow ones."""

import math
from collections.abc import Iterable, Sequence

from hamo.core.records import Served
from hamo.runtime.layout import size_of
from hamo.runtime.resources import Terms
from hamo.steps.forecast import Job
from hamo.sweep.trial import Trial

MOST_CPU_DEVICES = 8
WORKER_BYTES = 9 * 2**30  # beside the weights: a trainer's activations, or an engine's cache and simulators
WORTH_LOADING = 250  # episodes for each device


def train_width(trials: Sequence[Trial], gpus: int) -> int:
    """Many narrow trainings beat a wide one. So a training gets several GPUs only if they would idle otherwise,
    with as many again left for evaluation, and no more than its batches have packs."""
    packs = math.inf
    for trial in trials:
        train = trial.arm.settings.train
        for job in trial.jobs:
            if job.kind == "unknown":
                packs = 1
            elif job.kind == "train":
                tokens = job.cost["tokens_trained"] / job.cost["updates"]
                packs = min(packs, train.batch_size, math.ceil(tokens / train.pack_tokens))
    return max(1, int(min(packs, gpus // (2 * max(_chains(trials), 1)))))


def cpu_devices(trials: Sequence[Trial], jobs: Iterable[Job], terms: Terms, memory: int) -> int:
    """Many workers do more than one with all the cores, whose threads wait for each other and for Python.

    But such workers restart at every change between training and playing. So the `jobs` that are left must be many,
    and none may learn by playing. `memory` is what the study has to itself.
    """
    left, asked, cores = {job.key: job for job in jobs}.values(), terms.resources, terms.hardware.cores
    if terms.hardware.gpus:
        return 1
    if asked.cpu_devices or asked.train_workers or any(job.kind in ("explore", "consult", "unknown") for job in left):
        return asked.cpu_devices or 1
    models = (model for trial in trials for model in (trial.models.backbone, trial.models.distiller))
    weights = max(size_of(model.backbone).weights for model in models if isinstance(model, Served))
    episodes = sum(job.cost.get("episodes", 0) for job in left)
    most = min(
        memory // (weights + WORKER_BYTES), episodes // WORTH_LOADING, _chains(trials) or cores, MOST_CPU_DEVICES
    )
    return cores // math.ceil(cores / max(most, 1))  # so that few cores are left over


def trials_at_once(terms: Terms) -> tuple[int, int]:
    """How many trials are under way, and in how many processes. Each holds its episodes, so their number is capped.

    Every wave of trials trains and then plays. Where that change restarts the workers, waves must be few.
    """
    if gpus := terms.hardware.gpus:
        return min(96, max(32, 4 * gpus)), 8
    return 48 if terms.cpu_devices > 1 else 8, 2


def _chains(trials: Sequence[Trial]) -> int:
    """How many different series of trainings the trials have."""
    return len({tuple(job.key for job in trial.jobs if job.kind == "train") for trial in trials} - {()})
