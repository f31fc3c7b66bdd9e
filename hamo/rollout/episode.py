"""The one episode loop."""

from dataclasses import dataclass

from hamo.core.errors import PromptTooLong, SimulatorCrash
from hamo.core.protocols import Agent, Environment
from hamo.core.records import Decoding, Ending, Episode, Outcome, Scores, Served, Task, Turn
from hamo.rollout.renderer import load_renderer
from hamo.rollout.transcript import Generate, Transcript
from hamo.rollout.world import World


@dataclass(frozen=True)
class Rollout:
    """Everything that decides an episode."""

    environment: Environment
    task: Task
    agent: Agent
    served: Served
    decoding: Decoding
    max_turns: int
    seed: int


async def play(rollout: Rollout, world: World, generate: Generate) -> Episode:
    """Play one episode. Infrastructure failures are raised: they are never an ending."""
    renderer = load_renderer(rollout.served.backbone.checkpoint.path)
    agent = rollout.agent
    model = Transcript(generate, renderer, rollout.served.context, agent.adapter, rollout.decoding, rollout.seed)
    opening = await world.reset(rollout.task)
    player = agent.start(opening)
    turns: list[Turn] = []
    outcome: Outcome | None = None
    ending: Ending | None = None
    while ending is None and len(turns) < rollout.max_turns:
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
    scores = Scores.of([opening.score, *(turn.outcome.score for turn in turns if turn.outcome)])
    ending = ending or Ending.TURN_LIMIT
    return Episode(rollout.task, ending, scores, tuple(turns), agent.cards, model.usage, tuple(model.segments))
