"""Tests a method's state on one domain, as the `eval` settings ask."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hamo.analysis.results import Evaluation
from hamo.core.errors import MethodError
from hamo.core.protocols import Agent
from hamo.core.records import Episode, Task
from hamo.methods.method import Method
from hamo.methods.stalls import retrieving_again
from hamo.rollout.agent import ChatAgent
from hamo.steps.steps import Steps
from hamo.steps.stream import list_tasks


async def evaluate[State](
    method: Method[State], state: State, trained: str, domain: str, steps: Steps, measuring: Steps
) -> Evaluation:
    """The loss goes through `measuring`, since it is no part of what a score costs."""
    settings = steps.settings.eval
    tasks = await list_tasks(steps.runner, steps.settings, domain, settings.split)
    openings = await steps.openings(domain, tasks)
    agents: Sequence[Any] = await method.agents(state, domain, openings, steps)
    if settings.adapter == "none":
        agents = [replace(agent, adapter=None) if agent.adapter else agent for agent in agents]

    async def play(repeat: int) -> list[Episode]:
        episodes = await steps.test(domain, list(zip(tasks, agents, strict=True)), repeat)
        if not any(episode.turns for episode in episodes):
            raise MethodError(f"No {domain} task's opening fits the model's context. Raise context, or shorten it.")
        if settings.retrieves_again and (memory := method.memory(state)) and memory.cards:
            played = list(zip(openings, agents, episodes, strict=True))
            return await retrieving_again(played, memory, domain, repeat, steps)
        return episodes

    # All are awaited to their end, so that a failure of one leaves the others stored.
    loss = asyncio.create_task(_held_out_loss(domain, tasks, agents, measuring))
    repeats = [asyncio.create_task(play(repeat)) for repeat in range(settings.repeats)]
    await asyncio.gather(loss, *repeats, return_exceptions=True)
    experience = [agent.experience for agent in agents]
    return Evaluation(steps.stage, trained, domain, [r.result() for r in repeats], openings, experience, loss.result())


async def _held_out_loss(domain: str, tasks: Sequence[Task], agents: Sequence[Agent], steps: Steps) -> float | None:
    """Each agent is shown the expert's winning play of its own task. Other agents have no one prompt per action."""
    settings, chatting = steps.settings.eval, [agent for agent in agents if isinstance(agent, ChatAgent)]
    if not settings.loss or len(chatting) < len(agents):
        return None
    plays = await steps.expert_plays(domain, tasks)
    return await steps.loss(
        [
            (agent.adapter, agent.demonstration(replace(play, exchanges=play.exchanges[: settings.max_turns])))
            for agent, play in zip(chatting, plays, strict=True)
            if play.won
        ]
    )
