"""`hamo doctor`: every check that a run makes, and a few more, each with its fix. It downloads nothing."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.filesize import decimal
from rich.text import Text

from hamo.core.errors import HamoError, InputError
from hamo.core.protocols import EnvironmentSettings
from hamo.core.records import Checkpoint
from hamo.envs.scienceworld import find_java
from hamo.rollout.renderer import load_renderer
from hamo.runtime.cluster import Cluster
from hamo.steps.settings import Settings
from hamo.store.store import publish
from hamo.sweep.checkpoints import cached, language_model_config, local_folder, pinned_revision
from hamo.sweep.fetch.needs import ENVIRONMENTS, FETCH, study_needs
from hamo.sweep.folders import STORE, out_folder
from hamo.sweep.preflight import allot, check_engine, model_names, open_store
from hamo.sweep.rates import LARGEST_ON_CPU, parameters
from hamo.sweep.study import Study, expand_study, make_ready

LOW_BYTES = 2**30
Check = Callable[[], str]


def examine(reference: str | None, overrides: Sequence[str], out: str, console: Console) -> int:
    """The exit status. Without a sweep, the checks are those of `smoke`, and what a study may do without is noted."""
    if reference and "=" in reference and not Path(reference).is_file():
        overrides, reference = [reference, *overrides], None
    study = expand_study(reference or "smoke", overrides)
    failed = False
    for title, check, needed in _checks(study, out, general=reference is None):
        try:
            state, text = "ok", check()
        except HamoError as error:
            state, text, failed = "FAIL" if needed else "note", str(error), failed or needed
        console.print(Text(f"{state:<5}{title}: {text}"), soft_wrap=True)
    console.print("Not ready: mend what failed." if failed else "Ready.")
    return int(failed)


def _checks(study: Study, out: str, general: bool) -> Iterator[tuple[str, Check, bool]]:
    arms = [arm.settings for arm in study.arms]
    if any("scienceworld" in settings.stream for settings in arms):
        yield "Java", _java, True
    sections = {settings.domain(name): name for settings in arms for name in settings.stream}
    yield from ((name, partial(_environment, section), True) for section, name in sections.items())
    if general:
        others = [name for name in ENVIRONMENTS if name not in sections.values()]
        yield from ((name, partial(_environment, Settings().domain(name)), False) for name in others)
    else:
        yield "data", partial(_data, study, out), True
    models = {name: setting for settings in arms for setting, name in reversed(model_names(settings).items())}
    for name, setting in models.items():
        yield setting, partial(_model, setting, name, out_folder(out) / study.name / "pins"), not general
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
    with closing(section.environment().start()) as simulator:
        task = next(task for kind in section.kinds() for task in simulator.tasks(kind, "test"))
        simulator.reset(task)
    return f"it starts, and opens {task.id}"


def _data(study: Study, out: str) -> str:
    if absent := [item.path.name for item in study_needs(study, out).items if not item.present]:
        raise InputError(f"missing are {', '.join(absent)}. {FETCH}")
    make_ready(study)
    return "the lists, experts and other files that the sweep names can be read"


def _model(setting: str, name: str, pins: Path) -> str:
    if not (folder := local_folder(setting, name) or cached(name, pinned_revision(pins, name))):
        raise InputError(f"{name} is not on this machine. {FETCH}")
    if setting != "retrieval.embedder":
        language_model_config(setting, Checkpoint(name, str(folder), ""))
        load_renderer(str(folder))
    return f"{name}, in {folder}"


def _storage(out: str) -> str:
    folder = out_folder(out)
    if (folder / STORE).exists():
        open_store(out)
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
    hardware = allot(Cluster().hardware, study.settings)
    for settings in (arm.settings for arm in study.arms):
        check_engine(settings.running(hardware.gpus > 0)[0])
        if not hardware.gpus and study.settings.max_gpus is None and parameters(settings.model) > LARGEST_ON_CPU:
            raise InputError(
                f"there is no GPU for {settings.model}. Run it on a GPU node, set RAY_ADDRESS to a cluster that has "
                "some, or accept the CPU with max_gpus=0."
            )
    probe = [sys.executable, "-c", "import sys, torch; sys.exit(not torch.cuda.is_available())"]
    if hardware.gpus and not os.environ.get("RAY_ADDRESS") and subprocess.run(probe, capture_output=True).returncode:
        raise InputError("PyTorch cannot use this machine's GPUs. Install a CUDA build that suits their driver.")
    return f"{hardware.gpus} GPUs and {hardware.total_cores} CPU cores"


def _wandb() -> str:
    netrc = Path(os.environ.get("NETRC", "~/.netrc")).expanduser()
    if not os.environ.get("WANDB_API_KEY") and not (netrc.is_file() and b"wandb" in netrc.read_bytes()):
        raise InputError("there is no key. Run `wandb login` or set WANDB_API_KEY. The study runs without one.")
    return "there is a key, which has not been tried"
