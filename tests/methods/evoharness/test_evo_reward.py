"""The cost-aware reward."""

import pytest

from hamo.core.records import Ending, Episode, Move, Outcome, Reply, Scores, Turn, Usage
from hamo.methods.evoharness.reward import annealed, reward
from hamo.steps.sections.evoharness import EvoHarnessSettings
from tests.methods.evoharness.scenes import TASK, act

VERBS = ("go", "take", "open", "heat", "move")


def turn(action, valid=True, reply=None):
    if "[" in action:
        return Turn(Move(Reply(act(action), False), None, unusable=int(not valid)), None)
    return Turn(Move(Reply(reply or act(action), False), action), Outcome("", 0, valid))


def paid(turns, ending=Ending.SUCCESS, update=75, history=(0, 100), **own):
    episode = Episode(TASK, ending, Scores.of(list(history)), tuple(turns), (), Usage(), ())
    return reward(episode, VERBS, 70, annealed(update, 150), EvoHarnessSettings(**own))


# 14 turns with 7 verbs, one repeat and two invalid turns.
TURNS = [
    *(turn("recall[how to]"), turn("go to a"), turn("Go  to A"), turn("open a", valid=False), turn("go to b")),
    *(turn("track[]", valid=False), turn("take x"), turn("go to c"), turn("open c"), turn("heat x")),
    *(turn("track[d]"), turn("go to d"), turn("open d"), turn("move x")),
]


def test_the_worked_example_and_a_loss_which_earns_no_efficiency():
    assert paid(TURNS) == pytest.approx(10.75)
    assert paid(TURNS, Ending.TURN_LIMIT) == pytest.approx(0.5 * 7 / 14 - 0.1 - 0.2)


def test_the_diversity_reward_anneals_to_nothing():
    assert [annealed(update, 150) for update in (0, 75, 150, 400)] == pytest.approx([1, 0.5, 0, 0])


def test_coverage_counts_the_meta_actions_that_were_tried():
    assert paid(TURNS[:2], diversity_of="bpe_coverage", update=0) == pytest.approx(10 + 68 / 70 + 1 / 4)


def test_at_most_ten_repeats_count_and_an_ill_formed_reply_is_invalid():
    assert paid([turn("go on")] * 30, Ending.TURN_LIMIT, update=150) == pytest.approx(-1)
    assert paid([turn("go on", reply="go on")], Ending.TURN_LIMIT, update=150) == pytest.approx(-0.1)
    assert paid([], Ending.CONTEXT_LIMIT) == 0


def test_a_partial_score_pays_only_on_request_and_not_after_a_fatal_mistake():
    lost = {"ending": Ending.FAILURE, "update": 150}
    assert paid([turn("go on")], history=(0, 40), **lost) == 0
    assert paid([turn("go on")], history=(0, 40), reward="score", **lost) == pytest.approx(4)
    assert paid([turn("go on")], history=(0, 40, -100), reward="score", **lost) == 0
