"""Python values as the commands take them, so that one parser checks both."""

import json
import os
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from hamo.core.errors import InputError

type Location = str | os.PathLike[str]
type Overrides = Mapping[str, Any] | Sequence[str]


def as_text(name: str, location: Location) -> str:
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"{name} must be text or a path, not {reprlib.repr(location)}.")
    return os.fspath(location)


def as_plain(name: str, value: Any) -> Any:
    """With paths as text, and tuples, ranges and NumPy's values as lists and numbers."""

    def convert(item: Any) -> Any:
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        if isinstance(item, Mapping | range):
            return dict(item) if isinstance(item, Mapping) else list(item)
        if hasattr(item, "tolist"):
            return item.tolist()
        raise TypeError(f"{reprlib.repr(item)} is not text, a number, a list or a dict")

    try:
        return json.loads(json.dumps(value, default=convert))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: {error}.") from None


def as_arguments(overrides: Overrides) -> list[str]:
    """Each as KEY=VALUE. Text is passed as if it had been typed."""
    if isinstance(overrides, Mapping):
        plain = {key: as_plain(key, value) for key, value in overrides.items()}
        return [f"{key}={v if isinstance(v, str) else json.dumps(v, ensure_ascii=False)}" for key, v in plain.items()]
    if isinstance(overrides, str):
        return [overrides]
    if not isinstance(overrides, Sequence) or not all(isinstance(override, str) for override in overrides):
        raise InputError(f"overrides must be a dict or a list of KEY=VALUE, not {reprlib.repr(overrides)}.")
    return list(overrides)
