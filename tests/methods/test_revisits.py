"""The rival methods when a stage comes again, and when testing leaves out a part of what they learned."""

import pytest

from hamo.sweep.jobs import forecast
from tests.methods.evoharness.test_evo_method import RL, script
from tests.methods.hcl import cast as hcl
from tests.methods.memoharness import cast as memo
from tests.methods.test_baselines import chat_file
from tests.scripted import ScriptedCompute, load_study
from tests.staged import Staged

AGAIN = ("order=[1, 2, 1]", "data={train_per_task: 4, eval_per_task: 1}", "eval.ceiling=false")
GRPO = "grpo={updates: 1, tasks: 2, group: 4, reward: score}"


@pytest.mark.parametrize("method", ["agent_tuning", "eto", "grpo", "evoharness"])
def test_a_stage_that_comes_again_has_luck_of_its_own_and_no_adapter_is_tested(lab, tmp_path, method):
    chat = f"agent_tuning.chat={chat_file(tmp_path / 'chat.jsonl', 9)}"
    own = {"agent_tuning": [chat], "eto": [], "grpo": [GRPO], "evoharness": [*RL, GRPO]}[method]
    compute = Staged(script) if method == "evoharness" else ScriptedCompute()
    trial = lab.trial(f"method={method}", *own, *AGAIN, "eval.adapter=none", compute=compute)
    tested = {opening.task for opening in trial.evaluations[0].openings}
    seeds = [each.seed for each in (*compute.jobs, *(r for r in compute.rollouts if r.task not in tested))]
    assert len(compute.jobs) >= 3 and len(set(seeds)) == len(seeds)
    assert {rollout.agent.adapter for rollout in compute.rollouts if rollout.task in tested} == {None}


@pytest.mark.parametrize("gate", ["replay", "judge"])
def test_hcl_repeats_no_id_and_no_anchor(lab, gate):
    cast = hcl.Cast(act=lambda prompt: "go on" if "Experience" in prompt else "jump")
    given = "hcl={rewrites: 0, notes: [Walk.]}" if gate == "judge" else "hcl.rewrites=0"
    state = hcl.run(lab, cast, "order=[1, 2, 1, 1]", f"hcl.gate={gate}", given, "eval.adapter=none").states[-1]
    for each in ([anchor.task for anchor in state.anchors], [entry.id for entry in state.harness.memories]):
        assert each and len(set(each)) == len(each)


def test_memoharness_plays_a_stage_again_with_new_seeds_and_new_streaks(lab):
    cast, often = memo.Cast(), "memoharness={cases: 4, distil_every: 1}"
    trial = lab.trial(*memo.SMALL, often, *AGAIN, "eval.adapter=none", compute=cast)
    seeds = [rollout.seed for rollout in cast.rollouts if rollout.task in memo.trained_on(cast.rollouts)]
    assert len(seeds) == len(set(seeds)) == 3 * 4
    assert [trial.notes[stage]["replies"]["distiller"]["asked"] for stage in (1, 2, 3)] == [1, 1, 1]


@pytest.mark.parametrize("method", ["hcl", "evoharness", "memoharness"])
def test_a_forecast_repeats_no_job_and_without_cards_only_its_evaluations_differ(lab, method):
    def jobs(*overrides):
        [arm] = load_study(str(lab.sweep), [f"method={method}", *AGAIN, *overrides]).arms
        return [job for job in forecast(arm.settings, 0, False) if job.stage]

    keys = {job.key for job in jobs()}
    assert len(keys) == len(jobs())
    assert all((job.key not in keys) == (job.kind == "evaluate") for job in jobs("eval.cards=none"))
