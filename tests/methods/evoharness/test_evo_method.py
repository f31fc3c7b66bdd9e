"""The three variants over a stream, with a scripted model in the corridor."""

import json
import re
from dataclasses import replace

import pytest

from hamo.core.errors import InfrastructureError, InputError
from hamo.core.keys import generator
from hamo.methods import METHODS
from hamo.methods.evoharness.learner import SCRIPTED, UNTAUGHT
from hamo.rollout.renderer import load_renderer
from hamo.sweep.study import expand_study
from tests.methods.evoharness.scenes import act, assert_taught_as_played, edits, skill, texts
from tests.scripted import load_study
from tests.staged import OnLocation, Staged
from tests.texts import answer_to, write_stream

EVO = ("method=evoharness", "eval.ceiling=false", "data={train_per_task: 4, eval_per_task: 1}", "eval.max_turns=8")
BASE, SFT = ((*EVO, f"evoharness.variant={variant}") for variant in ("base", "sft"))
RL = (*EVO, "grpo={updates: 2, tasks: 2, group: 3}")


def distiller(prompt):
    """It adds a skill each time, numbered by those that it is shown."""
    return edits(skills=[skill(f"Lesson {prompt.count('(scienceworld/') + 1}")])


def script(prompt, request):
    if request.decoding.schema:
        return distiller(prompt)
    if "recall[how to walk]" not in prompt:
        return act("recall[how to walk]")
    return act(generator(request.seed).choices(["go on", "sing", "note[keep walking]"], [6, 1, 1])[0])


def banks(rollouts):
    return [tuple(lesson.title for lesson in rollout.agent.bank.lessons) for rollout in rollouts]


def test_base_trains_nothing_and_plays_each_window_against_one_bank(lab):
    trial = lab.trial(*BASE, "scienceworld.tasks=[boil]", "parts=1", "evoharness.window=2", compute=Staged(script))
    practised = [rollout for rollout in lab.compute.rollouts if rollout.decoding.temperature == 1]
    assert banks(practised) == [(), (), ("Lesson 1",), ("Lesson 1",)]
    assert not lab.compute.jobs and not lab.computed["expert"]
    assert re.findall(r"used (\d)x: (Lesson \d)", trial.notes[1]["harness"]["skills: scienceworld/boil"]) == [
        ("2", "Lesson 1"),
        ("0", "Lesson 2"),
    ]
    assert trial.evaluations[-1].repeats[0][0].cards == ("s2", "s1")


@pytest.mark.parametrize("variant", [BASE, RL])
def test_evaluation_writes_nothing_and_a_second_walk_computes_nothing(lab, variant):
    first = lab.trial(*variant, compute=Staged(script))
    again = lab.trial(*variant, compute=Staged(script))
    assert not lab.computed and (again.notes, again.evaluations) == (first.notes, first.evaluations)
    more = lab.trial(*variant, "data.eval_per_task=3", "evoharness.meta_actions=charged", compute=Staged(script))
    assert set(lab.computed) == {"opening", "evaluate"} and more.notes == first.notes


def test_settings_that_change_only_testing_share_every_update(lab):
    only = (*RL, "scienceworld.tasks=[boil]", "parts=1")
    free = "evoharness={meta_actions: free, free_turns: 3, workspace: [experience, progress, belief]}"
    lab.answer(*only, compute=Staged(script))
    assert json.loads(lab.command("plan", *only, free, "--json"))["steps"]["train"]["to_run"] == 0
    lab.trial(*only, free, compute=Staged(script))
    assert set(lab.computed) == {"evaluate"}


def test_testing_can_leave_out_the_bank_or_the_adapter_and_learns_nothing_anew(lab):
    def tested(override):
        lab.trial(*SFT, "parts=1", override, compute=Staged(script))
        agent = lab.compute.rollouts[-1].agent
        return bool(agent.bank.lessons), bool(agent.adapter), set(lab.computed) == {"evaluate"}

    assert tested("eval.cards=retrieved") == (True, True, False)
    assert [tested("eval.cards=none"), tested("eval.adapter=none")] == [(False, True, True), (True, False, True)]


def test_free_meta_actions_apply_to_testing_alone(lab):
    lab.trial(*BASE, "evoharness.meta_actions=free", "evoharness.free_turns=3", compute=Staged(script))
    assert {(r.decoding.temperature, r.agent.free) for r in lab.compute.rollouts} == {(1, 0), (0.7, 3)}


def test_unusable_replies_leave_the_bank_empty_and_are_counted(lab):
    notes = lab.trial(*BASE, "parts=1", compute=Staged(lambda *_: act("recall[]"))).notes[1]
    assert notes["replies"] == {"agent": {"asked": 64, "unusable": 64}, "distiller": {"asked": 2, "unusable": 2}}
    assert notes["harness"] == {} and "decisions" not in notes


@pytest.mark.parametrize("without", ["evoharness.workspace=[belief, progress]", "evoharness.mode=env_only"])
def test_without_experience_base_has_nothing_to_learn(lab, without):
    lab.trial(*BASE, without, compute=Staged(script))
    assert (lab.computed["evaluate"], lab.computed["practise"], lab.computed["ask"]) == (1, 0, 0)


def test_the_scripted_teacher_is_declared_and_the_adapter_and_bank_carry_over(lab, qwen):
    trial = lab.trial(*SFT, "evoharness.window=2", compute=Staged(script))
    first, second = lab.compute.jobs
    assert trial.notes[1]["remarks"] == [SCRIPTED]
    assert (first.parent, second.parent.digest) == (None, trial.notes[1]["training"]["adapter"])
    assert {reply for _, reply in texts(qwen, first.examples)} == {act("recall[how to do this task]"), act("go on")}
    assert set(trial.notes[1]["harness"].items()) != set(trial.notes[2]["harness"].items())
    assert all("Lesson 1" in skills for skills in trial.notes[2]["harness"].values())
    for example in first.examples:  # the loss is on the one reply, and on no prompt token
        assert list(example.mask) == sorted(example.mask)


def test_scripted_meta_actions_never_take_a_turn_that_the_expert_needs(lab, qwen):
    lab.trial(*SFT, "eval.max_turns=2", compute=Staged(script))
    assert {reply for job in lab.compute.jobs for _, reply in texts(qwen, job.examples)} == {act("go on")}


def test_held_out_tasks_are_played_after_imitation_and_never_taught(lab, qwen):
    trial = lab.trial(*SFT, "parts=1", "evoharness.held_out=0.25", compute=Staged(lambda *_: act("go on")))
    checks = [rollout for rollout in lab.compute.rollouts if rollout.decoding.temperature == 1]
    assert trial.notes[1]["evoharness"]["held_out"] == {"episodes": 2, "score": 100}
    assert {rollout.agent.adapter.digest for rollout in checks} == {trial.notes[1]["training"]["adapter"]}
    renderer = load_renderer(qwen.checkpoint.path)
    goals = (re.search(r"door (\d+) of (\w+)", renderer.decode(e.tokens)) for e in lab.compute.jobs[0].examples)
    taught = {f"scienceworld/{goal[2]}/{goal[1]}" for goal in goals}
    assert len(taught) == 6 and not taught & {rollout.task.id for rollout in checks}


def test_a_teacher_models_wins_are_taught_exactly_as_the_agent_would_meet_them(lab, qwen, other_qwen):
    def teacher(prompt, request):
        if "of melt" in prompt:
            return act("jump")
        return "<think>So.</think>" + script(prompt, request)

    only = ("parts=1", "data.train_per_task=1", f"roles.teacher={other_qwen}")
    trial = lab.trial(*SFT, *only, compute=Staged(teacher))
    [lesson] = [
        r for r in lab.compute.rollouts if r.served.backbone.checkpoint.path == other_qwen and "boil" in r.task.id
    ]
    assert (lesson.agent.free, lesson.agent.adapter) == (8, None)
    assert not lab.computed["expert"] and "remarks" not in trial.notes[1]
    assert_taught_as_played(qwen, lab.compute, replace(lesson, agent=replace(lesson.agent, free=0), max_turns=16))


@pytest.mark.slow
def test_a_teacher_that_never_wins_teaches_nothing_and_the_report_says_so(lab):
    trial = lab.trial(*SFT, "roles.teacher=backbone", compute=Staged(lambda *_: act("jump")))
    assert not lab.compute.jobs and trial.notes[1]["remarks"] == [UNTAUGHT]


@pytest.mark.parametrize(("bank", "later"), [("evolving", 2), ("frozen", 1)])
def test_rl_starts_from_sft_and_plays_each_batch_against_one_bank(lab, bank, later):
    only = ("scienceworld.tasks=[boil]", "parts=1", f"evoharness.bank_in_rl={bank}", "evoharness.meta_actions=free")
    notes = lab.trial(*RL, *only, compute=Staged(script)).notes[1]
    sampled = [rollout for rollout in lab.compute.rollouts if rollout.decoding.temperature == 1]
    assert [len(titles) for titles in banks(sampled)] == [1] * 6 + [later] * 6
    assert {rollout.agent.free for rollout in sampled} == {0}
    _, *updates = lab.compute.jobs
    assert [job.reinforcement.reference.digest for job in updates] == [notes["training"]["adapter"]] * 2
    assert notes["evoharness"]["meta_actions_per_episode"]["recall"] == [1, 1]


def test_the_diversity_reward_anneals_in_each_stage_and_a_resume_keeps_its_place(lab):
    class Failing(Staged):
        async def play(self, rollout, urgent=False):
            if urgent and len(rollout.agent.bank.lessons) == 2:
                raise InfrastructureError("The node is lost.")
            return await super().play(rollout, urgent)

    def singing(prompt, request):
        return distiller(prompt) if request.decoding.schema else act("sing")

    only = (*RL, "scienceworld.tasks=[boil]", "eval.max_turns=1", "evoharness.invalid_cost=0")
    [failed] = lab.run(*only, compute=Failing(singing)).trials
    assert failed.notes[1]["reinforcement"]["rewards"] == [1]
    notes = lab.trial(*only, compute=Staged(singing)).notes
    assert [notes[stage]["reinforcement"]["rewards"] for stage in (1, 2)] == [[1, 0.5]] * 2
    assert lab.computed["sample"] == 6


@pytest.mark.slow
def test_on_a_text_stream_it_recalls_before_its_one_answer_and_has_no_belief(lab, qwen, tmp_path):
    def pupil(prompt, request):
        if request.decoding.schema:
            return edits(skills=[skill("Be exact")])
        return act(answer_to(prompt) if "Be exact" in prompt else "?" if "- recall" in prompt else "recall[how to]")

    with OnLocation(pupil) as compute:
        trial = lab.trial(
            *SFT, "stream=[text/*]", "parts=1", f"text.manifest={write_stream(tmp_path)}", compute=compute
        )
    scores = [evaluation.repeats[0][0].scores.best for evaluation in trial.evaluations]
    assert scores == [0, 0, 100, 0, 100, 100]  # each task type keeps its own skills
    assert "track[" not in compute.rollouts[0].agent.rules and len(compute.jobs[0].examples) == 2 * 4


def test_only_the_scripted_teacher_needs_experts():
    cases = {BASE: False, SFT: True, RL: True, (*RL, "roles.teacher=backbone"): False}
    for overrides, needs in cases.items():
        assert METHODS["evoharness"].imitates(expand_study("smoke", overrides).arms[0].settings) is needs


def test_a_context_too_small_for_the_distiller_is_refused_before_work():
    with pytest.raises(InputError, match="Raise context"):
        load_study("smoke", ["method=evoharness", "context=1024"])


@pytest.mark.slow
def test_the_plan_shares_imitation_between_sft_and_rl_as_a_run_does(lab):
    def trainings(*overrides):
        return json.loads(lab.command("plan", *RL, "parts=1", *overrides, "--json"))["steps"]["train"]["to_run"]

    assert (
        trainings("vary.evoharness.variant=[base, sft, rl]") == trainings() > trainings("evoharness.variant=sft") == 1
    )
    lab.run(*RL, "parts=1", "vary.evoharness.variant=[base, sft, rl]", compute=Staged(script))
    assert sum(job.reinforcement is None for job in lab.compute.jobs) == 1
