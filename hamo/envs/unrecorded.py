"""For simulators whose experts are their own."""

from hamo.core.errors import UnknownTask
from hamo.core.records import Match, Recording


class Unrecorded:
    def identify(self, recording: Recording) -> Match:
        raise UnknownTask("this environment takes no recordings")

    def translate(self, action: str, answer: str | None = None) -> str:
        return action

    def agrees(self, recorded: str, replayed: str) -> bool:
        return recorded == replayed
