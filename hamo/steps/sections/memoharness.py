"""The `memoharness` section."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MemoHarnessSettings:
    pass
