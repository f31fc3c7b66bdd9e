"""W&B, by reading its offline runs back."""

import json
import shutil

import pytest
import wandb

from hamo.analysis.tracking import Tracker, WandbSettings
from tests.wandb_files import offline_runs

BOTH = "vary.method=[base, hamo]"

pytestmark = pytest.mark.wandb


def log(lab, answer, settings=None):
    tracker, study = Tracker("lab", settings or WandbSettings(), lab.results), answer.study
    tracker.keep_only(study.study.arms, study.study.seeds)
    for trial in study.records:
        tracker.finish(study.arms[trial.arm], trial)
    return tracker


def test_pitfall_25_each_trial_is_one_run_however_often_it_is_logged(lab, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "online")  # without a project, it stays offline all the same
    ids = []
    for overrides in (["seeds=1"], ["seeds=2"], ["seeds=2"], ["seeds=2", "eval.max_turns=3"], ["seeds=2"], ["seeds=1"]):
        answer = lab.answer(BOTH, *overrides)
        assert log(lab, answer).problem is None
        runs = list(offline_runs(lab.results))
        assert sorted((run.group, run.scores, len(run.losses)) for run in runs) == sorted(
            (t.arm, [e.score for e in t.evaluations], 4 * (t.arm == "hamo")) for t in answer.study.records
        )
        ids.append({run.id for run in runs})
    assert ids[5] == ids[0] < ids[1] == ids[2] == ids[4] and len(ids[1]) == 4 and not ids[3] & ids[1]


def test_pitfall_25_a_resumed_or_retried_training_repeats_no_point(lab):
    study = lab.answer().study
    arm, [trial] = study.arms["hamo"], study.records
    for finishes in (False, True):
        tracker = Tracker("lab", WandbSettings(), lab.results)
        for losses in ([2.0], [2.0, 1.0, 2.0], [2.0, 1.0], [2.0, 1.0, 2.0]):
            tracker.stream(arm, 0, losses)
        if finishes:
            tracker.finish(arm, trial)
        tracker.close()
        [run] = offline_runs(lab.results)
        assert run.losses == [(1, 2.0), (2, 1.0), (3, 2.0), (4, 1.0)][: 3 + finishes]
        assert len(run.scores) == 3 * finishes


def test_in_a_project_other_settings_form_another_group(lab, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    groups = []
    for turns in (5, 3):
        log(lab, lab.answer("seeds=2", f"eval.max_turns={turns}"), WandbSettings("p"))
        groups += {run.group for run in offline_runs(lab.results)}
    assert len(set(groups)) == len(groups) == 2 and groups[0].startswith("hamo (lab ")


@pytest.mark.parametrize("failing", [(wandb, "init"), (wandb.Run, "finish")])
def test_pitfall_24_an_outage_or_an_unfinished_upload_is_made_up_by_a_report(lab, monkeypatch, failing):
    with monkeypatch.context() as patch:
        real = getattr(*failing)
        patch.setattr(*failing, lambda *run, **_: (run and real(*run), 1 / 0))
        assert "W&B failed" in lab.command("run", BOTH, "seeds=2")
    assert lab.summary["complete"] and not list(lab.results.glob("wandb/logged/*"))
    assert "W&B failed" not in lab.command("report")
    assert [len(run.scores) for run in offline_runs(lab.results)] == [3] * 4


def test_the_summary_run_holds_tables_and_figures_and_is_rebuilt_once(lab):
    lab.command("run", BOTH, "seeds=3")
    shutil.rmtree(lab.results / "wandb")
    lab.command("report")
    lab.command("report")
    [run] = offline_runs(lab.results, "summary")
    held = {file.name.partition("_0_")[0]: file for file in run.folder.glob("files/media/**/*.*")}
    assert {"contrasts", "variance", "curves"} <= set(held) and held["curves"].suffix == ".png"
    [contrasts] = run.folder.glob("files/media/table/**/contrasts_*")
    assert json.loads(contrasts.read_text())["data"][0][:3] == ["final", "base", "3"]
    assert len(list(offline_runs(lab.results))) == 6
