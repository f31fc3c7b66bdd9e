"""Belief in ALFWorld: receptacles visited, where objects are, and what has been done to them."""

import re

from hamo.methods.evoharness.beliefs.belief import HELD, Aim, Places
from hamo.methods.evoharness.texts import plain

_NAME = r"([a-z]+ \d+)"
_CONTENTS = re.compile(rf"(?:On the {_NAME},|The {_NAME} is open\. In it,) you see ([^.]*)")
_DOOR = re.compile(rf"The {_NAME} is (open|closed)")
_DONE = re.compile(rf"You (pick up|move|put|heat|cool|clean|close|turn on) the {_NAME}(?: \S+ the {_NAME})?")
_FLAGS = {
    "heat": ("temperature", "hot"),
    "cool": ("temperature", "cool"),
    "clean": ("dirt", "clean"),
    "close": ("door", "closed"),
    "turn on": ("power", "on"),
}
_ACHIEVING = re.compile(r"(take|use) ([a-z]+)|(?:move|put|heat|cool|clean) .*")


class Household(Places):
    tracks = "where you saw an object and what you did to it, or else the receptacles that you have visited"
    relations = 48

    def observe(self, action: str, observation: str) -> None:
        if went := re.fullmatch(f"go to {_NAME}", plain(action)):
            self.arrive(went[1])
        for receptacle, state in _DOOR.findall(observation):
            self.flag(receptacle, "door", state)
        for on, inside, listed in _CONTENTS.findall(observation):
            for thing in re.findall(_NAME, listed):
                self.locate(thing, on or inside)
        for verb, thing, place in _DONE.findall(observation):
            if verb in _FLAGS:
                self.flag(thing, *_FLAGS[verb])
            else:
                self.locate(thing, HELD if verb == "pick up" else place)
            if verb in ("pick up", "turn on") and self.first_handling(thing):
                self.found.append((_unnumbered(thing), _unnumbered(place or self.here)))

    def aim(self, action: str) -> Aim | None:
        found = _ACHIEVING.match(_unnumbered(plain(action)))
        return Aim(found[0], found[2] or "") if found else None


def _unnumbered(text: str) -> str:
    return re.sub(r" \d+", "", text)
