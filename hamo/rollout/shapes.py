"""Replies in JSON. A shape is a type that pydantic can check, such as a frozen dataclass."""

import json
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from hamo.rollout.parsing import braced


@cache
def _adapter(shape: Any) -> tuple[TypeAdapter[Any], str]:
    kind = TypeAdapter(shape)
    return kind, json.dumps(kind.json_schema())


def schema_of(shape: Any) -> str:
    return _adapter(shape)[1]


def read_json[T](reply: str, shape: type[T]) -> T | None:
    """The reply's object, whatever words or fences surround it. None if it is malformed or has another shape."""
    kind, _ = _adapter(shape)  # type: ignore[arg-type]
    try:
        value: T = kind.validate_json(braced(reply))
    except ValueError:
        return None
    return value
