"""What a method can do at one stage of one trial. Everything costly is a stored step."""

import base64
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any

import numpy as np

from hamo.core.endpoints import Endpoint
from hamo.core.errors import MethodError
from hamo.core.keys import OPTIONAL, derive_seed
from hamo.core.protocols import Agent
from hamo.core.records import (
    Adapter,
    Checkpoint,
    Decoding,
    Dialogue,
    Episode,
    Opening,
    Served,
    Task,
    Trajectory,
    task_of,
)
from hamo.memory.capacity import capped
from hamo.memory.cards import Card, list_actions, outline_request
from hamo.memory.retrieval import Memory, Vectors
from hamo.rollout.episode import Rollout
from hamo.rollout.renderer import Renderer, load_renderer
from hamo.rollout.shapes import read_json, schema_of
from hamo.steps.builtin import Answer, Ask, Embed, Evaluate, Expert, Loss, Open, Practise, Train
from hamo.steps.journal import Journal
from hamo.steps.recorded import recorded_experts
from hamo.steps.runner import Runner
from hamo.steps.settings import Settings

CHUNK = 16  # episodes or losses per stored step


@dataclass(frozen=True)
class Models:
    """An arm's models, found on disk or named by their endpoints.

    The `distiller` of cards and the `embedder` are None if it needs none. `roles` has those other roles of its
    method that the backbone does not play.
    """

    backbone: Served
    distiller: Served | Endpoint | None = None
    embedder: Checkpoint | None = None
    roles: tuple[tuple[str, Served | Endpoint], ...] = field(default=(), metadata=OPTIONAL)

    def playing(self, role: str) -> Served | Endpoint:
        return dict(self.roles).get(role, self.backbone)


@dataclass(frozen=True)
class Steps:
    """`notes` collects facts about the stage for the study's summary."""

    runner: Runner
    settings: Settings
    models: Models
    replicate: int
    stage: int
    notes: dict[str, Any] = field(default_factory=dict)

    @property
    def journal(self) -> Journal:
        return Journal(self.notes)

    def seed(self, purpose: str) -> int:
        """A seed for learning. It never depends on the arm, so arms share their luck."""
        return derive_seed(self.replicate, purpose, self.stage)

    def test_seed(self, task: Task, *draw: object) -> int:
        """It leaves out the stage too, so an unchanged agent is not tested again."""
        return derive_seed(self.replicate, "evaluate", task.id, *draw)

    async def openings(self, domain: str, tasks: Sequence[Task]) -> list[Opening]:
        environment = self.settings.domain(domain).environment()
        return await self.runner.run([Open(environment, task) for task in tasks])

    async def expert_plays(self, domain: str, tasks: Sequence[Task]) -> list[Trajectory]:
        environment = self.settings.domain(domain).environment()
        return await self.runner.run([Expert(environment, task) for task in tasks])

    async def experts(self, domain: str, tasks: Sequence[Task]) -> list[Trajectory]:
        """The expert trajectories that win. The others, and those beyond the turn limit, are noted.

        With trajectory files they are the tasks' recordings, whose replay has been judged already.
        """
        if self.settings.domain(domain).trajectories:
            recorded = (await recorded_experts(self.runner, self.settings, domain)).experts
            plays, won = [], [trajectory for task in tasks for trajectory in recorded[task]]
        else:
            plays = await self.expert_plays(domain, tasks)
            won = [play for play in plays if play.won]
        if not won:
            raise MethodError(f"The expert wins none of the {len(tasks)} {domain} tasks of stage {self.stage}.")
        self.notes["demonstrations"] = {
            "kept": len(won),
            "lost": [play.id for play in plays if not play.won],
            "over_turn_limit": [play.id for play in won if len(play.exchanges) > self.settings.eval.max_turns],
        }
        return [replace(trajectory, domain=domain) for trajectory in won]

    async def cards(self, trajectories: Sequence[Trajectory]) -> Memory:
        """A memory with one card per trajectory. Without an outline, a card lists the actions."""
        if self.settings.cards.outline == "llm":
            answers = await self._outlines(trajectories, self.settings.cards.answer_chars)
            self.notes["outlines_cut_off"] = sum(answer.reply.cut_off for answer in answers)
            outlines = [answer.reply.text for answer in answers]
            if "" in outlines or isinstance(self.models.distiller, Endpoint):
                self.journal.count("distiller", len(outlines), unusable=outlines.count(""))
        else:
            outlines = [""] * len(trajectories)
        cards = [Card.of(t, outline or list_actions(t)) for t, outline in zip(trajectories, outlines, strict=True)]
        vectors = await self.embed([card.text(self.settings.retrieval.key) for card in cards])
        return Memory() + Memory(tuple(cards), vectors)

    async def embed(self, texts: Sequence[str]) -> Vectors:
        assert self.models.embedder is not None, "the method must list the embedder among its roles"
        encoded = await self.runner.run([Embed(self.models.embedder, text) for text in texts])
        return np.array([np.frombuffer(base64.b64decode(vector), "<f4") for vector in encoded])

    async def retrieve(
        self, memory: Memory, openings: Sequence[Opening], shown: Sequence[Collection[str]] = ()
    ) -> list[list[Card]]:
        """The nearest cards to each opening that reach the threshold. A task never gets its own, or those `shown`."""
        return self.close_enough(await self.nearest(memory, openings, shown))

    def close_enough(self, found: Sequence[Sequence[tuple[Card, float]]]) -> list[list[Card]]:
        least = self.settings.retrieval.threshold
        return [[card for card, similarity in cards if least is None or similarity >= least] for cards in found]

    async def nearest(
        self, memory: Memory, openings: Sequence[Opening], shown: Sequence[Collection[str]] = ()
    ) -> list[list[tuple[Card, float]]]:
        """The same with their similarities, and without the threshold."""
        retrieval, shown = self.settings.retrieval, shown or [()] * len(openings)
        queries = await self.embed([retrieval.query.format(task=o.goal, observation=o.observation) for o in openings])
        takes = max(Counter(task_of(card.id) for card in memory.cards).values(), default=0)
        spare = takes + max(map(len, shown), default=0)
        found = memory.search(queries, retrieval.k + spare, exclude=[opening.task.id for opening in openings])
        return [
            [(c, s) for c, s in cards if task_of(c.id) != task_of(opening.task.id) and c.id not in old][: retrieval.k]
            for opening, cards, old in zip(openings, found, shown, strict=True)
        ]

    def keep(self, memory: Memory) -> Memory:
        """The memory that the stage leaves, within `memory.cap`."""
        memory = capped(memory, self.settings.memory.cap, self.settings.anchors.neighbours)
        self.notes["cards"] = dict(Counter(card.domain for card in memory.cards))
        return memory

    async def train(self, parent: Adapter | None, dialogues: Sequence[Dialogue]) -> Adapter:
        """Continue the adapter on the assistant's side of the dialogues."""
        backbone, settings = self.models.backbone.backbone, self.settings
        step = Train(backbone, parent, tuple(dialogues), settings.lora, settings.train, self.seed("train"))
        [trained] = await self.runner.run([step])
        self.notes["training"] = {
            "adapter": trained.digest,
            "examples": len(dialogues),
            "shortened": trained.shortened,
            "skipped": trained.skipped,
            "tokens": trained.log.tokens,
            "losses": trained.log.losses,
        }
        return self.adapter(trained.digest)

    def adapter(self, digest: str) -> Adapter:
        return Adapter(digest, str(self.runner.store.folder(digest)))

    def room(self, role: str) -> int:
        """The tokens that a question to the role may have. An endpoint is taken to hold `context`."""
        model = self.models.playing(role)
        return (model.context if isinstance(model, Served) else self.settings.context) - self.settings.roles.max_tokens

    def renderer(self, role: str) -> Renderer:
        """To count a question's tokens with. The backbone's stands in for an endpoint's."""
        model = self.models.playing(role)
        return load_renderer((model if isinstance(model, Served) else self.models.backbone).backbone.checkpoint.path)

    async def consult[T](
        self,
        role: str,
        question: Dialogue,
        shape: type[T],
        seed: int,
        temperature: float = 0,
        sound: Callable[[T], object] = lambda _: True,
    ) -> T | None:
        """A role's reply as a `shape`. None, and counted, if it is cut off, has another shape or is not `sound`."""
        decoding = Decoding(temperature, self.settings.roles.max_tokens, schema=schema_of(shape))
        [answer] = await self.runner.run([Ask(self.models.playing(role), question, decoding, seed)])
        value = read_json(answer.reply.text, shape) if answer and not answer.reply.cut_off else None
        usable = value is not None and bool(sound(value))
        self.journal.count(role, 1, unusable=not usable)
        return value if usable else None

    async def practise(
        self,
        domain: str,
        plays: Sequence[tuple[Task, Agent, int]],
        decoding: Decoding,
        max_turns: int | None = None,
        role: str = "agent",
    ) -> list[Episode]:
        """An episode for each task, agent and seed, for learning. Each is stored by itself, and so played once."""
        environment, turns = self.settings.domain(domain).environment(), max_turns or self.settings.eval.max_turns
        model = self.models.playing(role)
        rollouts = (Rollout(environment, task, agent, model, decoding, turns, seed) for task, agent, seed in plays)
        episodes = await self.runner.run([Practise(rollout) for rollout in rollouts])
        self.journal.count_turns(role, episodes)
        return episodes

    async def test(self, domain: str, plays: Sequence[tuple[Task, Agent]], *draw: object) -> list[Episode]:
        """An episode for each task and agent."""
        environment, settings = self.settings.domain(domain).environment(), self.settings.eval
        terms = self.models.backbone, settings.decoding, settings.max_turns
        rollouts = (Rollout(environment, task, agent, *terms, self.test_seed(task, *draw)) for task, agent in plays)
        chunks = await self.runner.run([Evaluate(chunk) for chunk in batched(rollouts, CHUNK, strict=False)])
        return [episode for chunk in chunks for episode in chunk]

    async def loss(self, examples: Sequence[tuple[Adapter | None, Dialogue]]) -> float | None:
        """Nats per token of the assistant's side of the dialogues. None if no reply fits the context."""
        steps = [Loss(self.models.backbone, chunk) for chunk in batched(examples, CHUNK, strict=False)]
        measured = await self.runner.run(steps)
        tokens = sum(each.tokens for each in measured)
        return sum(each.nats for each in measured) / tokens if tokens else None

    async def _outlines(self, trajectories: Sequence[Trajectory], answer_chars: int) -> list[Answer]:
        """A trajectory too long for the distiller is shown again with shorter answers. No action is left out."""
        assert self.models.distiller is not None, "the method must list `cards` among its roles"
        cards = replace(self.settings.cards, answer_chars=answer_chars)
        decoding = Decoding(cards.temperature, cards.max_tokens)
        answers = await self.runner.run(
            [
                Ask(
                    self.models.distiller,
                    outline_request(t, cards),
                    decoding,
                    derive_seed(cards.seed, "card", t.id),
                )
                for t in trajectories
            ]
        )
        too_long = [t for t, answer in zip(trajectories, answers, strict=True) if answer is None]
        if too_long and not answer_chars:
            raise MethodError(f"{too_long[0].id} is too long to outline. Raise context, or use cards.outline=actions.")
        again = iter(await self._outlines(too_long, answer_chars // 2) if too_long else [])
        return [answer or next(again) for answer in answers]
