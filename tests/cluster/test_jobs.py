"""`ray job submit` on a real cluster of a head and two nodes. Their GPUs are pretended, so the work runs on the CPU."""

import re
import shutil
import time
import uuid
from contextlib import closing

import pytest
import torch
from transformers import Qwen3Config, Qwen3ForCausalLM

from hamo.store.places import listing, place_of
from tests.command import User, until
from tests.nodes import Nodes, Submitter
from tests.scripted import hamo

SHORT_BATCH = "method=model_only", "lora.dropout=0.1", "train.steps=4"  # a stage has three examples


def assert_alike(user, other):
    """AdamW magnifies rounding where a gradient is nearly zero, so the whole adapter is compared."""
    ours, theirs = (torch.cat([w.flatten() for _, w in sorted(each.adapter().items())]) for each in (user, other))
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()


@pytest.fixture(scope="module")
def one_worker(tmp_path_factory, qwen):
    (user := User(tmp_path_factory.mktemp("one_worker"), qwen.checkpoint.path)).run(*SHORT_BATCH)
    return user


@pytest.mark.slow
def test_a_study_on_two_nodes_and_s3_matches_one_node_and_leaves_no_secret_or_process(two_nodes, s3, tmp_path, qwen):
    (alone := User(tmp_path, qwen.checkpoint.path)).run()
    user = Submitter(two_nodes, tmp_path, qwen.checkpoint.path, place_of(f"s3://studies/{uuid.uuid4().hex}"))
    user.run()
    assert len(user.summary["costs"]["invocation"]["node_seconds"]) == 2
    for stage in "12":
        ours, theirs = (each.summary["trials"][0]["stages"][stage] for each in (user, alone))
        assert (ours["anchors"]["ids"], ours["replay"]) == (theirs["anchors"]["ids"], theirs["replay"])
    assert_alike(user, alone)
    assert user.episodes == alone.episodes
    assert "on 2 GPUs of 2 nodes" in user.output and re.search(r"\n0:\d\d:\d\d  stages \d/2", user.output)

    assert two_nodes.left_over() == []
    logs = [file for file in two_nodes.folder.rglob("*") if file.is_file() and not file.is_symlink()]
    assert any(file.suffix == ".wandb" for file in logs)
    files = [*logs, *(f.place for f in listing(user.out))]
    for secret in (two_nodes.token, s3.secret):
        assert secret not in user.output
        assert [file for file in files if secret.encode() in file.read_bytes()] == []


@pytest.mark.slow
def test_an_output_folder_that_would_vanish_with_the_job_is_refused(submitter):
    submitter.run(out="runs", status=1)
    assert "vanishes with the job" in submitter.output and "exit code 2" in submitter.output


@pytest.mark.slow
def test_without_gpus_both_nodes_lend_their_cores(submitter):
    submitter.run("method=model_only", "max_gpus=0", "seeds=3", "train.steps=40")
    assert len(submitter.summary["costs"]["invocation"]["node_seconds"]) == 2


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["resources.train_workers=2", "resources.gpu_gb=0.008"], ids=["ddp", "fsdp2"])
def test_training_across_nodes_gives_the_adapter_of_one_worker(submitter, one_worker, setting):
    job = submitter.start(*SHORT_BATCH, setting)
    until(lambda: len(submitter.nodes.processes("ray::RayTrainWorker")) == 2, job)
    submitter.finish(job)
    assert_alike(submitter, one_worker)


@pytest.mark.slow
def test_max_gpus_is_never_exceeded_with_several_backbones(submitter, qwen, other_qwen):
    job = submitter.start("method=model_only", "max_gpus=1", f"vary.model=[{qwen.checkpoint.path}, {other_qwen}]")
    most = 0
    while job.poll() is None:
        most = max(most, sum(len(submitter.nodes.processes(f"ray::{t}")) for t in ("EngineActor.", "RayTrainWorker.")))
        time.sleep(0.1)
    submitter.finish(job)
    assert (most, len(submitter.scores)) == (1, 6)


@pytest.mark.slow
def test_the_doctor_proves_the_cluster_and_the_plan_takes_its_rates(submitter):
    submitter.run(command=("doctor", "--cluster"))
    assert len(re.findall(r"\nok   node ", submitter.output)) == 2
    assert re.search(r"ok   training: .* longest example, of [\d,]+ tokens", submitter.output)
    assert float(re.search(r"log-probabilities are (\S+) from", submitter.output)[1]) < 1e-3
    sweep = submitter.folder / "tiny.yaml", "engine=transformers", "precision=float32", "max_gpus=2"
    assert hamo("plan", *sweep, "--out", submitter.out).count("measured in 1 earlier run") == 2
    assert not listing(submitter.out / "_store" / "folders")
    assert submitter.nodes.left_over() == []


@pytest.mark.slow
def test_a_fit_node_that_joins_is_used_and_one_without_the_folder_is_left_out_or_refused(tmp_path, qwen):
    with closing(Nodes()) as nodes:
        nodes.add()
        user = Submitter(nodes, tmp_path, qwen.checkpoint.path)
        job = user.start("method=model_only", "seeds=3", "train.steps=40", "max_gpus=3")
        until(user.stored, job)
        nodes.add(hiding=user.out), nodes.add()
        user.finish(job)
        assert len(user.summary["costs"]["invocation"]["node_seconds"]) == 2
        assert "has joined" in user.output and re.search("Not used: Node .* It cannot use", user.output)

        shutil.rmtree(user.results)
        user.run("method=model_only", status=1)
        assert "all nodes mount" in user.output and "exit code 2" in user.output
        assert not (user.results / "study.json").exists()
        user.run(command=("doctor", "--cluster"), status=1)
        log = user.output.partition("last available logs")[0]
        assert (log.count("\nok   node"), log.count("\nFAIL node")) == (2, 1)


@pytest.mark.slow
def test_vllm_splits_a_model_that_one_gpu_cannot_serve(tmp_path, qwen):
    """The doctor then compares the split engine with a trainer that FSDP2 has split."""
    model = shutil.copytree(qwen.checkpoint.path, tmp_path / "model")
    torch.manual_seed(0)
    Qwen3ForCausalLM(Qwen3Config.from_pretrained(model, head_dim=64)).save_pretrained(
        model
    )  # vLLM has no kernel for 16
    with closing(Nodes()) as nodes:
        nodes.add(gpus=2)
        user = Submitter(nodes, tmp_path, model)
        job = user.start(
            "method=model_only",
            "engine=vllm",
            "context=1024",
            "resources.gpu_gb=0.008",
            command=("doctor", "--cluster"),
        )
        until(lambda: nodes.processes("Worker_TP1"), job)
        user.finish(job)
        assert "ok   serving: vllm" in user.output
        assert nodes.left_over() == []
