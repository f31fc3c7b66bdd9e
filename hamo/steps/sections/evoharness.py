"""The `evoharness` section."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EvoHarnessSettings:
    pass
