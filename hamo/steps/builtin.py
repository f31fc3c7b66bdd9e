"""The built-in steps."""

import asyncio
import base64
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from hamo.core.endpoints import Endpoint
from hamo.core.errors import AdapterError, MethodError, PromptTooLong
from hamo.core.protocols import Environment
from hamo.core.records import (
    Adapter,
    Backbone,
    Checkpoint,
    Decoding,
    Dialogue,
    Episode,
    Opening,
    Reply,
    Served,
    Split,
    Task,
    Trajectory,
    Usage,
)
from hamo.rollout.endpoints.conversation import Question
from hamo.rollout.episode import Rollout
from hamo.rollout.parsing import without_thoughts
from hamo.rollout.renderer import load_renderer
from hamo.rollout.transcript import NOT_FINITE, Transcript
from hamo.steps.step import Compute, Step
from hamo.store.store import TRAIN, Store
from hamo.training.examples import fit
from hamo.training.settings import LoraSettings, TrainJob, TrainLog, TrainSettings

ENGINE_TOKENS = ("tokens_encoded", "tokens_generated")
ENDPOINT_TOKENS = ("endpoint_tokens_in", "endpoint_tokens_out")


@dataclass(frozen=True)
class ListTasks(Step[list[Task]]):
    kind, version, output = "tasks", 1, list[Task]
    environment: Environment
    task_kind: str
    split: Split

    async def compute(self, compute: Compute, store: Store) -> list[Task]:
        return await compute.tasks(self.environment, self.task_kind, self.split)


@dataclass(frozen=True)
class Open(Step[Opening]):
    kind, version, output = "opening", 1, Opening
    environment: Environment
    task: Task

    async def compute(self, compute: Compute, store: Store) -> Opening:
        return await compute.opening(self.environment, self.task)


@dataclass(frozen=True)
class Expert(Step[Trajectory]):
    kind, version, output = "expert", 1, Trajectory
    environment: Environment
    task: Task

    async def compute(self, compute: Compute, store: Store) -> Trajectory:
        return await compute.expert(self.environment, self.task)


@dataclass(frozen=True)
class Answer:
    reply: Reply
    usage: Usage


@dataclass(frozen=True)
class Ask(Step[Answer | None]):
    """One reply from a model without an adapter, or None if the prompt is too long for it."""

    kind, version, output = "ask", 1, Answer | None
    served: Served | Endpoint
    messages: Dialogue
    decoding: Decoding
    seed: int

    async def compute(self, compute: Compute, store: Store) -> Answer | None:
        try:
            if isinstance(self.served, Endpoint):
                reply, usage = await compute.chat(self.served, Question(self.messages, self.decoding, self.seed))
                if self.decoding.schema is None:  # not every server can stop thinking, which does not belong on a card
                    reply = replace(reply, text=without_thoughts(reply.text).strip())
                return Answer(reply, usage)
            renderer = load_renderer(self.served.backbone.checkpoint.path)
            generate = partial(compute.generate, self.served)
            model = Transcript(generate, renderer, self.served.context, None, self.decoding, self.seed)
            return Answer(await model.reply(self.messages), model.usage)
        except PromptTooLong:
            return None

    def cost(self, output: Answer | None) -> Mapping[str, int]:
        return token_cost([output.usage] if output else [], isinstance(self.served, Endpoint))


@dataclass(frozen=True)
class Embed(Step[str]):
    """The vector in base64. One text at a time, so equal texts get equal vectors."""

    kind, version, output = "embed", 1, str
    embedder: Checkpoint
    text: str

    async def compute(self, compute: Compute, store: Store) -> str:
        return base64.b64encode(await compute.embed(self.embedder, self.text)).decode()


@dataclass(frozen=True)
class Trained:
    """`shortened` examples lost final turns to the token cap; `skipped` ones had no turn within it."""

    digest: str
    log: TrainLog
    shortened: int
    skipped: int

    @property
    def cost(self) -> Mapping[str, int]:
        return {"tokens_trained": self.log.tokens, "updates": len(self.log.losses)}


@dataclass(frozen=True)
class Train(Step[Trained]):
    kind, version, output = TRAIN, 1, Trained
    backbone: Backbone
    parent: Adapter | None
    dialogues: tuple[Dialogue, ...]
    lora: LoraSettings
    train: TrainSettings
    seed: int

    async def compute(self, compute: Compute, store: Store) -> Trained:
        renderer = load_renderer(self.backbone.checkpoint.path)
        whole = await asyncio.to_thread(lambda: [renderer.segment(dialogue) for dialogue in self.dialogues])
        fitted = [fit(example, self.train.max_tokens) for example in whole]
        examples = tuple(example for example in fitted if example is not None)
        if not examples:
            raise MethodError(
                f"No example reaches its first action in {self.train.max_tokens} tokens. Raise train.max_tokens."
            )
        job = TrainJob(self.backbone, self.parent, examples, self.lora, self.train, self.seed, name=self.key)
        digest, log = await compute.train(job, store)
        shortened = sum(kept is not None and kept != example for kept, example in zip(fitted, whole, strict=True))
        return Trained(digest, log, shortened, len(whole) - len(examples))

    def cost(self, output: Trained) -> Mapping[str, int]:
        return output.cost


@dataclass(frozen=True)
class Evaluate(Step[list[Episode]]):
    """A chunk of episodes, stored with their text but without their tokens."""

    kind, version, output = "evaluate", 1, list[Episode]
    bulky = True
    rollouts: tuple[Rollout, ...]

    async def compute(self, compute: Compute, store: Store) -> list[Episode]:
        episodes = await asyncio.gather(*(compute.play(rollout) for rollout in self.rollouts))
        return [replace(episode, segments=()) for episode in episodes]

    def cost(self, output: list[Episode]) -> Mapping[str, int]:
        return play_cost([episode.usage for episode in output], sum(len(episode.turns) for episode in output))


@dataclass(frozen=True)
class Measured:
    """`nats` is the loss summed over so many `tokens`, of all those that were `read`."""

    nats: float
    tokens: int
    read: int


@dataclass(frozen=True)
class Loss(Step[Measured]):
    """Of the assistant's side of each dialogue, under its adapter. Turns beyond the context are left out."""

    kind, version, output = "loss", 1, Measured
    served: Served
    examples: tuple[tuple[Adapter | None, Dialogue], ...]

    async def compute(self, compute: Compute, store: Store) -> Measured:
        renderer, room = load_renderer(self.served.backbone.checkpoint.path), self.served.context - 1
        fitted = [(kept, a) for a, dialogue in self.examples if (kept := fit(renderer.segment(dialogue), room))]
        scored = await asyncio.gather(*(compute.score(self.served, *example) for example in fitted))
        if not math.isfinite(nats := -sum(map(sum, scored))):
            raise AdapterError(NOT_FINITE)
        return Measured(nats, sum(map(len, scored)), sum(len(segment.tokens) for segment, _ in fitted))

    def cost(self, output: Measured) -> Mapping[str, int]:
        return token_cost([Usage(output.read)])


@dataclass(frozen=True)
class Practise(Step[Episode]):
    """An episode that learning waits for, stored with its text but without its tokens."""

    kind, version, output = "practise", 1, Episode
    transient = True
    rollout: Rollout

    async def compute(self, compute: Compute, store: Store) -> Episode:
        return replace(await compute.play(self.rollout, urgent=True), segments=())

    def cost(self, output: Episode) -> Mapping[str, int]:
        return play_cost([output.usage], len(output.turns), isinstance(self.rollout.served, Endpoint))


def play_cost(episodes: list[Usage], turns: int, by_endpoint: bool = False) -> dict[str, int]:
    return {**token_cost(episodes, by_endpoint), "episodes": len(episodes), "turns": turns}


def token_cost(usages: list[Usage], by_endpoint: bool = False) -> dict[str, int]:
    """An endpoint's tokens have names of their own, since they take none of the study's device time."""
    read, written = ENDPOINT_TOKENS if by_endpoint else ENGINE_TOKENS
    return {read: sum(u.encoded for u in usages), written: sum(u.generated for u in usages)}
