"""The shapes of all replies in JSON. Each is bounded, so that constrained decoding ends."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from hamo.methods.hcl.prompts import LONGEST

FILLED = Field(min_length=1)  # where an empty value would void the whole reply

Id = Annotated[str, Field(max_length=40)]
Line = Annotated[str, Field(max_length=120)]
Sentence = Annotated[str, Field(max_length=300)]
Ids = Annotated[tuple[Id, ...], Field(max_length=3)]
Cited = Annotated[tuple[Annotated[Id, FILLED], ...], Field(max_length=3)]
Numbers = Annotated[tuple[Annotated[int, Field(ge=1, le=999)], ...], Field(max_length=50)]


@dataclass(frozen=True)
class Analysis:
    goal: Sentence
    evidence: Sentence
    constraints: Annotated[tuple[Line, ...], Field(max_length=4)]


@dataclass(frozen=True)
class Selection:
    memories: Ids
    skills: Ids


@dataclass(frozen=True)
class Workflow:
    steps: Annotated[tuple[Line, ...], Field(max_length=6)]


@dataclass(frozen=True)
class Progress:
    done: Annotated[int, Field(ge=0, le=6)]


@dataclass(frozen=True)
class Notes:
    do: Annotated[str, Field(max_length=600)]
    avoid: Annotated[str, Field(max_length=600)]


@dataclass(frozen=True)
class GeneralSkill:
    text: Sentence
    sources: Annotated[Numbers, Field(max_length=6)]


@dataclass(frozen=True)
class GeneralSkills:
    skills: Annotated[tuple[GeneralSkill, ...], Field(max_length=6)]


@dataclass(frozen=True)
class Picks:
    episodes: Annotated[Numbers, FILLED]


@dataclass(frozen=True)
class Rewrite:
    template: Annotated[str, Field(max_length=LONGEST)]


@dataclass(frozen=True)
class SkillEdit:
    id: Annotated[Id, FILLED]
    text: Annotated[Sentence, FILLED]
    needs: Cited
    evidence: Cited


@dataclass(frozen=True)
class Draft:
    title: Line
    steps: Annotated[tuple[Annotated[Line, FILLED], ...], Field(min_length=1, max_length=6)]
    applies: Line
    limits: Line
    replaces: Id | None
    skills: Annotated[tuple[SkillEdit, ...], Field(max_length=3)]


@dataclass(frozen=True)
class Verdict:
    reason: Sentence
    broken: Numbers
    decision: Literal["commit", "merge", "reject"]
