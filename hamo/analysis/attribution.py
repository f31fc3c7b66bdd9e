"""Is it the cards or the weights? An arm's final gain, split by testing the same learner without each of them.

With neither it is the untrained model, so the fourth cell is the arm's own stage 0.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from hamo.analysis.archive import ArmRecord
from hamo.analysis.gathered import Gathered
from hamo.analysis.results import OWN_AGENT
from hamo.analysis.scores import Scores
from hamo.analysis.statistics import Estimate, Floats

# The arms that it takes, by their eval.cards and eval.adapter.
CELLS = {
    "both": ("retrieved", "trained"),
    "weights": ("none", "trained"),
    "memory": ("retrieved", "none"),
    "random card": ("random", "trained"),
    "other domain's card": ("other_domain", "trained"),
}
CONTROLS = ("random card", "other domain's card")
SWITCHES = ("eval.cards", "eval.adapter", "eval.loss", "eval.untaught")
TRAINING = ("method", "conditioning", "release", "anchors", "replay", "lora", "train")  # idle in `harness_only`


@dataclass(frozen=True)
class Attribution:
    """`metric` is `final` or `loss`, of one domain or the mean. `cells` names the arms that it comes from.

    Of the `parts`, memory, weights and interaction add up to the gain. A card's is what it adds to the weights.
    """

    arm: str
    metric: str
    cells: Mapping[str, str]
    parts: Mapping[str, Estimate]


def attributions(study: Gathered, scores: Scores) -> Iterator[Attribution]:
    """The reference's come first."""
    for name, cells in sorted(_cells(study), key=lambda found: found[0] != scores.reference):
        arm = scores.arms[name]
        for measure, matrix in arm.measures.items():
            starts = {measure: matrix[:, 0].mean(axis=1)}
            starts |= {f"{measure}:{domain}": matrix[:, 0, at] for at, domain in enumerate(arm.domains)}
            for metric, start in starts.items():
                ends = {cell: own[metric] for cell in cells if metric in (own := scores.arms[cells[cell]].metrics)}
                if "weights" in ends and len(ends) > 2 and (parts := _parts(ends, start))["gain"].n:
                    yield Attribution(name, metric, {cell: cells[cell] for cell in ends}, parts)


def _parts(ends: Mapping[str, Floats], start: Floats) -> dict[str, Estimate]:
    """All on the seeds that have every cell, so that their means add up too."""
    both, weights = ends["both"], ends["weights"]
    parts = {"gain": both - start, "weights": weights - start}
    if (memory := ends.get("memory")) is not None:
        parts |= {"memory": memory - start, "interaction": both - weights - memory + start}
    whole = ~np.isnan(list(parts.values())).any(axis=0)
    parts["retrieved card"] = both - weights
    parts |= {control: ends[control] - weights for control in CONTROLS if control in ends}
    return {name: Estimate.of(values[whole]) for name, values in parts.items()}


def _cells(study: Gathered) -> Iterator[tuple[str, dict[str, str]]]:
    """Each learner with cards and an adapter, and the arms that differ from it in the test alone."""
    learners: dict[object, dict[str, str]] = {}
    memories: dict[object, str] = {}
    for name, arm in study.arms.items():
        test = arm.essentials["eval.cards"], arm.essentials["eval.adapter"]
        if arm.settings["method"] == "harness_only" and test[0] == "retrieved":
            memories.setdefault(_memory(arm), name)
        for cell in (cell for cell in CELLS if CELLS[cell] == test):
            learners.setdefault(_besides(arm, SWITCHES), {}).setdefault(cell, name)
    for cells in learners.values():
        if (both := cells.get("both")) and _has_cards_and_weights(study, arm := study.arms[both]):
            if arm.settings["method"] == "hamo" and not arm.settings["release"] and _memory(arm) in memories:
                cells.setdefault("memory", memories[_memory(arm)])
            yield both, cells


def _has_cards_and_weights(study: Gathered, arm: ArmRecord) -> bool:
    """A method with its own agent keeps some of its harness without cards."""
    notes = (notes for trial in study.trials[arm.name] for notes in trial.notes.values())
    trained = any("training" in each or "reinforcement" in each for each in notes)
    return trained and arm.name in study.with_cards and arm.settings["method"] not in OWN_AGENT


def _besides(arm: ArmRecord, idle: tuple[str, ...]) -> frozenset[tuple[str, str]]:
    """`idle` names settings or whole sections."""
    return frozenset((k, v) for k, v in arm.essentials.items() if k not in idle and k.partition(".")[0] not in idle)


def _memory(arm: ArmRecord) -> object:
    """All that decides the cards and the test. A cap ranks cards as anchors are ranked."""
    return _besides(arm, SWITCHES + TRAINING), arm.dotted.get("memory.cap") and arm.dotted["anchors.neighbours"]
