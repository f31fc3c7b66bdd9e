"""Where a study's results are."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from hamo.core.errors import InputError
from hamo.sweep.file import SweepFile, apply_overrides, read_sweep

STORE = "_store"


def out_folder(out: str) -> Path:
    if "://" in out.removeprefix("file://"):
        raise InputError(f"--out: {out} is not a folder. Give a local folder, or one that all nodes mount.")
    return Path(out.removeprefix("file://")).expanduser().absolute()


def study_folder(reference: str, overrides: Sequence[str], out: str) -> Path:
    """`reference` is a sweep, a study's name or its folder. Of the overrides, only `name` counts."""
    named = any(override.partition("=")[0].strip().lower() == "name" for override in overrides)
    for folder in () if named or Path(reference).is_file() else (out_folder(out) / reference, Path(reference)):
        if (folder / "study.json").exists():
            return folder.absolute()
    return out_folder(out) / read_sweep(reference, overrides).name


def overridden(overrides: Sequence[str], wanted: Collection[str]) -> dict[str, Any]:
    """The checked values of those overrides that are wanted."""
    apply_overrides(sweep := SweepFile(""), overrides)
    return {name: value for name, value in sweep.values.items() if name in wanted}
