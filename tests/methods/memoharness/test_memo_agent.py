"""Each setting changes what the model is asked, or what is done with its replies."""

import asyncio
from dataclasses import fields, replace

import pytest

from hamo.core.keys import fingerprint
from hamo.core.records import Opening, Outcome, Reply, Task
from hamo.envs.alfworld.settings import ACTIONS as HOUSE
from hamo.envs.webshop.settings import ACTIONS as SHOP
from hamo.methods.memoharness import agent as prompts
from hamo.methods.memoharness.bank import Bank
from hamo.methods.memoharness.cases import Outfitter
from hamo.methods.memoharness.harness import Harness
from hamo.methods.memoharness.repair import harmless, snap
from hamo.steps.settings import Settings
from tests.methods.memoharness.cast import banked, case

OPENING = Opening(Task("new", "boil"), "Boil {water}.", "You see a thermometer.")
SETTINGS = Settings()
OUTFITTER = Outfitter(SETTINGS, "scienceworld")
BANK = banked(
    [
        (case("new"), 100),
        (case("near", (0.9, 0.1)), 0),
        (case("shop", (0.8, 0.2), "webshop"), 100),
        (case("won", (0.5, 0.5)), 100),
        (case("far", (0, 1)), 100),
    ]
)


class Model:
    def __init__(self, replies):
        self.replies, self.calls = iter(replies), []

    async def reply(self, messages, decoding=None):
        self.calls.append((tuple(messages), decoding or SETTINGS.eval.decoding))
        return Reply(next(self.replies, "look around"), False)

    def text(self, call):
        return "\n".join(message.content for message in self.calls[call][0])


def outfit(**settings):
    return OUTFITTER.agent(Harness(**settings), case("new"), BANK, "an account")


def play(agent, *replies, turns=1, valid=True):
    model, player, moves = Model(replies), agent.start(OPENING), []

    async def episode():
        for number in range(turns):
            moves.append(await player.turn(model, Outcome(f"Answer {number}.", 0, valid) if number else None))

    asyncio.run(episode())
    return model, moves


def test_the_first_harness_is_the_base_agent_and_plays_as_it_does():
    assert OUTFITTER.agent(Harness(), case("new"), BANK) is OUTFITTER.base
    replies = ("Action: go to kitchen", "Hello", "", "2")
    (ours, our_moves), (base, base_moves) = (play(agent, *replies, turns=30) for agent in (outfit(), OUTFITTER.base))
    assert (ours.calls, our_moves) == (base.calls, base_moves)


VALUES = {
    "playbook": ["Hurry."],
    "demonstrations": [1, 2],
    "action_list": ["always", "never"],
    "retrieved": [1, 2, 3],
    "temperature": [0, 1],
    "reply_tokens": [64],
    "candidates": [2, 3],
    "workflow": ["reason", "plan", "replan"],
    "history": ["window", "summary"],
    "snap": [True],
    "unparsable": ["retry", "fallback", "retry_then_fallback"],
}


def test_every_value_of_every_setting_plays_differently():
    assert {*VALUES, "window"} == {item.name for item in fields(Harness)}
    harnesses = [{}, {"history": "window", "window": 2}, *({n: v} for n, values in VALUES.items() for v in values)]
    plays = [play(outfit(**each), "Hi", "Ho", "lok around", turns=17, valid=False) for each in harnesses]
    assert len({(tuple(model.calls), tuple(move.action for move in moves)) for model, moves in plays}) == len(plays)


def test_the_playbook_stays_text_and_the_account_reaches_only_the_viewer():
    agent = outfit(playbook="Use {task} and %s.")
    model, _ = play(agent)
    assert model.calls[0][0][0].content.endswith("Playbook:\nUse {task} and %s.")
    assert "an account" in agent.experience and "an account" not in model.text(0)
    assert fingerprint(agent) == fingerprint(replace(agent, account="another"))


def test_recalled_entries_are_the_nearest_others_of_the_same_environment():
    assert outfit(demonstrations=2).cards == ("won", "far")
    assert outfit(retrieved=2).cards == ("near", "won")
    shown = play(outfit(demonstrations=1, retrieved=1))[0].text(0)
    assert "Task: Goal of won.\nA room.\nAction: go won\nafter go won" in shown
    assert '"Goal of near." failed: it ran out of turns' in shown
    assert OUTFITTER.agent(Harness(demonstrations=2, retrieved=3), case("new"), Bank()).cards == ()


@pytest.mark.parametrize(("shown", "times"), [("never", 0), ("once", 1), ("always", 3)])
def test_the_action_list_is_shown_as_often_as_the_harness_says(shown, times):
    assert play(outfit(action_list=shown), turns=3)[0].text(-1).count("dunk OBJ in OBJ") == times


def test_candidates_vote_and_are_sampled_even_where_the_first_is_greedy():
    agent = outfit(candidates=3, temperature=0, reply_tokens=300)
    model, moves = play(agent, "wait", "eat pie", "Action: Eat pie", "Hm", "Hm", "wait", "wait", "eat pie", turns=3)
    assert [move.action for move in moves] == ["eat pie", "wait", "wait"]
    assert [(d.temperature, d.max_tokens) for _, d in model.calls[:3]] == [(0, 300), (0.7, 300), (0.7, 300)]


def test_a_plan_costs_no_turn_and_stays_in_view():
    model, moves = play(outfit(workflow="plan", history="window", window=1), "1. Find a pot.", "wait", turns=6)
    assert (len(model.calls), moves[0].action) == (7, "wait")
    assert prompts.PLAN in model.text(0) and prompts.PLAN not in model.text(1)
    assert "Your plan:\n1. Find a pot." in model.text(-1)


@pytest.mark.parametrize(("valid", "replans"), [(True, []), (False, [4, 8])])
def test_a_new_plan_follows_each_stall(valid, replans):
    model, _ = play(outfit(workflow="replan"), "Old.", "wait", "wait", "wait", "New.", turns=7, valid=valid)
    assert [call for call in range(len(model.calls)) if prompts.REPLAN in model.text(call)] == replans
    assert ("Your plan:\nNew." in model.text(5)) == bool(replans)


def test_a_window_hides_older_turns_and_a_summary_stands_in_for_them():
    last = play(outfit(history="window", window=2), turns=6)[0].text(-1)
    assert [n for n in range(6) if f"Answer {n}." in last] == [4, 5]
    model, _ = play(outfit(history="summary", window=2), *["wait"] * 4, "So far, so good.", turns=6)
    assert prompts.SUMMARISE in model.text(4) and "Answer 1." in model.text(4)
    assert [n for n in range(6) if f"Answer {n}." in model.text(-1)] == [3, 4, 5]
    assert "So far, so good." in model.text(-1)


def test_an_empty_summary_keeps_the_last_one_and_is_counted():
    model, moves = play(outfit(history="summary", window=1), "wait", "wait", "First.", "wait", "", turns=4)
    assert "First." in model.text(-1) and [move.unusable for move in moves] == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("remedy", "replies", "action", "unusable"),
    [
        ("send", ["Hello", "wait"], "Hello", 0),
        ("retry", ["Hello", "wait"], "wait", 1),
        ("retry", ["3", "wait"], "3", 0),
        ("fallback", ["Hello", "wait"], "look around", 1),
        ("retry_then_fallback", ["Hello", "Again", "wait"], "look around", 2),
    ],
)
def test_a_reply_without_an_action_gets_its_remedy(remedy, replies, action, unusable):
    model, [move, _] = play(outfit(unparsable=remedy), *replies, turns=2)
    assert (move.action, move.unusable) == (action, unusable)
    assert model.calls[-1][0][2].content == action


@pytest.mark.parametrize(
    ("said", "meant"),
    [
        ("pikc up the termometer 2", "pick up thermometer 2"),
        ("pick up zebra", "pick up zebra"),
        ("clik[Buy now!]", "click[buy now]"),
        ("click[X-Large]", "click[X-Large]"),
        ("serch[termometer for the oven, color: red]", "search[termometer for the oven, color: red]"),
        ("", ""),
        ("the", "the"),
    ],
)
def test_snapping_mends_only_near_misses(said, meant):
    assert snap(said, ("click", "pick", "search"), {"up", "thermometer"}, "x-large [SEP] Buy Now") == meant


def test_the_fallback_takes_no_argument_and_the_shop_has_none():
    assert [harmless([line.partition(":")[0] for line in each]) for each in (HOUSE, SHOP)] == ["inventory", None]


@pytest.mark.parametrize("settings", [{"workflow": "reason"}, {"snap": True}])
def test_where_there_are_no_actions_only_the_answer_is_given(settings):
    agent = outfit(**settings)
    agent = replace(agent, chat=replace(agent.chat, verbs=()), forms=())
    assert play(agent, "Thought: The answer: hard.\n**Answer:** the Hague")[1][0].action == "the Hague"
