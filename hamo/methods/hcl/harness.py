"""What HCL learns."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from hamo.core.records import Task
from hamo.methods.clipping import clip
from hamo.methods.hcl.prompts import SLOTS, Prompts
from hamo.methods.hcl.words import overlap, words
from hamo.steps.sections.hcl import HclSettings

Result = Literal["malformed", "failure", "success"]
LISTED = 20  # memories or skills in a stage's journal


@dataclass(frozen=True)
class Entry:
    """A memory. A raw one is the record of an episode of `task`, and its sort is the result."""

    id: str
    sort: Result | Literal["do", "avoid", "strategy", "lesson"]
    text: str
    stage: int = 0
    kinds: tuple[str, ...] = ()
    task: str = ""
    validations: int = 0
    evidence: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.id} ({self.sort}): {self.text}"


@dataclass(frozen=True)
class Skill:
    """`wins` and `losses` name episodes. One that is `trusted` was given, or has passed the replay gate."""

    id: str
    text: str
    needs: tuple[str, ...] = ()
    wins: tuple[str, ...] = ()
    losses: tuple[str, ...] = ()
    trusted: bool = False

    @property
    def status(self) -> Literal["hypothesized", "provisional", "validated"]:
        wins = len(self.wins)
        if self.trusted or (wins >= 3 and wins >= 0.67 * (wins + len(self.losses))):
            return "validated"
        return "provisional" if wins >= 2 else "hypothesized"

    def __str__(self) -> str:
        return f"{self.id} ({self.status}): {self.text}" + (f" It uses {', '.join(self.needs)}." if self.needs else "")


@dataclass(frozen=True)
class Harness:
    """All that an agent is made from."""

    prompts: Prompts
    memories: tuple[Entry, ...]
    skills: tuple[Skill, ...]

    @classmethod
    def starting(cls, settings: HclSettings) -> Harness:
        return cls(
            Prompts(**{name: getattr(settings, name) for name in SLOTS}),
            tuple(Entry(f"given{n}", "strategy", text) for n, text in enumerate(settings.notes, 1)),
            tuple(Skill(f"skill{n}", text, trusted=True) for n, text in enumerate(settings.skills, 1)),
        )

    def in_words(self) -> dict[str, str]:
        raw, abstract = ([entry for entry in self.memories if bool(entry.task) is wanted] for wanted in (True, False))
        return {
            **{title(name): getattr(self.prompts, name) for name in SLOTS},
            "memory: raw": _latest(list(map(str, raw))),
            "memory: abstract": _latest(list(map(str, abstract))),
            "capability": _latest(list(map(str, self.skills))),
        }


@dataclass(frozen=True)
class Anchor:
    """A training task that later changes must not break. No agent is shown one."""

    stage: int
    domain: str
    task: Task
    goal: str
    relies: tuple[str, ...] = ()


@dataclass(frozen=True)
class HclState:
    """`version` counts the commits. `evidence` is memory that learning reads and no agent retrieves."""

    harness: Harness
    version: int = 0
    anchors: tuple[Anchor, ...] = ()
    evidence: tuple[Entry, ...] = ()


def title(prompt: str) -> str:
    """A prompt's name in the journal."""
    return prompt if SLOTS[prompt].part == prompt else f"{SLOTS[prompt].part}: {prompt}"


def nearest_memories(memories: Iterable[Entry], query: str, kind: str, most: int) -> list[Entry]:
    bag = words(query)

    def rank(entry: Entry) -> float:
        return overlap(bag, words(entry.text)) + (kind in entry.kinds) + 0.01 * min(entry.validations, 10)

    return sorted(memories, key=rank, reverse=True)[:most]


def nearest_skills(skills: Iterable[Skill], query: str, most: int) -> list[Skill]:
    bag = words(query)
    return sorted(skills, key=lambda skill: overlap(bag, words(skill.text)), reverse=True)[:most]


def listing(items: Iterable[object], each: int | None = None) -> str:
    """Whole, unless `each` limits their bytes."""
    return "\n".join(f"- {clip(str(item), each) if each else item}" for item in items) or "(none)"


def _latest(texts: list[str]) -> str:
    return "\n".join([*([f"({len(texts) - LISTED} older ones)"] if len(texts) > LISTED else []), *texts[-LISTED:]])
