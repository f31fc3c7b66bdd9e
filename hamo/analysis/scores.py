"""Scores by arm, seed, stage and domain, from a study or from another tool, and each seed's metrics."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hamo.analysis.claims import METRICS, NATS, OF_UNTAUGHT, unit_of
from hamo.analysis.statistics import Estimate, Floats

Seed = int | str

MEASURING = (
    *("eval.score", "eval.split", "eval.max_turns", "data.eval_per_task", "data.seed", "split", "protocol"),
    *("scienceworld.tasks", "scienceworld.splits", "scienceworld.simplifications"),
    *("alfworld.tasks", "alfworld.splits", "alfworld.test"),
    *("webshop.catalogue", "webshop.tasks", "webshop.goals", "webshop.splits", "webshop.price_seed"),
    "webshop.per_page",
    *("text.manifest", "text.tasks"),
)
MEASURING_LOSS = ("model", "backbone", "alfworld.expert")  # these decide the tokens that are scored


@dataclass(frozen=True, eq=False)
class ArmScores:
    """`matrix[seed, stage, domain]` is NaN where a score is missing. Its first stage is 0, the untrained model.

    All arms of an analysis have the same seeds. `trained[seed][stage]` names what a stage taught, where known.
    `loss` is the held-out loss in the matrix's shape, if the arm has any.
    """

    name: str
    stages: tuple[int, ...]
    domains: tuple[str, ...]
    matrix: Floats
    trained: Sequence[Sequence[str]]
    varied: Mapping[str, str] = field(default_factory=dict)
    loss: Floats | None = None

    @cached_property
    def metrics(self) -> dict[str, Floats]:
        """A value per seed, which is NaN if any score that it needs is missing."""
        metrics = {}
        for name, values in self.measures.items():
            metrics[name] = values[:, -1].mean(axis=1)
            if len(self.domains) > 1:
                metrics |= {f"{name}:{domain}": values[:, -1, at] for at, domain in enumerate(self.domains)}
        if len(self.stages) > 2:
            metrics["average"] = self.matrix[:, 1:].mean(axis=(1, 2))
        for seed, transfer in enumerate(self._transfers):
            for name, terms in transfer.items():
                metrics.setdefault(name, np.full(len(self.matrix), np.nan))[seed] = np.mean([*terms.values()])
        return {name: values for name, values in metrics.items() if name not in OF_UNTAUGHT or not self.taught_only}

    @cached_property
    def taught_only(self) -> bool:
        """Whether it has scores from stage 1, and yet none on the domains that were still to be taught."""
        ahead = np.array([[self.unseen(at, domain) for domain in self.domains] for at in range(len(self.stages))])[1:]
        scored = (self.matrix[:, 1:] >= 0).any(axis=0)
        return bool(ahead.any() and np.array_equal(scored, ~ahead))

    def behind(self, metric: str) -> set[str]:
        """The domains that a metric of transfer is a mean over, which depend on the order."""
        return {domain for transfer in self._transfers for domain in transfer.get(metric, ())}

    @property
    def measures(self) -> dict[str, Floats]:
        """The scores and any losses, each under the metric that is its mean after the last stage."""
        return {"final": self.matrix} | ({} if self.loss is None else {"loss": self.loss})

    @cached_property
    def final(self) -> Estimate:
        return Estimate.of(self.metrics["final"])

    @cached_property
    def orders(self) -> set[tuple[str, ...]]:
        """Those of the seeds whose stages all have a name. Only a table from elsewhere can have several."""
        spelled = {tuple(map(str.casefold, own[1:])): tuple(own[1:]) for own in self.trained if all(own[1:])}
        return set(spelled.values())

    @property
    def order(self) -> tuple[str, ...]:
        """Empty unless it is known and the same in all seeds."""
        return min(self.orders) if len(self.orders) == 1 else ()

    @property
    def scored_seeds(self) -> int:
        """How many seeds have any score."""
        return int((self.matrix >= 0).any(axis=(1, 2)).sum())

    def taught_at(self, seed: int, domain: str) -> list[int]:
        """The positions of the stages that teach a domain, whole or in numbered parts."""
        stage = re.compile(rf"{re.escape(domain)}(-\d+)?", re.IGNORECASE)
        others = {other.casefold() for other in self.domains} - {domain.casefold()}
        names = enumerate(self.trained[seed])
        return [at for at, name in names if at and stage.fullmatch(name) and name.casefold() not in others]

    def taught(self, position: int) -> str:
        """What a stage taught, in any seed."""
        return " / ".join(sorted({order[position] for order in self.trained} - {""})) if position else "untrained"

    def strays(self, seed: int) -> list[str]:
        """Stages that name no domain, while some domain seems untaught: one may be the other, spelt differently."""
        taught = [self.taught_at(seed, domain) for domain in self.domains]
        named = {0}.union(*taught)
        return [] if all(taught) else [name for at, name in enumerate(self.trained[seed]) if name and at not in named]

    def _known(self, seed: int) -> bool:
        """A stage of unknown content might have taught any domain."""
        return all(self.trained[seed][1:]) and not self.strays(seed)

    def unseen(self, position: int, domain: str) -> bool:
        """Whether no seed is known to have been taught the domain by then."""
        known = self._first_taught.get(domain)
        return known is not None and int(position) < known

    @cached_property
    def _first_taught(self) -> dict[str, int]:
        seeds = [seed for seed in range(len(self.matrix)) if self._known(seed)]
        never = len(self.stages)
        return {d: min([never, *(at for s in seeds for at in self.taught_at(s, d))]) for d in self.domains if seeds}

    @cached_property
    def _transfers(self) -> list[dict[str, dict[str, float]]]:
        return [self._transfer(seed) for seed in range(len(self.matrix))] if len(self.domains) > 1 else []

    def _transfer(self, seed: int) -> dict[str, dict[str, float]]:
        terms: dict[str, dict[str, float]] = defaultdict(dict)
        if not self._known(seed):
            return terms
        for at, (domain, curve) in enumerate(zip(self.domains, self.matrix[seed].T, strict=True)):
            if not (taught := self.taught_at(seed, domain)):
                continue
            terms["learning"][domain] = curve[taught[-1]]
            if taught[-1] < len(curve) - 1:
                terms["backward_transfer"][domain] = curve[-1] - curve[taught[-1]]
                terms["forgetting"][domain] = curve[taught[-1] : -1].max() - curve[-1]
                if self.loss is not None:
                    terms["loss_rise"][domain] = self.loss[seed, -1, at] - self.loss[seed, taught[-1], at]
            if taught[0] > 1:
                terms["forward_transfer"][domain] = curve[taught[0] - 1] - curve[0]
        return terms


def measured(values: Floats) -> Floats | None:
    return None if np.isnan(values).all() else values


@dataclass(frozen=True)
class Scores:
    """If they are `described`, arms differ in nothing but what they list as varied."""

    arms: Mapping[str, ArmScores]
    seeds: tuple[Seed, ...]
    reference: str
    described: bool = True

    @cached_property
    def metrics(self) -> list[str]:
        present = dict.fromkeys(name for arm in self.arms.values() for name in arm.metrics)
        return sorted(present, key=lambda name: list(METRICS).index(name.partition(":")[0]))

    def values(self, arm: str, metric: str) -> Floats | None:
        """None if the metric does not apply to the arm."""
        scores = self.arms[arm]
        name, _, domain = metric.partition(":")
        return scores.metrics.get(name if scores.domains == (domain,) else metric)

    def pair(self, metric: str, arm: str, reference: str) -> tuple[Floats, Floats] | None:
        """Both arms' values, unless they are means over different domains."""
        ours, theirs = self.values(arm, metric), self.values(reference, metric)
        alike = ":" in metric or set(self.arms[arm].domains) == set(self.arms[reference].domains)
        return (ours, theirs) if alike and ours is not None and theirs is not None else None

    def unlike(self, metric: str, arm: str, reference: str) -> tuple[str, ...]:
        """The settings by which the metric is measured differently in two arms."""
        ours, theirs = self.arms[arm], self.arms[reference]
        keys = MEASURING + MEASURING_LOSS * (unit_of(metric) == NATS)
        differing = (
            key for key in keys if ours.varied.get(key, "").casefold() != theirs.varied.get(key, "").casefold()
        )
        return (*differing, *["order"] * (ours.behind(metric) != theirs.behind(metric)))

    def along(self, setting: str) -> list[list[ArmScores]]:
        """The groups of arms that differ in this setting alone. An arm that repeats another counts once."""
        groups: dict[object, dict[str, ArmScores]] = {}
        for arm in self.arms.values() if self.described else ():
            rest = (*(value for name, value in arm.varied.items() if name != setting), frozenset(arm.domains))
            groups.setdefault(rest, {}).setdefault(arm.varied.get(setting, ""), arm)
        return [list(group.values()) for group in groups.values() if len(group) > 1]
