"""Runs a plug-in's text as a module, once in each process."""

import linecache
import sys
import threading
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import FrameType, ModuleType

from hamo.core.errors import PluginError
from hamo.core.plugins.agents import guard_agents
from hamo.core.plugins.faults import blaming, is_plugins, place
from hamo.core.plugins.guard import Guard
from hamo.core.plugins.source import Source

_sources: dict[str, Source] = {}  # by module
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
    sys.addaudithook(Guard(_source_of).audit)


def _source_of(frame: FrameType) -> Source:
    return _sources[frame.f_code.co_filename.partition("/")[0]]
