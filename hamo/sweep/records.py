"""Describes a study that is about to run: its trials, and the record that its reports are built from."""

import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from hamo.analysis.archive import STARTED, ArmRecord, StudyRecord
from hamo.analysis.results import Arm, show
from hamo.core.keys import fingerprint
from hamo.methods import METHODS
from hamo.runtime.resources import Hardware
from hamo.steps.settings import Settings
from hamo.steps.steps import Models
from hamo.store.places import digest_of
from hamo.store.store import Store
from hamo.sweep.checkpoints import Checkpoints
from hamo.sweep.jobs import forecast
from hamo.sweep.plugins import record_of
from hamo.sweep.preflight import find_models
from hamo.sweep.rates import Rates
from hamo.sweep.study import Study
from hamo.sweep.trial import Trial

PACKAGES = (
    *("hamo", "alfworld", "numpy", "peft", "ray", "scienceworld", "sentence-transformers", "spacy", "textworld"),
    *("torch", "transformers", "vllm"),
)


def describe_study(
    written: Study, ready: Study, hardware: Hardware, store: Store, checkpoints: Checkpoints
) -> tuple[StudyRecord, list[Trial]]:
    """`written` is the study as `hamo plan` sees it, and `ready` the same with its files found.

    Trials go seed by seed, so that a study that is stopped early has whole pairs.
    """
    on_gpu, digest = hardware.gpus > 0, cache(digest_of)
    max_rank = max(arm.settings.lora.rank for arm in ready.arms)
    rates, arms = Rates(store, on_gpu, ready.settings.resources), []
    for plain, arm in zip(written.arms, ready.arms, strict=True):
        models = find_models(arm.settings, hardware, checkpoints, max_rank)
        served = models.backbone
        settings = _relevant(arm.settings) | {
            "engine": served.engine,
            "precision": served.backbone.precision,
            "context": served.context,
        }
        sources = sources_of(arm, models, digest)
        varied = {name: show(value) for name, value in arm.varied.items()}
        taught, prices = METHODS[arm.settings.method].taught(arm.settings), rates.of(plain.settings).seconds_per
        arms.append((arm, models, ArmRecord(arm.name, settings, sources, varied, taught, prices)))
    trials = [
        Trial(arm, seed, models, record, forecast(plain.settings, seed, on_gpu))
        for seed in ready.seeds
        for plain, (arm, models, record) in zip(written.arms, arms, strict=True)
    ]
    sections = dict.fromkeys(section for arm in ready.arms for section in arm.settings.environments().values())
    remarks = dict.fromkeys([*(remark for section in sections for remark in section.remarks()), *ready.remarks])
    provenance = {
        "started": datetime.now(UTC).strftime(STARTED),
        "study": asdict(ready.settings),
        "hardware": asdict(hardware),
        "models": {name: found.revision for name, found in checkpoints.found.items()},
        "versions": dict(versions()),
        "steps": {},
        "costs": {"invocation": {}},
        "rates": " ".join(dict.fromkeys(rates.of(arm.settings).basis for arm in written.arms)),
    }
    if plugins := {plugin.name: record_of(plugin) for arm in ready.arms for plugin in arm.settings.plugins}:
        provenance["plugins"] = plugins
    records = tuple(record for *_, record in arms)
    extras = ready.claims, ready.settings.margin, ready.settings.paper, tuple(remarks), provenance
    return StudyRecord(ready.name, ready.reference, ready.seeds, records, *extras), trials


def _relevant(settings: Settings) -> dict[str, Any]:
    """Without the sections that it cannot use, so that a change to those leaves this arm's files and W&B runs alone."""
    method = METHODS[settings.method]
    foreign = {section for other in METHODS.values() for section in other.sections} - set(method.sections)
    if not any(hasattr(settings.roles, role) for role in method.roles):
        foreign.add("roles")
    if settings.plugin(settings.method):  # which may read any of them
        foreign = set()
    if "text" not in settings.environments():
        foreign.add("text")
    written = replace(settings, method=str(settings.method), text=settings.text.written(), plugins=())
    own = {name: value for name, value in asdict(written).items() if name not in (*foreign, "plugins")}
    return own | {plugin.name: dict(plugin.values) for plugin in settings.plugins}


def sources_of(arm: Arm, models: Models, digest: Callable[[Path], object] = digest_of) -> dict[str, str]:
    """A hash of each model, environment, plug-in and data file."""
    hashes = {name: fingerprint(source)[:12] for name, source in _sources(arm, models)}
    return hashes | {name: fingerprint([digest(file) for file in files])[:12] for name, files in _files(arm).items()}


def _sources(arm: Arm, models: Models) -> Iterator[tuple[str, object]]:
    yield "the models' hash", models
    yield from ((f"{name}'s hash", section.environment()) for name, section in arm.settings.environments().items())
    yield from ((f"{plugin.name}'s hash", plugin) for plugin in arm.settings.plugins if plugin.purpose == "method")


def _files(arm: Arm) -> Mapping[str, list[Path]]:
    settings = arm.settings
    files = {f"{name}.trajectories": list(map(Path, own.trajectories)) for name, own in settings.environments().items()}
    return files | (
        {"agent_tuning.chat": [settings.agent_tuning.chat_file()]} if settings.method == "agent_tuning" else {}
    )


def versions() -> Iterator[tuple[str, str]]:
    yield "python", platform.python_version()
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            yield package, version(package)
