"""The edits that a consolidation may propose, and the guards that each must pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from hamo.methods.evoharness.experience import GENERAL, MISTAKES, Bank, Lesson, task_type
from hamo.methods.evoharness.texts import plain
from hamo.steps.journal import Journal

PROTECTED = 3  # uses from which an entry cannot be deleted
PRIORS = 2000  # pairs of a thing and a place, at which an environment takes no more from the distiller

Id = Annotated[str, Field(max_length=8)]
Name = Annotated[str, Field(max_length=40)]
Short = Annotated[str, Field(max_length=100)]
Long = Annotated[str, Field(max_length=300)]


@dataclass(frozen=True)
class Skill:
    replaces: Annotated[tuple[Id, ...], Field(max_length=3)]
    general: bool
    title: Short
    principle: Long
    trigger: Short


@dataclass(frozen=True)
class Mistake:
    replaces: Annotated[tuple[Id, ...], Field(max_length=1)]
    description: Short
    cause: Short
    remedy: Short


@dataclass(frozen=True)
class Sighting:
    object: Name
    place: Name


@dataclass(frozen=True)
class Edits:
    skills: Annotated[tuple[Skill, ...], Field(max_length=3)]
    mistakes: Annotated[tuple[Mistake, ...], Field(max_length=2)]
    delete: Annotated[tuple[Id, ...], Field(max_length=3)]
    priors: Annotated[tuple[Sighting, ...], Field(max_length=3)]


class Editor:
    """Edits the part of a bank that is about one task type. A refused edit changes nothing."""

    def __init__(self, bank: Bank, environment: str, kind: str, capacity: int, journal: Journal) -> None:
        self.bank = bank
        self._environment, self._kind, self._capacity, self._journal = environment, kind, capacity, journal

    def apply(self, edits: Edits) -> Bank:
        """Deletions come first, since they make room."""
        own = task_type(self._environment, self._kind)
        for id in _named(edits.delete):
            self._delete(id)
        for skill in edits.skills:
            category = GENERAL if skill.general else own
            self._write(_lesson(category, skill.title, skill.principle, skill.trigger), skill.replaces)
        for mistake in edits.mistakes:
            self._write(_lesson(MISTAKES, mistake.description, mistake.remedy, mistake.cause), mistake.replaces)
        for sighting in edits.priors:
            self._sight(plain(sighting.object), plain(sighting.place))
        return self.bank

    @property
    def _visible(self) -> dict[str, Lesson]:
        return {lesson.id: lesson for lesson in self.bank.about(self._environment, self._kind).lessons}

    def _delete(self, id: str) -> None:
        if not (lesson := self._visible.get(id)):
            self._journal.decided("skills", f"Delete {id}", False, "unknown id")
            return
        kept = lesson.uses < PROTECTED
        reason = "deleted" if kept else f"protected by its uses: {lesson.uses}"
        self._journal.decided(_part(lesson), f"Delete {id}: {lesson.title}", kept, reason)
        if kept:
            self.bank = replace(self.bank, lessons=tuple(each for each in self.bank.lessons if each.id != id))

    def _write(self, lesson: Lesson, replaces: Sequence[str]) -> None:
        """An addition, an update or a merge, by how many it replaces. A merge is general if any of those is."""
        ids = _named(replaces)
        peers = {id: each for id, each in self._visible.items() if _part(each) == _part(lesson)}
        proposal = f"{'Replace ' + ', '.join(ids) + ' by' if ids else 'Add to ' + lesson.category}: {lesson}"
        if refusal := self._refusal(lesson, ids, peers):
            self._journal.decided(_part(lesson), proposal, False, refusal)
            return
        bank, old = self.bank, sorted((peers[id] for id in ids), key=lambda each: each.category != GENERAL)
        if old:
            lesson = replace(lesson, id=old[0].id, category=old[0].category, uses=sum(each.uses for each in old))
        else:
            bank = replace(bank, issued=bank.issued + 1)
            lesson = replace(lesson, id=f"{_part(lesson)[0]}{bank.issued}")
        self.bank = replace(bank, lessons=(*(each for each in bank.lessons if each.id not in ids), lesson))
        self._journal.decided(_part(lesson), proposal, True, ("added", "updated", "merged")[min(len(ids), 2)])

    def _refusal(self, lesson: Lesson, ids: Sequence[str], peers: dict[str, Lesson]) -> str | None:
        if unknown := [id for id in ids if id not in peers]:
            return f"unknown id: {', '.join(unknown)}"
        if not (lesson.title and lesson.advice):
            return "empty"
        if any(plain(peer.title) == plain(lesson.title) for peer in peers.values() if peer.id not in ids):
            return "duplicate title"
        if not ids and sum(peer.category == lesson.category for peer in peers.values()) >= self._capacity:
            return f"category full: {lesson.category}"
        return None

    def _sight(self, thing: str, place: str) -> None:
        priors = self.bank.about(self._environment, self._kind).priors
        known = {(prior.thing, each) for prior in priors for each, _ in prior.places}
        refusals = {
            "empty": not (thing and place),
            "already known": (thing, place) in known,
            "category full": len(known) >= PRIORS,
        }
        reason = next((refusal for refusal, applies in refusals.items() if applies), None)
        self._journal.decided("search priors", f"Add {thing}: {place}", not reason, reason or "added")
        if not reason:
            self.bank = self.bank.with_priors(self._environment, [(thing, place)])


def _named(ids: Sequence[str]) -> list[str]:
    """Models write an empty id for none."""
    return list(dict.fromkeys(id.strip() for id in ids if id.strip()))


def _lesson(category: str, *texts: str) -> Lesson:
    title, advice, occasion = (" ".join(text.split()) for text in texts)
    return Lesson("", category, title, advice, occasion)


def _part(lesson: Lesson) -> str:
    return MISTAKES if lesson.category == MISTAKES else "skills"
