"""The replay gate: a candidate must gain on the stage's validation tasks, and lose at most b earlier anchors."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from hamo.core.records import Task
from hamo.methods.hcl.attempts import Attempt, attempts
from hamo.methods.hcl.harness import Anchor, Harness
from hamo.steps.sections.hcl import HclSettings
from hamo.steps.steps import Steps

ROUNDING = 1e-12  # a mean that gains exactly `min_gain` may fall this short of it


@dataclass(frozen=True)
class Standing:
    """How a harness does on the validation tasks."""

    played: Sequence[Attempt]

    @property
    def score(self) -> float:
        return fmean(attempt.score for attempt in self.played)

    @property
    def wins(self) -> int:
        return sum(attempt.won for attempt in self.played)

    @property
    def turns(self) -> int:
        return sum(len(attempt.episode.turns) for attempt in self.played)

    @property
    def format_rate(self) -> float:
        return 1 - sum(attempt.malformed for attempt in self.played) / self.turns if self.turns else 0


@dataclass(frozen=True)
class Ruling:
    """Of the candidates that have `passed`, the one with the highest `rank` is committed."""

    passed: bool
    reason: str
    rank: tuple[float, int, int] = (0, 0, 0)


def shortfall(live: Standing, candidate: Standing, settings: HclSettings) -> str | None:
    """Why a candidate fails on the validation tasks alone."""
    if [attempt.actions for attempt in candidate.played] == [attempt.actions for attempt in live.played]:
        return "changed no action"
    if candidate.score - live.score < settings.min_gain - min(ROUNDING, settings.min_gain / 2):
        return f"no gain: from {live.score:.1f} to {candidate.score:.1f}"
    if candidate.wins - live.wins < settings.min_wins:
        return f"too few wins: from {live.wins} to {candidate.wins}"
    if candidate.format_rate < min(settings.min_format, live.format_rate):
        return f"malformed replies: {candidate.format_rate:.0%} of turns are well formed"
    return None


class ReplayGate:
    """For one stage, with the anchors that it starts with. Only a candidate that gains plays those it could lose."""

    def __init__(self, domain: str, validation: Sequence[Task], anchors: Sequence[Anchor], steps: Steps) -> None:
        self._domain, self._validation, self._steps = domain, validation, steps
        self._anchors = anchors
        self._standings: dict[Harness, Standing] = {}
        self._held: dict[Harness, list[Anchor]] = {}
        self.episodes = 0  # that it has asked for

    @property
    def unguarded(self) -> bool:
        """Whether it has judged a gaining candidate against a live harness that won none of the anchors."""
        return bool(self._anchors) and not all(self._held.values())

    async def standing(self, harness: Harness) -> Standing:
        if harness not in self._standings:
            self.episodes += len(self._validation)
            self._standings[harness] = Standing(await attempts(harness, self._domain, self._validation, self._steps))
        return self._standings[harness]

    async def rule(self, live: Harness, candidates: Sequence[Harness]) -> list[Ruling]:
        settings = self._steps.settings.hcl
        before, *after = await asyncio.gather(*map(self.standing, [live, *candidates]))
        problems = [shortfall(before, standing, settings) for standing in after]
        if None in problems and live not in self._held:
            self._held[live] = await self._won(live, self._anchors)

        async def ruling(candidate: Harness, standing: Standing, problem: str | None) -> Ruling:
            if problem:
                return Ruling(False, problem)
            held = self._held[live]
            lost = len(held) - len(await self._won(candidate, held))
            facts = f"from {before.score:.1f} to {standing.score:.1f}, losing {lost} of {len(held)} anchors"
            if settings.budget != "inf" and lost > settings.budget:
                return Ruling(False, f"over the budget: {facts}")
            return Ruling(True, f"gained: {facts}", (standing.score, -lost, standing.wins))

        return await asyncio.gather(*map(ruling, candidates, after, problems, strict=True))

    async def _won(self, harness: Harness, anchors: Sequence[Anchor]) -> list[Anchor]:
        self.episodes += len(anchors)
        tasks = {d: [a.task for a in anchors if a.domain == d] for d in dict.fromkeys(a.domain for a in anchors)}
        played = await asyncio.gather(*(attempts(harness, d, each, self._steps) for d, each in tasks.items()))
        won = {attempt.episode.task for each in played for attempt in each if attempt.won}
        return [anchor for anchor in anchors if anchor.task in won]
