"""The one episode loop."""

from dataclasses import dataclass

from hamo.core.endpoints import Endpoint
from hamo.core.errors import PromptTooLong, SimulatorCrash
from hamo.core.protocols import Agent, Environment
from hamo.core.records import Decoding, Ending, Episode, Outcome, Scores, Served, Task, Turn
from hamo.rollout.endpoints.conversation import Chat, Conversation
from hamo.rollout.renderer import load_renderer
from hamo.rollout.transcript import Generate, Transcript
from hamo.rollout.world import World


@dataclass(frozen=True)
class Rollout:
    """Everything that decides an episode."""

    environment: Environment
    task: Task
    agent: Agent
    served: Served | Endpoint
    decoding: Decoding
    max_turns: int
    seed: int


async def play(rollout: Rollout, world: World, generate: Generate) -> Episode:
    """Play one episode. Infrastructure failures are raised: they are never an ending."""
    assert isinstance(rollout.served, Served), "an endpoint plays through `play_by_chat`"
    renderer, adapter = load_renderer(rollout.served.backbone.checkpoint.path), rollout.agent.adapter
    model = Transcript(generate, renderer, rollout.served.context, adapter, rollout.decoding, rollout.seed)
    return await _play(rollout, world, model)


async def play_by_chat(rollout: Rollout, world: World, chat: Chat) -> Episode:
    """The same for an endpoint. The episode has no segments."""
    assert rollout.agent.adapter is None, "an endpoint takes no adapter"
    return await _play(rollout, world, Conversation(chat, rollout.decoding, rollout.seed))


async def _play(rollout: Rollout, world: World, model: Transcript | Conversation) -> Episode:
    agent = rollout.agent
    opening = await world.reset(rollout.task)
    player = agent.start(opening)
    turns: list[Turn] = []
    outcome: Outcome | None = None
    ending: Ending | None = None
    spent = 0
    while ending is None and spent < rollout.max_turns:
        try:
            move = await player.turn(model, outcome)
        except PromptTooLong:
            ending = Ending.CONTEXT_LIMIT
            break
        try:
            outcome = None if move.action is None else await world.step(move.action)
            ending = outcome.ending if outcome else None
        except SimulatorCrash:
            outcome, ending = None, Ending.SIMULATOR_CRASH
        turns.append(Turn(move, outcome))
        spent += not move.free
    scores = Scores.of([opening.score, *(turn.outcome.score for turn in turns if turn.outcome)])
    ending = ending or Ending.TURN_LIMIT
    cards = (*agent.cards, *dict.fromkeys(card for turn in turns for card in turn.move.cards))
    return Episode(rollout.task, ending, scores, tuple(turns), cards, model.usage, tuple(model.segments))
