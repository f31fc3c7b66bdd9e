"""A class in a user's file, with the values of its settings. It holds none of their objects, so it always pickles."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from hamo.core.plugins.faults import blaming, defined
from hamo.core.plugins.loading import load
from hamo.core.plugins.source import Source

Purpose = Literal["method", "stream"]  # the setting that names it


@dataclass(frozen=True)
class Plugin:
    name: str
    purpose: Purpose
    source: Source
    member: str
    values: tuple[tuple[str, Any], ...] = ()

    def definition(self) -> type:
        found: type = getattr(load(self.source), self.member)
        return found

    def make(self) -> Any:
        """An instance, whose settings are attributes by the time that its `__init__` runs."""
        owner = self.definition()
        fields = getattr(owner, "__dataclass_fields__", ())
        with blaming(defined(owner, "__init__")):
            instance: Any = object.__new__(owner)
            for name, value in self.values:
                object.__setattr__(instance, name, value)
            instance.__init__(**{name: value for name, value in self.values if name in fields})
        return instance


def declared(owner: type) -> dict[str, dataclasses.Field[Any]]:
    """What a class declares with `setting`, whether or not it is a dataclass. A subclass may fix one at a value."""
    found: dict[str, Any] = {}
    for base in reversed(owner.__mro__):
        found |= {**vars(base), **vars(base).get("__dataclass_fields__", {})}
    return {
        name: each
        for name, each in found.items()
        if isinstance(each, dataclasses.Field) and "description" in each.metadata
    }
