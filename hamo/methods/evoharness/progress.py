"""Progress: an episode's subgoals."""

from dataclasses import dataclass, replace

from hamo.methods.evoharness.texts import plain

SUBGOALS = 8


@dataclass(frozen=True)
class Progress:
    """All `subgoals` are complete, but for the last while it is `open`. So the oldest is always a finished one."""

    subgoals: tuple[str, ...] = ()
    open: bool = False

    def commit(self, subgoal: str) -> Progress:
        """Nothing verifies that the open one is complete."""
        if plain(subgoal) in map(plain, self.subgoals):
            return self.closed()
        return Progress((*self.subgoals, subgoal)[-SUBGOALS:], open=True)

    def closed(self) -> Progress:
        return replace(self, open=False)

    def __str__(self) -> str:
        statuses = ["complete"] * (len(self.subgoals) - self.open) + ["open"] * self.open
        return "\n".join(f"- {subgoal} ({status})" for subgoal, status in zip(self.subgoals, statuses, strict=True))
