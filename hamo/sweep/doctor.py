"""`hamo doctor`: every check that a run makes, and a few more, each with its fix. It downloads nothing."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.filesize import decimal
from rich.text import Text

from hamo.core.errors import HamoError, InputError
from hamo.core.plugins.plugin import Plugin
from hamo.core.protocols import EnvironmentSettings
from hamo.core.records import Checkpoint
from hamo.envs.plugin import PluginSection
from hamo.envs.scienceworld import find_java
from hamo.rollout.renderer import load_renderer
from hamo.runtime.cluster import Cluster, working_nodes
from hamo.runtime.scratch import scratch_folder
from hamo.steps.settings import Settings
from hamo.store.places import Place, Remote, place_of, publish
from hamo.sweep.casting import Audition, auditions, model_names
from hamo.sweep.checkpoints import cached, language_model_config, local_folder, pinned_revision
from hamo.sweep.conformance import conformance
from hamo.sweep.fetch.needs import FETCH, FETCHABLE, study_needs
from hamo.sweep.folders import STORE, out_place
from hamo.sweep.nodes import check_cuda, open_a_task
from hamo.sweep.preflight import allot, check_cpu_suffices, check_engine, open_store
from hamo.sweep.run import find_site
from hamo.sweep.study import Study, expand_study, make_ready

LOW_BYTES = 2**30
Check = Callable[[], str]


def examine(reference: str | None, overrides: Sequence[str], out: str, cluster: bool, console: Console) -> int:
    """The exit status. Without a sweep, the checks are those of `smoke`, and what a study may do without is noted."""
    if reference and "=" in reference and not Path(reference).is_file():
        overrides, reference = [reference, *overrides], None
    study = expand_study(reference or "smoke", overrides)
    states: set[str] = set()

    def say(title: str, text: str, state: str = "ok") -> None:
        states.add(state)
        console.print(Text(f"{state:<5}{title}: {text}"), soft_wrap=True)

    for title, check, needed in _checks(study, out, general=reference is None):
        try:
            say(title, check())
        except (HamoError, OSError) as error:
            say(title, str(error), "FAIL" if needed else "note")
    if cluster and "FAIL" not in states:
        try:
            _prove(study, out, say)
        except (HamoError, OSError) as error:
            say("cluster", str(error), "FAIL")
    console.print("Not ready: mend what failed." if "FAIL" in states else "Ready.")
    return int("FAIL" in states)


def _prove(study: Study, out: str, say: Callable[..., None]) -> None:
    from hamo.sweep.rehearsal import Rehearsal, hardest

    site = find_site(study, make_ready(study), out)
    with scratch_folder() as scratch, site.cluster.running(scratch / "ray.log"):
        nodes = working_nodes(site.terms.hardware.gpus > 0)
        with ThreadPoolExecutor(len(nodes)) as threads:
            found = list(threads.map(partial(site.requirements.problems, thorough=True), nodes))
        for node, problems in zip(nodes, found, strict=True):
            fine = f"{node.gpus} GPUs and {node.cores} cores; its simulators, data, models and storage work"
            say(f"node {node.label}", " ".join(problems) or fine, "FAIL" if problems else "ok")
        for trial in () if any(found) else hardest(site.trials):
            asyncio.run(Rehearsal(trial, site.store, site.terms, say).run())


def _checks(study: Study, out: str, general: bool) -> Iterator[tuple[str, Check, bool]]:
    arms = [arm.settings for arm in study.arms]
    if any("scienceworld" in settings.environments() for settings in arms):
        yield "Java", _java, True
    sections = {section: name for settings in arms for name, section in settings.environments().items()}
    yield from ((name, partial(_environment, section), True) for section, name in sections.items())
    for plugin in dict.fromkeys(plugin for settings in arms for plugin in settings.plugins):
        yield plugin.source.file, partial(_plugin, plugin), False
    if general:
        others = [name for name in FETCHABLE if name not in sections.values()]
        yield from ((name, partial(_environment, Settings().domain(name)), False) for name in others)
    else:
        yield "data", partial(_data, study, out), True
    models = {name: setting for settings in arms for setting, name in reversed(model_names(settings).items())}
    for name, setting in models.items():
        yield setting, partial(_model, setting, name, place_of(out) / study.name / "pins"), not general
    yield from ((each.setting, partial(_endpoint, each, study), True) for each in auditions(arms))
    yield "storage", partial(_storage, out), True
    yield "devices", partial(_devices, study), True
    if study.settings.wandb.project:
        yield "W&B", _wandb, False


def _java() -> str:
    done = subprocess.run([java := find_java(), "-version"], capture_output=True, text=True)
    said = (done.stderr or done.stdout).partition("\n")[0]
    if done.returncode:
        raise InputError(f"{java} does not run ({said}). Install OpenJDK 11 or newer, and set JAVA_HOME to it.")
    return f"{java}, {said}"


def _environment(section: EnvironmentSettings) -> str:
    section.check()
    return f"it starts, and opens {open_a_task(section.environment(), section.kinds())}"


def _plugin(plugin: Plugin) -> str:
    if plugin.purpose == "method":
        return f"{plugin.member} loads, as the method {plugin.name}"
    if faults := conformance(PluginSection(plugin)).faults:
        raise InputError(" ".join(faults))
    return f"{plugin.member} passes `hamo check`"


def _data(study: Study, out: str) -> str:
    if absent := [item.path.name for item in study_needs(study, out).items if not item.present]:
        raise InputError(f"missing are {', '.join(absent)}. {FETCH}")
    make_ready(study)
    return "the lists, experts and other files that the sweep names can be read"


def _model(setting: str, name: str, pins: Place) -> str:
    if not (folder := local_folder(setting, name) or cached(name, pinned_revision(pins, name))):
        raise InputError(f"{name} is not on this machine. {FETCH}")
    if setting != "retrieval.embedder":
        language_model_config(setting, Checkpoint(name, str(folder), ""))
        load_renderer(str(folder))
    return f"{name}, in {folder}"


def _endpoint(audition: Audition, study: Study) -> str:
    try:
        return " ".join([f"{audition.endpoint} answers.", *audition.hold(study.settings.resources)])
    except InputError as error:
        raise InputError(str(error).removeprefix(f"{audition.setting}: ")) from None


def _storage(out: str) -> str:
    folder = out_place(out)
    if (folder / STORE).exists():
        open_store(out)
    if isinstance(folder, Remote):
        publish(proof := folder / STORE / "drafts" / "doctor", b"", replace=True)
        proof.unlink(missing_ok=True)
        return f"{folder} can be written"
    nearest = next(place for place in (folder, *folder.parents) if os.path.exists(place))  # noqa: PTH110
    try:
        with TemporaryDirectory(dir=nearest) as trial:
            publish(Path(trial, "file"), b"")
    except OSError as error:
        raise InputError(f"{nearest}: {error.strerror}. Give --out a writable folder that allows hard links.") from None
    if (free := shutil.disk_usage(nearest).free) < LOW_BYTES:
        raise InputError(f"{nearest} has only {decimal(free)} free. Free some, or give another --out.")
    return f"{folder} can be written, with {decimal(free)} free"


def _devices(study: Study) -> str:
    cluster = Cluster()
    hardware = allot(cluster.hardware, study.settings, may_grow=not cluster.embedded)
    for arm in study.arms:
        check_engine(arm.settings.running(hardware.gpus > 0)[0])
    check_cpu_suffices(study, hardware)
    if hardware.gpus and cluster.embedded:
        check_cuda()
    return f"{hardware.gpus} GPUs and {hardware.total_cores} CPU cores"


def _wandb() -> str:
    netrc = Path(os.environ.get("NETRC", "~/.netrc")).expanduser()
    if not os.environ.get("WANDB_API_KEY") and not (netrc.is_file() and b"wandb" in netrc.read_bytes()):
        raise InputError("there is no key. Run `wandb login` or set WANDB_API_KEY. The study runs without one.")
    return "there is a key, which has not been tried"
