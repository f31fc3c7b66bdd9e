"""Refuses a plug-in any file whose edits its key would miss. It catches mistakes, and is no sandbox."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from hamo.core.errors import PluginError
from hamo.core.plugins.faults import is_plugins, place
from hamo.core.plugins.source import DECLARE, ONE_FILE, Source, is_installed

# Where libraries keep what they read for themselves, and the variables that move it.
SYSTEM = (
    *("/proc", "/sys", "/etc", "~/Library/Caches", "~/nltk_data"),
    *(
        f"{root}/{part}"
        for root in ("/usr", "/usr/local", sys.prefix, sys.base_prefix)
        for part in ("lib", "share", "ssl")
    ),
)
CACHES = (
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "HF_HOME", "HF_HUB_CACHE", "SENTENCE_TRANSFORMERS_HOME", "TORCH_HOME"),
    *("TIKTOKEN_CACHE_DIR", "NLTK_DATA", "MPLCONFIGDIR", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"),
)
EXEMPT = ("hamo.", "linecache.", "importlib.metadata.")  # modules. The second reads for a traceback


class Guard:
    """An audit hook. `source_of` gives the source of a plug-in's frame."""

    def __init__(self, source_of: Callable[[FrameType], Source]) -> None:
        self._source_of = source_of
        self._files: set[Path] = set()  # these hold only what this process has made
        self._folders: set[Path] = set()

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "os.rename", "tempfile.mkdtemp") or isinstance(arguments[0], int):
            return
        if not (frame := _behind(sys._getframe().f_back)):
            return
        path = _real(arguments[0])
        if event == "tempfile.mkdtemp":
            self._folders.add(path)
        elif event == "os.rename":
            if self._made(path):
                self._files.add(_real(arguments[1]))
        elif arguments[2] & os.O_TRUNC or (arguments[2] & os.O_CREAT and not path.exists()):
            self._files.add(path)
        elif not arguments[2] & os.O_WRONLY and not self._made(path) and path.is_file():
            self._vet(Path(os.path.abspath(os.fsdecode(arguments[0]))), path, frame)  # noqa: PTH100  It drops `..`.

    def _made(self, path: Path) -> bool:
        return path in self._files or not self._folders.isdisjoint(path.parents)

    def _vet(self, given: Path, path: Path, frame: FrameType) -> None:
        source = self._source_of(frame)
        if is_installed(given):
            return
        if name := source.declares(path):
            source.find(name)
        elif not _is_a_librarys(given, path, source):
            advice = ONE_FILE if path.suffix in (".py", ".pyc") else DECLARE
            raise PluginError(f"{place(frame)}: edits to {path} would go unnoticed. {advice}")


def _behind(frame: FrameType | None) -> FrameType | None:
    """The plug-in's line behind a call, unless an exempt module makes it, or a package that is being imported."""
    while frame and not is_plugins(frame):
        importing = frame.f_code.co_name == "<module>" and is_installed(Path(frame.f_code.co_filename))
        if importing or f"{frame.f_globals.get('__name__')}.".startswith(EXEMPT):
            return None
        frame = frame.f_back
    return frame


def _is_a_librarys(given: Path, path: Path, source: Source) -> bool:
    """What lies beside a plug-in is the user's, even if the plug-in lies in such a folder."""
    beside = [folder for folder in map(_real, source.folders) if path.is_relative_to(folder)]
    return any(
        (given.is_relative_to(folder) or path.is_relative_to(_real(folder)))
        and not any(own.is_relative_to(_real(folder)) for own in beside)
        for folder in _libraries_places()
    )


def _libraries_places() -> Iterator[Path]:
    names = *SYSTEM, f"{tempfile.tempdir or '/tmp'}/data-gym-cache", *filter(None, map(os.environ.get, CACHES))
    yield from (Path(os.path.expanduser(name)) for name in names)  # noqa: PTH111  It raises on no odd name.
    yield from Path(os.path.expanduser("~")).glob(".*")  # noqa: PTH111


def _real(name: Any) -> Path:
    return Path(os.path.realpath(os.fsdecode(name)))
