import json
import os
import signal

import psutil
import pytest

from tests.command import descendants, until
from tests.scripted import hamo
from tests.wandb_files import offline_runs


@pytest.mark.slow
def test_a_batch_system_s_sigterm_ends_the_run_in_good_order(user):
    process = user.start("method=model_only")
    until(lambda: user.stored("expert"), process)
    process.terminate()
    user.finish(process, status=1)
    assert "Interrupted" in user.output
    status = json.loads(hamo("status", user.results, "--json", status=1))
    assert (status["state"], status["failures"], status["arms"][0]["failed"]) == ("stopped", [], 0)


@pytest.mark.slow
def test_ctrl_c_loses_no_step_and_each_further_run_computes_only_what_is_new(user):
    process = user.start("method=model_only")
    until(lambda: user.stored("train"), process)
    children = descendants(process)
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does
    user.finish(process, status=1)
    assert "Interrupted" in user.output
    assert [child for child in psutil.wait_procs(children, timeout=30)[1] if child.status() != "zombie"] == []

    kept, trainings = len(user.stored()), len(user.stored("train"))
    user.run("method=model_only")
    assert user.summary["steps"]["train"] == {"computed": 2 - trainings, "reused": trainings}
    assert sum(user.computed.values()) == len(user.stored()) - kept
    scores = user.scores

    user.run("method=model_only")
    assert user.computed == {}
    assert user.scores == scores

    user.run("method=model_only", "vary.eval.temperature=[0.7, 0]")
    assert user.computed == {"evaluate": 3}

    user.run("method=model_only", "seeds=2")
    assert user.computed == {"train": 2, "evaluate": 3}
    assert user.scores[:3] == scores


@pytest.mark.slow
def test_losses_status_and_a_report_are_live_while_a_training_runs(user):
    process = user.start("method=model_only", "train.steps=100000")
    until(lambda: list(user.results.glob("wandb/offline-run-*")) and user.stored("expert"), process)
    assert "tiny is running" in hamo("status", user.results, status=1)
    assert "Not finished yet" in hamo("report", user.results, status=1)
    os.killpg(process.pid, signal.SIGINT)
    user.finish(process, status=1)
    [run] = offline_runs(user.results)
    assert not user.stored("train")
    assert [update for update, _ in run.losses] == list(range(1, len(run.losses) + 1)) != []
