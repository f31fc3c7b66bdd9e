"""A user's method. All that it returns is checked, and what it raises is told by file and line."""

import inspect
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self, get_args

from hamo.core.errors import PluginError, headline
from hamo.core.keys import fingerprint
from hamo.core.plugins.agents import MEMBERS, is_agent
from hamo.core.plugins.faults import blaming, defined, misreturned
from hamo.core.plugins.plugin import Plugin
from hamo.core.protocols import Agent
from hamo.core.records import Adapter, Opening, Stage
from hamo.memory.retrieval import Memory
from hamo.methods.method import Method, Role
from hamo.steps.forecast import Forecast
from hamo.steps.notes import misshapen
from hamo.steps.settings import Settings
from hamo.steps.step import codec
from hamo.steps.steps import Steps


class PluginName(str):
    """A method's name that carries its plug-in, so that no process needs a register in which two could collide."""

    plugin: Plugin

    @classmethod
    def of(cls, plugin: Plugin) -> Self:
        name = cls(plugin.name)
        name.plugin = plugin
        return name


class PluginMethod(Method[Any]):
    """Each has an instance of its own, so that what one trial leaves on it never reaches another."""

    def __init__(self, plugin: Plugin) -> None:
        self._own = plugin.make()
        self._notes: dict[int, dict[str, Any]] = {}  # by stage
        self._owner = owner = type(self._own)
        self.roles, self.at_once = self._own.roles, self._own.at_once
        if not isinstance(self.roles, tuple | list) or not all(role in get_args(Role) for role in self.roles):
            raise PluginError(f"{defined(owner)}: `roles` must be a tuple of some of {', '.join(get_args(Role))}.")
        for member in ("learn", "agents"):
            if not inspect.iscoroutinefunction(getattr(owner, member)):
                raise PluginError(f"{defined(owner, member)}: write `async def {member}`.")

    def initial(self) -> Any:
        return self._call("initial")

    async def learn(self, state: Any, stage: Stage, steps: Steps) -> Any:
        with blaming(defined(self._owner, "learn")):
            learned = await self._own.learn(state, stage, own := self._apart(steps))
        forgotten = learned is None and (state is not None or "training" in own.notes)
        if forgotten or inspect.iscoroutine(learned):
            raise misreturned(self._owner, "learn", learned, "the next state")
        self._pass_notes("learn", steps)
        return learned

    async def agents(self, state: Any, domain: str, openings: Sequence[Opening], steps: Steps) -> Sequence[Agent]:
        with blaming(defined(self._owner, "agents")):
            agents = await self._own.agents(state, domain, openings, self._apart(steps))
            if not isinstance(agents, list | tuple) or len(agents) != len(openings):
                raise misreturned(self._owner, "agents", agents, f"a list of {len(openings)}, one for each opening")
            for agent in {id(agent): agent for agent in agents}.values():
                if not is_agent(agent) or not isinstance(agent.adapter, Adapter | None):
                    raise misreturned(self._owner, "agents", [agent], f"frozen dataclasses with {', '.join(MEMBERS)}")
                fingerprint(agent)  # a field that cannot be keyed is then blamed on this method
        self._pass_notes("agents", steps)
        return agents

    def forecast(self, work: Forecast) -> None:
        """An inherited forecast says nothing of a `learn` that was written after it."""
        nearest = next(base for base in self._owner.__mro__ if vars(base).keys() & {"learn", "forecast"})
        if "forecast" in vars(nearest):
            self._call("forecast", work)
        else:
            work.unknown()

    def trains(self, settings: Settings) -> bool:
        return bool(self._call("trains", settings))

    def imitates(self, settings: Settings) -> bool:
        return bool(self._call("imitates", settings))

    def check(self, settings: Settings) -> None:
        self._call("check", settings)

    def memory(self, state: Any) -> Memory | None:
        if not isinstance(memory := self._call("memory", state), Memory | None):
            raise misreturned(self._owner, "memory", memory, "a Memory or None")
        return memory

    def _apart(self, steps: Steps) -> Steps:
        """The trial's file may be written at any moment, so it gets notes only once they have been checked."""
        return replace(steps, notes=self._notes.setdefault(steps.stage, {}))

    def _pass_notes(self, member: str, steps: Steps) -> None:
        where = defined(self._owner, member)
        try:
            notes = json.loads(codec(dict[str, Any]).dump_json(self._notes[steps.stage], warnings="error"))
        except ValueError as error:
            raise PluginError(f"{where}: steps.notes must be JSON. {headline(error)}") from None
        if name := misshapen(notes):
            raise PluginError(f"{where}: the report reads steps.notes[{name!r}] as hamo's own. Choose another name.")
        steps.notes.update(notes)

    def _call(self, member: str, *arguments: object) -> Any:
        if inspect.iscoroutinefunction(function := getattr(self._own, member)):
            raise PluginError(f"{defined(self._owner, member)}: write `def {member}`, without `async`.")
        with blaming(defined(self._owner, member)):
            return function(*arguments)
