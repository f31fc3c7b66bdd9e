"""Runs a plug-in's text as a module, once in each process, and refuses it any file that is not in its key."""

import linecache
import os
import sys
import threading
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from hamo.core.errors import PluginError
from hamo.core.plugins.agents import guard_agents
from hamo.core.plugins.faults import blaming, is_plugins, place
from hamo.core.plugins.source import DECLARE, ONE_FILE, Source, is_installed

# What libraries read for themselves.
SYSTEM = (
    *("/proc", "/sys", "/dev", "/etc", "~/.cache", "~/.config"),
    *(f"{root}/{part}" for root in ("/usr", sys.prefix, sys.base_prefix) for part in ("lib", "share", "ssl")),
)

_sources: dict[str, Source] = {}  # by module
_written: set[Path] = set()
_lock = threading.RLock()


def load(source: Source) -> ModuleType:
    """A process must do this before it unpickles an agent or a step of the plug-in's."""
    with _lock:
        _sources[source.module] = source
        if source.module not in sys.modules:
            try:
                _run(source)
            except BaseException:
                del _sources[source.module]
                sys.modules.pop(source.module, None)
                raise
        return sys.modules[source.module]


def loaded() -> tuple[Source, ...]:
    return tuple(_sources.values())


def data_file(name: str) -> Path:
    """A file beside the plug-in, or at an absolute path. Results are keyed by its content. Write `name` out."""
    if not is_plugins(caller := sys._getframe(1)):  # imported as a plain module, as its author's tests would
        return Path(caller.f_code.co_filename).parent / Path(name).expanduser()
    if name not in dict((source := _source_of(caller)).data):
        raise PluginError(f'{place(caller)}: write the name out, as data_file("{name}"), so that it can be keyed.')
    return source.find(name)


def _run(source: Source) -> None:
    with blaming(source.file):
        for package, wanted in source.packages:
            if (found := version(package)) != wanted:
                raise PluginError(f"{source.file} was keyed with {package} {wanted}, but this machine has {found}.")
        _watch()
        sys.modules[source.module] = module = ModuleType(source.module)
        vars(module)["__plugin__"] = source.file
        label = f"{source.module}/{source.file}"
        linecache.cache[label] = len(source.text), None, source.text.splitlines(keepends=True), label
        exec(compile(source.text, label, "exec", dont_inherit=True), vars(module))
    guard_agents(module)


@cache
def _watch() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or isinstance(arguments[0], int) or not (frame := _opener()):
        return
    given = Path(os.fsdecode(arguments[0])).absolute()
    path, source = Path(os.path.realpath(given)), _source_of(frame)
    if arguments[2] & os.O_TRUNC or (arguments[2] & os.O_CREAT and not path.exists()):
        _written.add(path)  # all that it will hold is this process's own
    elif arguments[2] & os.O_WRONLY or path in _written or not path.is_file() or is_installed(given):
        return
    elif name := source.declares(path):
        source.find(name)
    elif not any(given.is_relative_to(os.path.expanduser(folder)) for folder in SYSTEM):  # noqa: PTH111
        advice = ONE_FILE if path.suffix in (".py", ".pyc") else DECLARE
        raise PluginError(f"{place(frame)}: edits to {path} would go unnoticed. {advice}")


def _opener() -> FrameType | None:
    """The plug-in's line behind this call, unless the call is hamo's own or is for a traceback."""
    frame: FrameType | None = sys._getframe(1).f_back
    while frame and not is_plugins(frame):
        if str(frame.f_globals.get("__name__")).partition(".")[0] in ("hamo", "linecache"):
            return None
        frame = frame.f_back
    return frame


def _source_of(frame: FrameType) -> Source:
    return _sources[frame.f_code.co_filename.partition("/")[0]]
