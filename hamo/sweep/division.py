"""Whether a launch is better served by few wide workers or by many narrow ones."""

import math
from collections.abc import Sequence

from hamo.runtime.cluster import Node
from hamo.runtime.layout import size_of
from hamo.runtime.resources import Terms
from hamo.sweep.trial import Trial

CPU_TRIALS = 8  # under way at once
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


def cpu_devices(trials: Sequence[Trial], terms: Terms, nodes: Sequence[Node]) -> int:
    """Cores with a worker each do more than cores that share one, whose threads wait for each other and for Python.

    But such workers restart at every change between training and playing. So only a long study is divided, and only
    if it does not learn by playing.
    """
    jobs, asked = {job.key: job for trial in trials for job in trial.jobs}.values(), terms.resources
    if terms.hardware.gpus:
        return 1
    if asked.cpu_devices or asked.train_workers or any(job.kind in ("explore", "consult", "unknown") for job in jobs):
        return asked.cpu_devices or 1
    weights = max(size_of(trial.models.backbone.backbone).weights for trial in trials)
    fitting = min(node.memory for node in nodes) // (weights + WORKER_BYTES)
    episodes = sum(job.cost.get("episodes", 0) for job in jobs)
    busy = min(int(episodes // WORTH_LOADING), _chains(trials) or CPU_TRIALS, CPU_TRIALS) // len(nodes)
    return max(1, min(terms.hardware.cores, fitting, busy))


def _chains(trials: Sequence[Trial]) -> int:
    """How many different series of trainings the trials have."""
    return len({tuple(job.key for job in trial.jobs if job.kind == "train") for trial in trials} - {()})
