"""Where a study's results are."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from hamo.core.errors import InputError
from hamo.store.places import Place, place_of
from hamo.sweep.file import SweepFile, apply_overrides, read_sweep

STORE = "_store"


def out_place(out: str) -> Place:
    """For a command that writes."""
    place = place_of(out)
    if isinstance(place, Path) and "runtime_resources" in place.resolve().parts:
        raise InputError(
            f"--out: {out} is in Ray's copy of the job's working folder, which vanishes with the job. "
            "Give the absolute path of a shared folder, or an S3 URI."
        )
    return place


def study_folder(reference: str, overrides: Sequence[str], out: str) -> Place:
    """`reference` is a sweep, a study's name or its folder. Of the overrides, only `name` counts."""
    named = "name" in map(_key, overrides)
    places = [place_of(reference)] if "/" in reference else [place_of(out) / reference, place_of(reference)]
    for folder in () if named or Path(reference).is_file() else places:
        if (folder / "study.json").exists():
            return folder
    if named and reference == (name := overridden(overrides, ["name"])["name"]):
        return place_of(out) / SweepFile(name).name
    return place_of(out) / read_sweep(reference, overrides).name


def overridden(overrides: Sequence[str], wanted: Collection[str]) -> dict[str, Any]:
    """The checked values of those overrides that are wanted."""
    apply_overrides(sweep := SweepFile(""), overrides)
    return {name: value for name, value in sweep.values.items() if name in wanted}


def ignored(overrides: Sequence[str], wanted: Collection[str], taker: str) -> str | None:
    """A sentence on the other overrides, if there are any."""
    keys = [key for key in map(_key, overrides) if key not in wanted]
    return f"Ignored, since {taker} takes only {', '.join(wanted)}: {', '.join(keys)}." if keys else None


def _key(override: str) -> str:
    return override.partition("=")[0].strip().lower()
