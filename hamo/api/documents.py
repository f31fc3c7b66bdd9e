"""A sweep that was given as a dict."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ruamel.yaml import YAML

from hamo.core.errors import InputError
from hamo.sweep.file import SweepFile
from hamo.sweep.folders import overridden


def name_of(document: Mapping[str, Any], overrides: Sequence[str]) -> str:
    """There is no default, under which one study would take the place of another."""
    own = [f"name={value}" for key, value in document.items() if key.strip().lower() == "name" and value is not None]
    if (name := overridden([*own, *overrides], ["name"]).get("name")) is None:
        raise InputError("name: a sweep that is a dict needs one, for its folder.")
    return SweepFile(name).name


@contextmanager
def as_file(sweep: str | Mapping[str, Any], overrides: Sequence[str]) -> Iterator[str]:
    if isinstance(sweep, str):
        yield sweep
        return
    writer = YAML(typ="safe", pure=True)
    writer.representer.sort_base_mapping_type_on_output = False  # the order of arms counts
    with TemporaryDirectory() as folder:
        writer.dump(sweep, file := Path(folder, f"{name_of(sweep, overrides)}.yaml"))
        yield str(file)
