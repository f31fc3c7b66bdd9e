"""One trial's results in memory, as read from the store."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from hamo.core.keys import fingerprint
from hamo.core.records import Episode, Opening, ScoringRule
from hamo.steps.recorded import Report
from hamo.steps.settings import Settings

BRIEF = 60  # characters of a value in an arm's name
OWN_AGENT = ("hcl", "evoharness", "memoharness")  # the methods that do not play with the chat agent


@dataclass(frozen=True)
class Arm:
    """`varied` has this arm's value of every setting in which the study's arms may differ."""

    name: str
    settings: Settings
    varied: Mapping[str, Any]


@dataclass(frozen=True)
class Evaluation:
    """One domain after one stage. `trained` names what that stage taught; stage 0 taught nothing."""

    stage: int
    trained: str
    domain: str
    repeats: Sequence[Sequence[Episode]]
    openings: Sequence[Opening]
    experience: Sequence[str]  # what each task's agent was shown of its memory
    loss: float | None = None  # nats per token of the expert's actions

    @property
    def episodes(self) -> Iterator[Episode]:
        return (episode for repeat in self.repeats for episode in repeat)

    def score(self, rule: ScoringRule) -> float:
        return fmean(episode.scores.under(rule) for episode in self.episodes)


@dataclass(frozen=True)
class Failure:
    message: str
    traceback: str | None = None


INTERRUPTED = Failure("Interrupted.")  # why a trial is incomplete, though nothing went wrong


@dataclass(frozen=True)
class Spending:
    """What a complete trial's final score cost. Earlier tests only measure, and a changing agent needs more of them."""

    learning: dict[str, int]
    final_test: dict[str, int]


@dataclass
class TrialResult:
    """An evaluation is whole or absent. If the trial is `complete`, none is absent."""

    arm: Arm
    seed: int
    evaluations: list[Evaluation] = field(default_factory=list)
    notes: dict[int, dict[str, Any]] = field(default_factory=dict)
    ceilings: dict[str, float] = field(default_factory=dict)
    failure: Failure | None = None
    recordings: dict[str, Report] = field(default_factory=dict)  # by domain
    learned: int = 0  # stages
    complete: bool = False
    spending: Spending | None = None


def noted_series(notes: Mapping[int, Mapping[str, Any]], topic: str, name: str) -> list[float]:
    """A list that each stage may have noted, through all stages."""
    return [value for _, noted in sorted(notes.items()) for value in noted.get(topic, {}).get(name, ())]


def training_losses(notes: Mapping[int, Mapping[str, Any]]) -> list[float]:
    return noted_series(notes, "training", "losses")


def show(value: Any, brief: bool = False) -> str:
    """A setting's value as text. If `brief`, a long text is cut and told apart by a hash."""
    if isinstance(value, tuple | list):
        text = ",".join(show(item) for item in value)
    elif isinstance(value, float):
        text = repr(value).removesuffix(".0")
    elif isinstance(value, bool) or value is None:
        text = {True: "true", False: "false", None: "null"}[value]
    else:
        text = str(value)
    if brief and (len(text) > BRIEF or "\n" in text):
        return f"{' '.join(text.split())[: BRIEF // 2]}~{fingerprint(text)[:6]}"
    return text
