"""`hamo run`: check, compute what the store lacks, then build every output from what is stored."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from rich.console import Console
from rich.text import Text

from hamo.analysis.archive import Archive, StudyRecord
from hamo.analysis.recordings import listing
from hamo.analysis.results import INTERRUPTED, Failure
from hamo.analysis.tracking import Tracker
from hamo.envs.folders import settle_variables
from hamo.methods import METHODS
from hamo.runtime.cluster import Cluster, working_nodes
from hamo.runtime.resources import Terms
from hamo.steps.runner import Runner
from hamo.store.store import Store
from hamo.sweep.casting import auditions, model_names
from hamo.sweep.checkpoints import Checkpoints
from hamo.sweep.division import cpu_devices
from hamo.sweep.experts import bad_records
from hamo.sweep.heartbeat import Heartbeat
from hamo.sweep.jobs import unmarked
from hamo.sweep.nodes import Requirements
from hamo.sweep.preflight import allot, check_cpu_suffices, open_store
from hamo.sweep.rates import Rates, measure
from hamo.sweep.records import describe_study
from hamo.sweep.study import Study
from hamo.sweep.trial import Trial, walk


class Reader:
    """Brings trials' files up to date with the store. It holds one trial's episodes at a time."""

    def __init__(self, store: Store, archive: Archive) -> None:
        self.runner, self._archive = Runner(store), archive
        self.used: dict[str, str] = {}

    def complete(self, trial: Trial, failure: Failure | None = None) -> bool:
        """`failure` is why the trial did not finish, if it did not."""
        result = asyncio.run(walk(trial, runner := self.runner.fresh()))
        result.failure = None if result.complete else failure or result.failure
        trial.save(result, runner, self._archive)
        self.used |= runner.used
        return result.complete


@dataclass(frozen=True)
class Site:
    """A study with its cluster, store and models found."""

    cluster: Cluster
    store: Store
    archive: Archive
    record: StudyRecord
    trials: list[Trial]
    requirements: Requirements
    terms: Terms


def find_site(written: Study, study: Study, out: str) -> Site:
    settings = study.settings
    settle_variables()
    cluster = Cluster()
    hardware = allot(cluster.hardware, settings, may_grow=not cluster.embedded)
    if not cluster.embedded:
        check_cpu_suffices(study, hardware)
    store = open_store(out, settings.resources.patience_seconds)
    archive = Archive(store.root.parent / study.name)
    checkpoints = Checkpoints(store, archive.folder / "pins")
    for setting, name in dict.fromkeys(named for arm in study.arms for named in model_names(arm.settings).items()):
        checkpoints.vet(setting, name)
    record, trials = describe_study(written, study, hardware, store, checkpoints)
    gpu_bytes = min(hardware.gpu_bytes, cluster.hardware.gpu_bytes) if hardware.gpus else 0
    requirements = Requirements.of(trials, store, gpu_bytes)
    nodes = [] if cluster.embedded else working_nodes(hardware.gpus > 0)
    terms = Terms(hardware, settings.resources, settings.max_gpus, requirements.vet, nodes)
    return Site(cluster, store, archive, record, trials, requirements, terms)


def run_study(written: Study, study: Study, out: str, console: Console, log: Console) -> int:
    """The exit status. Results go to `console`, and progress to `log`."""
    started = time.monotonic()
    for line in (*listing(bad_records(study.arms), "summary.json will list them all"), *study.remarks):
        log.print(Text(line.strip()), soft_wrap=True)
    site = find_site(written, study, out)
    site.requirements.vet_all(site.terms.vetted)
    with Heartbeat(site.archive, site.store) as heartbeat:  # from here on, `hamo store clean` keeps away
        tracker = Tracker(study.name, study.settings.wandb, site.archive.desk)
        _compute(written, study, site, started, heartbeat, tracker, log)

        from hamo.sweep.report import report_study  # its libraries would otherwise sit in memory throughout

        return report_study(site.archive, tracker, console, log)


def _compute(
    written: Study, study: Study, site: Site, started: float, heartbeat: Heartbeat, tracker: Tracker, log: Console
) -> None:
    """Leaves the study's folder up to date with the store."""
    store, archive, record, trials, hardware = site.store, site.archive, site.record, site.trials, site.terms.hardware

    reader = Reader(store, archive)
    work = [trial for trial in trials if not reader.complete(trial)]
    for audition in auditions(trial.arm.settings for trial in work):  # a finished study outlives its endpoints
        for remark in audition.hold(study.settings.resources):
            log.print(Text(remark), soft_wrap=True)
    record.provenance["stored_trials"] = len(trials) - len(work)
    archive.declare(record)
    archive.save_study(record)
    for damaged in sorted(store.damaged):
        log.print(Text(f"Damaged, and so computed again: {damaged}"), soft_wrap=True)
    terms = site.terms
    if work and not hardware.gpus:  # listing the marks is slow on S3
        left = unmarked((job for trial in work for job in trial.jobs), store)
        terms = replace(terms, cpu_devices=cpu_devices(work, left, terms, site.cluster.own_memory()))
    devices = f"{hardware.gpus} GPUs" if hardware.gpus else f"{hardware.total_cores} CPU cores"
    devices += f" of {len(site.terms.vetted)} nodes" * (len(site.terms.vetted) > 1)
    devices += f", as {terms.cpu_devices} devices a node" * (terms.cpu_devices > 1)
    counts = f"arms {len(study.arms)}, seeds {len(study.seeds)}, trials to run {len(work)} of {len(trials)}"
    log.print(Text(f"{study.name}: {counts}, on {devices}"), soft_wrap=True)

    computed: dict[str, str] = {}
    costs: dict[str, Any] = {}
    if work:
        # Tune takes a second to import, which a finished or a refused study need not wait for.
        from hamo.sweep.launch import launch
        from hamo.sweep.progress import Progress

        stages = [len(trial.arm.settings.order) for trial in work]
        trains = [METHODS[trial.arm.settings.method].trains(trial.arm.settings) for trial in work]
        progress = Progress(log, stages, trains, max(hardware.gpus, 1), heartbeat)
        with site.cluster.running(archive.desk / "ray.log"):
            invocation = launch(work, store, archive, terms, progress, tracker)
        reader.runner.forget()
        stopped = INTERRUPTED if invocation.interrupted else None
        finished = [reader.complete(trial, invocation.failures.get(at, stopped)) for at, trial in enumerate(work)]
        computed, status = invocation.computed, invocation.status
        costs = {"device_seconds": status.device_seconds, "node_seconds": status.node_seconds}
        costs |= {"cpu_devices": terms.cpu_devices, "retries": status.retries, **invocation.effort.tokens}
        if all(finished) and not status.retries:
            settings, wall = [trial.arm.settings for trial in work], time.monotonic() - started
            measure(store, settings, hardware.gpus, wall, invocation.effort, invocation.warm_up)

    rates = Rates(store, hardware.gpus > 0, study.settings.resources)
    prices = [rates.of(arm.settings) for arm in written.arms]
    fresh = Counter(computed.values())
    reused = Counter(kind for key, kind in reader.used.items() if key not in computed)
    provenance = record.provenance | {
        "steps": {kind: {"computed": fresh[kind], "reused": reused[kind]} for kind in sorted(fresh | reused)},
        "costs": {"invocation": {"seconds": time.monotonic() - started, **costs}},
        "rates": " ".join(dict.fromkeys(rate.basis for rate in prices)),
    }
    arms = tuple(replace(arm, seconds_per=rate.seconds_per) for arm, rate in zip(record.arms, prices, strict=True))
    archive.save_study(replace(record, arms=arms, provenance=provenance))
