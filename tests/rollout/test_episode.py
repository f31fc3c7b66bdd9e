import asyncio
import math
import threading
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import pytest

from hamo.core.errors import AdapterError, InfrastructureError, SimulatorCrash
from hamo.core.records import Completion, Decoding, Ending, Message, Move, Scores, Served, Task
from hamo.rollout.agent import ChatAgent
from hamo.rollout.episode import Rollout, play
from hamo.rollout.renderer import load_renderer
from hamo.rollout.world import World
from tests.scripted import Corridor, CorridorSimulator, saying

AGENT = ChatAgent("Rules.", ("go",), "{experience}{task} {observation}")
FOUR_STEPS = Task("scienceworld/boil/2", "boil")


@pytest.fixture
def episode(qwen):
    renderer = load_renderer(qwen.checkpoint.path)

    def episode(replies, environment=None, agent=AGENT, context=4096, max_turns=6, seed=0):
        replies, episode.requests = iter(replies), []

        async def generate(request):
            episode.requests.append(request)
            if isinstance(reply := next(replies), Exception):
                raise reply
            return reply if isinstance(reply, Completion) else saying(renderer, reply)

        environment, served = environment or Corridor(), Served(qwen, "transformers", context)
        rollout = Rollout(environment, FOUR_STEPS, agent, served, Decoding(0.7, 8), max_turns, seed)
        return asyncio.run(play(rollout, World(environment), generate))

    episode.renderer = renderer
    return episode


@dataclass(frozen=True)
class Crashing(Corridor):
    """Each process takes the next entry of `plan`: the position at which it crashes, if any."""

    plan: list = field(default_factory=list)

    def start(self):
        crash_at = self.plan.pop(0)

        class Simulator(CorridorSimulator):
            def step(self, action):
                if self.position == crash_at:
                    raise SimulatorCrash("boom")
                return super().step(action)

        return Simulator()


@pytest.mark.parametrize(
    ("replies", "ending", "scores", "turns"),
    [
        (["go on"] * 4, Ending.SUCCESS, Scores(100, 100, 100), 4),
        (["go on", "go on", "jump"], Ending.FAILURE, Scores(50, 0, 50), 3),
        (["go on", "", "???", "sing", "sing", "sing"], Ending.TURN_LIMIT, Scores(25, 25, 25), 6),
        (["sing", "sing", *["Action: go on"] * 4], Ending.SUCCESS, Scores(100, 100, 100), 6),
    ],
)
def test_pitfall_5_endings_are_told_apart(episode, replies, ending, scores, turns):
    played = episode(replies)
    assert (played.ending, played.scores, len(played.turns)) == (ending, scores, turns)


def test_a_growing_history_is_one_segment_with_the_sampled_tokens(episode):
    cut_off = Completion(tuple(episode.renderer.encode("go on")), (-1.0, -2.0), cached=3)
    played = episode([cut_off, "go on"], max_turns=2)
    [segment] = played.segments
    first, second = (request.prompt for request in episode.requests)
    assert second[: len(first) + 3] == (*first, *cut_off.tokens, episode.renderer.end_of_turn)
    assert segment.mask[len(first) - 1 : len(first) + 3] == (False, True, True, False)
    assert segment.logprobs[len(first) - 1 : len(first) + 3] == (0, -1, -2, 0)
    assert [turn.move.reply.cut_off for turn in played.turns] == [True, False]
    assert played.usage.encoded == len(first) - 3 + len(second)


def test_an_agent_may_spend_turns_on_itself_and_rebuild_its_prompt(episode):
    class Planner:
        adapter, cards = None, ()

        def start(self, opening):
            return self

        async def turn(self, model, outcome):
            reply = await model.reply([Message("user", outcome.observation if outcome else "Think.")])
            return Move(reply, None if reply.text == "plan" else reply.text)

    played = episode(["plan", "go on", "plan"], agent=Planner(), max_turns=3)
    assert [turn.outcome and turn.outcome.score for turn in played.turns] == [None, 25, None]
    assert (len(played.segments), played.scores.final) == (3, 25)


def test_a_full_context_drops_the_oldest_turns_but_never_the_opening(episode):
    played = episode(["sing"] * 40, context=400, max_turns=40)
    opening = episode.requests[0].prompt
    assert played.ending is Ending.TURN_LIMIT
    assert all(r.prompt[: len(opening)] == opening and len(r.prompt) + 8 <= 400 for r in episode.requests)
    assert 1 < len(played.segments) < 15


def test_an_opening_that_cannot_fit_is_an_ending(episode):
    played = episode([], agent=replace(AGENT, rules="word " * 100), context=64)
    assert (played.ending, played.turns) == (Ending.CONTEXT_LIMIT, ())


def test_pitfall_10_an_engine_failure_is_not_an_ending(episode):
    with pytest.raises(InfrastructureError):
        episode(["go on", InfrastructureError("engine lost")])


def test_pitfall_10_a_crash_that_a_fresh_process_does_not_repeat_changes_nothing(episode):
    assert episode(["go on"] * 4, Crashing(plan=[2, None])) == episode(["go on"] * 4)


def test_pitfall_10_a_repeated_crash_ends_the_episode_with_its_score(episode):
    played = episode(["go on"] * 4, Crashing(plan=[2, 2]))
    assert (played.ending, played.scores.final) == (Ending.SIMULATOR_CRASH, 50)


def test_pitfall_10_a_crash_at_another_action_is_infrastructure(episode):
    with pytest.raises(InfrastructureError, match="did not replay"):
        episode(["go on"] * 4, Crashing(plan=[2, 1]))


def test_pitfall_16_each_call_has_a_seed_of_its_own(episode):
    def seeds(seed, replies):
        episode(replies, seed=seed, max_turns=3)
        return [request.seed for request in episode.requests]

    assert seeds(0, ["sing"] * 3) == seeds(0, ["go on"] * 3)
    assert len({*seeds(0, ["sing"] * 3), *seeds(1, ["sing"] * 3)}) == 6


def test_pitfall_10_an_output_that_is_not_finite_is_never_played(episode):
    with pytest.raises(AdapterError, match="not finite"):
        episode([Completion((0,), (math.nan,), 0)])


def test_pitfall_23_a_simulator_that_hangs_is_closed_and_replaced():
    closed = threading.Event()

    class Hanging(CorridorSimulator):
        def step(self, action):
            closed.wait()
            return super().step(action)

        def close(self):
            closed.set()

    async def scenario():
        world = World(SimpleNamespace(name="corridor", start=Hanging), patience=0.5)
        await world.reset(FOUR_STEPS)
        with pytest.raises(InfrastructureError, match=r"no answer in 0\.5 s"):
            await world.step("go on")
        await world.reset(FOUR_STEPS)
        return await world.step("go on")

    assert asyncio.run(scenario()).score == 25
