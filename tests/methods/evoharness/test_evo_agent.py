"""One episode: meta-actions, what prompts show, and how replies are read."""

import pytest

from hamo.core.records import Ending, Outcome, Reply
from hamo.methods.evoharness.progress import Progress
from hamo.methods.evoharness.replay import Replay
from hamo.methods.evoharness.replies import META, read
from hamo.steps.sections.evoharness import PARTS
from tests.methods.evoharness.scenes import TASK, act, agent_with, played
from tests.scripted import CorridorSimulator

OPENING = CorridorSimulator().reset(TASK)
CALLS = [act(call) for call in ("track[pot]", "commit[walk]", "recall[how to boil]", "note[walk on]")]
ROOM = "This room is called the kitchen. In it, you see: \n\ta lighter"


def after(agent, *turns):
    """The next user message, after replies and the observations that answer them."""
    player = agent.start(OPENING)
    for action, observation, *valid in turns:
        player.act(Reply(act(action), False))
        player.hear(Outcome(observation, 0, *valid) if observation else None)
    return player.prompt()[1].content


def test_charged_meta_actions_never_move_the_environment_and_stop_after_exactly_the_limit(qwen):
    episode, _ = played(qwen, agent_with(), CALLS, max_turns=7)
    assert (len(episode.turns), episode.ending) == (7, Ending.TURN_LIMIT)
    assert {(turn.move.action, turn.outcome, turn.move.unusable) for turn in episode.turns} == {(None, None, 0)}
    episode, _ = played(qwen, agent_with(), [*CALLS, act("go on")])
    assert episode.turns[-1].outcome.observation == "You are at step 1."


@pytest.mark.parametrize(("replies", "turns"), [(CALLS, 3 + 5), ([*CALLS, act("sing")], 3 + 4), ([act("sing")], 3)])
def test_free_meta_actions_stop_at_the_limit_plus_their_cap(qwen, replies, turns):
    assert len(played(qwen, agent_with(free=5), replies, max_turns=3)[0].turns) == turns


def test_belief_and_progress_start_afresh_and_the_bank_is_not_written():
    agent = agent_with()
    first = after(agent, ("look around", ROOM), ("commit[get fire]", None), ("note[x]", None), ("track[lighter]", None))
    assert "lighter: at kitchen" in first and "get fire (open)" in first
    second = after(agent, ("commit[rest]", None), ("track[lighter]", None))
    assert "not seen lighter" in second and "get fire" not in second
    assert agent == agent_with()


def test_inline_belief_reaches_the_prompt_only_through_track_and_for_one_turn():
    seen = [("look around", ROOM), ("wait", "You wait.")]
    assert "lighter" not in after(agent_with(), *seen)
    assert "lighter: at kitchen" in after(agent_with(), *seen, ("track[light]", None))
    assert "lighter" not in after(agent_with(), *seen, ("track[light]", None), ("wait", "You wait."))


def test_a_rejected_action_is_marked_and_leaves_belief_alone():
    prompt = after(agent_with(), ("look around", ROOM, False), ("track[lighter]", None))
    assert "- look around (rejected)" in prompt and "not seen lighter" in prompt


def test_a_prompt_keeps_the_last_plan_and_recalls_once_and_only_the_latest_actions():
    asked = [("recall[how to boil]", None), ("recall[where is the pot]", None), ("commit[get the pot]", None)]
    for waits in (0, 12):
        prompt = after(agent_with(), *asked, *((f"wait {n}", "You wait.") for n in range(waits)))
        assert [prompt.count(text) for text in ("Use the stove", "metal pot: kitchen", "the pot (open)")] == [1, 1, 1]
    assert "- wait 2\n" in prompt and "- wait 1\n" not in prompt and OPENING.observation in prompt


def test_what_was_obtained_stays_in_the_prefix_that_engines_cache():
    turns = [("recall[how to boil]", None), ("commit[get the pot]", None), *((f"wait {n}", "So.") for n in range(12))]
    [opening] = {after(agent_with(), *turns[:n]).partition("Your latest actions:")[0] for n in range(3, len(turns))}
    assert "Use the stove" in opening and "get the pot" in opening


@pytest.mark.parametrize("part", PARTS)
def test_a_disabled_part_leaves_the_instructions_and_calling_it_is_invalid_and_changes_nothing(qwen, part):
    agent = agent_with(workspace=tuple(other for other in PARTS if other != part))
    assert {verb for verb in META if f"{verb}[" not in agent.rules} == {v for v, of in META.items() if of == part}
    calls = [call for call, of in zip(CALLS, META.values(), strict=True) if of == part]
    episode, prompts = played(qwen, agent, calls, max_turns=3)
    assert [(turn.move.unusable, turn.outcome) for turn in episode.turns] == [(1, None)] * 3
    workspace = Replay(agent, OPENING, episode.turns).workspace
    assert (workspace.progress, workspace.uses, workspace.notes) == (Progress(), [], [])
    assert "There is no action" in prompts[-1]


@pytest.mark.parametrize("reply", [act("commit[]"), act("commit"), "<action>commit[half a sub", "", "<think>Hm"])
def test_an_unusable_reply_is_counted_and_changes_nothing(qwen, reply):
    [turn] = played(qwen, agent_with(), [reply])[0].turns
    assert (turn.move.unusable, turn.outcome) == (1, None)
    assert Replay(agent_with(), OPENING, [turn]).workspace.progress == Progress()


def test_always_on_shows_each_enabled_part_and_env_only_none():
    turns = [("look around", ROOM), ("pick up lighter", "You move the lighter to the inventory."), ("wait", "So.")]
    shown = {"belief": "lighter: in your inventory", "progress": "pick up lighter (complete)", "experience": "stove"}
    for parts in (PARTS, *((part,) for part in PARTS)):
        prompt = after(agent_with(mode="always_on", workspace=parts), *turns)
        assert tuple(part for part, text in shown.items() if text in prompt) == parts
    assert not any(text in after(agent_with(mode="env_only"), *turns) for text in shown.values())
    for mode in ("always_on", "env_only"):
        assert "workspace" not in agent_with(mode=mode).rules
        assert "There is no action track" in after(agent_with(mode=mode), ("track[pot]", None))


def test_an_episode_records_what_it_recalled_and_a_note_stays_invisible(qwen):
    agent = agent_with()
    replies = [act("note[boil with zeal]"), *[act("recall[how to boil]")] * 3]
    episode, prompts = played(qwen, agent, replies)
    assert episode.cards == ("s1", "s2", "m3") and prompts[-1].count("zeal") == 1  # among its own actions
    evidence = Replay(agent, OPENING, episode.turns).evidence()
    assert (evidence.uses, evidence.notes, evidence.actions) == (episode.cards * 3, ("boil with zeal",), ())


def test_commit_completes_what_is_open_lists_a_subgoal_once_and_keeps_eight():
    assert str(Progress().commit("a").commit("b")) == "- a (complete)\n- b (open)"
    assert str(Progress().commit("a").commit("b").commit(" A ")) == "- a (complete)\n- b (complete)"
    progress = Progress()
    for number in range(10):
        progress = progress.commit(str(number))
    assert progress == Progress(tuple("23456789"), open=True)


@pytest.mark.parametrize(
    ("reply", "verbs", "action", "well_formed"),
    [
        ("<think>Try <action>jump</action>?</think><action> go on </action>", ["go"], "go on", True),
        ("<action>Track [red mug]</action>", ["go"], "track[red mug]", True),
        ("<action>note mugs. Often [high]</action>", ["go"], "note[mugs. Often [high]]", True),
        ("<action>note[use search[x] first]</action>", ["click"], "note[use search[x] first]", True),
        ("<action>click[note [2]]</action>", ["click"], "click[note [2]]", True),
        ("<action>go on</action><action>jump</action>", ["go"], "go on", False),
        ("Note that it is far.\ngo on", ["go"], "go on", False),
        ("I will ask.\nAction: recall[how to]", ["go"], "recall[how to]", False),
        ("<action>track</action>", [], "track", True),
        ("<action>Mr. {x}\nY</action>", [], "Mr. {x}\nY", True),
        ("<action>42", [], "42", False),
        ("<action>recall[how to]</action>", [], "recall[how to]", True),
    ],
)
def test_replies_are_read_leniently_but_only_one_block_is_well_formed(reply, verbs, action, well_formed):
    attempt = read(reply, verbs)
    assert (str(attempt), attempt.well_formed) == (action, well_formed)
