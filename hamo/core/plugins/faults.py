"""Tells a plug-in's fault by its file and line."""

import inspect
import reprlib
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

from hamo.core.errors import HamoError, PluginError, headline
from hamo.core.keys import PLUGIN


def is_plugins(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(PLUGIN)


def place(frame: FrameType, line: int | None = None) -> str:
    return f"{Path(frame.f_code.co_filename).name}, line {line or frame.f_lineno}"


def defined(owner: type, member: str = "") -> str:
    """Where a plug-in's class, or else the given method of it, begins."""
    code = getattr(inspect.unwrap(getattr(owner, member, id)), "__code__", None)
    if code and code.co_filename.startswith(PLUGIN):
        return f"{Path(code.co_filename).name}, line {code.co_firstlineno}"
    if module := owner.__module__.startswith(PLUGIN) and inspect.getmodule(owner):
        return f"{module.__plugin__}, line {getattr(owner, '__firstlineno__', 1)}"
    return owner.__name__


def misreturned(owner: type, member: str, value: Any, wanted: str) -> PluginError:
    if inspect.iscoroutine(value):
        value.close()
        return PluginError(f"{defined(owner, member)}: {member} returned a coroutine, and must return {wanted}.")
    shown = reprlib.Repr(maxother=120, maxstring=60).repr(value)
    return PluginError(f"{defined(owner, member)}: {member} returned {shown}, and must return {wanted}.")


@contextmanager
def blaming(caller: str = "", passing: type[Exception] = HamoError) -> Iterator[None]:
    """Turns what is raised through a plug-in's code into a `PluginError`, unless it is of the kind `passing`.

    A failure that met none of its lines, such as a wrong signature, is laid to `caller` if one is given.
    """
    try:
        yield
    except passing:
        raise
    except (Exception, SystemExit) as error:
        lines = [place(*step) for step in traceback.walk_tb(error.__traceback__) if is_plugins(step[0])]
        if not (where := lines[-1] if lines else caller):
            raise
        raise PluginError(f"{where}: {headline(error)}") from error
