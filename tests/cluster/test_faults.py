"""Each row of the manual's fault table, on a real cluster of a head and two nodes with pretend GPUs. Needs root."""

import json
import shutil
import subprocess
import time
import uuid
from contextlib import suppress

import pytest
import torch
from safetensors.torch import load, load_file, save_file

from hamo.store.places import listing, place_of
from hamo.store.snapshots import StoredSnapshots
from hamo.store.store import Store
from tests.command import until
from tests.nodes import Submitter, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

UPDATES = 60
STUDY = "method=model_only", f"train.steps={UPDATES}", "train.learning_rate=1e-3", "resources.checkpoint_seconds=0.2"


@pytest.fixture(scope="module")
def undisturbed(two_nodes, tmp_path_factory, qwen):
    (user := Submitter(two_nodes, tmp_path_factory.mktemp("undisturbed"), qwen.checkpoint.path)).run(*STUDY)
    return user


class Fault:
    """Runs the study up to the middle of its second training, and notes what is finished by then."""

    def __init__(self, user, undisturbed, *overrides):
        self.user, self._undisturbed, self._study = user, undisturbed, (*STUDY, *overrides)
        self.job = user.start(*self._study)
        until(lambda: user.stored("train") and self.updates_saved() > 5, self.job)
        self._finished = set(listing(user.out / "_store" / "content")) | set(user.stored())

    def updates_saved(self):
        store = Store(self.user.out / "_store")
        keys = (file.place.name for file in listing(store.root / "snapshots"))
        states = (StoredSnapshots(store, key, 0).load() for key in keys if not store.record("train", key).exists())
        return min((len(load(state)["losses"]) for state in states if state), default=0)

    def kill(self, title):
        for process in (killed := until(lambda: self.user.nodes.processes(title), self.job)):
            process.kill()
        return set(killed)

    def recovers(self, retried=True):
        self.user.finish(self.job)
        assert self.user.nodes.left_over() == []
        assert not retried or self.user.summary["costs"]["invocation"]["retries"]
        self.assert_as_undisturbed()

    def ends(self, cause=""):
        self.user.finish(self.job, status=1)
        assert cause in self.user.output
        assert self.user.nodes.left_over() == []

    def completes_when_resubmitted(self):
        stored = len(self.user.stored())
        self.user.run(*self._study)
        assert sum(self.user.computed.values()) == len(self.user.stored()) - stored
        self.assert_as_undisturbed()

    def assert_as_undisturbed(self):
        """A step that is done again has its content written again, which would change that file's time."""
        now = set(listing(self.user.out / "_store" / "content")) | set(self.user.stored())
        assert {file for file in self._finished if not file.place.name.startswith(".")} <= now
        assert self.user.episodes == self._undisturbed.episodes
        torch.testing.assert_close(self.user.adapter(), self._undisturbed.adapter(), atol=0, rtol=0)


def test_pitfall_22_the_driver_is_killed(submitter, undisturbed):
    (fault := Fault(submitter, undisturbed)).kill("bin/hamo run")
    fault.ends()
    fault.completes_when_resubmitted()


def test_the_job_is_stopped(submitter, undisturbed):
    fault = Fault(submitter, undisturbed)
    submitter.nodes.stop_job(fault.job)
    assert "stopped" in fault.job.communicate()[0]
    assert submitter.nodes.left_over() == []
    fault.completes_when_resubmitted()


def test_a_trial_is_killed(submitter, undisturbed):
    killed = (fault := Fault(submitter, undisturbed)).kill("ray::ImplicitFunc")
    until(lambda: set(submitter.nodes.processes("ray::ImplicitFunc")) - killed, fault.job)
    fault.recovers(retried=False)


def test_the_coordinator_is_killed(submitter, undisturbed):
    (fault := Fault(submitter, undisturbed)).kill("ray::Coordinator")
    fault.ends("A Ray worker was lost")
    fault.completes_when_resubmitted()


def test_an_engine_is_killed(submitter, undisturbed):
    (fault := Fault(submitter, undisturbed)).kill("ray::EngineActor")
    fault.recovers()


def test_ray_train_s_controller_is_killed_and_its_gpus_come_back(submitter, undisturbed):
    (fault := Fault(submitter, undisturbed, "resources.train_workers=2", "resources.wait_seconds=30")).kill(
        "ray::Foreman"
    )
    submitter.finish(fault.job)
    assert submitter.summary["costs"]["invocation"]["retries"] and submitter.nodes.left_over() == []


def test_a_trainer_is_killed_and_resumes_from_its_checkpoint(submitter, undisturbed):
    (fault := Fault(submitter, undisturbed)).kill("ray::RayTrainWorker")
    saved = [fault.updates_saved()]
    while len(submitter.stored("train")) < 2 and fault.job.poll() is None:
        saved += filter(None, [fault.updates_saved()])
        time.sleep(0.05)
    assert saved == sorted(saved) and saved[0] < saved[-1]
    fault.recovers()


@pytest.mark.parametrize("title", ["py4j.GatewayServer", "ray::EnvironmentActor"], ids=["jvm", "its owner"])
def test_pitfall_22_a_jvm_is_killed(submitter, undisturbed, title):
    (fault := Fault(submitter, undisturbed)).kill(title)
    fault.recovers()


def test_pitfall_23_an_environment_hangs(submitter, undisturbed):
    fault = Fault(submitter, undisturbed, "resources.patience_seconds=15", "eval.ceiling=false")
    for jvm in submitter.nodes.processes("py4j.GatewayServer"):
        jvm.suspend()
    fault.recovers()


def test_a_whole_node_is_killed(submitter, undisturbed):
    fault, nodes = Fault(submitter, undisturbed), submitter.nodes
    [trainer] = nodes.processes("ray::RayTrainWorker")
    nodes.kill(next(node for node in nodes.started if node.pid in [parent.pid for parent in trainer.parents()]))
    try:
        fault.recovers()
    finally:
        nodes.add()


def test_the_disk_fills_up(submitter, undisturbed):
    submitter.out.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "none", submitter.out], check=True)
    try:
        fault = Fault(submitter, undisturbed, "resources.patience_seconds=15")
        with suppress(OSError), (submitter.out / "ballast").open("ab", buffering=0) as ballast:
            while True:
                ballast.write(bytes(4096))
        fault.ends("No space left on device")
        (submitter.out / "ballast").unlink()
        fault.completes_when_resubmitted()
    finally:
        subprocess.run(["umount", "--lazy", submitter.out], check=True)


@pytest.mark.parametrize("lasting", [False, True], ids=["briefly", "for good"])
def test_the_storage_goes_down(two_nodes, undisturbed, s3, tmp_path, qwen, lasting):
    user = Submitter(two_nodes, tmp_path, qwen.checkpoint.path, place_of(f"s3://studies/{uuid.uuid4().hex}"))
    fault = Fault(user, undisturbed, *["resources.patience_seconds=15"] * lasting)
    s3.kill()
    try:
        fault.ends("The storage") if lasting else time.sleep(20)
    finally:
        s3.start()
    fault.completes_when_resubmitted() if lasting else fault.recovers(retried=False)


def test_stored_files_are_truncated(submitter, undisturbed):
    """Records, an output, an adapter that is still needed, and files of the study."""
    shutil.copytree(undisturbed.out, submitter.out)
    digest = undisturbed.summary["trials"][0]["stages"]["2"]["training"]["adapter"]
    first, *damaged = [file.place for file in submitter.stored("evaluate")]
    damaged += [Store(submitter.out / "_store").content(json.loads(first.read_bytes())["content"])]
    damaged += [submitter.out / "_store" / "folders" / digest / "adapter_model.safetensors"]
    damaged += [
        *submitter.results.glob("trials/*"),
        submitter.results / "study.json",
        submitter.results / "progress.json",
    ]
    for file in damaged:
        file.write_bytes(file.read_bytes()[:20])
    submitter.run(*STUDY)
    assert "Damaged, and so computed again" in submitter.output
    assert submitter.computed == {"train": 1, "evaluate": 3}
    assert submitter.episodes == undisturbed.episodes
    assert submitter.nodes.left_over() == []


def test_one_arm_has_a_loss_that_is_not_finite(submitter, undisturbed, qwen, tmp_path):
    bad = shutil.copytree(qwen.checkpoint.path, tmp_path / "bad")
    weights = load_file(bad / "model.safetensors")
    weights["model.norm.weight"][0] = torch.nan
    save_file(weights, bad / "model.safetensors", {"format": "pt"})
    study = *STUDY, f"arms.bad.model={bad}", "arms.bad.eval.temperature=0"
    submitter.run(*study, status=1)
    assert "The loss was not finite" in submitter.output
    assert [(row["arm"], row["score"]) for row in submitter.scores] == [
        (r["arm"], r["score"]) for r in undisturbed.scores
    ]
    assert submitter.nodes.left_over() == []
    shutil.copy(f"{qwen.checkpoint.path}/model.safetensors", bad)
    submitter.run(*study)
    assert "train" not in submitter.computed and len(submitter.scores) == 6


def test_two_jobs_share_one_store_and_the_gpus(submitter, undisturbed):
    """Two of one study, and a third of another. None gives up, though each waits for the others' GPUs."""
    hasty = *STUDY, "resources.wait_seconds=5"
    for job in [submitter.start(*hasty), submitter.start(*hasty), submitter.start(*hasty, "name=other", "seeds=2")]:
        submitter.finish(job)
    assert submitter.episodes == undisturbed.episodes
    assert (len(submitter.stored("train")), len(submitter.stored("evaluate"))) == (4, 6)
    assert submitter.nodes.left_over() == []


def test_pitfall_22_a_killed_vllm_engine_takes_its_processes_along(submitter, smollm):
    model = f"model={smollm.checkpoint.path}", "engine=vllm", "context=2048", "max_gpus=1"
    job = submitter.start("method=base", *model, "eval.max_turns=20", "eval.max_tokens=16")
    cores = until(lambda: submitter.nodes.processes("VLLM::Worker"), job) + submitter.nodes.processes("VLLM::")
    until(lambda: submitter.nodes.processes("ray::EngineActor"), job)[0].kill()
    assert wait_for(lambda: not set(cores) & set(submitter.nodes.processes()), 30)
    submitter.finish(job)
    assert submitter.nodes.left_over() == []
