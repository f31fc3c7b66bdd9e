import gc
import json
import math
import random
import subprocess
import sys
import weakref
from dataclasses import fields, replace
from itertools import pairwise
from pathlib import Path
from unittest import mock

import peft
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from hamo.core.errors import AdapterError
from hamo.core.records import Adapter, Message, Segment
from hamo.rollout.renderer import load_renderer
from hamo.store.snapshots import StoredSnapshots
from hamo.store.store import Store
from hamo.training import loop
from hamo.training.examples import batches, fit, rate
from hamo.training.loop import WEIGHTS, Trainer
from hamo.training.packing import pack
from hamo.training.settings import LoraSettings, Preferences, TrainJob, TrainSettings

NO_DROPOUT = LoraSettings(dropout=0)
BRISK = TrainSettings(epochs=2, batch_size=2, learning_rate=1e-2)


def examples(backbone, count):
    """Dialogues of unequal lengths with a common system message."""
    rng, renderer, found = random.Random(0), load_renderer(backbone.checkpoint.path), []
    for number in range(count):
        messages = [Message("system", "You play a text game. Reply with one action.")]
        for _ in range(1 + number % 3):
            messages.append(Message("user", f"Room {rng.randrange(99)}." + " It is dark." * rng.randrange(3)))
            messages.append(Message("assistant", rng.choice(["look around", "go to the kitchen", "wait"])))
        found.append(renderer.segment(messages))
    return tuple(found)


def gradients(model):
    return {name: p.grad.to("cpu", copy=True) for name, p in model.named_parameters() if p.requires_grad}


def assert_close(actual, expected, tolerance=1e-4):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert (actual[name] - expected[name]).norm() <= tolerance * expected[name].norm(), name


@pytest.fixture(scope="module")
def trainer(qwen):
    return Trainer(qwen)


@pytest.fixture
def job(qwen):
    return TrainJob(qwen, None, examples(qwen, 5), NO_DROPOUT, BRISK, seed=0)


@pytest.fixture
def train(trainer, tmp_path_factory):
    def train(job):
        folder = tmp_path_factory.mktemp("adapter")
        train.log = trainer.train(job, folder)
        train.adapter = Adapter(folder.name, str(folder))
        return load_file(folder / WEIGHTS)

    return train


def test_pitfall_19_loss_and_gradients_equal_plain_transformers_packed_or_not(backbone, tmp_path):
    trainer, batch = Trainer(backbone), examples(backbone, 3)
    job = TrainJob(backbone, None, batch, NO_DROPOUT, TrainSettings(steps=1, learning_rate=1e-3), 0)
    trainer.train(job, tmp_path)  # so that both factors of the adapter have gradients
    ours = trainer.attach(replace(job, parent=Adapter("parent", str(tmp_path))))

    base = AutoModelForCausalLM.from_pretrained(
        backbone.checkpoint.path, dtype=torch.float32, attn_implementation="eager"
    )
    plain = peft.PeftModel.from_pretrained(base, tmp_path, is_trainable=True)
    width = max(len(example.tokens) for example in batch)
    ids = torch.tensor([[*e.tokens, *[0] * (width - len(e.tokens))] for e in batch])
    own = torch.tensor([[*e.mask, *[False] * (width - len(e.mask))] for e in batch])
    real = torch.tensor([[position < len(e.tokens) for position in range(width)] for e in batch])
    per_token = plain(input_ids=ids, attention_mask=real, labels=ids.masked_fill(~own, -100)).loss
    per_token.backward()

    for loss, scale in {"token": 1.0, "trajectory": int(own.sum()) / len(batch)}.items():
        for pack_tokens in (1, 8192):
            ours.zero_grad()
            value, tokens = trainer.backward(ours, batch, TrainSettings(loss=loss, pack_tokens=pack_tokens), seed=0)
            assert value == pytest.approx(per_token.item() * scale, rel=1e-5)
            assert_close(gradients(ours), {name: grad * scale for name, grad in gradients(plain).items()}, 1e-3)
            assert tokens < int(real.sum())


def test_logits_are_made_only_for_actions_and_a_shared_opening_is_computed_once(trainer, job):
    shapes = []
    hooks = [
        module.register_forward_hook(lambda module, inputs, output: shapes.append(tuple(output.shape[:2])))
        for module in (trainer.backbone.model.embed_tokens, trainer.backbone.lm_head)
    ]
    [packed] = pack(job.examples, lambda packed: True)
    packed.logprobs(trainer.backbone)
    for hook in hooks:
        hook.remove()
    assert packed.shared > 10
    distinct = sum(len(example.tokens) - 1 for example in job.examples) - 4 * packed.shared
    assert shapes == [(1, distinct), (1, sum(sum(example.mask) for example in job.examples))]


def test_packs_hold_every_example_within_their_limit(job):
    packs = pack(job.examples, lambda packed: len(packed) <= 110)
    assert 1 < len(packs) < 5
    assert all(len(packed) <= 110 or len(packed.examples) == 1 for packed in packs)
    assert sorted(e.tokens for packed in packs for e in packed.examples) == sorted(e.tokens for e in job.examples)


TEAM = """
import pathlib, sys, torch
from hamo.training.loop import Trainer
rank, folder = int(sys.argv[1]), pathlib.Path(sys.argv[2])
torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", world_size=3, rank=rank)
jobs, snapshots = torch.load(folder / "jobs", weights_only=False)
for sharded in (False, True):
    trainer = Trainer(jobs[0].backbone, sharded)
    weight = trainer.backbone.model.layers[0].mlp.up_proj.weight
    assert sharded == (hasattr(weight, "to_local") and weight.to_local().numel() < weight.numel() / 2)
    for number, job in enumerate(jobs):
        trainer._free_bytes *= number != 2
        (made := folder / f"{sharded}-{number}").mkdir(exist_ok=True)
        trainer.train(job, made, snapshots=snapshots if number == 3 else None)
torch.distributed.destroy_process_group()
"""


def interrupted(trainer, job, folder, after):
    """The snapshots of a training that was killed in the update after so many."""
    snapshots, updates = StoredSnapshots(Store(folder), "key", seconds=0), iter(range(after))
    with pytest.raises(StopIteration):
        trainer.train(job, folder, lambda loss: next(updates), snapshots)
    return StoredSnapshots(Store(folder), "key", seconds=math.inf)


@pytest.fixture
def preferring(train, job):
    train(job)
    rejected = Preferences(examples(job.backbone, 6)[1:], beta=0.1)
    return replace(job, parent=train.adapter, preferences=rejected)


@pytest.mark.slow
def test_pitfall_19_one_worker_ddp_and_fsdp2_agree_with_batches_smaller_than_the_team(
    trainer, train, job, preferring, tmp_path
):
    """With dropout, DPO, recomputed activations and one worker's snapshot. Batches have 4 examples, then 1."""
    job = replace(job, lora=LoraSettings(dropout=0.1), train=replace(BRISK, batch_size=4, pack_tokens=1))
    jobs = [job, preferring, replace(job, parent=preferring.parent), job]
    torch.save((jobs, interrupted(trainer, job, tmp_path, after=2)), tmp_path / "jobs")
    workers = [subprocess.Popen([sys.executable, "-c", TEAM, str(rank), tmp_path]) for rank in range(3)]
    assert [worker.wait() for worker in workers] == [0, 0, 0]
    for number, each in enumerate(jobs):
        alone, probe = train(each), json.loads(Path(train.adapter.path, "probe.json").read_text())
        for sharded in (False, True):
            assert_close(load_file(tmp_path / f"{sharded}-{number}" / WEIGHTS), alone, 1e-3)
            theirs = json.loads((tmp_path / f"{sharded}-{number}" / "probe.json").read_text())
            assert all(theirs[part] == pytest.approx(probe[part], abs=1e-3) for part in probe)


@pytest.mark.parametrize("dpo", [False, True])
def test_a_training_resumes_to_the_very_same_adapter(trainer, train, job, preferring, tmp_path, dpo):
    job = replace(preferring if dpo else job, lora=LoraSettings(dropout=0.1))
    whole, snapshots, losses = train(job), interrupted(trainer, job, tmp_path, after=4), []
    with mock.patch.object(trainer, "_accumulate", wraps=trainer._accumulate) as updates:
        assert trainer.train(job, tmp_path, losses.append, snapshots) == train.log
    assert (updates.call_count, tuple(losses)) == (2, train.log.losses)
    assert_close(load_file(tmp_path / WEIGHTS), whole, tolerance=0)

    (file := tmp_path / "snapshots" / "key").write_bytes(file.read_bytes()[:-1])
    assert snapshots.load() is None


def test_free_memory_decides_on_recomputing_and_changes_nothing(trainer, train, job, monkeypatch):
    job = replace(job, lora=LoraSettings(dropout=0.1))
    kept = train(job)
    assert not any(layer.gradient_checkpointing for layer in trainer.backbone.model.layers)
    monkeypatch.setattr(trainer, "_free_bytes", 0)
    assert_close(train(job), kept)
    assert all(layer.gradient_checkpointing for layer in trainer.backbone.model.layers)


def test_a_training_leaves_neither_its_adapter_nor_a_hook_behind(trainer, job, tmp_path):
    held = []

    def note(loss):
        held.extend(weakref.ref(p) for p in trainer.backbone.parameters() if p.requires_grad)

    trainer.train(job, tmp_path)  # a first one imports modules, and their frames hold it until a collection
    gc.disable()
    try:
        trainer.train(job, tmp_path, note)
        assert held and not any(parameter() is not None for parameter in held)
    finally:
        gc.enable()
    assert not trainer.backbone.model.embed_tokens._forward_hooks


def test_a_training_is_the_same_whatever_the_trainer_did_before(train, job):
    def files():
        return {file.name: file.read_bytes() for file in Path(train.adapter.path).iterdir()}

    train(job)
    first = files()
    train(replace(job, lora=LoraSettings(rank=4, targets=("q_proj",)), seed=5))
    train(job)
    assert files() == first
    assert not any(job.backbone.checkpoint.path.encode() in content for content in first.values())


def test_pitfall_18_a_later_stage_starts_from_its_parent_and_changes_it(train, job):
    job = replace(job, train=TrainSettings(epochs=10, learning_rate=1e-2))
    parent, fresh = train(job), train.log.losses
    child = train(replace(job, parent=train.adapter, seed=1))
    assert fresh[-1] < 0.8 * fresh[0]
    assert train.log.losses[0] == pytest.approx(fresh[-1], rel=0.02)
    assert not any(torch.equal(parent[name], child[name]) for name in parent)


def test_pitfall_18_a_parent_that_does_not_load_is_an_error(train, job, monkeypatch):
    train(job)
    monkeypatch.setattr(loop, "set_peft_model_state_dict", lambda model, weights: None)
    with pytest.raises(AdapterError, match="did not load"):
        train(replace(job, parent=train.adapter))


def test_pitfall_18_an_adapter_that_does_not_move_is_an_error(train, job, monkeypatch):
    monkeypatch.setattr(loop, "rate", lambda *_: 0.0)
    with pytest.raises(AdapterError, match="unchanged"):
        train(job)


def test_a_loss_that_is_not_finite_is_an_error(train, job):
    with pytest.raises(AdapterError, match="not finite"):
        train(replace(job, train=replace(BRISK, learning_rate=1e30)))


def test_bfloat16_follows_float32(train, job, tmp_path):
    train(job)
    halved = replace(job.backbone, precision="bfloat16")
    log = Trainer(halved).train(replace(job, backbone=halved), tmp_path)
    assert log.losses == pytest.approx(train.log.losses, rel=0.05)
    assert {weight.dtype for weight in load_file(tmp_path / WEIGHTS).values()} == {torch.float32}


def test_every_training_setting_reaches_the_weights(train, job):
    job = replace(job, lora=LoraSettings(dropout=0.1))
    lora = {"rank": 4, "alpha": 8, "dropout": 0.3, "targets": ("q_proj",)}
    loop_settings = {
        **{"epochs": 3, "steps": 2, "batch_size": 3, "learning_rate": 1e-3, "weight_decay": 0.5},
        **{"schedule": "linear", "warmup": 0.5, "clip": 1e6, "loss": "token", "pack_tokens": 1},
    }
    assert set(lora) == {field.name for field in fields(LoraSettings)}
    assert {*loop_settings, "max_tokens"} == {field.name for field in fields(TrainSettings)}
    jobs = [job, replace(job, seed=1)]
    jobs += [replace(job, lora=replace(job.lora, **{name: value})) for name, value in lora.items()]
    jobs += [replace(job, train=replace(job.train, **{name: value})) for name, value in loop_settings.items()]
    assert len({sum(weight.double().abs().sum().item() for weight in train(j).values()) for j in jobs}) == len(jobs)


def test_training_and_its_engine_need_only_torch_transformers_and_peft():
    code = (
        "import sys\n"
        "for name in ('ray', 'pydantic', 'pyarrow', 'scienceworld', 'vllm'): sys.modules[name] = None\n"
        "import hamo.training.loop, hamo.rollout.engines.transformers"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(("limit", "kept"), [(99, 8), (8, 8), (7, 4), (4, 4), (3, None)])
def test_pitfall_7_a_long_example_loses_whole_turns(limit, kept):
    fitted = fit(Segment(tuple(range(8)), (False, False, True, True) * 2), limit)
    assert (fitted and len(fitted.tokens)) == kept


def test_batches_cover_each_epoch_and_steps_fix_the_budget():
    plan = batches(5, TrainSettings(epochs=2, batch_size=2), seed=0)
    assert [len(batch) for batch in plan] == [2, 2, 1] * 2
    first, second = ([index for batch in epoch for index in batch] for epoch in (plan[:3], plan[3:]))
    assert sorted(first) == sorted(second) == list(range(5)) and first != second
    assert {len(batches(count, TrainSettings(steps=7), seed=0)) for count in (1, 5, 500)} == {7}


def test_the_rate_warms_up_and_decays():
    rates = [rate(update, 100, TrainSettings()) for update in range(100)]
    assert rates[:4] == pytest.approx([0.5e-4, 1e-4, 1.5e-4, 2e-4])
    assert all(a > b > 0 for a, b in pairwise(rates[3:])) and rates[-1] < 1e-7
