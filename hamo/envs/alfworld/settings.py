from dataclasses import dataclass


@dataclass(frozen=True)
class AlfworldSettings:
    pass
