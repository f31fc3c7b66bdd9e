"""How a component declares its settings: plain frozen dataclasses, which the sweep reader validates."""

import dataclasses
from typing import Any


def setting[T](default: T, doc: str, **limits: Any) -> T:
    """A dataclass field with its one description and its limits (`ge`, `gt`, `le`, `lt`, `min_length`).

    A template names the placeholders that it may use in `placeholders`, and those it must use in `needs`.
    `vet(name, text)` sees a value before any message can quote it, and raises `InputError` to refuse it.
    """
    return dataclasses.field(default=default, metadata={"description": doc, **limits})
