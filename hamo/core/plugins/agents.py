"""Checks a plug-in's agents where they play, so that no episode with a fault of theirs is scored or stored."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from types import ModuleType
from typing import Any

from hamo.core.errors import PluginError
from hamo.core.plugins.faults import blaming, defined, misreturned
from hamo.core.records import Move, Reply

MEMBERS = ("adapter", "cards", "experience", "start")


def is_agent(value: object) -> bool:
    """Only a frozen dataclass is sure to be all in its key."""
    frozen = is_dataclass(type(value)) and getattr(value, "__dataclass_params__").frozen  # noqa: B009
    return frozen and all(hasattr(value, member) for member in MEMBERS)


def guard_agents(module: ModuleType) -> None:
    classes = {each for each in vars(module).values() if isinstance(each, type) and each.__module__ == module.__name__}
    for owner in classes:
        if inspect.iscoroutinefunction(turn := vars(owner).get("turn")):
            owner.turn = _guarded_turn(owner, turn)  # type: ignore[attr-defined]
        members = {*dir(owner), *getattr(owner, "__dataclass_fields__", ())}
        if inspect.isfunction(start := vars(owner).get("start")) and members.issuperset(MEMBERS):
            owner.start = _guarded_start(owner, start)  # type: ignore[attr-defined]


def _guarded_start(owner: type, start: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(start)
    def guarded(*arguments: Any, **named: Any) -> Any:
        with blaming(defined(owner, "start")):
            player = start(*arguments, **named)
        if not inspect.iscoroutinefunction(getattr(player, "turn", None)):
            raise misreturned(owner, "start", player, "a player with `async def turn(self, model, outcome)`")
        return player

    return guarded


def _guarded_turn(owner: type, turn: Callable[..., Any]) -> Callable[..., Any]:
    where = defined(owner, "turn")

    @wraps(turn)
    async def guarded(*arguments: Any, **named: Any) -> Move:
        with blaming(where):
            move = await turn(*arguments, **named)
        if not (isinstance(move, Move) and isinstance(move.reply, Reply) and isinstance(move.action, str | None)):
            raise misreturned(owner, "turn", move, "a Move of the model's Reply and an action, which is text or None")
        if not isinstance(move.reply.text, str):
            raise PluginError(f"{where}: a Reply holds text, not {type(move.reply.text).__name__}.")
        return move

    return guarded
