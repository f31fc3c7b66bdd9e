import os
import shutil
import tarfile
import uuid
from importlib.resources import files
from pathlib import Path

import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from hamo.analysis.tracking import Tracker
from hamo.core.records import Backbone, Checkpoint
from hamo.envs.scienceworld import ScienceWorldSettings
from hamo.sweep.checkpoints import download
from tests.command import User
from tests.s3 import S3
from tests.scripted import Lab

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Indexes go to a folder of the tests' own. The models stay where they are."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_CACHE", HF_HUB_CACHE)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def tracking(request, monkeypatch):
    """W&B is slow to start, so in this process only tests marked `wandb` log to it."""
    if not request.node.get_closest_marker("wandb"):
        for name in ("finish", "summarise"):
            monkeypatch.setattr(Tracker, name, lambda *_: None)


@pytest.fixture(scope="session")
def smollm():
    folder = download("model", SMOLLM)
    return Backbone(Checkpoint(SMOLLM, str(folder), folder.name), "float32")


@pytest.fixture(scope="session")
def qwen(smollm, tmp_path_factory):
    """Qwen3's architecture and real chat template, with a few random weights and SmolLM2's vocabulary."""
    import torch
    from transformers import AutoTokenizer, Qwen3Config, Qwen3ForCausalLM

    folder = tmp_path_factory.mktemp("qwen3")
    tokenizer = AutoTokenizer.from_pretrained(smollm.checkpoint.path)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template = (files("trl") / "chat_templates" / "qwen3.jinja").read_text()
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=16,
        max_position_embeddings=4096,
        initializer_range=0.2,
        tie_word_embeddings=True,
    )
    Qwen3ForCausalLM(config).save_pretrained(folder)
    return Backbone(Checkpoint("tiny-qwen3", str(folder), "tiny"), "float32")


@pytest.fixture(scope="session")
def other_qwen(qwen, tmp_path_factory):
    """A second model folder, whose files differ from the first's."""
    folder = shutil.copytree(qwen.checkpoint.path, tmp_path_factory.mktemp("other") / "qwen3")
    (folder / "notes.txt").write_text("another revision")
    return str(folder)


@pytest.fixture(scope="session", params=["smollm", "qwen"])
def backbone(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def scienceworld():
    return ScienceWorldSettings().environment()


@pytest.fixture(scope="session")
def third_party():
    """Real games, the small catalogue and recordings, which their licences keep out of this repository."""
    if not (folder := os.environ.get("HAMO_TEST_DATA")):
        pytest.skip("HAMO_TEST_DATA does not name the folder of third-party test data")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def alfworld_editions(third_party, tmp_path_factory):
    """An ALFWORLD_DATA folder for each edition of the games, by its verb."""
    folders = {verb: tmp_path_factory.mktemp(f"alfworld-{verb}") for verb in ("put", "move")}
    for verb, folder in folders.items():
        with tarfile.open(third_party / "alfworld" / f"games_{verb}.tar.xz") as archive:
            archive.extractall(folder, filter="data")
    return folders


@pytest.fixture
def sample_data(third_party, alfworld_editions, monkeypatch):
    monkeypatch.setenv("HAMO_DATA", str(third_party))
    monkeypatch.setenv("ALFWORLD_DATA", str(alfworld_editions["move"]))
    monkeypatch.setenv("WEBSHOP_DATA", str(third_party / "webshop"))


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server = S3(tmp_path_factory.mktemp("s3"))
        for name, value in server.variables.items():
            patch.setenv(name, value)
        yield server
        server.kill()


@pytest.fixture(params=["folder", "s3"])
def out(request, tmp_path):
    """An unused `--out` of each kind."""
    if request.param == "folder":
        return str(tmp_path / "runs")
    request.getfixturevalue("s3")
    return f"s3://studies/{uuid.uuid4().hex}/my runs"


@pytest.fixture
def lab(tmp_path, qwen):
    return Lab(tmp_path, qwen.checkpoint.path)


@pytest.fixture
def user(tmp_path, qwen):
    return User(tmp_path, qwen.checkpoint.path)


def pytest_sessionfinish(session):
    """In CI a skipped test fails the run, so that none can go missing unnoticed."""
    if os.environ.get("CI") and session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
