from dataclasses import replace

import peft
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from hamo.core.records import Segment
from hamo.training import layers
from hamo.training.loop import ADAPTER_BYTES, Trainer
from hamo.training.packing import Pack
from hamo.training.settings import PROJECTIONS, LoraSettings, TrainJob, TrainSettings

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Hidden size, inner size, query heads, key heads and a head's width.
SHAPES = {"llama": (576, 1536, 9, 3, 64), "qwen2": (224, 1184, 7, 1, 32), "qwen3": (512, 1536, 4, 1, 128)}
SHAPES["qwen3 with wide heads"] = (256, 768, 4, 2, 128)


def model_of(shape, precision=torch.float32):
    names = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads", "head_dim")
    sizes = dict(zip(names, SHAPES[shape], strict=True))
    config = AutoConfig.for_model(shape.split()[0], vocab_size=64, num_hidden_layers=3, **sizes)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="hamo_packed", dtype=precision)
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1:  # biases start at 0 and norms at 1, which would hide a fault in either
            parameter.data.normal_("norm" in name, 0.2)
    lora = peft.LoraConfig(r=16, lora_dropout=0.25, target_modules=list(PROJECTIONS), init_lora_weights=False)
    return peft.get_peft_model(model, lora).to(DEVICE).train().base_model.model


def example(length, first=0):
    return Segment(tuple((first + n * n) % 64 for n in range(length)), (False,) * (length - 4) + (True,) * 4)


@pytest.mark.parametrize("shape", SHAPES)
def test_streamlined_layers_equal_pefts_under_the_same_dropout(shape, monkeypatch):
    def gradients(model):
        torch.manual_seed(1)
        Pack.of([example(70)]).logprobs(model).sum().backward()
        return [parameter.grad for parameter in model.parameters() if parameter.requires_grad]

    if DEVICE == "cpu":
        monkeypatch.setattr(torch.nn.Dropout, "forward", lambda self, x: x * layers._kept(x, self.p) / (1 - self.p))
    layers.streamline(ours := model_of(shape))
    for found, expected in zip(gradients(ours), gradients(model_of(shape)), strict=True):
        assert (found - expected).norm() <= 1e-4 * expected.norm()


@pytest.mark.parametrize("dropout", [0.05, 0.5, 0.999999])
def test_dropout_drops_its_share_and_draws_anew_each_time(dropout):
    torch.manual_seed(0)
    first, second = (1 - layers._kept(torch.empty(1001, 999), dropout).double() for _ in range(2))
    assert first.mean() == pytest.approx(dropout, abs=2e-3)
    for other in (second, first.roll(1, 0), first.roll(1, 1)):
        assert (first * other).mean() == pytest.approx(dropout**2, abs=2e-3)


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_layer_keeps_no_more_than_is_reckoned_and_not_far_less(shape, precision):
    layers.streamline(model := model_of(shape, precision))
    packed, kept, inside = Pack.of([example(1500)]), {}, []
    model.model.layers[1].register_forward_pre_hook(lambda *_: inside.append(True))
    model.model.layers[1].register_forward_hook(lambda *_: inside.clear())

    def note(tensor):
        if inside:
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        packed.logprobs(model)
    for parameter in model.parameters():
        kept.pop(parameter.untyped_storage().data_ptr(), None)
    per_token, per_pair = layers.kept_bytes(model)
    assert 0.7 < sum(kept.values()) / (per_token * len(packed) + per_pair * packed.pairs) <= 1


def test_short_of_memory_packs_shrink_and_then_only_some_layers_recompute(smollm):
    trainer, settings = Trainer(smollm), TrainSettings()
    batch = [example(40, first) for first in range(2)]
    model = trainer.attach(TrainJob(smollm, None, tuple(batch), LoraSettings(dropout=0), settings, 0))
    rows, results = [], []
    trainer.backbone.model.embed_tokens.register_forward_hook(lambda _, given, __: rows.append(given[0].shape[1]))
    for layers_of_a_row in (100, 45, 20):
        model.zero_grad()
        trainer._pack_bytes = layers_of_a_row * 40 * layers.kept_bytes(trainer.backbone)[0]
        trainer._free_bytes = trainer._pack_bytes + ADAPTER_BYTES * model.num_parameters(only_trainable=True)
        trainer.backward(model, batch, replace(settings, loss="token"), 0)
        recomputing = sum(layer.gradient_checkpointing for layer in trainer.backbone.model.layers)
        results.append((recomputing, torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])))
    assert rows == [78, 39, 39, 39, 39]
    assert results[0][0] == results[1][0] == 0 < results[2][0] < 15
    assert all((gradient - results[0][1]).norm() < 1e-3 * gradient.norm() for _, gradient in results)
