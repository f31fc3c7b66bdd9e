"""A stage of GRPO, for any agent and reward. One batch of episodes is in memory at a time."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, islice
from statistics import fmean, mean, stdev
from typing import Any, Protocol

from hamo.core.errors import DamagedAdapter, InputError, MethodError
from hamo.core.keys import derive_seed, fingerprint, generator
from hamo.core.protocols import Agent
from hamo.core.records import Adapter, Decoding, Episode, Opening, Stage, Task
from hamo.rollout.episode import Rollout
from hamo.steps.forecast import Forecast
from hamo.steps.reinforcement import Keep, Sample, Sampled, Update
from hamo.steps.settings import Settings
from hamo.steps.sizes import size_of
from hamo.steps.step import Step
from hamo.steps.steps import Steps
from hamo.store.store import TRAIN
from hamo.training.settings import Play, Reinforcement, TrainLog

EPSILON = 1e-6
ALL_TIED = "GRPO learned nothing in a stage, since the episodes of every group earned the same reward."


class Coach(Protocol):
    """What a method brings to GRPO. Of the settings, it may depend on `grpo`, `roles` and its method's section."""

    @property
    def max_turns(self) -> int: ...

    def agent(self, opening: Opening, adapter: Adapter | None) -> Agent: ...

    def reward(self, episode: Episode, update: int, updates: int) -> float:
        """`update` counts the finished ones, from 0."""

    async def review(self, openings: Sequence[Opening], episodes: Sequence[Episode], update: int) -> None:
        """Called once after each update, with its episodes in a fixed order and the opening of each."""


def advantages(rewards: Sequence[float]) -> list[float]:
    """Within one group. `mean` is exact, so equal rewards give exactly zero."""
    centre, spread = mean(rewards), stdev(rewards)
    return [(reward - centre) / (spread + EPSILON) for reward in rewards]


async def reinforce(steps: Steps, stage: Stage, adapter: Adapter | None, coach: Coach) -> Adapter | None:
    """The adapter after a stage's updates. The one given is the KL reference, and is returned if nothing is learned."""
    grpo, tasks = steps.settings.grpo, _shuffled(stage.tasks, steps.seed("draw"))
    policy = _Policy(steps, adapter, _lineage(steps, stage, coach))
    curves: dict[str, list[float | None]] = {"rewards": [], "scores": [], "losses": []}
    counts = dict.fromkeys(("episodes", "tied_groups", "shortened", "skipped", "tokens"), 0)
    notes: dict[str, Any] = steps.notes.setdefault("reinforcement", {})
    for update in range(grpo.updates):
        openings = await steps.openings(stage.domain, list(islice(tasks, grpo.tasks)))
        groups = await policy.sample(stage.domain, openings, coach, update)
        rewards = [[coach.reward(each.episode, update, grpo.updates) for each in group] for group in groups]
        batch = [each for group in groups for each in group]
        log = await policy.improve(batch, [value for group in rewards for value in advantages(group)], update)
        episodes = [each.episode for each in batch]
        steps.journal.count_turns("agent", episodes)
        curves["rewards"].append(fmean(map(fmean, rewards)))
        curves["scores"].append(fmean(episode.scores.best for episode in episodes))
        curves["losses"].append(fmean(log.losses) if log.losses else None)
        counts["episodes"] += len(batch)
        counts["tied_groups"] += sum(len(set(group)) == 1 for group in rewards)
        counts["shortened"] += sum(each.shortened for each in batch)
        counts["skipped"] += sum(each.skipped for each in batch)
        counts["tokens"] += log.tokens
        notes.update(curves | counts)
        await coach.review([opening for opening in openings for _ in range(grpo.group)], episodes, update)
    adapter = await policy.keep()
    notes["adapter"] = adapter and adapter.digest
    if not policy.working:
        steps.journal.remark(ALL_TIED)
    return adapter


def check_reinforcement(settings: Settings) -> None:
    if (settings.grpo.max_tokens or 0) >= settings.context:
        raise InputError(f"grpo.max_tokens leaves no room for a prompt in a context of {settings.context} tokens.")


def forecast_reinforcement(work: Forecast, *inputs: object) -> None:
    """`inputs` are what decides the coach. At most, every update trains."""
    settings, grpo = work.settings, work.settings.grpo
    episodes = grpo.tasks * grpo.group
    work.practise(grpo.updates * episodes, grpo, _training(settings), *inputs)
    played = work.jobs[-1].cost
    turns = max(1, min(size_of(settings, work.domain, "train").turns, settings.eval.max_turns))
    train = grpo.training(settings.train, episodes, episodes * turns)
    work.train({work.domain: grpo.updates * episodes}, grpo, train=train)
    passes = grpo.epochs + (grpo.kl > 0) + (grpo.epochs > 1 or train.batch_size < episodes)
    restate_training(work, passes * (played["tokens_encoded"] + played["tokens_generated"]))


def restate_training(work: Forecast, tokens: float) -> None:
    """Set the tokens of the last training, whose examples are not the chats that `Forecast.train` assumes."""
    work.jobs[-1] = replace(work.jobs[-1], cost={**work.jobs[-1].cost, "tokens_trained": tokens})


def _shuffled(tasks: Sequence[Task], seed: int) -> Iterator[Task]:
    """Every task comes once before any comes again."""
    for epoch in count():
        yield from generator(seed, epoch).sample(tasks, len(tasks))


def _lineage(steps: Steps, stage: Stage, coach: Coach) -> str:
    """All that could part two arms after a common first update. They share all of a stage's updates, or none."""
    settings = steps.settings
    own = settings.grpo, getattr(settings, settings.method, None), settings.roles.max_tokens
    playing = settings.domain(stage.domain).environment(), coach.max_turns, _decoding(steps)
    return fingerprint(settings.method, own, steps.models, stage.tasks, playing, _training(settings))


def _training(settings: Settings) -> object:
    """Two values of a limit give the same adapter, and so the same folder, until one of them is reached."""
    return settings.lora, settings.grpo.training(settings.train, 1, 1)


def _decoding(steps: Steps) -> Decoding:
    """No top-p or top-k, since the loss assumes that tokens come from the whole distribution."""
    grpo = steps.settings.grpo
    return Decoding(grpo.temperature, grpo.max_tokens or steps.settings.eval.max_tokens)


@dataclass
class _Policy:
    """The adapter in the course of a stage."""

    steps: Steps
    reference: Adapter | None
    lineage: str
    working: Adapter | None = None
    keys: list[str] = field(default_factory=list)  # of the updates that led to it

    @property
    def adapter(self) -> Adapter | None:
        return self.working or self.reference

    async def sample(self, domain: str, openings: Sequence[Opening], coach: Coach, update: int) -> list[list[Sampled]]:
        steps, settings = self.steps, self.steps.settings
        environment, served, groups = settings.domain(domain).environment(), steps.models.backbone, []
        for number, opening in enumerate(openings):
            agent, seed = coach.agent(opening, self.adapter), derive_seed(steps.seed("sample"), update, number)
            rollout = Rollout(environment, opening.task, agent, served, _decoding(steps), coach.max_turns, seed)
            groups.append(Sample(rollout, settings.grpo.group, settings.train.max_tokens))
        return await self._run(groups)

    async def improve(self, batch: Sequence[Sampled], gains: Sequence[float], update: int) -> TrainLog:
        """A batch without any advantage changes nothing: Adam would take a full step on the entropy bonus alone."""
        settings, grpo = self.steps.settings, self.steps.settings.grpo
        plays = tuple(Play(each.tokens, gain) for each, gain in zip(batch, gains, strict=True) if each.tokens)
        if not plays:
            raise MethodError(
                f"No episode of update {update + 1} has a reply within {settings.train.max_tokens} tokens. "
                "Raise train.max_tokens, or context."
            )
        if not any(play.advantage for play in plays):
            return TrainLog((), 0)
        train = grpo.training(settings.train, len(plays), sum(len(each.episode.turns) for each in batch if each.tokens))
        lesson = Reinforcement(plays, self.reference, grpo.loss, self.lineage, continues=bool(self.working))
        backbone, seed = self.steps.models.backbone.backbone, derive_seed(self.steps.seed("reinforce"), update)
        step = Update(backbone, self.adapter, lesson, settings.lora, train, seed)
        [updated] = await self._run([step])
        self.working = self._stored(updated.working)
        self.keys.append(step.key)
        return updated.log

    async def keep(self) -> Adapter | None:
        if not self.working:
            return self.reference
        [kept] = await self._run([Keep(self.working.digest)])
        return self._stored(kept.digest)

    def _stored(self, digest: str) -> Adapter:
        return self.steps.adapter(digest)

    async def _run[T](self, wanted: Sequence[Step[T]]) -> list[T]:
        """If the working adapter is lost, so are the updates that led to it, and the trial's next walk redoes them."""
        runner = self.steps.runner
        try:
            return await runner.run(wanted)
        except DamagedAdapter:
            if not self.working or await asyncio.to_thread(runner.store.is_whole, self.working.digest):
                raise
        try:
            return await runner.run(wanted)  # another job may have stored these, and gone past them
        except DamagedAdapter:
            await asyncio.to_thread(runner.store.discard, TRAIN, self.keys)
            raise
