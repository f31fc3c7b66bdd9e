"""Puts cards into a chat agent's opening message, in the same layout for training and testing."""

from collections.abc import Sequence

import numpy as np

from hamo.core.errors import MethodError
from hamo.core.keys import generator
from hamo.core.records import Adapter, Dialogue, Opening, Trajectory
from hamo.memory.cards import Card
from hamo.memory.retrieval import Memory
from hamo.rollout.agent import ChatAgent
from hamo.rollout.parsing import verbs_of
from hamo.steps.settings import Settings
from hamo.steps.steps import Steps


def chat_agent(
    settings: Settings, domain: str, adapter: Adapter | None = None, cards: Sequence[Card] = ()
) -> ChatAgent:
    rules, actions = settings.domain(domain).briefing()
    shown = "\n\n".join(card.text(settings.cards.layout) for card in cards)
    return ChatAgent(
        rules=rules.format(actions="\n".join(actions)),
        verbs=verbs_of(actions),
        opening_template=settings.prompts.opening,
        experience=settings.prompts.experience.format(cards=shown) if cards else "",
        cards=tuple(card.id for card in cards),
        adapter=adapter,
    )


def demonstrations(trajectories: Sequence[Trajectory], settings: Settings) -> list[Dialogue]:
    """Training dialogues without cards."""
    agents = {domain: chat_agent(settings, domain) for domain in {trajectory.domain for trajectory in trajectories}}
    return [agents[trajectory.domain].demonstration(trajectory) for trajectory in trajectories]


async def conditioned(trajectories: Sequence[Trajectory], memory: Memory, steps: Steps) -> list[Dialogue]:
    """Training dialogues, each with experience retrieved afresh from the memory."""
    settings = steps.settings
    found: list[list[Card]] = [[] for _ in trajectories]
    if settings.conditioning != "none":
        found = await steps.retrieve(memory, [trajectory.opening for trajectory in trajectories])
    if settings.conditioning == "self":
        own = {card.id: [card] for card in memory.cards}  # a released card is gone, so its nearest stand in
        found = [
            (own.get(t.id, []) + cards)[: settings.retrieval.k] for t, cards in zip(trajectories, found, strict=True)
        ]
    steps.notes["examples_without_card"] = sum(not cards for cards in found)
    return [
        chat_agent(settings, trajectory.domain, cards=cards).demonstration(trajectory)
        for trajectory, cards in zip(trajectories, found, strict=True)
    ]


async def informed_agents(
    adapter: Adapter | None, memory: Memory, domain: str, openings: Sequence[Opening], steps: Steps
) -> list[ChatAgent]:
    """Agents with the cards that `eval.cards` asks for. After the first stage, an empty memory is an error."""
    if steps.stage == 0 or steps.settings.eval.cards == "none":
        return [chat_agent(steps.settings, domain, adapter)] * len(openings)
    if not memory.cards:
        raise MethodError(
            f"No card could be retrieved after stage {steps.stage}. "
            "Turn release off, or set eval.cards=none to test without cards."
        )
    return [chat_agent(steps.settings, domain, adapter, c) for c in await _test_cards(memory, domain, openings, steps)]


async def _test_cards(memory: Memory, domain: str, openings: Sequence[Opening], steps: Steps) -> list[list[Card]]:
    """The two controls ignore the threshold, which would turn them into tests without cards."""
    settings = steps.settings
    if settings.eval.cards == "random":
        pool = memory.of(domain).cards or memory.cards
        draws = (generator(steps.replicate, "random cards", opening.task.id) for opening in openings)
        return [draw.sample(pool, min(settings.retrieval.k, len(pool))) for draw in draws]
    if settings.eval.cards == "other_domain":
        others = memory.without(card.id for card in memory.of(domain).cards)
        return [[card for card, _ in found] for found in await steps.nearest(others, openings)]
    nearest = await steps.nearest(memory, openings)
    if settings.retrieval.threshold is not None:
        best = [found[0][1] for found in nearest if found]
        steps.notes.setdefault("similarity", {})[domain] = np.quantile(best, [0, 0.25, 0.5, 0.75, 1]).round(3).tolist()
    return steps.close_enough(nearest)
