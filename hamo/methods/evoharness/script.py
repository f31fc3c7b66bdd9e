"""The teacher where no model plays one: an expert's actions, with meta-actions inserted by rule."""

from collections.abc import Iterator, Sequence

from hamo.core.records import Trajectory
from hamo.methods.evoharness.agent import WorkspaceAgent
from hamo.methods.evoharness.beliefs.belief import Aim, Belief
from hamo.methods.evoharness.replay import Replay
from hamo.methods.evoharness.replies import written

MOST = 6  # meta-actions in an episode
NOTED = 6  # subgoals in its note
OPENING_QUERY = "how to do this task"


def demonstrate(agent: WorkspaceAgent, expert: Trajectory, max_turns: int) -> Replay:
    """It recalls first, commits to each subgoal that takes several actions and looks its subject up, and notes last.

    Meta-actions take only turns that the expert leaves unused, so they never teach the agent to run out.
    """
    replay, exchanges = Replay(agent, expert.opening), expert.exchanges
    belief = replay.workspace.belief
    aims = [belief.aim(each.action) if belief and each.outcome.valid else None for each in exchanges]
    subgoals = list(dict.fromkeys(aim.subgoal for aim in aims if aim))
    spare = min(MOST, max_turns - len(exchanges))
    notes = "note" in agent.offered and len(subgoals) > 1 and spare > 1
    spare -= notes
    for position, exchange in enumerate(exchanges):
        for verb, argument in _wishes(position, aims, belief):
            if verb in agent.offered and spare > 0:
                replay.say(written(f"{verb}[{argument}]"))
                spare -= 1
        if notes and position == len(exchanges) - 1:
            replay.say(written(f"note[This order works: {', then '.join(subgoals[:NOTED])}]"))
        replay.say(written(exchange.action, exchange.thought), exchange.outcome, exchange.learned)
    return replay


def _wishes(position: int, aims: Sequence[Aim | None], belief: Belief | None) -> Iterator[tuple[str, str]]:
    if not position:
        yield "recall", OPENING_QUERY
    sets_out = not aims[position] and (not position or aims[position - 1])
    if belief and sets_out and (aim := next(filter(None, aims[position:]), None)):
        yield "commit", aim.subgoal
        if aim.subject:
            yield ("track", aim.subject) if belief.knows(aim.subject) else ("recall", f"where is {aim.subject}")
