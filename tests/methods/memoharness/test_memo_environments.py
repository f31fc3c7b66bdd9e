"""The scripted cast in the real simulators."""

import re

from hamo.methods.memoharness.harness import Harness
from hamo.methods.memoharness.method import MemoHarness, MemoState
from tests.methods.memoharness.cast import SMALL, CastOnLocation, patch, scores
from tests.texts import answer_to, write_stream

LONG_LIVED = re.compile(r"giant tortoise|parrot|elephant|crocodile|brown bear")


def naturalist(prompt):
    """It can do the task, but without the action list it guesses the wrong verb for moving."""
    played = prompt.partition("Task: Your task")[2]
    if "teleport to LOC" not in prompt:
        return "go outdoors quickly"
    if "This outside location" not in played:
        return "look around" if "You teleport" in played else "teleport to outside"
    animal = LONG_LIVED.search(played)[0]
    return f"focus on {'egg ' * (f'{animal} egg' in played)}{animal}"


def mechanic(prompt):
    """It knows a remedy for each dimension, and applies the one that the latest failure is blamed on."""
    remedies = {"tools": patch(action_list="once"), "output": patch(snap=True), "memory": patch(history="window")}
    return remedies.get(re.search(r"failed \((\w+)", prompt)[1], patch(workflow="reason"))


def test_search_finds_and_mends_a_planted_flaw_in_scienceworld(lab, learned, monkeypatch):
    monkeypatch.setattr(MemoHarness, "initial", lambda _: MemoState(Harness(action_list="never", playbook="Be calm.")))
    sizes = ("parts=1", "memoharness={rounds: 2, cases: 2}", "data.eval_per_task=2", "eval.max_turns=3")
    with CastOnLocation(naturalist, mechanic) as cast:
        trial = lab.trial(*SMALL, *sizes, "scienceworld.tasks=lifespan-longest-lived", compute=cast)
    [(state, _)] = learned
    assert scores(trial) == [0, 100] and state.harness == Harness(playbook="Be calm.")
    assert [entry.diagnosis.dimension for entry in state.bank.entries] == ["tools", "tools", None, None]
    assert [(each["part"], each["kept"]) for each in trial.notes[1]["decisions"]] == [("tools", True)]


def misspelling(prompt):
    """It buys the first product that it finds, or takes stock of a room, but misspells every verb."""
    if "ALFWorld" in prompt:
        return "inventry"
    page = prompt.rpartition("Instruction:")[2]
    if "Buy Now" in page:
        return "clik[Buy Now]"
    product = re.search(r"B0\w{8}", page)
    return f"clik[{product[0]}]" if product else f"serch[{page.split('[SEP]')[1].strip()}]"


def test_in_alfworld_a_mended_harness_gets_its_actions_accepted(lab, learned, sample_data):
    sizes = ("parts=1", "memoharness={rounds: 2, cases: 1}", "eval.max_turns=2")
    with CastOnLocation(misspelling, mechanic) as cast:
        trial = lab.trial(*SMALL, *sizes, "stream=[alfworld/pick_and_place_simple]", compute=cast)
    before, after = learned[0][0].bank.entries
    assert (before.diagnosis.dimension, after.changes) == ("output", {"snap": True})
    assert "inventry -> Nothing happens." in before.last_turns and "inventory -> You are not" in after.last_turns
    assert trial.notes[1]["adaptation"]["alfworld/pick_and_place_simple"]["cases"] == 1


def test_in_webshop_it_needs_no_experts_and_adaptation_restores_what_a_later_stage_undid(lab, sample_data, tmp_path):
    def agent(prompt):
        if "WebShop" in prompt:
            return misspelling(prompt)
        return f"Thought: Easy.\nAnswer: {answer_to(prompt)}" if "think first" in prompt else "No idea"

    def edit(prompt):
        return mechanic(prompt) if "WebShop" in prompt else patch(workflow="reason", snap=False)

    def adapt(prompt):
        return patch(snap=True) if re.search(r"of this \w+:\n- \[[^\]]*snap = true", prompt) else patch()

    stream = ("stream=[webshop, text/sums]", "webshop.catalogue=small", f"text.manifest={write_stream(tmp_path)}")
    sizes = ("parts=1", "memoharness={rounds: 2, cases: 3}", "eval.max_turns=3")
    with CastOnLocation(agent, edit, adapt=adapt) as cast:
        adapted, fixed = (
            lab.trial(*SMALL, *sizes, *stream, f"memoharness.adapt={on}", compute=cast) for on in (True, False)
        )
    untrained, taught, _ = scores(adapted, "webshop")
    assert untrained == 0 < taught
    assert (scores(adapted, "webshop")[2], scores(fixed, "webshop")[2]) == (taught, 0)
    assert scores(adapted, "text/sums") == [0, 0, 100]
