"""GRPO's steps: sampling a group of episodes, one update, and keeping the stage's last adapter.

An update leaves a working adapter, whose folder also holds the optimiser's state. The store removes it once the next
step has spent it, and the update's record still counts. That is safe since the folder names its lineage.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace

from hamo.core.keys import derive_seed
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
    def of(cls, episode: Episode, max_tokens: int) -> Sampled:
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
    """The adapters are named as in `hamo.store.store.Folders`."""

    log: TrainLog
    working: str
    spent: str | None
    digest: None = None


@dataclass(frozen=True)
class Update(Step[Updated]):
    kind, version, output = TRAIN, 1, Updated
    transient = True
    backbone: Backbone
    parent: Adapter | None
    reinforcement: Reinforcement
    lora: LoraSettings
    train: TrainSettings
    seed: int

    async def compute(self, compute: Compute, store: Store) -> Updated:
        lesson = self.reinforcement
        job = TrainJob(self.backbone, self.parent, (), self.lora, self.train, self.seed, None, self.key, lesson)
        working, log = await compute.train(job, store)
        return Updated(log, working, self.parent.digest if self.parent and lesson.continues else None)

    def cost(self, output: Updated) -> Mapping[str, int]:
        return {"tokens_trained": output.log.tokens, "updates": len(output.log.losses)}


@dataclass(frozen=True)
class Kept:
    digest: str
    spent: str


@dataclass(frozen=True)
class Keep(Step[Kept]):
    """Turns the last working adapter into a lasting one, like any training's."""

    kind, version, output = TRAIN, 1, Kept
    working: str

    async def compute(self, compute: Compute, store: Store) -> Kept:
        return Kept(await asyncio.to_thread(store.keep_lasting, self.working), self.working)

    def cost(self, output: Kept) -> Mapping[str, int]:
        return {"updates": 0}  # a trial's file lists the steps that have a cost, and cleaning spares those
