"""Search and distillation, in the corridor."""

import asyncio
import json
import re
from dataclasses import replace
from itertools import count

import pytest

from hamo.core.errors import InfrastructureError, InputError
from hamo.core.records import Stage, Task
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
    findings,
    patch,
    scores,
    trained_on,
)
from tests.scripted import load_study


def decisions(trial, stage=1):
    made = trial.notes[stage].get("decisions", ())
    return [(each["part"], each["kept"], each["reason"].partition(": ")[0]) for each in made]


def test_invariant_2_the_selected_harness_is_the_one_that_earned_the_best_score(lab, learned):
    cast = Cast(edit=by_round(patch(playbook="Take 1 steps.", snap=True), WIN, IDLE, patch(retrieved=1)))
    trial = lab.trial(*ONE_STAGE, "memoharness.rounds=5", compute=cast)
    [(state, _)] = learned
    assert state.harness == Harness(playbook="Take 9 steps.", snap=True)
    assert scores(trial) == [0, 100] and trial.notes[1]["search"]["selected"] == 3
    assert 'restore round 3, the best so far:\nplaybook = "Take 9 steps."\n' in cast.prompts["edit"][-1]
    assert "Take 9 steps." in trial.notes[1]["harness"]["context"]
    assert state.bank.archive[-1].harness == Harness(playbook="Take 0 steps.", snap=True, retrieved=1)
    assert decisions(trial) == [
        ("context", False, "replaced by a later change"),
        ("output", True, "in the selected harness"),
        ("context", True, "in the selected harness"),
        ("context", False, "an earlier harness scored higher"),
        ("tools", False, "an earlier harness scored higher"),
    ]


def test_invariant_2_the_base_agent_can_win_and_then_shares_its_episodes_with_base(lab, learned):
    cast = Cast(agent="go on", edit=by_round(patch(candidates=3), patch(candidates=3)))
    trial = lab.trial(*ONE_STAGE, compute=cast)
    assert learned[0][0].harness == Harness()
    assert decisions(trial) == [
        ("harness", False, "changes nothing"),
        ("generation", False, "an earlier harness was as good and no dearer"),
    ]
    assert scores(lab.trial(*ONE_STAGE, "method=base")) == scores(trial) and not lab.computed


def test_a_stage_starts_from_the_last_selection_and_compares_only_its_own_rounds(lab, learned):
    def edit(prompt):
        return WIN if 'playbook = ""' in prompt else HALF

    lab.trial(*SMALL, compute=Cast(edit=edit))
    (first, _), (second, _) = learned
    assert [c.harness.playbook[5:6] for c in second.bank.archive] == ["", "9", "1", "9", "1", "1"]
    assert second.bank.entries[:9] == first.bank.entries and len(second.bank.histories) == 6
    assert second.harness == first.harness and learned[1][1].notes["search"]["selected"] == 1


def test_invariant_3_each_round_banks_each_case_once_also_after_a_failure_and_a_resume(lab, learned):
    class Failing(Cast):
        async def play(self, rollout, urgent=False):
            if urgent and sum(each.agent.experience != "" for each in self.rollouts) == 4:
                raise InfrastructureError("lost")
            return await super().play(rollout, urgent)

    edit = by_round(HALF, WIN)
    assert not lab.run(*SMALL, compute=Failing(edit=edit)).complete and not learned
    resumed = lab.trial(*SMALL, compute=Cast(edit=edit))
    assert [len(state.bank.entries) for state, _ in learned] == [9, 18]
    assert {tuple(e.round for e in own) for own in learned[1][0].bank.histories.values()} == {(1, 2, 3)}
    assert len(lab.compute.prompts["edit"]) == 2  # only the second stage's

    again = lab.trial(*SMALL, compute=Cast(agent=None, edit=None, distil=None, adapt=None))
    assert not lab.computed and (again.notes, scores(again)) == (resumed.notes, scores(resumed))


@pytest.mark.parametrize(("streak", "distillations"), [(2, 2), (3, 1), (4, 0)])
def test_invariant_4_patterns_need_a_streak(lab, learned, streak, distillations):
    numbers = count()
    cast = Cast(distil=lambda _: findings([1, 2], [2, 3], [1, 2, 3], text=f"Cause {next(numbers)}"))
    trial = lab.trial(*ONE_STAGE, f"memoharness={{streak: {streak}, distil_every: 1}}", compute=cast)
    patterns = learned[0][0].bank.patterns
    assert (len(cast.prompts["distil"]), len(patterns)) == (distillations, 3 * distillations)
    assert [(p.rounds, len(p.cases)) for p in patterns[-1:]] == [((1, 3), 3)] * bool(distillations)
    assert ("Cause 0 2." in cast.prompts["edit"][-1]) == (streak == 2)
    assert all(("Cause 0 2." in prompt) == bool(distillations) for prompt in cast.prompts["adapt"])
    assert any("below memoharness.streak" in remark for remark in trial.notes[1].get("remarks", ())) == (streak == 4)


def test_invariant_4_a_success_in_between_prevents_a_pattern(lab):
    cast = Cast(edit=by_round(IDLE, WIN, IDLE, HALF))
    lab.trial(*ONE_STAGE, "memoharness.rounds=5", compute=cast)
    assert not cast.prompts["distil"]


@pytest.mark.parametrize("reply", [findings([1, 2], [1, 3], [2, 3], [1, 2, 3]), findings([1, 4]), "No idea."])
def test_invariant_4_too_many_patterns_or_an_unseen_case_void_the_reply(lab, learned, reply):
    trial = lab.trial(*ONE_STAGE, compute=Cast(distil=reply))
    assert not learned[0][0].bank.patterns
    assert trial.notes[1]["replies"]["distiller"] == {"asked": 1, "unusable": 1}


def test_distillation_waits_for_entries_or_a_new_streak_and_keeps_only_new_shared_patterns(lab):
    cast = Cast(distil=findings([1, 2], [3, 3]))
    trial = lab.trial(*ONE_STAGE, "memoharness={rounds: 4, streak: 1, distil_every: 6}", compute=cast)
    assert [re.search(r"failed (\d) times", prompt)[1] for prompt in cast.prompts["distil"]] == ["1", "3"]
    reasons = ["covers several failing cases", "covers only one case", "known already", "covers only one case"]
    assert decisions(trial) == [("patterns", n == 0, reason) for n, reason in enumerate(reasons)]


@pytest.mark.parametrize(("patterns", "found"), [("rules", ["tools"]), ("none", [])])
def test_patterns_by_rule_or_none_ask_no_distiller(lab, learned, patterns, found):
    lab.trial(*ONE_STAGE, f"memoharness.patterns={patterns}", compute=Cast(distil=None))
    assert [pattern.dimension for pattern in learned[0][0].bank.patterns] == found


@pytest.mark.parametrize(
    "reply",
    [
        "I would rather not.",
        WIN[:-2],
        patch(playbook="Take 9 steps.", candidates=4),
        patch(playbook="Take 9 steps.", snap=True),
        patch(playbook="Take 9 steps.", window=2).replace("window", "playbook").replace("2}", '"Twice."}'),
    ],
)
def test_invariant_7_an_unusable_patch_changes_nothing_and_is_counted(lab, learned, reply):
    trial = lab.trial(*ONE_STAGE, "memoharness.frozen=output", compute=Cast(edit=reply, adapt=reply))
    assert {candidate.harness for candidate in learned[0][0].bank.archive} == {Harness()}
    assert scores(trial) == [0, 0] and lab.computed["practise"] == 3
    assert trial.notes[1]["replies"]["controller"] == {"asked": 4, "unusable": 4}  # two edits, two adaptations
    assert trial.notes[1]["adaptation"]["scienceworld"] == {"cases": 2, "adapted": 0, "unusable": 2, "changed": {}}
    assert any("tokens alone" in remark for remark in trial.notes[1]["remarks"])


@pytest.mark.parametrize(("rank", "remarked"), [("reward", False), ("successes", True)])
def test_the_reader_is_told_when_tokens_alone_select(lab, rank, remarked):
    trial = lab.trial(*ONE_STAGE, f"memoharness.rank={rank}", compute=Cast(edit=HALF))
    assert any("tokens alone" in remark for remark in trial.notes[1].get("remarks", ())) == remarked


def test_a_change_that_is_only_repeated_counts_once(lab):
    twice = json.loads(WIN)
    twice["changes"] *= 2
    trial = lab.trial(*ONE_STAGE, "memoharness.rounds=2", compute=Cast(edit=json.dumps(twice)))
    assert decisions(trial) == [("context", True, "in the selected harness")]


def test_invariant_8_prompts_stay_bounded_as_the_bank_grows_and_fit_a_small_context(lab, learned):
    def dense(length):
        return ("B07XYZ1234 [SEP] $9.99 衬衫 " * 60)[:length]

    edit = by_round(*(patch(playbook=f"{n} {dense(700)}") for n in range(3)))
    cast = Cast(f"look {dense(100)}", edit, findings([1, 2], [1, 2], [1, 2], text=dense(290)))
    trial = lab.trial(*ONE_STAGE, "memoharness={rounds: 4, cases: 10}", "eval.max_turns=2", compute=cast)
    assert {role: own["unusable"] for role, own in trial.notes[1]["replies"].items()} == dict.fromkeys(
        ("agent", "controller", "distiller"), 0
    )
    assert all(title in cast.prompts["edit"][-1] for title in ("rules:", "Rounds,", "Patterns:", "Latest failures:"))

    [(state, steps)] = learned
    roomy = replace(steps, models=replace(steps.models, backbone=replace(steps.models.backbone, context=10**6)))
    stage, lengths = Stage("all", "scienceworld", tuple(sorted(trained_on(cast.rollouts)))), []
    one = replace(steps.settings.memoharness, rounds=2, cases=4)
    for copies in (10, 100):
        entries = [
            replace(entry, case=replace(entry.case, task=Task(f"{entry.case.task.id}/{n}", entry.case.task.kind)))
            for n in range(copies)
            for entry in state.bank.entries
        ]
        bank = replace(state.bank, entries=(*entries, *state.bank.entries), patterns=state.bank.patterns * copies)
        later = replace(roomy, settings=replace(steps.settings, memoharness=one), stage=copies, notes={})
        grown = asyncio.run(METHODS["memoharness"].learn(replace(state, bank=bank), stage, later))
        asyncio.run(METHODS["memoharness"].agents(grown, "scienceworld", trial.evaluations[0].openings, later))
        lengths.append([len(cast.prompts[part][-1]) for part in ("edit", "distil", "adapt")])
    assert lengths[1] == pytest.approx(lengths[0], rel=0.01)


def test_the_canary_keeps_a_worse_proposal_from_a_round_and_its_episodes_are_reused(lab, learned):
    cast = Cast(edit=by_round(WIN, HALF, patch(snap=True)))
    trial = lab.trial(*ONE_STAGE, "memoharness={rounds: 4, canary: 2}", compute=cast)
    assert trial.notes[1]["search"]["rewards"] == [0, 1, 1, 1] and len(learned[0][0].bank.entries) == 12
    assert ("context", False, "failed the canary") in decisions(trial)
    assert '[playbook = "Take 1 steps."] failed the canary' in cast.prompts["edit"][-1]
    assert lab.computed["practise"] == 3 * 3 + 2


def test_held_out_tasks_select_the_harness_and_are_never_banked_or_shown(lab, learned):
    overrides = (*ONE_STAGE, "memoharness.validation=2")
    lab.trial(*overrides, "memoharness.rounds=1", compute=(cast := Cast()))
    held_out = trained_on(cast.rollouts) - {entry.case.task for entry in learned[0][0].bank.entries}
    goals = [f"Reach door {task.id.rpartition('/')[2]} of {task.kind}." for task in held_out]

    def agent(prompt):
        return "go on" if ("Unseen" if any(goal in prompt for goal in goals) else "Seen") in prompt else "look"

    cast = Cast(agent, edit=by_round(patch(playbook="Unseen"), patch(playbook="Seen")))
    lab.trial(*overrides, compute=cast)
    assert len(goals) == 2 and learned[1][0].harness.playbook == "Unseen"
    assert not any(goal in prompt for goal in goals for part in ("edit", "adapt") for prompt in cast.prompts[part])
    assert 'playbook = "Unseen"] reward 0.00' in cast.prompts["edit"][-1]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("memoharness.frozen=[context, tools, generation, orchestration, memory, output]", "nothing to change"),
        ("memoharness.frozen=[D1]", "context or tools"),
        ("memoharness.canary=33", "above memoharness.cases"),
        ("context=2048", "Raise context"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_any_work(lab, override, message):
    with pytest.raises(InputError, match=message):
        load_study(str(lab.sweep), ["method=memoharness", override])
