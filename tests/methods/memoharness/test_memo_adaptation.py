"""Adaptation to test cases, in the corridor."""

import asyncio
import copy
import json
import re
from dataclasses import replace

import pytest

from hamo.core.records import Task
from hamo.methods import METHODS
from hamo.methods.memoharness.harness import Harness
from tests.methods.memoharness.cast import (
    HALF,
    IDLE,
    ONE_STAGE,
    SMALL,
    WIN,
    Cast,
    by_round,
    patch,
    scores,
    trained_on,
)


def test_invariant_5_evaluation_changes_no_state_and_a_case_is_adapted_alike_in_any_order(lab, learned):
    def adapt(prompt):
        return patch(window=int(re.search(r"new task, in \w+: Reach door (\d+)", prompt)[1]) - 15)

    trial = lab.trial(*ONE_STAGE, "data.eval_per_task=2", compute=Cast(edit=by_round(HALF, WIN), adapt=adapt))
    [(state, steps)], openings = learned, trial.evaluations[-1].openings
    before = copy.deepcopy(state)

    def agents(chosen):
        return asyncio.run(METHODS["memoharness"].agents(state, "scienceworld", chosen, replace(steps, notes={})))

    asked, forwards = len(lab.compute.requests), agents(openings)
    assert forwards == agents(openings[::-1])[::-1] == [agents([opening])[0] for opening in openings]
    assert len({agent.harness for agent in forwards}) > 1 and len(lab.compute.requests) == asked
    assert state == before and state.harness == Harness(playbook="Take 9 steps.")

    lab.trial(*SMALL, compute=Cast(edit=by_round(HALF, WIN), adapt=adapt))
    lab.trial(*SMALL, "memoharness.adapt=false", "eval.split=dev", compute=Cast(edit=None, adapt=None))
    assert learned[-1][0] == learned[-3][0] and "practise" not in lab.computed


def test_invariant_6_adaptation_asks_once_per_case_and_sees_only_its_opening(lab, learned):
    cast = Cast(edit=by_round(HALF, IDLE), adapt=WIN)
    trial = lab.trial(*SMALL, "eval.repeats=2", compute=cast)
    openings = trial.evaluations[0].openings
    assert len(cast.prompts["adapt"]) == 2 * len(openings)
    for prompt in cast.prompts["adapt"]:
        [own] = [opening for opening in openings if opening.goal in prompt]
        assert prompt.count(own.goal) == 1 and f"{own.goal}\n{own.observation}" in prompt and own.task.id not in prompt
    assert {entry.case.task for entry in learned[-1][0].bank.entries} == trained_on(cast.rollouts)
    assert scores(trial) == [0, 100, 100] and learned[-1][0].harness.playbook == "Take 1 steps."
    assert trial.evaluations[-1].experience[0].startswith('Adapted to this case: playbook = "Take 9 steps."\nBecause.')
    noted = {"cases": 2, "adapted": 2, "unusable": 0, "changed": {"playbook": 2}}
    assert trial.notes[2]["adaptation"] == {"scienceworld": noted}

    # Neither another score at the opening nor a new way to count the final one changes the question.
    state, steps = learned[-1]
    rescored = [replace(opening, score=77.0) for opening in openings]
    asyncio.run(METHODS["memoharness"].agents(state, "scienceworld", rescored, steps))
    lab.trial(*SMALL, "eval.repeats=2", "eval.score=final", compute=cast)
    assert len(cast.prompts["adapt"]) == 2 * len(openings)


def test_adaptation_is_shown_so_many_neighbours_and_the_best_harness_for_the_type_whole(lab, learned):
    long = "Take 9 steps. " + "Mind the gap. " * 40 + "The end."
    cast = Cast(edit=by_round(patch(playbook=long), IDLE))
    trial = lab.trial(*ONE_STAGE, "memoharness={cases: 8, successes: 2, failures: 1}", compute=cast)
    [(state, steps)] = learned
    moved_on, opening = replace(state, harness=Harness(playbook="Shop well.")), trial.evaluations[0].openings[0]
    for kind, title in ((opening.task.kind, "type"), ("freeze", "environment")):
        other = replace(opening, task=Task("new", kind))
        asyncio.run(METHODS["memoharness"].agents(moved_on, "scienceworld", [other], steps))
        prompt = cast.prompts["adapt"][-1]
        assert f'tasks of this {title}:\n- [playbook = "{long}"] mean reward 1.00' in prompt
        assert (prompt.count("solved in"), prompt.count("failed (")) == (2, 1)


@pytest.mark.slow
def test_an_unusable_adaptation_leaves_the_selected_harness_and_reaches_the_summary(lab):
    printed = lab.command("run", *SMALL, compute=Cast(edit=by_round(HALF, WIN), adapt="?"))
    arm = lab.summary["arms"]["memoharness"]
    assert [score["mean"] for score in arm["scores"]] == [0, 100, 100]
    for notes in lab.summary["trials"][0]["stages"].values():
        assert notes["replies"]["controller"] == {"asked": 4, "unusable": 2}
        assert notes["adaptation"]["scienceworld"]["unusable"] == 2
    assert "unusable" in printed


def test_without_cards_testing_uses_the_selected_harness_but_not_the_bank(lab):
    edit = patch(playbook="Take 9 steps.", retrieved=2)
    trials = [
        lab.trial(*ONE_STAGE, override, compute=Cast(edit=edit, adapt=None))
        for override in ("memoharness.adapt=false", "eval.cards=none")
    ]
    assert [{len(each.cards) for each in trial.evaluations[1].episodes} for trial in trials] == [{2}, {0}]
    assert scores(trials[1]) == [0, 100]


def test_the_plan_counts_a_search_once_for_arms_that_differ_in_adaptation(lab):
    def plan(*overrides):
        return json.loads(lab.command("plan", *SMALL, *overrides, "--json"))["steps"]

    one, both = plan(), plan("vary={memoharness.adapt: [true, false]}")
    assert [both[kind]["to_run"] - one[kind]["to_run"] for kind in ("explore", "consult", "evaluate")] == [0, 0, 2]
