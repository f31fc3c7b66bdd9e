"""TextWorld's PDDL game, without the work that its stock environment repeats. Runs in the child process.

Stock loading translates the problem four times and parses the grammar anew, and every step words every
applicable command again. Here each is done once. Rules, state and text are still TextWorld's own.
"""

import ctypes
import re
from functools import cache, lru_cache
from typing import Any
from unittest.mock import patch

import fast_downward
from alfworld.agents.utils.misc import Demangler
from fast_downward.interface import DOWNWARD_LIB_PATH, pddl2sas
from textworld.envs.pddl.logic import GameLogic, PddlState
from textworld.generator.game import EntityInfo
from textworld.logic import Action, Proposition, Variable

from hamo.envs.alfworld.wording import REJECTION, goal_in

_ANY_GOAL = "UNKNOWN GOAL"


class _Bindings(dict[Any, Any]):
    """The grammar deep-copies its bindings at every symbol, though it never changes what they point to."""

    def __deepcopy__(self, memo: object) -> _Bindings:
        return _Bindings(self)


class Engine:
    """One game from its start. The native library has one state, so a new engine ends the process's last one."""

    def __init__(self, data: dict[str, Any], planning: bool = False) -> None:
        goal = goal_in(data["grammar"])
        self._logic = _logic(data["pddl_domain"], data["grammar"].replace(f'{goal}"', f'{_ANY_GOAL}"', 1))

        def translated(domain: str, problem: str, verbose: bool, optimize: bool = False) -> Any:
            if optimize:  # this second translation serves only the planner
                return pddl2sas(domain, problem, optimize=True) if planning else (None, "")
            return _translation(domain, problem)

        with patch.object(fast_downward, "pddl2sas", translated):
            self._state = PddlState(_library(), data["pddl_problem"], self._logic)
        self._entities = {v.name: EntityInfo(v.name, v.type) for fact in self._state.facts for v in fact.arguments}
        demangler = Demangler(game_infos=self._entities)
        for entity in self._entities.values():
            entity.name, entity.definite, entity.indefinite = demangler.demangle_alfred_name(entity.id), "the", "a"
        self._names = {key: entity.name for key, entity in self._entities.items()}
        self._worded: dict[tuple[str, ...], str] = {}
        self.observation = self._derive("#intro#", {}).replace(_ANY_GOAL, goal)
        self.commands = self._applicable()

    @property
    def won(self) -> bool:
        return self._state.check_goal()

    def step(self, command: str) -> str:
        if (action := self.commands.get(command.strip())) is None:
            self.observation = REJECTION
        else:
            self._state.apply(action)
            self.observation = self._derive(action.feedback_rule, action.mapping)
            self.commands = self._applicable()
        return self.observation

    def facts(self, *predicates: str) -> list[Proposition]:
        """The true facts with these predicates, under the names that the player sees, in a fixed order."""
        return sorted(
            Proposition(fact.name, [Variable(self._names[v.name], v.type) for v in fact.arguments])
            for fact in self._state.facts
            if fact.name in predicates
        )

    def plan(self) -> list[str]:
        """The planner's commands from here. The engine must have been made with `planning`."""
        return self._state.replan(self._entities)

    def _applicable(self) -> dict[str, Action]:
        commands: dict[str, Action] = {}
        for action in self._state.all_applicable_actions():
            template = action.command_template
            key = (template, *(v.name for place, v in action.mapping.items() if place.name in _words(template)))
            if key not in self._worded:
                action.command_template = self._derive(template, action.mapping)
                self._worded[key] = action.format_command(self._names)
            commands.setdefault(self._worded[key], action)  # of actions worded alike, TextWorld takes the first
        return commands

    def _derive(self, rule: str, mapping: dict[Any, Variable]) -> str:
        variables = _Bindings((place.name, self._entities[variable.name]) for place, variable in mapping.items())
        context = {"state": self._state, "facts": [], "entity_infos": self._entities}
        return self._logic.grammar.derive(rule, {**context, "variables": variables, "mapping": _Bindings(mapping)})


@cache
def _library() -> ctypes.CDLL:
    """The installed file itself, which all processes share. The stock loader maps a temporary copy each time."""
    library = ctypes.CDLL(DOWNWARD_LIB_PATH)
    library.check_goal.restype = library.replan.restype = ctypes.c_bool
    return library


@lru_cache(maxsize=2)
def _logic(domain: str, grammar: str) -> GameLogic:
    return GameLogic(domain, grammar)


@lru_cache(maxsize=1)  # an expert's game is loaded again at once, to be replayed
def _translation(domain: str, problem: str) -> Any:
    return pddl2sas(domain, problem)


@cache
def _words(template: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", template))
