"""Experience: the bank of skills, mistakes and search priors that lasts a whole run, and lexical recall from it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from hamo.core.keys import UNKEYED
from hamo.methods.evoharness.texts import words

GENERAL, MISTAKES = "general", "mistakes"
PLACES = 5  # that a search prior shows

_LOCATION = words("where find locate location search place room")
_HOW_TO = words("how skill strategy step plan procedure tip")
_WARNING = words("avoid mistake warning careful wrong fail failed error stuck")


@dataclass(frozen=True)
class Lesson:
    """A skill's title, principle and trigger, or a mistake's description, remedy and cause.

    `category` is `GENERAL`, `MISTAKES` or a task type. Recall ignores `uses`, so they change no episode.
    """

    id: str
    category: str
    title: str
    advice: str
    occasion: str
    uses: int = field(default=0, metadata=UNKEYED)

    def __str__(self) -> str:
        if self.category == MISTAKES:
            return f"{self.title} (cause: {self.occasion}) Remedy: {self.advice}"
        return f"{self.title} (when: {self.occasion}) {self.advice}"


@dataclass(frozen=True)
class Prior:
    """How often a thing was found in each place, the commonest first."""

    environment: str
    thing: str
    places: tuple[tuple[str, int], ...]

    def __str__(self) -> str:
        return f"{self.thing}: {', '.join(place for place, _ in self.places[:PLACES])}"


@dataclass(frozen=True)
class Bank:
    """`issued` counts the ids given out, so that none comes twice."""

    lessons: tuple[Lesson, ...] = ()
    priors: tuple[Prior, ...] = ()
    issued: int = field(default=0, metadata=UNKEYED)

    def about(self, environment: str, kind: str) -> Bank:
        """The part that a task of that type can recall."""
        categories = (GENERAL, MISTAKES, task_type(environment, kind))
        lessons = tuple(lesson for lesson in self.lessons if lesson.category in categories)
        return Bank(lessons, tuple(prior for prior in self.priors if prior.environment == environment))

    def used(self, ids: Iterable[str]) -> Bank:
        counts = Counter(ids)
        return replace(self, lessons=tuple(replace(each, uses=each.uses + counts[each.id]) for each in self.lessons))

    def with_priors(self, environment: str, found: Iterable[tuple[str, str]]) -> Bank:
        priors = {(prior.environment, prior.thing): prior for prior in self.priors}
        for (thing, place), count in Counter(found).items():
            known = priors.get((environment, thing))
            places = Counter(dict(known.places if known else ())) + Counter({place: count})
            ranked = sorted(places.items(), key=lambda each: (-each[1], each[0]))
            priors[environment, thing] = Prior(environment, thing, tuple(ranked))
        return replace(self, priors=tuple(priors[key] for key in sorted(priors)))

    def described(self) -> dict[str, str]:
        """For the report."""
        parts: dict[str, list[str]] = {}
        for lesson in sorted(self.lessons, key=lambda lesson: lesson.category):
            part = MISTAKES if lesson.category == MISTAKES else f"skills: {lesson.category}"
            parts.setdefault(part, []).append(f"{lesson.id}, used {lesson.uses}x: {lesson}")
        for prior in self.priors:
            parts.setdefault(f"search priors: {prior.environment}", []).append(str(prior))
        return {part: "\n".join(lines) for part, lines in parts.items()}


@dataclass(frozen=True)
class Recalled:
    lessons: tuple[Lesson, ...]
    priors: tuple[Prior, ...]


def task_type(environment: str, kind: str) -> str:
    return f"{environment}/{kind}"


def recall(bank: Bank, query: str, kind: str, k: int) -> Recalled:
    """From the bank `about` a task. The query's cue words choose the sections."""
    asked = words(query)
    how_to, warning = bool(asked & _HOW_TO), bool(asked & _WARNING)
    sections = ranked_lessons(bank, query, kind, k)
    wanted = (how_to, how_to or warning, how_to or warning)
    lessons = tuple(lesson for section, want in zip(sections, wanted, strict=True) if want for lesson in section)
    return Recalled(lessons, ranked_priors(bank, query, kind, k) if asked & _LOCATION or not any(wanted) else ())


def ranked_lessons(bank: Bank, query: str, kind: str, k: int) -> list[list[Lesson]]:
    """The task type's skills, the general ones and the mistakes. Among equals the newest comes first."""
    wanted = words(f"{query} {kind}")
    ranked = sorted(bank.lessons, key=lambda lesson: len(wanted & words(str(lesson))))[::-1]
    own = [lesson for lesson in ranked if lesson.category not in (GENERAL, MISTAKES)]
    return [own[:k], *([each for each in ranked if each.category == shared][:k] for shared in (GENERAL, MISTAKES))]


def ranked_priors(bank: Bank, query: str, kind: str, k: int) -> tuple[Prior, ...]:
    """Only those of things that share a word with the query or the task type."""
    wanted = words(f"{query} {kind}")
    matching = [prior for prior in bank.priors if wanted & words(prior.thing)]
    return tuple(sorted(matching, key=lambda prior: (-len(wanted & words(prior.thing)), len(prior.thing)))[:k])


def listed(heading: str, entries: Sequence[object]) -> str:
    """Empty without entries."""
    return "\n".join([heading, *(f"- {entry}" for entry in entries)]) if entries else ""
