"""Finds the games that a recording could be playing, without playing any."""

import re
from collections import Counter

from hamo.core.errors import UnknownTask
from hamo.core.records import Recording
from hamo.envs.alfworld.games import Game, Games
from hamo.envs.alfworld.wording import goal_and_room

_TRIAL = re.compile(r"trial_T\d\w*")
_LISTED = re.compile(r"\ba ([a-z]+) \d+")
_STANDING = re.compile(r"\(receptacleatlocation (\w\S*)")  # not the `?r` of an aim


def labelled(games: Games, recording: Recording) -> list[Game]:
    """The games whose trial a label names, such as `game_file`. Empty if no label names a trial."""
    for key, value in recording.labels:
        if trials := _TRIAL.findall(value):
            found = [game for name, game in games.by_name.items() if name.endswith(f"/{trials[-1]}")]
            if not found:
                raise UnknownTask(f"its {key} names {trials[-1]}, which is not among the playable games")
            return [game for game in found if game.name in value.replace("\\", "/")] or found
    return []


def alike(games: Games, recording: Recording) -> list[Game]:
    """The games with the recording's goal and furniture. There is at least one."""
    goal, room = goal_and_room(recording.opening)
    if not goal:
        raise UnknownTask("no label names its game, and its first turn has no `Your task is to:`")
    furniture = Counter(name for name, _ in {(m[1], m[0]) for m in _LISTED.finditer(room)})
    found = [game for game in games.by_name.values() if game.goal == goal and _furniture(games, game) == furniture]
    if not found:
        raise UnknownTask(f"no game at hand has its room and its goal, {goal[:100]!r}")
    return found


def _furniture(games: Games, game: Game) -> Counter[str]:
    """How many receptacles there are of each sort, by the names that ALFWorld gives them."""
    receptacles = set(_STANDING.findall(games.read(game.name)["pddl_problem"].lower()))
    return Counter(name.partition("_bar_")[0] + "basin" * ("basin" in name) for name in receptacles)
