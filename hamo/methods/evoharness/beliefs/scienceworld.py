"""Belief in ScienceWorld: rooms, inventory, where things are, devices' states, measurements and the focus."""

import re

from hamo.core.records import Opening
from hamo.methods.clipping import clip_line
from hamo.methods.evoharness.beliefs.belief import HELD, Aim, Places
from hamo.methods.evoharness.texts import plain

_ROOM = re.compile(r"(?:this (?:room|outside location) is called|you (?:move|teleport) to) the ([^.]+)\.")
_MOVED = re.compile(r"you move the (.+?) to the ([^.]+)\.")
_FOCUSED = re.compile(r"you focus on the ([^.]+)\.")
_SWITCHED = re.compile(r"the (.+?) is (?:now|already) (activated|deactivated|open|closed)\.")
_MEASURED = re.compile(r"measures a temperature of (-?\d+ degrees celsius)")
_USED_ON = re.compile(r"use .+? on (.+?)(?: in .+)?")
_THING = re.compile(r"(?:(?:containing )?(?:a substance called|an?) |containing )(.+?)(?: in the .+ stage.*)?")
_STATE = re.compile(r"which is (?:turned )?(on|off|activated|deactivated)|the .+ door is (open|closed)")
_STATES = {"activated": "on", "deactivated": "off"}
_ACHIEVING = re.compile(r"(pick up|move|pour|mix|activate|use) (.+?)(?: (?:in|into|on|to|containing) .+)?")


class Laboratory(Places):
    tracks = "the room where you saw a thing, its state and its last measurement, or else the rooms you have visited"
    relations = 200  # one room can show 40 things

    def __init__(self, opening: Opening) -> None:
        super().__init__(opening)
        self._focus = ""
        self.observe("look around", opening.observation)

    def observe(self, action: str, observation: str) -> None:
        observation = observation.casefold()  # as actions and queries are
        if room := _ROOM.match(observation):
            self.arrive(room[1])
            self._list(observation.partition("you also see:")[0], self.here)
        elif observation.startswith("in your inventory"):
            self._list(observation, HELD)
        elif inside := re.match(r"inside the (.+?) is:", observation):
            self._list(observation, HELD if self.locations.get(inside[1]) == HELD else self.here)
        elif moved := _MOVED.search(observation):
            self._handle(moved[1])
            self.locate(moved[1], moved[2] if moved[2] in (HELD, self.here) else f"{moved[2]} in {self.here}")
        elif focused := _FOCUSED.match(observation):
            self._handle(focused[1])
            self._focus = focused[1]
        elif switched := _SWITCHED.match(observation):
            self._state(switched[1], switched[2])
        elif (measured := _MEASURED.search(observation)) and (used := _USED_ON.fullmatch(plain(action))):
            self.flag(clip_line(used[1], 60), "temperature", f"measured at {measured[1]}")

    def aim(self, action: str) -> Aim | None:
        """What is focused on, and where a thing is moved, is often the task's answer."""
        if plain(action).startswith("focus on "):
            return Aim("find what to focus on")
        if plain(action).startswith("connect "):
            return Aim("connect the circuit")
        found = _ACHIEVING.fullmatch(plain(action))
        return Aim(f"{found[1]} {found[2]}", found[2] if found[1] == "pick up" else "") if found else None

    def _position(self) -> str:
        return super()._position() + (self._focus and f" Your focus is on {self._focus}.")

    def _handle(self, thing: str) -> None:
        if self.first_handling(thing) and self.locations.get(thing) != HELD:
            self.found.append((thing, self.here))

    def _list(self, description: str, place: str) -> None:
        """A state describes the thing named just before it. A thing that is held hides its namesakes in the room."""
        thing = ""
        for phrase in map(str.strip, re.split(r"[\n,.:()]", description)):
            if (named := _THING.fullmatch(phrase)) and named[1] not in ("air", "nothing"):
                thing = named[1]
                if self.locations.get(thing) != HELD:
                    self.locate(thing, place)
            elif thing and (state := _STATE.fullmatch(phrase)):
                self._state(thing, state[1] or state[2])

    def _state(self, thing: str, state: str) -> None:
        if thing != "door":  # the simulator does not say which
            self.flag(thing, "door" if state in ("open", "closed") else "power", _STATES.get(state, state))
