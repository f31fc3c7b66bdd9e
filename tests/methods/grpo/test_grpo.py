"""A stage of GRPO with a scripted model, on a real store."""

import asyncio
import json
from statistics import fmean, stdev

import pytest

from hamo.core.errors import InfrastructureError, InputError
from hamo.core.keys import fingerprint
from hamo.core.records import Served
from hamo.methods.grpo import OutcomeCoach
from hamo.methods.reinforcement import advantages
from hamo.rollout.renderer import load_renderer
from hamo.runtime.resources import Hardware, ResourceSettings, Terms
from hamo.runtime.scratch import scratch_folder
from hamo.runtime.trainers import with_local_adapters
from hamo.steps.steps import Models
from hamo.store.places import listing
from hamo.sweep import upkeep
from hamo.sweep.rehearsal import Rehearsal
from hamo.sweep.trial import Trial
from hamo.training.examples import fit
from hamo.training.settings import TrainLog
from hamo.training.tokens import expand
from tests.scripted import Lab, ScriptedCompute, hamo, load_study
from tests.staged import Staged

SMALL = "method=grpo", "parts=1", "data.eval_per_task=1", "eval.ceiling=false"
SMALL += ("grpo={updates: 3, tasks: 2, group: 4, reward: score}",)


class Careful(ScriptedCompute):
    """Like the real workers, it fetches every adapter that it uses. It is killed at the training numbered `fatal`."""

    def __init__(self, store, fatal=None):
        super().__init__()
        self.store, self.fatal, self.most = store, fatal, 0

    async def train(self, job, store):
        if len(self.jobs) + 1 == self.fatal:
            raise InfrastructureError("killed")
        with scratch_folder() as scratch:
            with_local_adapters(job, store, scratch)
            self.jobs.append(job)
            (folder := scratch / "trained").mkdir()
            (folder / "adapter_model.safetensors").write_text(fingerprint(job.reinforcement.plays, job.seed))
            (folder / "optimiser.safetensors").write_text(job.reinforcement.lineage)
            digest = store.keep_folder(folder)
        self.most = max(self.most, len(stored(store, "optimiser")))
        return digest, TrainLog((0.5, 0.25), 7)

    async def play(self, rollout, urgent=False):
        if rollout.agent.adapter:
            with scratch_folder() as scratch:
                self.store.adapter(rollout.agent.adapter.digest, scratch)
        return await super().play(rollout, urgent)


def stored(store, name):
    return [file.place for file in listing(store.root / "folders") if file.place.name == f"{name}.safetensors"]


def learn(lab, *overrides, stage=1):
    return lab.trial(*SMALL, *overrides, compute=Careful(lab.store)).notes[stage]["reinforcement"]


def kill(lab, *overrides):
    """After two updates."""
    lab.answer(*SMALL, *overrides, compute=Careful(lab.store, fatal=3))
    assert lab.computed["train"] == 2


def upkeep_says(lab, *arguments, status=0):
    return hamo("store", *arguments, "--out", lab.out, status=status)


@pytest.mark.parametrize("reward", [0.0, 0.1, 10.75, -1e9 / 3])
def test_equal_rewards_in_a_group_give_zero_advantages(reward):
    assert advantages([reward] * 7) == [0] * 7


def test_an_advantage_is_a_rewards_distance_from_its_groups_mean_in_standard_deviations():
    assert advantages([0, 0, 0, 10]) == pytest.approx([-2.5 / (5 + 1e-6)] * 3 + [7.5 / (5 + 1e-6)], rel=1e-12)


def test_an_update_trains_on_the_replies_of_groups_that_its_parent_played(lab, qwen):
    notes, jobs = learn(lab), lab.compute.jobs
    renderer = load_renderer(qwen.checkpoint.path)
    sampled = [rollout for rollout in lab.compute.rollouts if rollout.decoding.temperature == 1]
    assert len({rollout.seed for rollout in sampled}) == notes["episodes"] == 3 * 2 * 4
    assert len({rollout.task for rollout in sampled}) == 3 * 2
    assert all(int(rollout.task.id.rpartition("/")[2]) < 12 for rollout in sampled)  # training tasks
    assert [rollout.agent.adapter for rollout in sampled[::8]] == [job.parent for job in jobs]
    for job in jobs:
        for group in (job.reinforcement.plays[:4], job.reinforcement.plays[4:]):
            segments = [expand(play.tokens)[0] for play in group]
            assert len({segment.tokens[: segment.mask.index(True)] for segment in segments}) == 1
            replies = [renderer.decode([t for t, own in zip(s.tokens, s.mask, strict=True) if own]) for s in segments]
            assert not any(said.replace("go on", "").replace("sing", "").replace("jump", "") for said in replies)
            if len(set(progress := [said.count("go on") for said in replies])) > 1:
                expected = [(made - fmean(progress)) / stdev(progress) for made in progress]
                assert [play.advantage for play in group] == pytest.approx(expected, abs=0.05)
    assert notes["losses"] == [0.375] * 3
    assert notes["scores"] == pytest.approx([100 * reward for reward in notes["rewards"]])
    assert "expert" not in lab.computed


def test_each_stage_has_a_fresh_optimiser_and_the_adapter_that_entered_it_as_reference(lab):
    entering = learn(lab, "parts=2")["adapter"]
    lessons = [job.reinforcement for job in lab.compute.jobs]
    assert [lesson.continues for lesson in lessons] == [False, True, True] * 2
    assert [lesson.reference and lesson.reference.digest for lesson in lessons] == [None] * 3 + [entering] * 3


def test_a_batch_without_any_advantage_changes_nothing_and_the_report_is_told(lab):
    notes = lab.trial(*SMALL, compute=Staged(lambda *_: "sing")).notes[1]
    assert lab.compute.jobs == []
    assert [notes["reinforcement"][name] for name in ("adapter", "tied_groups", "losses")] == [None, 6, [None] * 3]
    assert "learned nothing" in notes["remarks"][0]


def test_replies_beyond_the_token_cap_are_counted_or_stop_the_trial(lab):
    learn(lab)
    opening = max(
        expand(play.tokens)[0].mask.index(True) for job in lab.compute.jobs for play in job.reinforcement.plays
    )
    notes = lab.trial(*SMALL, f"train.max_tokens={opening + 25}").notes[1]
    assert notes["reinforcement"]["shortened"] > 0
    assert "Raise train.max_tokens" in lab.run(*SMALL, "train.max_tokens=16").trials[0].failure.message
    with pytest.raises(InputError, match=r"grpo\.max_tokens"):
        lab.run(*SMALL, "grpo.max_tokens=99999")


def test_a_resume_repeats_no_work_and_preserves_the_count_of_updates(lab, qwen, tmp_path_factory, monkeypatch):
    reviewed = []

    async def review(self, openings, episodes, update):
        assert [opening.task for opening in openings] == [episode.task for episode in episodes]
        reviewed.append(update)

    monkeypatch.setattr(OutcomeCoach, "review", review)
    monkeypatch.setattr(OutcomeCoach, "reward", lambda self, episode, u, updates: episode.scores.best + u / updates)
    expected = learn(Lab(tmp_path_factory.mktemp("undisturbed"), qwen.checkpoint.path))
    assert not lab.run(*SMALL, compute=Careful(lab.store, fatal=3)).complete
    assert learn(lab) == expected
    assert reviewed == [0, 1, 2, 0, 1, 0, 1, 2]
    assert (len(lab.compute.jobs), lab.computed["sample"]) == (1, 0)


@pytest.mark.parametrize("out", ["folder", pytest.param("s3", marks=pytest.mark.slow)], indirect=True)
def test_the_store_holds_two_working_adapters_at_most_and_none_at_the_end(tmp_path, qwen, out):
    lab = Lab(tmp_path, qwen.checkpoint.path, out)
    digest = learn(lab, "grpo.updates=5")["adapter"]
    assert (lab.compute.most, stored(lab.store, "optimiser")) == (2, [])
    assert [file.parent.name for file in stored(lab.store, "adapter_model")] == [digest]
    assert "1 adapter; 0 damaged" in upkeep_says(lab, "verify")
    assert learn(lab, "grpo.updates=5")["adapter"] == digest and not lab.computed


@pytest.mark.parametrize("other", ["grpo.updates=4", "train.clip=50", "train.max_tokens=4000", "train.pack_tokens=999"])
def test_an_arm_with_the_same_first_updates_leaves_anothers_working_adapter_alone(lab, other):
    lab.run(*SMALL, compute=Careful(lab.store, fatal=3))
    learn(lab, other)
    learn(lab)
    assert len(lab.compute.jobs) == 1
    learn(lab, "eval.temperature=0")
    assert lab.computed.keys() == {"evaluate"}


@pytest.mark.parametrize("name", ["optimiser", "adapter_model"])
def test_a_damaged_working_adapter_is_trained_again_from_the_stored_episodes(lab, name):
    lab.run(*SMALL, compute=Careful(lab.store, fatal=3))
    stored(lab.store, name)[0].write_bytes(b"cut")
    assert "is damaged" in lab.run(*SMALL, compute=Careful(lab.store)).trials[0].failure.message
    learn(lab)  # as the walk that a run starts by itself
    assert (len(lab.compute.jobs), lab.computed["sample"]) == (3, 0)


@pytest.mark.parametrize("fatal", [3, None])
@pytest.mark.parametrize("gone", [False, True])
def test_verify_finds_a_damaged_adapter_and_one_repair_is_enough(lab, fatal, gone):
    lab.run(*SMALL, compute=Careful(lab.store, fatal))
    assert "1 adapter; 0 damaged" in upkeep_says(lab, "verify")
    [file] = stored(lab.store, "adapter_model")
    lab.store.remove_folder(file.parent.name) if gone else file.write_bytes(b"cut")
    upkeep_says(lab, "verify", status=1)
    upkeep_says(lab, "verify", "--repair")
    assert "0 adapters; 0 damaged" in upkeep_says(lab, "verify")
    learn(lab)
    assert (len(lab.compute.jobs), lab.computed["sample"]) == (3, 0)


def test_verify_spares_a_working_adapter_that_a_running_study_spends_meanwhile(lab, monkeypatch):
    lab.run(*SMALL, compute=Careful(lab.store, fatal=3))
    early, read = [upkeep._read_steps(lab.store)], upkeep._read_steps
    learn(lab)
    monkeypatch.setattr(upkeep, "_read_steps", lambda store: early.pop() if early else read(store))
    assert "0 damaged" in upkeep_says(lab, "verify")


def test_clean_keeps_what_a_resume_needs_and_frees_a_study_that_was_given_up(lab, monkeypatch):
    monkeypatch.setattr(upkeep, "IN_FLIGHT_S", -3600)  # as if all files were old
    kill(lab)
    assert "Freed 0 bytes" in upkeep_says(lab, "clean")
    lab.answer(*SMALL, compute=Careful(lab.store))
    assert len(lab.compute.jobs) == 1
    assert "Freed 0 bytes" in upkeep_says(lab, "clean")
    kill(lab, "grpo.kl=0")
    for file in listing(lab.results):
        file.place.unlink()
    upkeep_says(lab, "clean")
    assert listing(lab.store.root / "folders") == []
    assert listing(lab.store.root / "steps" / "train") == listing(lab.store.root / "steps" / "sample") == []


def test_clean_frees_a_working_adapter_that_a_kill_left_behind(lab, monkeypatch):
    monkeypatch.setattr(lab.store, "remove_folder", lambda digest: None)
    lab.answer(*SMALL, compute=Careful(lab.store))
    assert len(stored(lab.store, "optimiser")) == 3
    monkeypatch.setattr(upkeep, "IN_FLIGHT_S", -3600)
    upkeep_says(lab, "clean")
    assert (len(stored(lab.store, "adapter_model")), stored(lab.store, "optimiser")) == (1, [])


def test_the_plan_counts_the_episodes_and_finds_them_stored_after_a_run(lab):
    def plan(*overrides):
        return json.loads(lab.command("plan", *SMALL, *overrides, "--json"))

    assert plan("grpo.updates=4")["work"]["episodes"] - plan()["work"]["episodes"] == 2 * 4
    lab.answer(*SMALL)
    assert plan()["work"] == {} != plan("grpo.kl=0")["work"]


def test_the_doctors_rehearsal_asks_for_no_expert(lab, qwen):
    [arm] = load_study(str(lab.sweep), [*SMALL, "train.max_tokens=100"]).arms
    trial = Trial(arm, 0, Models(Served(qwen, "transformers", 4096)), None, ())
    rehearsal = Rehearsal(trial, lab.store, Terms(Hardware(0, 1, 1), ResourceSettings(), None, print), print)
    longest, _ = asyncio.run(rehearsal._examples())
    assert len(longest.tokens) == 100 and fit(longest, 100) == longest
