"""A user's environment: the class that they extend, and what makes it one like the others.

All that it returns is checked, and whatever it raises is a `PluginError`, which is never an episode's ending.
"""

import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any, ClassVar, Self, get_args

from hamo.core.errors import InputError, PluginError
from hamo.core.plugins.faults import blaming, defined, misreturned
from hamo.core.plugins.plugin import Plugin
from hamo.core.records import Ending, Opening, Outcome, Split, Task
from hamo.envs.unrecorded import Unrecorded

KIND, ID = re.compile(r"[a-z0-9][a-z0-9_-]*"), re.compile(r"[^#@]+")

Listing = Mapping[Split, Sequence[Task]]


class Environment(ABC):
    """An instance holds one episode at a time. The same task and actions must always give the same outcomes."""

    rules: str  # the system message
    actions: Sequence[str] = ()  # listed after the rules, or at `{actions}`. Without any, a whole reply is the action

    @abstractmethod
    def tasks(self, split: Split) -> Iterable[Task]: ...

    @abstractmethod
    def reset(self, task: Task) -> Opening: ...

    @abstractmethod
    def step(self, action: str) -> Outcome:
        """`action` is any text that a model may write."""

    def expert(self, task: Task) -> Iterable[str]:
        """Actions that win the task, which has just been reset. Only methods that imitate need it."""
        return ()

    def close(self) -> None:
        return


def is_score(score: object) -> bool:
    return isinstance(score, Real) and math.isfinite(score) and float(score) <= 100


def outcome_lacks(outcome: object) -> str | None:
    """What it should have been, if it is not sound."""
    if not isinstance(outcome, Outcome) or not isinstance(outcome.observation, str):
        return "an Outcome whose observation is text"
    if not is_score(outcome.score):
        return "a score of at most 100"
    if outcome.valid not in (True, False):
        return "True or False as `valid`"
    if outcome.ending not in (None, Ending.SUCCESS, Ending.FAILURE):
        return "None, Ending.SUCCESS or Ending.FAILURE as `ending`"
    if outcome.ending == Ending.SUCCESS and outcome.score != 100:
        return "a score of 100 with Ending.SUCCESS"
    return None


def listing_faults(listing: Listing) -> Iterator[str]:
    splits: dict[str, Split] = {}
    for split, tasks in listing.items():
        ids = Counter(task.id for task in tasks)
        if not ids and split != "dev":
            yield f"There is no {split} task."
        if twice := next((id for id, count in ids.items() if count > 1), None):
            yield f"Two {split} tasks have the id {twice}."
        if shared := next((id for id in ids if id in splits), None):
            yield f"The splits are not disjoint: {shared} is in {splits[shared]} and in {split}."
        splits |= dict.fromkeys(ids, split)


class PluginSimulator(Unrecorded):
    """Outside it, a task's id begins with the environment's name."""

    def __init__(self, plugin: Plugin) -> None:
        self._own, self._prefix = plugin.make(), f"{plugin.name}/"
        self._owner = type(self._own)

    @cached_property
    def listing(self) -> Listing:
        return {split: [self._named(task) for task in self._list("tasks", split)] for split in get_args(Split)}

    def briefing(self) -> tuple[str, tuple[str, ...]]:
        with self._blaming("rules"):
            rules, actions = getattr(self._own, "rules", None), self._own.actions
        if not isinstance(rules, str) or not rules.strip():
            raise PluginError(f"{defined(self._owner)}: {self._owner.__name__} needs `rules`, its system message.")
        if not isinstance(actions, list | tuple) or not all(isinstance(each, str) and each for each in actions):
            raise PluginError(f"{defined(self._owner)}: `actions` must be a list of texts, a line for each action.")
        if actions and "{actions}" not in rules:
            rules += "\n\nEach turn, reply with exactly one action and nothing else:\n{actions}"
        parts = (part.replace("{", "{{").replace("}", "}}") for part in rules.split("{actions}"))
        return "{actions}".join(parts), tuple(actions)

    def tasks(self, kind: str, split: Split) -> list[Task]:
        return [task for task in self.listing[split] if task.kind == kind]

    def reset(self, task: Task) -> Opening:
        with self._blaming("reset"):
            got = self._own.reset(self._bare(task))
        texts = isinstance(got, Opening) and isinstance(got.goal, str) and isinstance(got.observation, str)
        if not texts or not is_score(got.score):
            raise misreturned(self._owner, "reset", got, "Opening(task, goal, observation), the last two as text")
        return Opening(task, got.goal, got.observation, float(got.score))

    def step(self, action: str) -> Outcome:
        with self._blaming("step"):
            got = self._own.step(action)
            wanted = outcome_lacks(got)
        if wanted:
            raise misreturned(self._owner, "step", got, wanted)
        return Outcome(got.observation, float(got.score), bool(got.valid), got.ending and Ending(got.ending))

    def expert(self, task: Task) -> list[str]:
        self.reset(task)
        actions = self._list("expert", self._bare(task))
        if not all(isinstance(action, str) for action in actions):
            raise misreturned(self._owner, "expert", actions, "a list of actions, each as text")
        return actions

    def close(self) -> None:
        with self._blaming("close"):
            self._own.close()

    def _blaming(self, member: str) -> AbstractContextManager[None]:
        return blaming(defined(self._owner, member), passing=PluginError)

    def _list(self, member: str, argument: object) -> list[Any]:
        with self._blaming(member):
            got = getattr(self._own, member)(argument)
            if isinstance(got, str | set | frozenset) or not isinstance(got, Iterable):
                raise misreturned(self._owner, member, got, "a list")
            return list(got)

    def _named(self, task: object) -> Task:
        if not (isinstance(task, Task) and isinstance(task.id, str) and isinstance(task.kind, str)):
            raise misreturned(self._owner, "tasks", [task], "a list of Task(id, kind), both as text")
        if not ID.fullmatch(task.id) or not KIND.fullmatch(task.kind):
            raise misreturned(self._owner, "tasks", [task], "ids without # or @, and kinds of a-z, 0-9, - and _")
        return Task(self._prefix + task.id, task.kind)

    def _bare(self, task: Task) -> Task:
        return Task(task.id.removeprefix(self._prefix), task.kind)


@dataclass(frozen=True)
class PluginEnvironment:
    plugin: Plugin

    @property
    def name(self) -> str:
        return self.plugin.name

    def start(self) -> PluginSimulator:
        return PluginSimulator(self.plugin)


@dataclass(frozen=True)
class PluginSection:
    """`tasks` are the chosen task types, or none for all."""

    plugin: Plugin
    tasks: tuple[str, ...] = ()

    trajectories: ClassVar[tuple[str, ...]] = ()
    splits: ClassVar[str] = "disjoint"

    @property
    def rules(self) -> str:
        return self.briefing()[0]

    @property
    def actions(self) -> tuple[str, ...]:
        return self.briefing()[1]

    @property
    def has_expert(self) -> bool:
        return getattr(self.plugin.definition(), "expert") is not Environment.expert  # noqa: B009

    def environment(self) -> PluginEnvironment:
        return PluginEnvironment(self.plugin)

    def briefing(self) -> tuple[str, tuple[str, ...]]:
        return _overview(self.plugin)[0]

    def listing(self) -> Listing:
        return _overview(self.plugin)[1]

    def kinds(self) -> tuple[str, ...]:
        return self.tasks or tuple(dict.fromkeys(task.kind for tasks in self.listing().values() for task in tasks))

    def only(self, kinds: tuple[str, ...]) -> Self:
        return replace(self, tasks=kinds)

    def check(self) -> None:
        if fault := next(listing_faults(self.listing()), None):
            raise PluginError(f"{defined(self.plugin.definition(), 'tasks')}: {fault}")

    def check_split(self, split: Split) -> None:
        if set(self.kinds()).isdisjoint(task.kind for task in self.listing()[split]):
            raise InputError(f"eval.split: {self.plugin.source.file} lists no such {split} task.")

    def check_experts(self) -> None:
        if not self.has_expert:
            raise InputError(
                f"{defined(self.plugin.definition())}: {self.plugin.member} has no `expert` to imitate or to measure "
                "a loss on. Add one, or use a method that needs none, such as base or grpo, without eval.loss."
            )

    def remarks(self) -> list[str]:
        return []


@lru_cache(64)
def _overview(plugin: Plugin) -> tuple[tuple[str, tuple[str, ...]], Listing]:
    with closing(PluginSimulator(plugin)) as simulator:
        return simulator.briefing(), simulator.listing
