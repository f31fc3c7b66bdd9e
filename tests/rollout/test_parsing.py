import pytest

from hamo.envs.scienceworld import ACTIONS
from hamo.rollout.parsing import parse_action, verbs_of

VERBS = verbs_of(ACTIONS)


@pytest.mark.parametrize(
    "reply",
    [
        "go to kitchen",
        "  go to kitchen.\n",
        "Action: go to kitchen",
        "**Action:** `go to kitchen`",
        "**Action**: go to kitchen",
        "ACTION:\ngo to kitchen",
        "Next action: go to kitchen",
        "Thought: I should look around first.\nAction: go to kitchen\nObservation: You move.\nAction: open fridge",
        "Look, the stove is elsewhere.\nAction: go to kitchen",
        "<think>\nopen door?\n</think>\n\ngo to kitchen",
        "<action>go to kitchen</action>",
        '{"thought": "open the door", "action": "go to kitchen"}',
        "```text\ngo to kitchen\n```",
        "> go to kitchen",
        "1. go to kitchen\n2. open fridge",
        "- go to kitchen",
        '"go to kitchen"',
        "Sure! Here is my move:\n\ngo to kitchen",
        "I will `go to kitchen` now.",
        "The stove is elsewhere. go to kitchen. Then I can heat it.",
        "go to kitchen: walk through an open door to the next room",
        "go to kitchen (to find the stove)",
    ],
)
def test_formatting_costs_no_turn(reply):
    assert parse_action(reply, VERBS) == "go to kitchen"


@pytest.mark.parametrize(
    "action",
    ["0", "12", "wait1", "examine thermometer", "focus on flower pot 3", "pour cup (containing red paint) in jug"],
)
def test_a_bare_action_is_kept(action):
    assert parse_action(action, VERBS) == action


@pytest.mark.parametrize(
    ("reply", "action"),
    [("", ""), ("<think>go to kitchen, or", ""), ("I am lost.\nSo lost.", "I am lost"), ("1.", "1")],
)
def test_no_action_is_made_up(reply, action):
    assert parse_action(reply, VERBS) == action
