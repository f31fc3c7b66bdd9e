"""Continual-learning studies of LLM agents, on Ray.

Names are imported on first use, since every command and worker imports this package. Type checkers read `__init__.pyi`.
"""

from importlib import import_module

_HOMES = {
    **dict.fromkeys(("run", "plan", "load", "export"), "hamo.api.calls"),
    **dict.fromkeys(("Results", "IncompleteStudy"), "hamo.api.results"),
    "Agent": "hamo.api.agent",
    **dict.fromkeys(("HamoError", "InputError"), "hamo.core.errors"),
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'hamo' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
