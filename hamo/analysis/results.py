"""A study's results in memory, as read from the store."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from hamo.core.keys import fingerprint
from hamo.core.records import Episode, ScoringRule, Served
from hamo.steps.recorded import Report
from hamo.steps.settings import Settings

BRIEF = 60  # characters of a value in an arm's name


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

    @property
    def episodes(self) -> Iterator[Episode]:
        return (episode for repeat in self.repeats for episode in repeat)

    def score(self, rule: ScoringRule) -> float:
        return fmean(episode.scores.under(rule) for episode in self.episodes)


@dataclass(frozen=True)
class Failure:
    message: str
    traceback: str | None = None


@dataclass
class TrialResult:
    """An evaluation is whole or absent. Without a failure, none is absent."""

    arm: Arm
    seed: int
    evaluations: list[Evaluation] = field(default_factory=list)
    notes: dict[int, dict[str, Any]] = field(default_factory=dict)
    ceilings: dict[str, float] = field(default_factory=dict)
    failure: Failure | None = None
    recordings: dict[str, Report] = field(default_factory=dict)  # by domain


@dataclass(frozen=True)
class Results:
    name: str
    arms: Sequence[Arm]
    reference: str
    seeds: Sequence[int]
    served: Mapping[str, Served]  # by arm
    trials: Sequence[TrialResult]
    provenance: Mapping[str, Any]

    @property
    def complete(self) -> bool:
        return not any(trial.failure for trial in self.trials)

    def resolved(self, arm: Arm) -> dict[str, Any]:
        """An arm's settings, with what `auto` and the model's limit came to."""
        served = self.served[arm.name]
        chosen = {"engine": served.engine, "precision": served.backbone.precision, "context": served.context}
        return asdict(arm.settings) | chosen

    @property
    def remarks(self) -> list[str]:
        """What the environments have to say about their tasks, each sentence once."""
        sections = dict.fromkeys(arm.settings.domain(name) for arm in self.arms for name in arm.settings.stream)
        return list(dict.fromkeys(remark for section in sections for remark in section.remarks()))

    def by_arm(self) -> dict[str, list[TrialResult]]:
        grouped: dict[str, list[TrialResult]] = {arm.name: [] for arm in self.arms}
        for trial in self.trials:
            grouped[trial.arm.name].append(trial)
        return grouped


def show(value: Any, brief: bool = False) -> str:
    """A setting's value as text. If `brief`, a long text is cut and told apart by a hash."""
    if isinstance(value, tuple):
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
