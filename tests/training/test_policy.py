import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import peft
import pytest
import torch
from datasets import Dataset
from pydantic import TypeAdapter
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from hamo.core.records import Segment
from hamo.training import policy
from hamo.training.loop import WEIGHTS, Trainer
from hamo.training.packing import Pack
from hamo.training.progress import MOMENTS
from hamo.training.settings import LoraSettings, Play, PolicyLoss, Reinforcement, TrainJob, TrainSettings
from hamo.training.tokens import compress, expand
from tests.training.test_preference import assert_close, gradients, play, trained, weights

LOSS = PolicyLoss(temperature=0.8, clip=0.2, dual_clip=3.0, kl=0.3, estimator="k3", entropy=0.1)
# Each episode's advantage, and the room and replies of each of its segments.
EPISODES = [
    (1.2, [(0, ["open door", "go to kitchen"])]),
    (-0.7, [(0, ["wait", "look at the window", "jump"])]),
    (0.4, [(0, ["open door", "go to kitchen"])]),  # the first one's tokens
    (-0.9, [(1, ["look around"]), (2, ["go to the hallway and wait there"])]),  # it rebuilds its prompt
    (0.0, [(1, ["focus on the cat"])]),
]
ONE_STEP = TrainSettings(epochs=1, batch_size=len(EPISODES), learning_rate=3e-3, schedule="constant", warmup=0)
TWO_STEPS = replace(ONE_STEP, epochs=2)


def taught(job, **changes):
    return replace(job, reinforcement=replace(job.reinforcement, **changes))


@pytest.fixture(scope="module")
def trainer(qwen):
    return Trainer(qwen)


@pytest.fixture(scope="module")
def first(qwen, trainer, tmp_path_factory):
    """The first update after some supervised training, with a dropout that would show if it were on."""
    episodes = [[play(qwen, *segment) for segment in segments] for _, segments in EPISODES]
    sft = TrainJob(qwen, None, tuple(episodes[3]), LoraSettings(dropout=0.3), ONE_STEP, 0)
    reference, _ = trained(trainer, sft, tmp_path_factory.mktemp("grpo") / "sft")
    plays = tuple(Play(compress(episode), gain) for episode, (gain, _) in zip(episodes, EPISODES, strict=True))
    lesson = Reinforcement(plays, reference, LOSS, "lineage", continues=False)
    return replace(sft, parent=reference, examples=(), reinforcement=lesson)


@pytest.fixture(scope="module")
def second(first, trainer, tmp_path_factory):
    parent, _ = trained(trainer, first, tmp_path_factory.mktemp("grpo") / "first")
    return taught(replace(first, parent=parent), continues=True)


def by_trl(job, now, folder):
    """TRL's loss and gradients with the adapter `now`, and the ratios and advantages of the reply tokens."""
    lesson, path = job.reinforcement, job.backbone.checkpoint.path
    base = AutoModelForCausalLM.from_pretrained(path, attn_implementation="eager")
    loss = lesson.loss
    settings = {"temperature": loss.temperature, "epsilon": loss.clip, "delta": loss.dual_clip, "beta": loss.kl}
    settings |= {"entropy_coef": loss.entropy, "loss_type": "bnpo", "use_bias_correction_kl": False}
    plain = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "disable_dropout": True, "report_to": []}
    trl = GRPOTrainer(
        peft.PeftModel.from_pretrained(base, job.parent.path, is_trainable=True),
        reward_funcs=lambda **_: [],
        args=GRPOConfig(folder, **settings, **plain),
        train_dataset=Dataset.from_list([{"prompt": "a"}]),
        processing_class=AutoTokenizer.from_pretrained(path),
    )
    trl.current_gradient_accumulation_steps = 1
    rows = [(segment, each.advantage) for each in lesson.plays for segment in expand(each.tokens)]

    def padded(values):
        return torch.nn.utils.rnn.pad_sequence([torch.tensor(row).long() for row in values], batch_first=True)

    # To TRL, the first token is the prompt, and what the model did not write after it is a tool's output.
    tokens, own = padded(row.tokens for row, _ in rows), padded(row.mask for row, _ in rows)[:, 1:]
    seen = padded([1] * len(row.tokens) for row, _ in rows)

    @torch.no_grad()
    def logprobs(adapter):
        zeros = {name: 0 * weight for name, weight in weights(now).items()}
        peft.set_peft_model_state_dict(trl.model, weights(adapter) if adapter else zeros)
        return trl._get_per_token_logps_and_entropies(trl.model, tokens, seen, own.shape[1])[0]

    batch = {
        "prompt_ids": tokens[:, :1],
        "prompt_mask": seen[:, :1],
        "completion_ids": tokens[:, 1:],
        "completion_mask": seen[:, 1:],
        "tool_mask": own,
        "advantages": torch.tensor([gain for _, gain in rows]),
        "old_per_token_logps": logprobs(job.parent),
        "ref_per_token_logps": logprobs(lesson.reference),
    }
    ratios = (logprobs(now) - batch["old_per_token_logps"]).exp()
    (expected := trl.compute_loss(trl.model.train(), batch)).backward()
    gains = batch["advantages"][:, None].expand_as(own)
    return expected.item(), gradients(trl.model), ratios[own.bool()], gains[own.bool()]


@pytest.mark.parametrize("case", ["moved", "one step", "first update", "bare reference"])
def test_loss_and_gradients_equal_trl_on_the_same_batch(trainer, first, second, tmp_path, monkeypatch, case):
    monkeypatch.setattr(policy, "ROWS", 7)
    job = {"first update": first, "bare reference": taught(second, reference=None)}.get(case, second)
    now = job.parent
    if case == "moved":  # so far that every branch of the clipping is taken
        job, far = replace(job, train=TWO_STEPS), replace(ONE_STEP, learning_rate=6e-3)
        examples = tuple(expand(job.reinforcement.plays[3].tokens))
        now, _ = trained(trainer, replace(job, examples=examples, reinforcement=None, train=far), tmp_path / "now")
    ours = trainer.attach(job)
    backward, _ = trainer.objective(ours, job)
    if case == "moved":
        peft.set_peft_model_state_dict(ours, weights(now))
    loss, _ = backward([3, 1, 4, 0, 2], 0)
    our_gradients = gradients(ours)
    trainer.backbone = ours.unload()

    expected, their_gradients, ratios, gains = by_trl(job, now, tmp_path)
    assert loss == pytest.approx(expected, rel=1e-4)
    assert_close(our_gradients, their_gradients, 1e-3)
    if case == "moved":
        won, lost = ratios[gains > 0], ratios[gains < 0]
        branches = won > 1.2, won < 0.8, lost < 0.8, (lost > 1.2) & (lost < 3), lost > 3
        assert all(branch.any() for branch in branches)


@pytest.mark.parametrize(
    ("ratio", "advantage", "expected"),
    [(1.1, 2, -2.2), (2, 2, -2.4), (0.5, 2, -1), (0.5, -2, 1.6), (2, -2, 4), (5, -2, 6), (1e60, -2, 6), (1e60, 0, 0)],
)
def test_the_surrogate_is_clipped_and_a_loss_is_capped_at_three_advantages(ratio, advantage, expected):
    new, zero = torch.tensor(ratio, dtype=torch.float64).log().float().requires_grad_(), torch.zeros(())
    loss = policy.token_losses(new, zero, zero, new.detach(), torch.tensor(advantage), LOSS)
    loss.backward()
    assert loss.item() == pytest.approx(expected) and new.grad.isfinite()


def test_the_plain_kl_estimator_is_the_log_ratio():
    new, reference, zero = torch.tensor(-1.0), torch.tensor(-3.0), torch.zeros(())
    loss = policy.token_losses(new, zero, new, reference, zero, replace(LOSS, estimator="log_ratio"))
    assert loss.item() == pytest.approx(LOSS.kl * 2)


def test_prompt_tokens_carry_no_loss_and_only_their_logits_are_kept(trainer, first):
    model, kept = trainer.attach(first), []
    [segment] = expand(first.reinforcement.plays[1].tokens)
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor) or tensor, lambda tensor: tensor):
        logprobs, entropies = policy.scores(Pack.of([segment]), trainer.backbone, 1.0)
    trainer.backbone = model.unload()
    replies, words = sum(segment.mask), trainer.backbone.config.vocab_size
    assert len(logprobs) == len(entropies) == replies < len(segment.tokens) / 2
    assert [tensor.shape for tensor in kept if tensor.requires_grad and words in tensor.shape] == [(replies, words)]


def test_a_groups_prompt_is_computed_once(trainer, first, tmp_path):
    def episode(task, reply):
        return Play(compress([Segment((1, *[task] * 99, reply), (False,) * 100 + (True,))]), reply - 21.5)

    plays = tuple(episode(task, reply) for task in (5, 6) for reply in range(20, 24))
    job = taught(replace(first, train=replace(ONE_STEP, batch_size=8)), plays=plays)
    assert trained(trainer, job, tmp_path / "groups")[1].tokens == 2 * (99 + 4)


def test_a_first_turn_does_not_keep_the_later_ones_from_sharing_what_it_recalled(trainer, first, tmp_path):
    prompts = [(5,) * 60, *((5,) * 60 + (6,) * 40 + (turn,) for turn in range(20, 28))]
    turns = [Segment((*prompt, 9), (False,) * len(prompt) + (True,)) for prompt in prompts]
    job = taught(replace(first, train=ONE_STEP), plays=(Play(compress(turns), 1.0),))
    assert trained(trainer, job, tmp_path / "turns")[1].tokens == 60 + 100 + 8


def test_the_optimiser_goes_on_where_the_last_update_left_it(trainer, second, tmp_path):
    trained(trainer, second, tmp_path / "second")
    before, after = load_file(f"{second.parent.path}/{MOMENTS}"), load_file(tmp_path / "second" / MOMENTS)
    model = trainer.attach(second)
    trainer.objective(model, second)[0](range(len(EPISODES)), 0)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    torch.nn.utils.clip_grad_norm_(parameters, second.train.clip)
    expected = {f"{n}.exp_avg": 0.9 * before[f"{n}.exp_avg"] + 0.1 * p.grad for n, p in enumerate(parameters)}
    trainer.backbone = model.unload()
    assert_close({name: after[name] for name in expected}, expected, 1e-4)
    assert (before["0.step"], after["0.step"]) == (1, 2)


def test_an_update_resumes_between_its_own_steps(trainer, second, tmp_path):
    job, states = replace(second, train=replace(ONE_STEP, batch_size=2)), []
    snapshots = SimpleNamespace(due=True, save=states.append, load=lambda: next(iter(states), None))
    for name in ("whole", "resumed"):
        (tmp_path / name).mkdir()
        trainer.train(job, tmp_path / name, snapshots=snapshots)
    assert len(states) == 3 + 2
    for file in (WEIGHTS, MOMENTS):
        assert (tmp_path / "resumed" / file).read_bytes() == (tmp_path / "whole" / file).read_bytes()


def test_packing_and_recomputed_activations_change_nothing(trainer, second, tmp_path, monkeypatch):
    expected, _ = trained(trainer, replace(second, train=TWO_STEPS), tmp_path / "plain")
    monkeypatch.setattr(trainer, "_free_bytes", 0)
    found, _ = trained(trainer, replace(second, train=replace(TWO_STEPS, pack_tokens=1)), tmp_path / "lean")
    assert_close(weights(found), weights(expected), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("sharded", [False, True])
def test_pitfall_19_two_workers_equal_one_with_a_last_batch_of_one(trainer, second, tmp_path, sharded):
    job = replace(second, train=replace(ONE_STEP, batch_size=2, pack_tokens=1))
    (tmp_path / "job").write_bytes(TypeAdapter(TrainJob).dump_json(job))
    code = f"""
import pathlib, sys, pydantic, torch
from hamo.training.loop import Trainer, TrainJob
folder = pathlib.Path(sys.argv[2])
job = pydantic.TypeAdapter(TrainJob).validate_json((folder / "job").read_bytes())
torch.distributed.init_process_group("gloo", f"file://{{folder}}/meeting", world_size=2, rank=int(sys.argv[1]))
Trainer(job.backbone, {sharded}).train(job, folder)
torch.distributed.destroy_process_group()
"""
    local = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    workers = [subprocess.Popen([sys.executable, "-c", code, str(rank), tmp_path], env=local) for rank in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]
    trained(trainer, job, tmp_path / "one")
    for file in (WEIGHTS, MOMENTS):
        assert_close(load_file(tmp_path / file), load_file(tmp_path / "one" / file), 1e-3)


def test_tokens_survive_compression_and_repeated_prompts_take_no_room():
    prompt = tuple(torch.randint(152_000, (3000,), generator=torch.Generator().manual_seed(0)).tolist())
    segments = [Segment((*prompt, turn, 151_999), (False,) * 3000 + (True, True)) for turn in range(50)]
    assert expand(text := compress(segments)) == segments
    assert len(text) < 1.2 * len(compress(segments[:1]))
