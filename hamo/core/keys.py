"""Keys and seeds. Both are hashes of canonical JSON, so every process and machine agrees on them."""

import dataclasses
import hashlib
import json
import random
from typing import Any

# Metadata for a dataclass field that cannot change a result, such as a path.
UNKEYED = {"keyed": False}
# Metadata for a field that counts only when it is not at its default, so that keys from before it stay valid.
OPTIONAL = {"optional": True}
PLUGIN = "hamo_plugin_"  # and a hash of its source: the name of a plug-in's module


def _keyed(field: dataclasses.Field[Any], value: object) -> bool:
    return field.metadata.get("keyed", True) and not ("optional" in field.metadata and value == field.default)


def _name(owner: type) -> str:
    if not owner.__module__.startswith(PLUGIN):
        return owner.__name__
    if "<locals>" in owner.__qualname__:
        raise TypeError(f"{owner.__name__} may use variables that no key holds. Define it outside any function")
    return f"{owner.__module__}.{owner.__qualname__}"


def _fields(value: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(value):
        raise TypeError(f"{type(value).__name__} has no stable encoding, so it cannot be part of a key")
    keyed = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if _keyed(f, getattr(value, f.name))}
    return {_name(type(value)): keyed}


def fingerprint(*values: object) -> str:
    """Hash JSON values and dataclasses. A dataclass counts with its name, its keyed fields and any plug-in source."""
    text = json.dumps(values, default=_fields, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()


def derive_seed(*purpose: object) -> int:
    """A 60-bit seed that depends on the given values alone."""
    return int(fingerprint(*purpose)[:15], 16)


def generator(*purpose: object) -> random.Random:
    """A private random generator for the given purpose."""
    return random.Random(derive_seed(*purpose))
