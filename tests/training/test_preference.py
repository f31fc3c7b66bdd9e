import math
import os
import subprocess
import sys
from dataclasses import replace

import peft
import pytest
import torch
from datasets import Dataset
from pydantic import TypeAdapter
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import DPOConfig, DPOTrainer

from hamo.core.records import Adapter, Message, Segment
from hamo.rollout.renderer import load_renderer
from hamo.training.loop import WEIGHTS, Trainer
from hamo.training.packing import Pack
from hamo.training.preference import margin, pair
from hamo.training.settings import LoraSettings, Preferences, TrainJob, TrainSettings

PLAYS = [
    (["open door", "go to kitchen"], ["wait"]),
    (["look around", "open door", "go to kitchen"], ["look around", "open window", "jump", "wait"]),
    (["look around", "go to the hallway"], ["look around"]),  # the loser is a prefix of the winner
]


def play(backbone, room, actions):
    messages = [Message("system", "You play a text game. Reply with one action.")]
    for number, action in enumerate(actions):
        messages += [Message("user", f"Room {room}, move {number}."), Message("assistant", action)]
    return load_renderer(backbone.checkpoint.path).segment(messages)


def trained(trainer, job, folder):
    folder.mkdir()
    log = trainer.train(job, folder)
    return Adapter(folder.name, str(folder)), log


def weights(adapter):
    return load_file(f"{adapter.path}/{WEIGHTS}")


def gradients(model):
    return {name: p.grad.to("cpu", copy=True) for name, p in model.named_parameters() if p.grad is not None}


def assert_close(actual, expected, tolerance):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert expected[name].norm() > 0, name
        assert (actual[name] - expected[name]).norm() <= tolerance * expected[name].norm(), name


@pytest.fixture(scope="module")
def trainer(qwen):
    return Trainer(qwen)


@pytest.fixture(scope="module")
def job(qwen, trainer, tmp_path_factory):
    """DPO after some supervised training, with a dropout that would show if it were on."""
    chosen, rejected = (tuple(play(qwen, room, sides[side]) for room, sides in enumerate(PLAYS)) for side in (0, 1))
    sft = TrainJob(qwen, None, chosen, LoraSettings(dropout=0.3), TrainSettings(steps=2, learning_rate=1e-2), 0)
    parent, _ = trained(trainer, sft, tmp_path_factory.mktemp("dpo") / "sft")
    train = TrainSettings(epochs=3, batch_size=2, learning_rate=1e-3)
    return replace(sft, parent=parent, train=train, preferences=Preferences(rejected, beta=0.1))


@pytest.mark.parametrize("beta", [0.1, 0.5])
def test_loss_and_gradients_equal_trl_on_the_same_batch(trainer, job, tmp_path, beta):
    job = replace(job, preferences=replace(job.preferences, beta=beta))
    policy, _ = trained(trainer, replace(job, train=TrainSettings(steps=1, learning_rate=1e-3)), tmp_path / "policy")
    ours = trainer.attach(job)
    backward, _ = trainer.objective(ours, job)
    peft.set_peft_model_state_dict(ours, weights(policy))
    loss, _ = backward([0, 1, 2], 0)
    our_gradients = gradients(ours)
    trainer.backbone = ours.unload()

    base = AutoModelForCausalLM.from_pretrained(job.backbone.checkpoint.path, attn_implementation="eager")
    reference = DPOTrainer(
        peft.PeftModel.from_pretrained(base, job.parent.path, is_trainable=True),  # TRL copies it as its reference
        args=DPOConfig(tmp_path, beta=beta, use_cpu=True, bf16=False, gradient_checkpointing=False, report_to=[]),
        train_dataset=Dataset.from_list([{"prompt": "a", "chosen": " b", "rejected": " c"}]),
        processing_class=AutoTokenizer.from_pretrained(job.backbone.checkpoint.path),
    )
    peft.set_peft_model_state_dict(reference.model, weights(policy))
    # TRL's collator knows one reply per side, so the batch is laid out here: all chosen rows, then all rejected.
    rows = [*job.examples, *job.preferences.rejected]

    def padded(values):
        return torch.nn.utils.rnn.pad_sequence([torch.tensor(row).long() for row in values], batch_first=True)

    batch = {
        "input_ids": padded(row.tokens for row in rows),
        "attention_mask": padded([1] * len(row.tokens) for row in rows),
        "completion_mask": padded(row.mask for row in rows),
    }
    expected = reference.compute_loss(reference.model.train(), batch)
    expected.backward()
    assert abs(expected.item() - math.log(2)) > 0.05
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    assert_close(our_gradients, gradients(reference.model), 1e-3)


def test_training_starts_with_no_margin_and_comes_to_prefer_the_chosen(trainer, job, tmp_path):
    _, log = trained(trainer, replace(job, train=replace(job.train, batch_size=3)), tmp_path / "dpo")
    assert log.losses[0] == pytest.approx(math.log(2), abs=1e-6)
    assert log.losses[-1] < 0.8 * log.losses[0]


def test_the_reference_is_computed_once_and_so_is_a_pairs_common_start(trainer, job, tmp_path):
    rows = []
    hook = trainer.backbone.model.embed_tokens.register_forward_hook(lambda m, i, out: rows.append(out.shape[1]))
    _, log = trained(trainer, job, tmp_path / "dpo")
    hook.remove()
    sides = list(zip(job.examples, job.preferences.rejected, strict=True))
    pairs = [pair(*both) for both in sides]
    assert sorted(rows[:-2]) == sorted([len(packed) for packed in pairs] * (1 + 3))  # the last two are the probe
    assert log.tokens == sum(rows[:-2])
    assert pairs[1].shared > sides[1][0].mask.index(True) + 5  # past the first reply, which both sides gave


def test_a_reply_that_was_cut_off_is_not_scored_on_the_end_of_turn_that_closed_it(trainer, job):
    chosen = job.examples[1]
    closing = chosen.mask.index(False, chosen.mask.index(True)) - 1
    rejected = Segment(chosen.tokens, tuple(own and at != closing for at, own in enumerate(chosen.mask)))
    packed = pair(chosen, rejected)
    whole = [Pack.of([side]).logprobs(trainer.backbone).sum() for side in (chosen, rejected)]
    found = margin(packed, packed.logprobs(trainer.backbone))
    assert found.item() == pytest.approx((whole[0] - whole[1]).item(), rel=1e-4)
    assert found < -1


def test_packing_and_recomputed_activations_change_nothing(trainer, job, tmp_path, monkeypatch):
    expected, _ = trained(trainer, job, tmp_path / "plain")
    monkeypatch.setattr(trainer, "_free_bytes", 0)
    found, _ = trained(trainer, replace(job, train=replace(job.train, pack_tokens=1)), tmp_path / "lean")
    assert all(layer.gradient_checkpointing for layer in trainer.backbone.model.layers)
    assert_close(weights(found), weights(expected), 1e-5)


def test_two_workers_equal_one_with_a_last_batch_of_one(trainer, job, tmp_path):
    (tmp_path / "job").write_bytes(TypeAdapter(TrainJob).dump_json(job))
    code = """
import pathlib, sys, pydantic, torch
from hamo.training.loop import Trainer, TrainJob
folder = pathlib.Path(sys.argv[2])
job = pydantic.TypeAdapter(TrainJob).validate_json((folder / "job").read_bytes())
torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", world_size=2, rank=int(sys.argv[1]))
Trainer(job.backbone).train(job, folder)
torch.distributed.destroy_process_group()
"""
    local = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    workers = [subprocess.Popen([sys.executable, "-c", code, str(rank), tmp_path], env=local) for rank in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]
    assert_close(load_file(tmp_path / WEIGHTS), weights(trained(trainer, job, tmp_path / "one")[0]), 1e-4)
