"""A trial's work in round figures, from its settings alone: no weights, data or simulator.

A job's key holds the settings that its steps depend on, so that jobs are shared wherever steps are.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from hamo.core.keys import fingerprint
from hamo.steps.sections.roles import BACKBONE
from hamo.steps.settings import EvalSettings, Settings
from hamo.steps.sizes import CHARS_PER_TOKEN, Size, size_of
from hamo.training.settings import TrainSettings

FRAME = 5  # tokens of chat template around a message
OUTLINE = 120  # tokens, unless `cards.max_tokens` is lower
REPLY = 12  # tokens of an untrained model, unless `eval.max_tokens` is lower
KNEE = 0.25  # of a stage's cards
STALLED = 0.5  # of the episodes, each time that they may retrieve again

ASSUMPTIONS = (
    f"Task counts and lengths are typical ones for each task type. Prompts have {CHARS_PER_TOKEN} characters a token.",
    f"The knee keeps {KNEE:.0%} of the cards, and an outline has up to {OUTLINE} tokens.",
    "An episode lasts halfway between the expert's turns and the turn limit.",
)


@dataclass(frozen=True)
class Job:
    """It is done once its trial has learned `stage`, or for an evaluation, has a score for `domain` there."""

    kind: Literal["cards", "train", "explore", "consult", "unknown", "evaluate"]
    key: str
    stage: int
    domain: str
    model: str
    cost: Mapping[str, float]


class Forecast:
    """What a method would do in one trial. Its `forecast` calls these as its `learn` calls the steps."""

    def __init__(self, settings: Settings, seed: int, on_gpu: bool) -> None:
        self.settings = settings
        self.jobs: list[Job] = []
        self.stage, self.domain = 0, ""
        self.earlier: Counter[str] = Counter()  # tasks of the other stages so far, by domain
        self._seed = seed
        self._machine = settings.running(on_gpu)
        self.experts = self.memory = ""  # stand for this stage's trajectories and the cards so far, among inputs
        self.turn = (0.0, 0.0)  # tokens that the method's agent encodes and generates each turn, beyond a chat agent's
        self._adapter = self._tested = ""
        self._parts: Counter[str] = Counter()
        self._taught: set[str] = set()

    def reach(self, name: str) -> None:
        if self.stage:
            self.earlier[self.domain] += round(self.tasks)
        self.stage += 1
        self.domain = self.settings.stages()[name][0]
        self._parts[self.domain] += 1
        if name in self._taught:
            self.earlier -= Counter({self.domain: round(self.tasks)})
        self._taught.add(name)
        parts = (self.settings.parts, self._seed) if self.settings.parts > 1 else ()
        self.experts = fingerprint(name, parts, self._source(self.domain))

    @property
    def tasks(self) -> float:
        """Of this stage."""
        return self.training_tasks(self.domain) / self.settings.parts

    def training_tasks(self, domain: str) -> float:
        return size_of(self.settings, domain, "train").tasks

    def cards(self) -> None:
        """Add this stage's cards to the memory. A domain's cards are written once, whatever its parts."""
        settings, cards = self.settings, self.settings.cards
        model, size = cards.model or settings.model, size_of(settings, self.domain, "train")
        writing = replace(cards, layout="", model=model), settings.context, self._machine
        self.memory = fingerprint(self.memory, self.experts, writing, settings.retrieval)
        if cards.outline == "llm" and self._parts[self.domain] == settings.parts:
            shown = {
                "{observation}": size.opening,
                "{actions}": size.turns * (size.action + 3),
                "{steps}": size.turns * (size.action + 4 + min(size.observation, cards.answer_chars / CHARS_PER_TOKEN)),
            }
            prompt = len(cards.prompt) / CHARS_PER_TOKEN + sum(n for part, n in shown.items() if part in cards.prompt)
            cost = {"tokens_encoded": size.tasks * prompt, "tokens_generated": size.tasks * self._outline(size)}
            key = fingerprint(self._source(self.domain), writing)
            self.jobs.append(Job("cards", key, self.stage, self.domain, model, cost))

    def unknown(self) -> None:
        """Learning of which nothing is known beforehand."""
        self._adapter = fingerprint(self._adapter, self.stage)
        self.jobs.append(Job("unknown", self._adapter, self.stage, self.domain, self.settings.model, {}))

    def keep(self) -> None:
        if cap := self.settings.memory.cap:
            self.memory = fingerprint(self.memory, cap, self.settings.anchors.neighbours)

    def train(
        self, examples: Mapping[str, float], *inputs: object, cards: bool = False, train: TrainSettings | None = None
    ) -> None:
        """Continue the adapter on so many examples per domain. `inputs` are what else chooses them."""
        settings, train = self.settings, train or self.settings.train
        count = max(sum(examples.values()), 1)
        tokens = 0.0
        for domain, share in examples.items():
            size = size_of(settings, domain, "train")
            # A batch computes the rules that its examples share once.
            rules = self._rules(domain) / max(1, min(train.batch_size, count) * share / count)
            tokens += share * min(rules + self._demonstration(size, cards), train.max_tokens)
        batches = math.ceil(count / train.batch_size)
        updates = train.steps or train.epochs * batches
        shown = (self.memory, settings.cards.layout, settings.prompts.experience) if cards else ()
        self._adapter = fingerprint(
            *(self._adapter, self.stage, self._seed, settings.model, self._machine[1:], settings.lora, train),
            *(settings.prompts.opening, shown, inputs),
        )
        cost = {"tokens_trained": tokens * updates / batches, "updates": updates}
        self.jobs.append(Job("train", self._adapter, self.stage, self.domain, settings.model, cost))

    def consult(
        self, calls: float, prompt: float, reply: float, *inputs: object, role: str = "agent", testing: bool = False
    ) -> None:
        """Questions to a role, with the tokens of each. Those for `testing` change only this stage's evaluation."""
        settings = self.settings
        key = fingerprint(self._adapter, self.experts, self._seed, settings.model, settings.roles, inputs)
        if testing:
            self._tested = key
        else:
            self._adapter = key
        generated = calls * min(reply, settings.roles.max_tokens)
        cost = {"tokens_encoded": calls * prompt, "tokens_generated": generated}
        if calls:
            self.jobs.append(Job("consult", key, self.stage, self.domain, self._playing(role), cost))

    def practise(self, episodes: float, *inputs: object, role: str = "agent") -> None:
        self.explore(self.experts, self._seed, self._playing(role), self._machine, inputs, episodes=episodes, role=role)

    def explore(self, *inputs: object, episodes: float | None = None, role: str = "agent") -> None:
        size = replace(size_of(self.settings, self.domain, "train"), tasks=self.tasks if episodes is None else episodes)
        limits = self.settings.eval.max_turns, self.settings.eval.max_tokens
        self._adapter = fingerprint(self._adapter, limits, inputs)
        self.jobs.append(Job("explore", self._adapter, self.stage, self.domain, self._playing(role), self._play(size)))

    def evaluate(self, domains: Iterable[str], loss: bool) -> None:
        settings, asked = self.settings, self.settings.eval
        cards = bool(self.memory) and asked.cards != "none"
        shown = (self.memory, settings.cards.layout, settings.prompts.experience, settings.release) if cards else ()
        chosen = (asked.cards,) if cards and asked.cards != "retrieved" else ()
        playing = ("split", "temperature", "top_p", "top_k", "max_tokens", "max_turns", "repeats")
        rules = EvalSettings(cards="none", **{name: getattr(asked, name) for name in playing})
        bare = asked.adapter == "none" and any(job.kind == "train" for job in self.jobs)
        played, self._tested = self._tested or ("" if bare else self._adapter), ""
        for domain in domains:
            size = size_of(settings, domain, asked.split)
            agent, model = (played, (*shown, *chosen)), (settings.model, self._machine, settings.context)
            tasks = settings.domain(domain), settings.data.eval_per_task, settings.data.seed, settings.prompts.opening
            episodes = replace(size, tasks=size.tasks * rules.repeats)
            work: dict[tuple[object, ...], Mapping[str, float]] = {(self._seed, rules): self._play(episodes, cards)}
            if asked.retrieves_again and cards:
                resumed = replace(episodes, tasks=episodes.tasks * STALLED * asked.stall_limit)
                work[self._seed, rules, asked.stall, asked.stall_limit] = self._play(resumed, cards)
            if loss:
                length = self._demonstration(replace(size, turns=min(size.turns, asked.max_turns)), cards)
                draw = self._seed if "random" in chosen else None  # a loss samples nothing else
                work[draw, asked.split, asked.max_turns] = {"tokens_encoded": size.tasks * length}
            for (seed, *terms), cost in work.items():
                key = fingerprint(*agent, seed, *model, *terms, *tasks)
                self.jobs.append(Job("evaluate", key, self.stage, domain, settings.model, cost))

    def _playing(self, role: str) -> str:
        name: str = getattr(self.settings.roles, role, None) or BACKBONE
        return self.settings.model if name == BACKBONE else name

    def _source(self, domain: str) -> object:
        return self.settings.domain(domain), replace(self.settings.data, eval_per_task=None)

    def _play(self, size: Size, cards: bool = False) -> dict[str, float]:
        limits = self.settings.eval
        turns = min((min(size.turns, limits.max_turns) + limits.max_turns) / 2, size.most_turns)
        reply = min(size.action + 1 if self._adapter else REPLY, limits.max_tokens)
        encoded = self._opening(size, cards) + (turns - 1) * (size.observation + 2 * FRAME)
        encoded, reply = encoded + turns * self.turn[0], reply + self.turn[1]
        each = {"episodes": 1, "tokens_encoded": encoded, "tokens_generated": turns * reply}
        return {name: size.tasks * amount for name, amount in each.items()}

    def _rules(self, domain: str) -> float:
        section: Any = self.settings.domain(domain)  # its briefing may need the data
        return (len(section.rules) + sum(map(len, section.actions))) / CHARS_PER_TOKEN + FRAME

    def _demonstration(self, size: Size, cards: bool) -> float:
        return self._opening(size, cards) + size.turns * (size.action + size.observation + 2 * FRAME) - size.observation

    def _opening(self, size: Size, cards: bool) -> float:
        settings = self.settings
        card = self._outline(size) + size.opening * ("{observation}" in settings.cards.layout)
        experience = settings.retrieval.k * card + len(settings.prompts.experience) / CHARS_PER_TOKEN
        return size.opening + FRAME + experience * cards

    def _outline(self, size: Size) -> float:
        cards = self.settings.cards
        return min(OUTLINE, cards.max_tokens) if cards.outline == "llm" else size.turns * (size.action + 3)
