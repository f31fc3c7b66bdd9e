"""The `hcl` section."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HclSettings:
    pass
