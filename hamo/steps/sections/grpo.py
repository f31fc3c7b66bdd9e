"""The `grpo` section."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GrpoSettings:
    pass
