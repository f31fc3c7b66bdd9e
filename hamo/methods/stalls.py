"""Retrieves again when an episode stalls.

The episode is played as usual, and then resumed from its stall with other cards in its opening, where training puts
them. A stall depends only on the turns before it, so this is what an agent that retrieved on the spot would do. But it
needs no embedder beside the simulator, and up to the stall it shares every turn with an arm that never retrieves again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from hamo.core.protocols import Agent
from hamo.core.records import Episode, Opening, Turn
from hamo.memory.retrieval import Memory
from hamo.methods.prompting import chat_agent
from hamo.rollout.agent import ChatAgent
from hamo.steps.steps import Steps


def find_stall(opening: Opening, turns: Sequence[Turn], patience: int, after: int = 0) -> tuple[int, str] | None:
    """The turns played up to the first stall `after` so many, and the last news. None if there is no stall.

    A turn makes progress if it beats the best score, or if a valid action gets an answer not seen before.
    """
    seen, news, best, idle = {opening.observation}, opening.observation, opening.score, 0
    for played, turn in enumerate(turns, 1):
        idle += played > after
        if (outcome := turn.outcome) and (outcome.score > best or (outcome.valid and outcome.observation not in seen)):
            news, best, idle = outcome.observation, max(best, outcome.score), 0
            seen.add(news)
        if idle == patience:
            return played, news
    return None


async def resuming(
    playing: Mapping[int, tuple[Opening, ChatAgent, Sequence[Turn]]], memory: Memory, domain: str, steps: Steps
) -> dict[int, ChatAgent]:
    """For each play that stalls in these turns and finds other cards, the agent that goes on with them."""
    patience = steps.settings.eval.stall
    assert patience is not None
    stalls = {
        at: (replace(opening, observation=found[1]), agent, turns[: found[0]])
        for at, (opening, agent, turns) in playing.items()
        if (found := find_stall(opening, turns, patience, len(agent.past)))
    }
    if not stalls:
        return {}
    queries, agents, _ = zip(*stalls.values(), strict=True)
    retrieved = await steps.retrieve(memory, queries, [agent.cards for agent in agents])
    return {
        at: replace(
            agent,
            experience=chat_agent(steps.settings, domain, cards=cards).experience,
            cards=(*agent.cards, *(card.id for card in cards)),
            past=tuple(turn.move for turn in turns),
        )
        for (at, (_, agent, turns)), cards in zip(stalls.items(), retrieved, strict=True)
        if cards
    }


async def retrieving_again(
    played: Sequence[tuple[Opening, Agent, Episode]], memory: Memory, domain: str, repeat: int, steps: Steps
) -> list[Episode]:
    """The episodes, with those that stall resumed. One that finds no other card stays as it is, to its end."""
    episodes = [episode for *_, episode in played]
    going = {at: agent for at, (_, agent, _) in enumerate(played) if isinstance(agent, ChatAgent)}
    for attempt in range(steps.settings.eval.stall_limit):
        unfinished = {at: (played[at][0], agent, episodes[at].turns[:-1]) for at, agent in going.items()}
        if not (going := await resuming(unfinished, memory, domain, steps)):
            break
        resumed = await steps.test(domain, [(episodes[at].task, agent) for at, agent in going.items()], repeat, attempt)
        for at, episode in zip(going, resumed, strict=True):
            episodes[at] = episode
    again = sum(episode is not first for episode, (*_, first) in zip(episodes, played, strict=True))
    counts = steps.notes.setdefault("retrieved_again", {})
    counts[domain] = counts.get(domain, 0) + again
    return episodes
