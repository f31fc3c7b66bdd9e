"""GRPO's steps: sampling a group of episodes, one update, and keeping the stage's last adapter.

An update leaves a working adapter, with the optimiser's state beside it. Later steps remove both once they are
superseded, and the update's record still counts. That is safe since a working adapter belongs to one lineage alone.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from hamo.core.keys import UNKEYED, derive_seed
from hamo.core.records import Adapter, Backbone, Episode
from hamo.rollout.episode import Rollout
from hamo.steps.builtin import play_cost
from hamo.steps.step import Compute, Step
from hamo.store.store import TRAIN, Store
from hamo.training.examples import fit
from hamo.training.settings import LoraSettings, Reinforcement, TrainJob, TrainLog, TrainSettings
from hamo.training.tokens import compress


@dataclass(frozen=True)
class Sampled:
    """An episode's text, and the tokens to train on, which may be none.

    Of its segments, the `shortened` lost final turns to the token cap, and the `skipped` had no turn within it.
    """

    episode: Episode
    tokens: str
    shortened: int
    skipped: int

    @classmethod
    def of(cls, episode: Episode, max_tokens: int) -> "Sampled":
        kept = [(part, whole) for whole in episode.segments if (part := fit(whole, max_tokens))]
        shortened = sum(len(part.tokens) < len(whole.tokens) for part, whole in kept)
        tokens = compress(part for part, _ in kept)
        return cls(replace(episode, segments=()), tokens, shortened, len(episode.segments) - len(kept))


@dataclass(frozen=True)
class Sample(Step[list[Sampled]]):
    """A group: episodes that differ only in their seeds."""

    kind, version, output = "sample", 1, list[Sampled]
    transient = True
    rollout: Rollout
    size: int
    max_tokens: int

    async def compute(self, compute: Compute, store: Store) -> list[Sampled]:
        async def member(number: int) -> Sampled:
            rollout = replace(self.rollout, seed=derive_seed(self.rollout.seed, number))
            return await asyncio.to_thread(Sampled.of, await compute.play(rollout, urgent=True), self.max_tokens)

        return await asyncio.gather(*map(member, range(self.size)))

    def cost(self, output: list[Sampled]) -> Mapping[str, int]:
        return play_cost([each.episode.usage for each in output], sum(len(each.episode.turns) for each in output))


@dataclass(frozen=True)
class Updated:
    """`working` is the digest of an adapter that may be gone."""

    working: str
    log: TrainLog


@dataclass(frozen=True)
class Update(Step[Updated]):
    """`spent` is the working adapter that `parent` superseded."""

    kind, version, output = TRAIN, 1, Updated
    transient = True
    backbone: Backbone
    parent: Adapter | None
    reinforcement: Reinforcement
    lora: LoraSettings
    train: TrainSettings
    seed: int
    spent: str | None = field(default=None, metadata=UNKEYED)

    async def compute(self, compute: Compute, store: Store) -> Updated:
        if self.spent:
            await asyncio.to_thread(store.retire, self.spent)
        job = TrainJob(self.backbone, self.parent, (), self.lora, self.train, self.seed, name=self.key)
        return Updated(*await compute.train(replace(job, reinforcement=self.reinforcement), store))

    def cost(self, output: Updated) -> Mapping[str, int]:
        return {"tokens_trained": output.log.tokens, "updates": len(output.log.losses)}


@dataclass(frozen=True)
class Kept:
    digest: str


@dataclass(frozen=True)
class Keep(Step[Kept]):
    """Makes the last working adapter a lasting one, which the store checks as it does any training's."""

    kind, version, output = TRAIN, 1, Kept
    working: str
    spent: str | None = field(default=None, metadata=UNKEYED)

    async def compute(self, compute: Compute, store: Store) -> Kept:
        await asyncio.to_thread(self._tidy, store)
        return Kept(self.working)

    def cost(self, output: Kept) -> Mapping[str, int]:
        return {"updates": 0}  # a trial's file lists the steps that have a cost, and cleaning spares those

    def _tidy(self, store: Store) -> None:
        with TemporaryDirectory() as scratch:
            store.adapter(self.working, Path(scratch))
        store.retire(self.working, keep_adapter=True)
        if self.spent:
            store.retire(self.spent)
