"""One episode under a harness."""

import asyncio
from dataclasses import replace

import pytest

from hamo.core.errors import PromptTooLong
from hamo.core.records import Opening, Outcome, Reply, Task
from hamo.methods.clipping import clip
from hamo.methods.hcl.agent import HclAgent
from hamo.methods.hcl.harness import Entry, Harness, Skill, nearest_memories
from hamo.methods.hcl.prompts import fill
from hamo.methods.prompting import chat_agent
from hamo.steps.sections.hcl import HclSettings
from hamo.steps.settings import Settings
from tests.methods.hcl.cast import Cast, listed

OPENING = Opening(Task("house/heat/1", "heat"), "Heat the {mug}.", "A kitchen.")
EMPTY = Harness.starting(HclSettings())
STOCKED = replace(EMPTY, memories=(Entry("m1", "do", "Use the microwave."),), skills=(Skill("s1", "Search."),))


class Talking:
    def __init__(self, cast):
        self.cast = cast

    async def reply(self, messages, decoding=None):
        return Reply(self.cast.answer("\n".join(message.content for message in messages), decoding), False)


def play(cast, harness, *outcomes, **settings):
    """The moves, and the number of routings up to each. An outcome is an observation, or None for a refusal."""
    player = HclAgent.of(harness, Settings(hcl=HclSettings(**settings)), "scienceworld").start(OPENING)
    moves, routings = [], []
    for outcome in [None, *(Outcome(text or "No.", 37, valid=bool(text)) for text in outcomes)]:
        answered = outcome if moves and moves[-1].action is not None else None
        moves.append(asyncio.run(player.turn(Talking(cast), answered)))
        routings.append(len(cast.prompts.get("Selection", [])))
    return moves, routings


def in_turn(*replies):
    waiting = iter(replies)
    return lambda _: next(waiting)


def test_the_policy_reads_the_analysis_the_chosen_experience_and_the_plan():
    cast = Cast(
        Analysis={"goal": "A hot mug.", "evidence": "", "constraints": ["One hand."]},
        Selection={"memories": ["m1", "invented"], "skills": ["m1"]},
        Workflow={"steps": ["Find it.", "Heat it."]},
        Progress={"done": 1},
    )
    moves, _ = play(cast, STOCKED, "A mug.")
    first, second = cast.prompts["act"]
    for shown in ("Heat the {mug}.", "A kitchen.", "Goal: A hot mug.", "One hand.", "microwave", "2. Heat it."):
        assert shown in first
    assert "Search." not in first and moves[0].cards == ("m1",)
    assert second.startswith(first) and second.endswith("A mug.\n\nNext in the plan: Heat it.")
    assert not any(secret in prompt for each in cast.prompts.values() for prompt in each for secret in ("37", "house/"))


@pytest.mark.parametrize("line", ["def f():\n    pass\n\n\n", "这是第几个问题。"], ids=["code", "chinese"])
def test_a_long_question_is_restated_planned_and_answered_as_it_was_written(line):
    opening = replace(OPENING, goal=f"{line * 400}Which?", observation=f"Passages: {line * 900}Reply.")
    player = HclAgent.of(STOCKED, Settings(), "scienceworld").start(opening)
    asyncio.run(player.turn(Talking(cast := Cast()), None))
    assert [opening.goal in cast.prompts[name][0] for name in ("Analysis", "Workflow", "act")] == [True] * 3
    assert [opening.observation in cast.prompts[name][0] for name in ("Analysis", "act")] == [True] * 2


def test_closing_a_gap_makes_no_unknown_placeholder():
    assert fill("{a{plan}}\n\n{plan}\n\n{task}", plan="", task="{plan}") == "{a}\n\n{plan}"


@pytest.mark.parametrize("text", ["abcde" * 200, "先读问题。" * 200], ids=["latin", "chinese"])
def test_the_policy_reads_a_chosen_memory_and_skill_whole(text):
    play(cast := Cast(), Harness.starting(HclSettings(notes=(text,), skills=(text,))))
    assert cast.prompts["act"][0].count(text) == 2


def test_a_task_that_only_fits_the_context_alone_is_played_as_under_base():
    plain = "\n".join(m.content for m in chat_agent(Settings(), "scienceworld").opening_messages(OPENING))
    cast = Cast(act=lambda prompt: "take mug" if prompt.startswith(plain) else too_long(prompt))
    moves, routings = play(cast, STOCKED, "A mug.", "Another.")
    assert [(move.action, move.unusable, move.cards) for move in moves] == [("take mug", n, ()) for n in (1, 0, 0)]
    assert cast.prompts["act"][-1] == f"{plain}\ntake mug\nA mug.\ntake mug\nAnother." and routings == [1] * 3
    with pytest.raises(PromptTooLong):
        play(Cast(act=too_long), STOCKED)


def test_empty_pools_cost_no_call():
    cast = Cast()
    play(cast, EMPTY, None, "A mug.")
    assert set(cast.prompts) == {"Analysis", "Workflow", "act"}


def test_it_routes_at_first_and_then_only_for_a_cause():
    actions = ["go to a", "go to b", "pick up mug", "open door", "go to c", "look", "look", "go to c", "look", "mix"]
    cast = Cast(
        act=in_turn(*actions),
        Workflow={"steps": ["Get there."]},
        Progress=in_turn(*[{"done": n} for n in (0, 0, 0, 1)]),
    )
    _, routings = play(cast, STOCKED, "A.", "B.", "Taken.", None, "C.", "Room.", "Room.", "C.", "Room.")
    # A change of inventory, a new failure, a finished step; then every second turn of stalling.
    assert routings == [1, 1, 1, 2, 3, 4, 4, 5, 5, 6]


def test_a_third_fruitless_repeat_is_blocked_until_something_new_happens():
    cast = Cast(act=in_turn("eat mug", "eat mug", "eat mug", "Eat mug", "eat mug", "go on", "eat mug"))
    moves, _ = play(cast, EMPTY, None, None, "unused", "A hall.")
    assert [move.action for move in moves] == ["eat mug", "eat mug", None, "go on", "eat mug"]
    assert cast.prompts["act"][3].endswith("Choose a different one.")


def test_waiting_is_never_blocked():
    moves, _ = play(Cast(act="wait"), EMPTY, *["Time passes."] * 5)
    assert [move.action for move in moves] == ["wait"] * 6


def too_long(_):
    raise PromptTooLong


@pytest.mark.parametrize("reply", ["no idea", '{"goal": 1}', too_long])
def test_an_unusable_reply_leaves_the_plain_task_and_is_counted(reply):
    cast = Cast(Analysis=reply, Selection=reply, Workflow=reply)
    moves, _ = play(cast, STOCKED, "A hall.")
    assert [(move.action, move.unusable, move.cards) for move in moves] == [("go on", 3, ()), ("go on", 0, ())]
    assert cast.prompts["act"][0].endswith("\nTask: Heat the {mug}.\n\nA kitchen.")


def test_the_shortlist_goes_by_overlap_then_type_and_validations():
    def entry(id, text, **more):
        return Entry(id, "strategy", text, **more)

    entries = [
        entry("unrelated", "x y"),
        entry("tried", "x y", validations=5),
        entry("capped", "x y", validations=900),
        entry("quarter", "a x y z"),
        entry("half", "a"),
        entry("typed", "x y", kinds=("heat",)),
    ]
    ranked = [entry.id for entry in nearest_memories(entries, "A b, c d", "heat", 5)]
    assert ranked == ["typed", "half", "quarter", "capped", "tried"]


def test_the_router_sees_a_bounded_shortlist_and_never_a_tasks_own_record():
    own = Entry("own", "success", OPENING.goal, task=OPENING.task.id)
    many = tuple(Entry(f"m{n}", "do", "word " * 200) for n in range(300))
    play(cast := Cast(), replace(EMPTY, memories=(own, *many), skills=tuple(Skill(e.id, e.text) for e in many)))
    [prompt] = cast.prompts["Selection"]
    assert (listed(prompt, "Memories:"), len(listed(prompt, "Skills:"))) == ([f"m{n}" for n in range(20)], 12)
    assert len(prompt) < 10_000


@pytest.mark.parametrize(("mode", "routed"), [("stability", ("m1", "s1")), ("plasticity", ("m1",))])
def test_plasticity_routes_no_hypothesized_skill(mode, routed):
    [move], _ = play(Cast(), STOCKED, gate="judge", mode=mode)
    assert move.cards == routed


def test_a_skill_brings_those_that_it_depends_on():
    skills = (Skill("find", "Search."), Skill("other", "Sing."), Skill("heat", "Heat it.", ("find", "go to")))
    [move], _ = play(Cast(Selection={"memories": [], "skills": ["heat"]}), replace(EMPTY, skills=skills))
    assert move.cards == ("find", "heat")


def test_a_clipped_text_keeps_both_ends():
    assert (clip("abcdefghijklmnop", 13), clip("abc", 3)) == ("abcd ... mnop", "abc")
