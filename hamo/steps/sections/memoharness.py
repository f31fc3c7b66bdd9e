"""The `memoharness` section."""

from dataclasses import dataclass
from typing import Literal

from hamo.core.records import ScoringRule
from hamo.core.settings import setting

Dimension = Literal["context", "tools", "generation", "orchestration", "memory", "output"]


@dataclass(frozen=True)
class MemoHarnessSettings:
    rounds: int = setting(10, "Rounds of search in each stage. The first plays the harness at hand.", ge=1, le=100)
    cases: int = setting(32, "Training tasks that each of a stage's rounds plays.", ge=1, le=10_000)
    score: ScoringRule = setting("best", "Which of an episode's scores is its reward.")
    frozen: tuple[Dimension, ...] = setting((), "Dimensions that neither search nor adaptation may change.")
    evidence: int = setting(10, "The latest successes, and as many failures, shown in search.", ge=1, le=20)
    temperature: float = setting(0.2, "The controller's sampling temperature. The distiller's is 0.", ge=0, le=2)
    canary: int = setting(0, "Search cases on which a proposal is tried before it gets a round. 0 is off.", ge=0)
    canary_tolerance: float = setting(0.02, "The mean reward that a proposal may lose on them.", ge=0, le=1)
    rank: Literal["reward", "successes"] = setting("reward", "What selects a harness. Tokens only break ties.")
    validation: int = setting(
        0, "Further training tasks, at most half of a stage's, to select on. With 0 it is the search cases.", ge=0
    )
    token_limit: int | None = setting(
        None, "Mean tokens per episode, cached ones included, above which a harness is not selected.", ge=1
    )
    patterns: Literal["distilled", "rules", "none"] = setting(
        "distilled", "Patterns are written by the distiller, grouped by diagnosis without a model, or not kept."
    )
    streak: int = setting(3, "Failures in a row that make a case persistent, and start a distillation.", ge=1)
    distil_every: int = setting(5, "New entries that start a distillation at the end of a round.", ge=1)
    adapt: bool = setting(True, "Let the controller tailor the selected harness to each test case.")
    successes: int = setting(5, "The nearest successes that it is shown for that.", ge=0, le=20)
    failures: int = setting(3, "The nearest failures that it is shown for that.", ge=0, le=20)
    similarity: Literal["cosine", "features"] = setting(
        "cosine", "What makes a case near: its embedding alone, or also its environment, task type and length."
    )
