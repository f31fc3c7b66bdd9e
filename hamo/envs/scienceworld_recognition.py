"""Finds the variation that a recording plays.

Many variations share a task text, so text only confirms what a record's id says. Without an id that holds,
the recorded observations must single one variation out.
"""

import difflib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

from hamo.core.errors import UnknownTask
from hamo.core.records import Opening, Outcome, Recording
from hamo.envs.scienceworld_lists import Variation, current_name

Words = tuple[str, ...]

# ETO numbers the task types in the alphabetical order of their old names.
ETO_ORDER = (
    *("boil", "change-the-state-of-matter-of", "freeze", "melt"),
    *("measure-melting-point-known-substance", "measure-melting-point-unknown-substance", "use-thermometer"),
    *("power-component", "power-component-renewable-vs-nonrenewable-energy"),
    *("test-conductivity", "test-conductivity-of-unknown-substances"),
    *("find-animal", "find-living-thing", "find-non-living-thing", "find-plant", "grow-fruit", "grow-plant"),
    *("chemistry-mix", "chemistry-mix-paint-secondary-color", "chemistry-mix-paint-tertiary-color"),
    *("lifespan-longest-lived", "lifespan-longest-lived-then-shortest-lived", "lifespan-shortest-lived"),
    *("identify-life-stages-1", "identify-life-stages-2", "inclined-plane-determine-angle"),
    *("inclined-plane-friction-named-surfaces", "inclined-plane-friction-unnamed-surfaces"),
    *("mendelian-genetics-known-plant", "mendelian-genetics-unknown-plant"),
)
# `sciworld_N` counts variations through the task types. AgentTraj and AgentGym's server skip different ones.
SKIPPED = (
    ("measure-melting-point-unknown",),
    ("measure-melting-point-unknown", "grow"),
    ("grow", "inclined", "mendelian"),
    (),
)
TO_VERB = len(("your", "task", "is", "to", "boil"))
SIMILAR = 0.85  # of a task text whose wording has drifted between releases

_RESPELLED = re.compile(r"\b(green) (house)\b|\b(bath) (tub)\b", re.IGNORECASE)
_GOAL = re.compile(r"your task is to.*?(?=this (?:room|outside location) is called|$)", re.IGNORECASE | re.MULTILINE)
_ROOM = re.compile(r"this (?:room|outside location) is called[^.]*", re.IGNORECASE)
_PAIR = re.compile(r"\(([^(),]+), ([^(),]+)\)")


def respell(text: str) -> str:
    """With the names that older releases wrote as two words in one."""
    return _RESPELLED.sub(lambda found: "".join(found.groups("")), text)


def same_words(recorded: str, replayed: str) -> bool:
    """The stock simulator lists a room's objects in an order that changes from run to run."""
    return sorted(_words(recorded)) == sorted(_words(replayed))


def _words(text: str) -> Words:
    return tuple(re.findall(r"-?\d+(?:\.\d+)?|\w+", respell(text).lower().replace("degrees celsius", "degrees")))


def _goal(text: str) -> Words:
    """The last task text. The two inclined planes are named in a random order."""
    stated = _GOAL.findall(text) or [""]
    return _words(_PAIR.sub(lambda pair: " ".join(sorted(pair.groups())), stated[-1]))


def _room(text: str) -> Words:
    return _words(found[0]) if (found := _ROOM.search(text)) else ()


class Recogniser:
    """`counts` gives each task type's number of variations, with the types in the simulator's order."""

    def __init__(
        self,
        counts: Mapping[str, int],
        describe: Callable[[Variation], str],
        reset: Callable[[Variation], Opening],
        step: Callable[[str], Outcome],
    ) -> None:
        self._counts, self._reset, self._step = counts, reset, step
        self._variations = [(kind, number) for kind, count in counts.items() for number in range(count)]
        self._counted = [[v for v in self._variations if not v[0].startswith(skipped)] for skipped in SKIPPED]
        self._goal = cache(lambda variation: _goal(describe(variation)))
        self._view = cache(lambda variation: reset(variation).observation)

    def find(self, recording: Recording) -> Variation:
        stated, room = _goal(recording.opening), _room(recording.opening)
        named, counted = self._named(dict(recording.labels)), list(self._by_count(recording))
        if not stated and not named:
            raise UnknownTask("no id names its variation, and its first turn has no `Your task is to`")
        claims = {variation for variation in (*named, *counted) if not stated or self._goal(variation) == stated}
        if not claims and not self._alike(stated):
            claims = {variation for variation in (*named, *counted) if self._drifted(stated, variation)}
        claims = {variation for variation in claims if not room or _room(self._view(variation)) == room}
        # A count may be a mere row number, so it holds only if the first view or the observations bear it out.
        if len(claims) == 1 and ((claim := min(claims)) in named or self._opens_alike(claim, recording)):
            return claim
        if claims and len(fitting := self._fitting(sorted(claims), recording)) == 1:
            return fitting[0]
        if not (alike := self._alike(stated)):
            raise UnknownTask(f"no variation has its task text, {' '.join(stated)[:120]!r}")
        room = room or (_room(first.observation or "") if (first := recording.turns[0]).action == "look around" else ())
        alike = [variation for variation in alike if not room or _room(self._view(variation)) == room]
        fitting = self._fitting(alike, recording)
        if not fitting:
            raise UnknownTask("its observations fit no variation that has its task text")
        if len(fitting) > 1:
            examples = " and ".join(f"{kind} {number}" for kind, number in fitting[:2])
            raise UnknownTask(f"it fits {len(fitting)} variations, such as {examples}; give it `task` and `variation`")
        return fitting[0]

    def _named(self, labels: Mapping[str, str]) -> list[Variation]:
        named = []
        for value in labels.values():
            if own := re.fullmatch(r"scienceworld/([\w-]+)/(\d{1,6})", value):
                named.append((own[1], int(own[2])))
        if (eto := re.fullmatch(r"(\d{1,2})_(\d{1,6})", labels.get("id", ""))) and int(eto[1]) < len(ETO_ORDER):
            named.append((ETO_ORDER[int(eto[1])], int(eto[2])))
        for key, value in labels.items():
            if key.startswith("variation") and re.fullmatch(r"\d{1,6}", value):
                named += [(current_name(name), int(value)) for name in labels.values()]
        return [variation for variation in named if variation[1] < self._counts.get(variation[0], 0)]

    def _by_count(self, recording: Recording) -> Iterator[Variation]:
        for _, value in recording.labels:
            if count := re.fullmatch(r"sciworld_(\d{1,6})", value):
                yield from (order[int(count[1])] for order in self._counted if int(count[1]) < len(order))

    def _drifted(self, stated: Words, variation: Variation) -> bool:
        """Whether the variation's text is close to the stated one, and no other of its type is closer."""

        def likeness(goal: Words) -> float:
            return difflib.SequenceMatcher(None, stated, goal, autojunk=False).ratio()

        own, kind = self._goal(variation), variation[0]
        if len(stated) > 2 * len(own) or likeness(own) < SIMILAR:
            return False
        return likeness(own) >= max(map(likeness, {self._goal((kind, n)) for n in range(self._counts[kind])}))

    def _alike(self, stated: Words) -> list[Variation]:
        """The variations with this text. All of a type share their first verb, which spares reading most texts."""
        kinds = {kind for kind in self._counts if self._goal((kind, 0))[:TO_VERB] == stated[:TO_VERB]}
        return [v for v in self._variations if v[0] in kinds and self._goal(v) == stated]

    def _fitting(self, candidates: Sequence[Variation], recording: Recording) -> list[Variation]:
        """Those that reproduce half of the observations, unless another reproduces the same ones and more."""
        found = {variation: self._reproduced(variation, recording) for variation in candidates}
        needed = sum(turn.observation is not None for turn in recording.turns) / 2
        return [v for v, own in found.items() if len(own) >= needed and not any(own < o for o in found.values())]

    def _opens_alike(self, variation: Variation, recording: Recording) -> bool:
        shown = _ROOM.search(recording.opening)
        return shown is not None and same_words(recording.opening[shown.start() :], self._view(variation))

    def _reproduced(self, variation: Variation, recording: Recording) -> set[int]:
        matched = {-1} if self._opens_alike(variation, recording) else set()
        self._reset(variation)
        for index, turn in enumerate(recording.turns):
            outcome = self._step(respell(turn.action))
            if turn.observation is not None and same_words(turn.observation, outcome.observation):
                matched.add(index)
            if outcome.ending:
                break
        return matched
