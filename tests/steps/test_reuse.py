"""What is computed once, and what a change makes necessary again."""

import asyncio
import json

import pytest

from hamo.core.errors import InfrastructureError
from hamo.sweep.schema import ARM_SPECS, STUDY_SPECS
from tests.scripted import ScriptedCompute, record

PLAY = {"evaluate"}
TRAIN = {"train"} | PLAY
EMBED = {"embed"} | TRAIN
WRITE = {"ask"}  # scripted outlines may come out the same, and then nothing after them changes

# For every setting: another value, the kinds of step that it must recompute, and those that it must not.
CHANGES = {
    "method": ("model_only", TRAIN, {"ask", "expert"}),
    "model": ("OTHER", WRITE | TRAIN, {"expert"}),
    "engine": ("vllm", WRITE | PLAY, {"expert"}),
    "precision": ("bfloat16", WRITE | TRAIN, {"expert"}),
    "context": ("2048", PLAY, {"expert"}),
    "parts": ("4", TRAIN, {"ask", "expert"}),
    "order": ("[2, 1]", TRAIN, {"ask", "expert"}),
    "conditioning": ("self", TRAIN, {"ask"}),
    "release": ("true", PLAY, {"ask"}),
    "data.train_per_task": ("10", {"expert", "ask"} | TRAIN, {"opening"}),
    "data.eval_per_task": ("4", {"opening"} | PLAY, {"ask", "train"}),
    "data.seed": ("1", {"expert", "opening"} | TRAIN, {"tasks"}),
    "scienceworld.tasks": ("[boil, freeze]", {"tasks", "expert"} | TRAIN, set()),
    "scienceworld.simplifications": ("[openDoors]", {"tasks", "expert", "opening"} | TRAIN, set()),
    "scienceworld.rules": ("Play. {actions}", TRAIN, {"ask", "expert"}),
    "scienceworld.actions": ("[go on, jump]", TRAIN, {"ask", "expert"}),
    "prompts.opening": ("{task} {experience}", TRAIN, {"ask", "embed"}),
    "prompts.experience": ("Hint: {cards}", TRAIN, {"ask", "embed"}),
    "cards.outline": ("actions", EMBED, {"ask"}),
    "cards.model": ("OTHER", WRITE, {"expert"}),
    "cards.rules": ("Be brief.", WRITE, {"expert"}),
    "cards.prompt": ("Outline {actions}", WRITE, {"expert"}),
    "cards.answer_chars": ("5", WRITE, {"expert"}),
    "cards.max_tokens": ("64", WRITE, {"expert"}),
    "cards.temperature": ("1", WRITE, {"expert"}),
    "cards.seed": ("1", WRITE | EMBED, {"expert"}),
    "cards.layout": ("{outline}", TRAIN, {"ask", "embed"}),
    "retrieval.k": ("2", TRAIN, {"ask"}),
    "retrieval.embedder": ("OTHER", {"embed"}, {"ask"}),
    "retrieval.key": ("{observation}", EMBED, {"ask"}),
    "retrieval.query": ("{task}", EMBED, {"ask"}),
    "retrieval.threshold": ("1", TRAIN, {"ask"}),
    "memory.cap": ("2", PLAY, {"ask"}),
    "eval.loss": ("true", {"loss"}, {"ask", "train", "evaluate"}),
    "anchors.select": ("all", TRAIN, {"ask"}),
    "anchors.neighbours": ("1", TRAIN, {"ask"}),
    "replay.ratio": ("0", TRAIN, {"ask"}),
    "replay.sampler": ("uniform", TRAIN, {"ask"}),
    **{
        name: (value, TRAIN, {"ask", "expert"})
        for name, value in {
            "lora.rank": "8",
            "lora.alpha": "8",
            "lora.dropout": "0",
            "lora.targets": "[q_proj]",
            "train.epochs": "1",
            "train.steps": "5",
            "train.batch_size": "2",
            "train.learning_rate": "1e-3",
            "train.weight_decay": "0.1",
            "train.schedule": "constant",
            "train.warmup": "0.2",
            "train.clip": "2",
            "train.loss": "token",
            "train.max_tokens": "2000",
            "train.pack_tokens": "2000",
        }.items()
    },
    **{
        name: (value, PLAY, {"ask", "train"})
        for name, value in {
            "eval.split": "dev",
            "eval.cards": "none",
            "eval.adapter": "none",
            "eval.stall": "1",
            "eval.temperature": "0",
            "eval.top_p": "0.9",
            "eval.top_k": "20",
            "eval.max_tokens": "32",
            "eval.max_turns": "4",
            "eval.repeats": "2",
        }.items()
    },
}
VIEWS = {"eval.score": "final", "eval.ceiling": "false", "eval.untaught": "false"}  # they choose among results

# Settings that matter only to some method or domain: the overrides that make them matter, a value, and what it needs.
RECORDED = ("scienceworld.trajectories=a.jsonl",)
MIXED = ("method=agent_tuning", "agent_tuning.chat=a.jsonl")
ETO = ("method=eto", "eval.max_turns=12", "eto.extra_turns=0")
ALFWORLD = ("stream=alfworld",)
WEBSHOP = ("stream=webshop", "webshop.catalogue=small", "webshop.oracle=true")
OWN_FILES = {
    "scienceworld.trajectories": (RECORDED, "b.jsonl", {"reenact"} | TRAIN),
    "data.thoughts": (RECORDED, "true", TRAIN),
    "agent_tuning.chat": (MIXED, "b.jsonl", TRAIN),
    "agent_tuning.agent_share": (MIXED, "0.5", TRAIN),
    "eval.stall_limit": (("eval.stall=1", "eval.stall_limit=1"), "3", PLAY),
    "eto.rounds": (ETO, "2", {"explore"} | TRAIN),
    "eto.temperature": (ETO, "1", {"explore"}),
    "eto.cut": (ETO, "[]", TRAIN),
    "eto.extra_turns": (ETO, "5", TRAIN),
    "eto.beta": (ETO, "0.5", TRAIN),
    "eto.learning_rate": (ETO, "1e-6", TRAIN),
    "eto.schedule": (ETO, "cosine", TRAIN),
    "eto.warmup": (ETO, "0", TRAIN),
    "eto.epochs": (ETO, "1", TRAIN),
    "eto.steps": (ETO, "2", TRAIN),
    "eto.batch_size": (ETO, "4", TRAIN),
}
SAMPLE_FILES = {
    "stream": ((), "[scienceworld, alfworld]", {"tasks"} | TRAIN),
    "scienceworld.splits": ((), "eto", {"tasks"}),
    "alfworld.tasks": ((*ALFWORLD, "alfworld.tasks=look_at_obj_in_light"), "pick_and_place_simple", TRAIN),
    "alfworld.test": (ALFWORLD, "unseen", {"tasks"} | PLAY),
    "alfworld.expert": (ALFWORLD, "planner", {"expert"}),
    "alfworld.trajectories": (ALFWORLD, "a.jsonl", {"reenact"}),
    "alfworld.rules": (ALFWORLD, "Play. {actions}", TRAIN),
    "alfworld.actions": (ALFWORLD, "[go on]", TRAIN),
    "webshop.tasks": ((*WEBSHOP, "webshop.tasks=beauty"), "garden", {"tasks"}),
    "webshop.goals": (WEBSHOP, "human", {"tasks"}),
    "webshop.price_seed": (WEBSHOP, "1", {"expert"} | PLAY),
    "webshop.per_page": (WEBSHOP, "3", {"expert"} | PLAY),
    "webshop.trajectories": (WEBSHOP, "a.jsonl", {"identify"}),
    "webshop.rules": (WEBSHOP, "Play. {actions}", TRAIN),
    "webshop.actions": (WEBSHOP, "[go on]", TRAIN),
}
# These need the whole official data, so tests/envs checks their keys. The oracle is a permission, not an input.
ELSEWHERE = {"alfworld.splits", "webshop.catalogue", "webshop.splits", "webshop.oracle"}
# Each of these has the same test of its settings among its own.
OWN_TESTS = ("roles", "text", "hcl", "evoharness", "grpo", "memoharness")


def test_every_setting_is_covered():
    shared = {name for name in ARM_SPECS if name.partition(".")[0] not in OWN_TESTS}
    assert {*CHANGES, *VIEWS, *OWN_FILES, *SAMPLE_FILES, *ELSEWHERE} == shared


@pytest.mark.parametrize("name", OWN_FILES | SAMPLE_FILES)
def test_pitfall_21_a_changed_setting_of_a_baseline_or_domain_recomputes(lab, name, request, monkeypatch):
    context, value, must = (OWN_FILES | SAMPLE_FILES)[name]
    if name in SAMPLE_FILES:
        request.getfixturevalue("sample_data")
    monkeypatch.chdir(lab.folder)
    kind = "look_at_obj_in_light" if name.startswith("alfworld") else "boil"
    for file, doors in {"a.jsonl": range(4), "b.jsonl": range(4, 8)}.items():
        (lab.folder / file).write_text("\n".join(json.dumps(record(door, kind)) for door in doors))
    lab.trial(*context)
    lab.run(*context, f"{name}={value}")
    assert must <= set(lab.computed)


@pytest.mark.parametrize("name", CHANGES)
def test_pitfall_21_a_changed_setting_recomputes_what_it_affects(lab, other_qwen, name):
    value, must, must_not = CHANGES[name]
    lab.trial()
    lab.trial(f"{name}={other_qwen if value == 'OTHER' else value}")
    assert must <= set(lab.computed)
    assert not must_not & set(lab.computed)


def test_a_finished_sweep_computes_nothing_whatever_its_names_views_and_resources(lab):
    study = {
        **{"name": "renamed", "seeds": "[0]", "design": "one_at_a_time", "max_gpus": "0"},
        "resources.cpu_devices": "2",
        **{"resources.train_workers": "2", "resources.episodes": "1", "resources.wait_seconds": "1"},
        **{"resources.gpu_gb": "1", "resources.patience_seconds": "1", "resources.checkpoint_seconds": "1"},
        **{f"resources.endpoint_{name}": "1" for name in ("requests", "retries", "seconds")},
        **{"wandb.project": "p", "wandb.entity": "e", "margin": "1", "paper": "true"},
    }
    assert set(study) == set(STUDY_SPECS)
    first = lab.trial()
    assert lab.trial().evaluations == first.evaluations
    assert not lab.computed
    lab.run(*(f"{name}={value}" for name, value in (study | VIEWS).items()), "arms.twin.replay.ratio=1")
    assert not lab.computed


def test_one_more_seed_computes_only_that_seed(lab):
    before = lab.trial()
    results = lab.run("seeds=2")
    assert (lab.computed["train"], lab.computed["evaluate"]) == (2, 3)
    assert not {"ask", "expert", "opening", "tasks"} & set(lab.computed)
    assert results.trials[0].evaluations == before.evaluations != results.trials[1].evaluations


def test_concurrent_arms_share_what_they_have_in_common(lab):
    lab.run("parts=3", "vary.order=all", "vary.eval.temperature=[0, 1]")
    assert len(lab.compute.jobs) == lab.computed["train"] == 3 + 6 + 6  # one per distinct start of an order
    assert lab.computed["ask"] == 16


def test_base_and_every_stage_0_are_one_evaluation(lab):
    base, *others = lab.run("vary.method=[base, harness_only, model_only, hamo]").trials
    assert [evaluation.stage for evaluation in base.evaluations] == [0, 1, 2]
    assert all(
        e.repeats == base.evaluations[0].repeats for e in [*base.evaluations, *(t.evaluations[0] for t in others)]
    )
    assert lab.computed["evaluate"] == 1 + 3 * 2


def test_pitfall_16_seeds_depend_on_replicate_task_and_repeat_but_not_on_the_arm(lab):
    lab.run("seeds=2", "eval.repeats=2", "vary.method=[model_only, hamo]", "vary.eval.temperature=[0.5, 1]")
    seeds = {(rollout.task, rollout.seed) for rollout in lab.compute.rollouts}
    assert len(seeds) == len({seed for _, seed in seeds}) == 6 * 2 * 2
    assert len({job.seed for job in lab.compute.jobs}) == 2 * 2


def test_pitfall_10_an_outage_is_reported_and_never_stored_scored_or_dropped(lab):
    class Outage(ScriptedCompute):
        async def play(self, rollout):
            if rollout.agent.adapter and rollout.task.id.endswith("melt/16"):
                raise InfrastructureError("the engine is gone")
            return await super().play(rollout)

    everything = ("data.eval_per_task=null", "vary.method=[base, hamo]")
    base, hamo = lab.run(*everything, compute=Outage()).trials
    assert base.failure is None
    assert hamo.failure.message == "the engine is gone"
    assert [evaluation.stage for evaluation in hamo.evaluations] == [0]

    assert lab.run(*everything).complete
    assert lab.computed == {"evaluate": 2}


def test_evaluation_never_delays_the_next_stage(lab):
    class EvaluatesLast(ScriptedCompute):
        async def play(self, rollout):
            async with asyncio.timeout(20):
                while len(self.jobs) < 2:
                    await asyncio.sleep(0.01)
            return await super().play(rollout)

    assert len(lab.trial(compute=EvaluatesLast()).evaluations) == 3
