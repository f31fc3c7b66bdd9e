"""`hamo run`: check, compute what the store lacks, then build every output from the store."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from rich.console import Console
from rich.text import Text

from hamo.analysis.console import print_results
from hamo.analysis.outputs import write_outputs
from hamo.analysis.recordings import listing
from hamo.analysis.results import Failure, Results, TrialResult
from hamo.analysis.tracking import log_trials
from hamo.envs.folders import settle_variables
from hamo.methods import METHODS
from hamo.runtime.cluster import Cluster
from hamo.steps.runner import Runner
from hamo.sweep.checkpoints import Checkpoints
from hamo.sweep.experts import bad_records
from hamo.sweep.preflight import allot, find_models, model_names, open_store
from hamo.sweep.study import Study
from hamo.sweep.trial import Trial, walk


def run_study(study: Study, out: str, console: Console, log: Console) -> Results:
    """Results go to `console`, and progress to `log`."""
    started = time.monotonic()
    for line in listing(bad_records(study.arms), "summary.json will list them all"):
        log.print(Text(line.strip()), soft_wrap=True)
    settle_variables()
    cluster = Cluster()
    hardware = allot(cluster.hardware, study.settings)
    store = open_store(out)
    folder = store.root.parent / study.name
    checkpoints = Checkpoints(store, folder / "pins")
    for setting, name in dict.fromkeys(named for arm in study.arms for named in model_names(arm.settings).items()):
        checkpoints.vet(setting, name)
    max_rank = max(arm.settings.lora.rank for arm in study.arms)
    models = {arm.name: find_models(arm.settings, hardware, checkpoints, max_rank) for arm in study.arms}
    # Seed by seed, so that a study that is stopped early has whole pairs.
    trials = [Trial(arm, seed, models[arm.name]) for seed in study.seeds for arm in study.arms]

    reader = Runner(store)
    results = _read(trials, reader)
    unfinished = [number for number, result in enumerate(results) if result.failure]
    devices = f"{hardware.gpus} GPUs" if hardware.gpus else f"{hardware.cores} CPU cores"
    counts = f"arms {len(study.arms)}, seeds {len(study.seeds)}, trials to run {len(unfinished)} of {len(trials)}"
    log.print(Text(f"{study.name}: {counts}, on {devices}"), soft_wrap=True)

    computed: dict[str, str] = {}
    costs: dict[str, object] = {}
    if unfinished:
        # Tune takes a second to import, which a finished or a refused study need not wait for.
        from hamo.sweep.launch import launch
        from hamo.sweep.progress import Progress

        work = [trials[number] for number in unfinished]
        stages = [len(trial.arm.settings.order) for trial in work]
        trains = [METHODS[trial.arm.settings.method].trains for trial in work]
        progress = Progress(log, stages, trains, max(hardware.gpus, 1))
        with cluster.running(folder / "ray.log"):
            invocation = launch(work, store, hardware, study.settings.resources, progress)
        for position, (number, result) in enumerate(zip(unfinished, _read(work, reader), strict=True)):
            if result.failure:
                stopped = Failure("Interrupted.") if invocation.interrupted else result.failure
                result.failure = invocation.failures.get(position, stopped)
            results[number] = result
        computed = invocation.computed
        costs = {"device_seconds": invocation.status.device_seconds, "retries": invocation.status.retries}

    fresh = Counter(computed.values())
    reused = Counter(kind for key, kind in reader.used.items() if key not in computed)
    provenance = {
        "study": asdict(study.settings),
        "hardware": asdict(hardware),
        "models": {name: found.revision for name, found in checkpoints.found.items()},
        "steps": {kind: {"computed": fresh[kind], "reused": reused[kind]} for kind in sorted(fresh | reused)},
        "costs": {"study": dict(reader.cost), "invocation": {"seconds": time.monotonic() - started, **costs}},
    }
    served = {name: found.backbone for name, found in models.items()}
    outcome = Results(study.name, study.arms, study.reference, study.seeds, served, results, provenance)
    write_outputs(outcome, folder)
    print_results(outcome, console)
    if problem := log_trials(outcome, study.settings.wandb, folder):
        log.print(Text(problem), soft_wrap=True)
    console.print(Text(f"Results: {folder}"), soft_wrap=True)
    return outcome


def _read(trials: Sequence[Trial], reader: Runner) -> list[TrialResult]:
    async def read() -> list[TrialResult]:
        return [await walk(trial, reader) for trial in trials]

    return asyncio.run(read())
