import pytest

from hamo.envs.alfworld import settings as alfworld
from hamo.envs.webshop import settings as webshop
from hamo.rollout.parsing import parse_action, verbs_of

WRAPPINGS = [
    "{}",
    "{}.",
    "Action: {}",
    "Thought:\nI could click[Next >] or go to desk 2.\n\nAction:\n{} ",
    "Sure! Here it is:\n`{}`",
    "**Action:** **{}**",
    "<action>{}</action>",
    "1. {}\n2. look\n3. click[Buy Now]",
]


@pytest.mark.parametrize("wrapping", [*WRAPPINGS, "I will {} now. Then click[Buy Now].", "{} (to see more)"])
@pytest.mark.parametrize(
    "action",
    [
        "search[3.4 fl. oz. cream, color: red!]",
        'click[12" x 18"]',
        "click[[new] blue (to go)]",
        "click[size 6] wide]",
        "search[call to action: women's *top*]",
        "click[< Prev]",
        "click[2  pack]",
    ],
)
def test_webshop_arguments_stay_whole(wrapping, action):
    assert parse_action(wrapping.format(action), verbs_of(webshop.ACTIONS)) == action


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ("Click[Buy Now]", "click[Buy Now]"),
        ("SEARCH [ red hat ]", "search[red hat]"),
        ('{"action": "click[12\\" x 18\\"]"}', 'click[12" x 18"]'),
        ("Do not click[Next >] yet.\nclick[B01]", "click[B01]"),
        ("search[red ha", "search[red ha"),
    ],
)
def test_webshop_verbs_are_found_and_nothing_is_made_up(reply, action):
    assert parse_action(reply, verbs_of(webshop.ACTIONS)) == action


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize("action", ["put mug 1 in/on shelf 2", "move cd 1 to safe 1", "Use desklamp 1", "inventory"])
def test_alfworld_actions(wrapping, action):
    assert parse_action(wrapping.format(action), (*verbs_of(alfworld.ACTIONS), "put")) == action
