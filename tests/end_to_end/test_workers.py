"""The embedded Ray, with workers that fail and with a pretend GPU."""

import os
import secrets
import shutil
import sys
from subprocess import PIPE, Popen

import pytest
import torch

from hamo.runtime.cluster import QUIET
from tests.command import ON_CPU, User, descendants


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, qwen):
    user = User(tmp_path_factory.mktemp("undisturbed"), qwen.checkpoint.path)
    user.run("method=model_only")
    return user


@pytest.fixture
def pretend_gpu(tmp_path):
    """The environment of a command on a machine where Ray finds one GPU. The work still runs on the CPU."""
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Pretend'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    return {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}


@pytest.mark.slow
def test_an_outage_that_lasts_is_reported_and_never_scored(user):
    process = user.start("method=base")
    while process.poll() is None:
        for engine in descendants(process, "ray::EngineActor"):
            engine.kill()
    user.finish(process, status=1)
    assert "INCOMPLETE, 1 of 1 trials: A Ray worker was lost" in user.output
    assert user.scores == []
    assert not user.stored("evaluate")


@pytest.mark.slow
def test_an_engine_that_cannot_load_is_retried_and_its_cause_named(user, qwen):
    broken = shutil.copytree(qwen.checkpoint.path, user.folder / "broken")
    (broken / "model.safetensors").write_bytes(b"cut short")
    user.run("method=base", f"model={broken}", status=1)
    assert "An engine did not start: SafetensorError" in user.output
    assert user.summary["costs"]["invocation"]["retries"] > 0


@pytest.mark.slow
def test_two_ray_train_workers_give_the_adapter_of_one(user, undisturbed):
    user.run("method=model_only", "resources.train_workers=2")
    torch.testing.assert_close(user.adapter(), undisturbed.adapter(), atol=2e-3, rtol=0)


@pytest.mark.slow
def test_one_gpu_is_enough_for_engine_and_trainer(user, undisturbed, pretend_gpu):
    user.run("vary.method=[model_only, hamo]", *ON_CPU, **pretend_gpu)
    assert user.summary["hardware"]["gpus"] == 1
    assert user.scores[:3] == undisturbed.scores
    assert len(user.scores) == 6


@pytest.mark.slow
def test_divided_cores_give_the_same_result_and_count_as_one_node(user, undisturbed):
    user.run("vary.method=[model_only, hamo]", "resources.cpu_devices=2")
    assert user.scores[:3] == undisturbed.scores
    costs = user.summary["costs"]["invocation"]
    assert 0 < sum(costs["device_seconds"].values()) < costs["seconds"]


# Starts a cluster, holds its GPU as another job would, prints the address and waits for its input to close.
COLLEAGUE = """
import pathlib, sys
from hamo.runtime.cluster import Cluster
with Cluster().running(pathlib.Path("colleague.log")):
    import ray
    ray.util.placement_group([{"GPU": 1}]).wait(60)
    print(ray.get_runtime_context().gcs_address, file=sys.__stdout__, flush=True)
    sys.stdin.read()
"""


@pytest.mark.slow
def test_waiting_for_a_gpu_times_out_and_names_the_shortage(user, pretend_gpu):
    shared = QUIET | pretend_gpu | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    options = {"cwd": user.folder, "env": os.environ | shared, "stdin": PIPE, "stdout": PIPE, "text": True}
    with Popen([sys.executable, "-c", COLLEAGUE], **options) as colleague:
        address = colleague.stdout.readline().strip()
        user.run("method=model_only", "resources.wait_seconds=2", *ON_CPU, status=1, RAY_ADDRESS=address, **shared)
    assert "Waited 2 s for a training" in user.output
    assert "1 GPU with 0 free" in user.output


@pytest.mark.slow
def test_a_study_runs_on_vllm(user, smollm):
    user.run(
        "method=model_only",
        "engine=vllm",
        f"model={smollm.checkpoint.path}",
        "context=2048",
        "parts=1",
        "train.learning_rate=1e-3",
        VLLM_CPU_OMP_THREADS_BIND="nobind",
        OMP_NUM_THREADS="1",
    )
    assert user.summary["arms"]["model_only"]["settings"]["engine"] == "vllm"
    assert len(user.episodes) == 4
