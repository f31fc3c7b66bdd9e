"""Steps for learning from the agent's own play: exploring training tasks, and preferring the better of two plays."""

import asyncio
import base64
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hamo.core.records import Adapter, Backbone, Dialogue, Episode, Segment, Usage
from hamo.rollout.episode import Rollout
from hamo.rollout.renderer import load_renderer
from hamo.steps.builtin import Trained, play_cost
from hamo.steps.step import Compute, Step
from hamo.store.store import TRAIN, Store
from hamo.training.examples import fit
from hamo.training.settings import LoraSettings, Preferences, TrainJob, TrainSettings


@dataclass(frozen=True)
class Attempt:
    """An episode's best score, and the tokens that were really sampled until its history was first shortened.

    A study holds millions of these tokens, so they are kept in base64, and each reply as its start and end.
    """

    reward: float
    turns: int
    usage: Usage
    tokens: str
    replies: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, episode: Episode) -> Attempt:
        first = episode.segments[0] if episode.segments else Segment((), ())
        edges = [at for at, (a, b) in enumerate(pairwise((False, *first.mask, False))) if a != b]
        tokens = base64.b64encode(np.array(first.tokens, "<u4").tobytes()).decode()
        replies = tuple(zip(edges[::2], edges[1::2], strict=True))
        return cls(episode.scores.best, len(episode.turns), episode.usage, tokens, replies)

    def segment(self) -> Segment:
        """The tokens up to the end of the last reply."""
        mask: list[bool] = []
        for start, end in self.replies:
            mask += [False] * (start - len(mask)) + [True] * (end - start)
        return Segment(tuple(np.frombuffer(base64.b64decode(self.tokens), "<u4", len(mask)).tolist()), tuple(mask))


@dataclass(frozen=True)
class Explore(Step[list[Attempt]]):
    """A chunk of episodes on training tasks."""

    kind, version, output = "explore", 1, list[Attempt]
    bulky = True
    rollouts: tuple[Rollout, ...]

    async def compute(self, compute: Compute, store: Store) -> list[Attempt]:
        episodes = await asyncio.gather(*(compute.play(rollout, urgent=True) for rollout in self.rollouts))
        return [Attempt.of(episode) for episode in episodes]

    def cost(self, output: list[Attempt]) -> Mapping[str, int]:
        return play_cost([attempt.usage for attempt in output], sum(attempt.turns for attempt in output))


@dataclass(frozen=True)
class Comparison:
    """Two plays of one task with different rewards."""

    expert: Dialogue
    attempt: Attempt
    expert_won: bool


@dataclass(frozen=True)
class Prefer(Step[Trained | None]):
    """One round of DPO with `parent` as the reference, or None if no pair differs within the token cap."""

    kind, version, output = TRAIN, 1, Trained | None
    backbone: Backbone
    parent: Adapter
    comparisons: tuple[Comparison, ...]
    beta: float
    lora: LoraSettings
    train: TrainSettings
    seed: int

    async def compute(self, compute: Compute, store: Store) -> Trained | None:
        pairs, shortened = await asyncio.to_thread(self._pairs)
        if not pairs:
            return None
        chosen, rejected = zip(*pairs, strict=True)
        preferences = Preferences(rejected, self.beta)
        job = TrainJob(self.backbone, self.parent, chosen, self.lora, self.train, self.seed, preferences, self.key)
        digest, log = await compute.train(job, store)
        return Trained(digest, log, shortened, len(self.comparisons) - len(pairs))

    def cost(self, output: Trained | None) -> Mapping[str, int]:
        return output.cost if output else {}

    def _pairs(self) -> tuple[list[tuple[Segment, Segment]], int]:
        """The chosen and the rejected side of every usable pair, and how many of them were shortened."""
        renderer = load_renderer(self.backbone.checkpoint.path)
        pairs, shortened = [], 0
        for comparison in self.comparisons:
            whole = [renderer.segment(comparison.expert), comparison.attempt.segment()]
            expert, attempt = (fit(side, self.train.max_tokens) for side in whole)
            if expert and attempt and expert != attempt:
                pairs.append((expert, attempt) if comparison.expert_won else (attempt, expert))
                shortened += [expert, attempt] != whole
        return pairs, shortened
