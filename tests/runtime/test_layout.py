import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from safetensors.torch import load_file

from hamo.core.errors import InputError
from hamo.core.records import Backbone, Checkpoint, Served
from hamo.runtime.layout import engine_gpus, size_of, training_shards
from hamo.runtime.resources import Hardware, Terms
from hamo.sweep.division import cpu_devices, train_width, trials_at_once
from hamo.sweep.jobs import forecast
from hamo.sweep.study import expand_study

FIELDS = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"
SHAPES = {"8B": (4096, 12288, 36, 32), "14B": (5120, 17408, 40, 40), "32B": (5120, 25600, 64, 64)}  # Qwen3's
SHAPES["0.6B"] = (1024, 3072, 28, 16)


@pytest.fixture
def served(tmp_path):
    def served(size):
        config = {"vocab_size": 151936, "num_key_value_heads": 8, "head_dim": 128}
        (tmp_path / "config.json").write_text(json.dumps(config | dict(zip(FIELDS, SHAPES[size], strict=True))))
        return Served(Backbone(Checkpoint(size, str(tmp_path), size), "bfloat16"), "vllm", 16_384)

    return served


def gpus(count, gigabytes=80, per_node=8):
    return Hardware(count, 64, 64, min(count, per_node), gigabytes * 2**30)


def test_a_model_s_size_follows_from_its_config(backbone):
    weights = load_file(f"{backbone.checkpoint.path}/model.safetensors")
    assert size_of(backbone).weights == pytest.approx(4 * sum(w.numel() for w in weights.values()), rel=1e-3)


@pytest.mark.parametrize(
    ("size", "gigabytes", "split"), [("8B", 80, (1, 1)), ("14B", 80, (1, 1)), ("32B", 80, (2, 2)), ("32B", 24, (5, 4))]
)
def test_a_model_is_split_only_as_far_as_it_must_be(served, size, gigabytes, split):
    model, hardware = served(size), gpus(16, gigabytes)
    assert (training_shards(model.backbone, hardware), engine_gpus(model, hardware)) == split


def test_a_model_that_fits_nowhere_is_refused(served):
    with pytest.raises(InputError, match="training needs 2 GPUs"):
        training_shards(served("32B").backbone, gpus(1))
    with pytest.raises(InputError, match="do not fit the 1 GPUs"):
        engine_gpus(served("32B"), gpus(16, 40, per_node=1))


@pytest.mark.parametrize(
    ("overrides", "count", "width"),
    [
        (["seeds=5"], 32, 1),
        (["seeds=1", "vary={}", "arms={}"], 3, 1),
        (["seeds=1", "vary={}", "arms={}", "train.pack_tokens=1"], 8, 4),
        (["seeds=1", "vary={}", "arms={}", "train.pack_tokens=1"], 32, 8),
        (["seeds=1", "vary={}", "arms={}", "train.pack_tokens=99999"], 32, 1),
    ],
)
def test_a_training_gets_several_gpus_only_if_they_would_idle_and_can_help(overrides, count, width):
    study = expand_study("ablations", overrides)
    trials = [SimpleNamespace(arm=a, jobs=forecast(a.settings, s, True)) for a in study.arms for s in study.seeds]
    assert train_width(trials, count) == width


ALONE = ["vary={}", "arms={}", "claims=[]"]


@pytest.mark.parametrize(
    ("overrides", "cores", "gigabytes", "devices"),
    [
        ([], 2, 24, 2),
        ([], 2, 16, 1),
        ([], 3, 24, 1),
        ([], 8, 48, 4),
        ([], 15, 512, 7),
        ([], 64, 512, 8),
        ([], 64, 0, 1),
        (["resources.cpu_devices=2"], 2, 0, 2),
        (["resources.train_workers=2"], 2, 24, 1),
        ([*ALONE, "seeds=2"], 2, 24, 1),
        ([*ALONE, "seeds=1", "eval.repeats=9"], 2, 24, 1),
        ([*ALONE, "seeds=1", "eval.repeats=9", "method=base"], 2, 24, 2),
        (["vary.method=[grpo]"], 2, 24, 1),
    ],
)
def test_cores_are_divided_only_for_enough_independent_work_that_fits(served, overrides, cores, gigabytes, devices):
    study = expand_study("cards_or_replay", overrides)
    models = SimpleNamespace(backbone=served("0.6B"), distiller=None)
    trials = [
        SimpleNamespace(models=models, jobs=forecast(a.settings, s, False)) for a in study.arms for s in study.seeds
    ]
    jobs, memory = [job for trial in trials for job in trial.jobs], gigabytes * 2**30
    terms = Terms(Hardware(0, cores, cores), study.settings.resources, None, print)
    assert cpu_devices(trials, jobs, terms, memory) == devices
    assert cpu_devices(trials, jobs, replace(terms, hardware=gpus(1)), memory) == 1
    # Workers that share the cores stay loaded. Divided ones restart for each wave of trials, so there is one.
    assert trials_at_once(replace(terms, cpu_devices=devices))[0] == (48 if devices > 1 else 8)
    assert cpu_devices(trials, [], terms, memory) == (study.settings.resources.cpu_devices or 1)
