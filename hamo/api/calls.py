"""The commands as functions. They raise `InputError` where a command would exit with status 2."""

import operator
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hamo.api.arguments import Location, Overrides, as_arguments, as_plain, as_text
from hamo.api.process import call
from hamo.api.results import Results
from hamo.core.errors import InputError

type Sweep = Location | Mapping[str, Any]


def run(sweep: Sweep, overrides: Overrides = (), *, out: Location = "runs") -> Results:
    """Run, resume or extend a study, as `hamo run` does. Raises `IncompleteStudy` if any trial is unfinished.

    `sweep` is a file, the name of a shipped sweep, or a dict with a `name`. `out` is a folder or an S3 URI.
    """
    return load(name := call("run", _request(sweep, overrides, out)), {"name": name}, out=out)


def plan(sweep: Sweep, overrides: Overrides = (), *, out: Location = "runs") -> dict[str, Any]:
    """What `hamo plan --json` prints."""
    return call("plan", _request(sweep, overrides, out))


def load(sweep: Sweep, overrides: Overrides = (), *, out: Location = "runs", partial: bool = False) -> Results:
    """A study's results as they are now. Unless `partial`, raises `IncompleteStudy` if any trial is unfinished.

    `sweep` may also be a study's name under `out`, or its folder. Of the overrides, only `name` counts.
    """
    from hamo.api.reading import read_results

    return read_results(partial=partial, **_stored(sweep, overrides, out))


def export(
    sweep: Sweep,
    overrides: Overrides = (),
    *,
    out: Location = "runs",
    arm: str | None = None,
    seed: int | None = None,
    stage: int | None = None,
    to: Location | None = None,
) -> Path:
    """Write a stage's adapter and memory, as `hamo export` does, and return their folder."""
    try:
        seed, stage = (None if number is None else operator.index(number) for number in (seed, stage))
    except TypeError:
        raise InputError(f"seed and stage must be whole numbers, not {seed!r} and {stage!r}.") from None
    if not isinstance(arm, str | None):
        raise InputError(f"arm must be an arm's name, not {reprlib.repr(arm)}.")
    choice = {"arm": arm, "seed": seed, "stage": stage, "to": None if to is None else as_text("to", to)}
    return Path(call("export", _stored(sweep, overrides, out) | choice))


def _request(sweep: Sweep, overrides: Overrides, out: Location) -> dict[str, Any]:
    given = as_plain("sweep", sweep) if isinstance(sweep, Mapping) else as_text("sweep", sweep)
    return {"sweep": given, "overrides": as_arguments(overrides), "out": as_text("out", out)}


def _stored(sweep: Sweep, overrides: Overrides, out: Location) -> dict[str, Any]:
    """A study that has run is known by its name."""
    request = _request(sweep, overrides, out)
    if isinstance(sweep, Mapping):
        from hamo.api.documents import name_of

        request["sweep"] = name = name_of(request["sweep"], request["overrides"])
        request["overrides"].append(f"name={name}")
    return request
