"""How the two editions of the games, and recordings of them, word the same thing."""

import re
from typing import Literal

Edition = Literal["put", "move"]

TEMPLATES: dict[Edition, str] = {"put": "put {o} in/on {r}", "move": "move {o} to {r}"}
REJECTION = "Nothing happens."

_PLACING = re.compile(r"put (.{1,80}?) (?:in/on|in|on) (.+)|move (.{1,80}?) to (.+)")
_PLACED = re.compile(r"^You put (.{1,80}?) in/on ")
_PREAMBLE = re.compile(r"^(?:-= Welcome to TextWorld, ALFRED! =- |Here is your task\. |You arrive at [^.]+\. )+")
_GOAL = "Your task is to: "
_ROOM = "You are in the middle of a room"
_HINTS = " AVAILABLE ACTIONS:"


def translate(action: str, edition: Edition) -> str:
    """A placing action in the edition's words. Any other action stays as it is."""
    if not (found := _PLACING.fullmatch(action)):
        return action
    thing, receptacle = filter(None, found.groups())
    return TEMPLATES[edition].format(o=thing, r=receptacle)


def plain(observation: str) -> str:
    """An observation without what differs between editions and between the tools that record them."""
    text = " ".join(observation.split()).partition(_HINTS)[0]
    return _PLACED.sub(r"You move \1 to ", _PREAMBLE.sub("", text))


def goal_and_room(opening: str) -> tuple[str, str]:
    """The two parts of a game's first text. The goal is empty if there is none."""
    text = plain(opening)
    room, _, goal = text.rpartition(_GOAL) if _GOAL in text else (text, "", "")  # worked examples come first
    return goal, room[max(room.rfind(_ROOM), 0) :].strip()


def goal_in(grammar: str) -> str:
    """The goal that a game file's grammar will print."""
    return grammar.partition(_GOAL)[2].partition('"')[0]
