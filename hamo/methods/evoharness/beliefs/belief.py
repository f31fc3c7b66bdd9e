"""Facts that rules extract from one episode's accepted actions and their answers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from hamo.core.records import Opening
from hamo.methods.evoharness.texts import plain

SHOWN = 12  # entries in an answer to `track`
SUMMARISED = 48  # entries in a summary
HELD = "inventory"


@dataclass(frozen=True)
class Aim:
    """The subgoal that an action achieves, without anything that only the expert knew. It is about `subject`."""

    subgoal: str
    subject: str = ""


class Belief(ABC):
    tracks: ClassVar[str]  # what `track` shows, for the instructions

    def __init__(self, opening: Opening) -> None:
        self.found: list[tuple[str, str]] = []  # each thing that was fetched, and from where: the search priors

    @abstractmethod
    def observe(self, action: str, observation: str) -> None: ...

    @abstractmethod
    def knows(self, query: str) -> bool: ...

    @abstractmethod
    def track(self, query: str) -> str: ...

    @abstractmethod
    def summary(self) -> str: ...

    @abstractmethod
    def aim(self, action: str) -> Aim | None:
        """None for an action that only prepares another, such as walking or looking."""


class Places(Belief):
    """A world of things that are somewhere. Each has one location, and only the newest `relations` are kept."""

    relations: ClassVar[int]

    def __init__(self, opening: Opening) -> None:
        super().__init__(opening)
        self.here = ""
        self.visited: list[str] = []
        self.locations: dict[str, str] = {}
        self.flags: dict[str, dict[str, str]] = {}  # by thing, then by what the flag is about
        self._handled: set[str] = set()

    def knows(self, query: str) -> bool:
        return any(plain(query) in name for name in self._names())

    def track(self, query: str) -> str:
        """The things whose names contain the query, and then those in places whose names do."""
        wanted, names = plain(query), self._names()
        matching = [name for name in names if wanted in name]
        matching += [name for name in names if wanted not in name and wanted in self.locations.get(name, "")]
        return "\n".join([*(self._entries(matching[:SHOWN]) or [f"You have not seen {wanted}."]), self._position()])

    def summary(self) -> str:
        return "\n".join([*self._entries(self._names()[:SUMMARISED]), self._position()])

    def arrive(self, place: str) -> None:
        self.here = place
        self.visited += [place] * (place not in self.visited)

    def locate(self, thing: str, place: str) -> None:
        self.locations.pop(thing, None)
        self.locations[thing] = place
        if len(self.locations) > self.relations:
            del self.locations[next((name for name, at in self.locations.items() if at != HELD), thing)]

    def flag(self, thing: str, about: str, value: str) -> None:
        self.flags.setdefault(thing, {})[about] = value

    def first_handling(self, thing: str) -> bool:
        """Where the agent itself has left a thing says nothing of where to search."""
        first = thing not in self._handled
        self._handled.add(thing)
        return first

    def _names(self) -> list[str]:
        """What is held comes first, and then the newest."""
        names = dict.fromkeys([*reversed(self.locations), *reversed(self.flags)])
        return sorted(names, key=lambda name: self.locations.get(name) != HELD)

    def _entries(self, names: Sequence[str]) -> list[str]:
        def facts(name: str) -> list[str]:
            place = self.locations.get(name)
            where = ["in your inventory" if place == HELD else f"at {place}"] if place else []
            return [*where, *self.flags.get(name, {}).values()]

        return [f"{name}: {', '.join(facts(name))}" for name in names]

    def _position(self) -> str:
        return f"You are at {self.here}. Visited: {', '.join(self.visited)}." if self.here else "Visited: nothing."
