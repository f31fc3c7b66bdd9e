import json
import shutil
from pathlib import Path

import pytest

from hamo.core.errors import InputError
from hamo.runtime.resources import Hardware, ResourceSettings
from hamo.steps.settings import Settings
from hamo.sweep import checkpoints as module
from hamo.sweep import preflight
from hamo.sweep.checkpoints import Checkpoints
from hamo.sweep.preflight import allot, find_models, open_store
from hamo.sweep.schema import StudySettings

LAPTOP, NODE = Hardware(gpus=0, cores=2, total_cores=2), Hardware(gpus=8, cores=64, total_cores=64)


@pytest.fixture
def checkpoints(tmp_path):
    return lambda: Checkpoints(open_store(str(tmp_path / "runs")), tmp_path / "pins")


@pytest.fixture
def model(qwen, tmp_path):
    return shutil.copytree(qwen.checkpoint.path, tmp_path / "model")


@pytest.mark.parametrize(
    ("hardware", "max_gpus", "workers", "message"),
    [
        (LAPTOP, 1, 1, "max_gpus is 1, but there are 0 GPUs"),
        (NODE, 9, 1, "max_gpus is 9, but there are 8 GPUs"),
        (NODE, 2, 4, "train_workers is 4, but the study has 2 GPUs"),
        (LAPTOP, None, 3, "train_workers is 3, but the study has 2 cores"),
    ],
)
def test_pitfall_20_more_devices_than_exist_are_refused(hardware, max_gpus, workers, message):
    with pytest.raises(InputError, match=message):
        allot(hardware, StudySettings(max_gpus=max_gpus, resources=ResourceSettings(workers)))


@pytest.mark.parametrize(("workers", "devices", "most"), [(None, 3, 2), (2, 2, 1)])
def test_every_cpu_worker_needs_a_core(workers, devices, most):
    with pytest.raises(InputError, match=f"cpu_devices is {devices}, but 2 cores allow only {most}"):
        allot(LAPTOP, StudySettings(resources=ResourceSettings(workers, devices)))


def test_the_hardware_chooses_engine_and_precision(checkpoints, model, monkeypatch):
    def chosen(hardware):
        served = find_models(Settings(method="base", model=str(model)), hardware, checkpoints(), 16).backbone
        return served.engine, served.backbone.precision, served.context

    assert chosen(LAPTOP) == chosen(allot(NODE, StudySettings(max_gpus=0))) == ("transformers", "float32", 4096)
    assert chosen(NODE) == ("vllm", "bfloat16", 4096)
    monkeypatch.setattr(preflight, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="`vllm` extra"):
        chosen(NODE)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.safetensors", None, "lacks config.json or its .safetensors"),
        ("chat_template.jinja", None, "has no chat template"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("config.json", '{"model_type": "mamba"}', "is a mamba model"),
        ("chat_template.jinja", "{% for m in messages %}{{ m.content }} and {% endfor %}", "cannot be rendered"),
        ("chat_template.jinja", "{{ raise_exception('no system role') }}", "cannot be rendered"),
    ],
)
def test_a_model_that_cannot_work_is_refused(checkpoints, model, file, content, message):
    (model / file).write_text(content) if content else (model / file).unlink()
    with pytest.raises(InputError, match=message):
        find_models(Settings(method="base", model=str(model)), LAPTOP, checkpoints(), 16)


def test_a_folder_is_known_by_its_content(checkpoints, model, tmp_path):
    before = checkpoints().find("model", str(model)).revision
    assert checkpoints().find("model", str(shutil.copytree(model, tmp_path / "copy"))).revision == before
    weights = model / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"1234")
    assert checkpoints().find("model", str(model)).revision != before


def test_a_study_keeps_to_the_revision_that_it_first_used(checkpoints, model, tmp_path, monkeypatch):
    hub = {"main": "commit-1"}

    def snapshot_download(name, revision, **_):
        return shutil.copytree(model, tmp_path / (revision or hub["main"]), dirs_exist_ok=True)

    monkeypatch.setattr(module, "snapshot_download", snapshot_download)
    assert checkpoints().find("model", "some/model").revision == "commit-1"
    hub["main"] = "commit-2"
    assert checkpoints().find("model", "some/model").revision == "commit-1"
    [pin] = Path(tmp_path / "pins").iterdir()
    assert json.loads(pin.read_text()) == {"name": "some/model", "revision": "commit-1"}


def test_an_output_that_is_no_folder_is_refused(tmp_path):
    (tmp_path / "file").touch()
    for out in (str(tmp_path / "file"), "ftp://host/runs"):
        with pytest.raises(InputError, match="--out"):
            open_store(out)


def test_an_unfit_model_is_refused_before_its_weights_are_downloaded(checkpoints, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text('{"model_type": "qwen3_moe"}')
    monkeypatch.setattr(module, "hf_hub_download", lambda *_, **__: tmp_path / "config.json")
    with pytest.raises(InputError, match="is a qwen3_moe model"):
        checkpoints().vet("model", "somebody/mixture")
