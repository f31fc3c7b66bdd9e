"""Leaving domains untested until they are taught."""

import json

import pytest

from hamo.analysis.score_file import read_scores
from hamo.analysis.summary import summarise
from hamo.core.errors import InputError
from hamo.sweep.jobs import forecast
from tests.scripted import load_study

THREE = ("scienceworld.tasks=[boil, melt, freeze]", "stream=scienceworld/*", "parts=1", "data.eval_per_task=1")
OFF = "eval.untaught=false"


@pytest.mark.parametrize(
    ("overrides", "counts"),
    [
        ((), [3, 1, 2, 3]),
        (("order=[3, 1, 3, 2]",), [3, 1, 2, 2, 3]),
        (("parts=2",), [3, 1, 1, 2, 2, 3, 3]),
        (("method=joint",), [3, 3, 3, 3]),
    ],
)
def test_a_trial_and_its_forecast_test_what_has_been_taught(lab, overrides, counts):
    trial = lab.trial(*THREE, OFF, *overrides)
    places = [(e.stage, e.domain) for e in trial.evaluations]
    assert [sum(stage == at for stage, _ in places) for at in range(len(counts))] == counts
    assert all((e.stage, e.trained.partition("-")[0]) in places for e in trial.evaluations if "/" in e.trained)
    assert [
        (job.stage, job.domain) for job in forecast(trial.arm.settings, 0, False) if job.kind == "evaluate"
    ] == places


def test_the_report_keeps_every_metric_that_it_can_and_a_later_run_plays_only_the_rest(lab):
    study = (*THREE, "seeds=2", "vary.order=all")
    assert "missing" not in lab.command("run", *study, OFF).lower()
    cheap = lab.summary
    assert [arm["scores"] for arm in json.loads(lab.command("status", "--json"))["arms"]] == [[18, 18]] * 6
    assert {effect["outcome"] for effect in cheap["orders"][0]["effects"]} == {"final"}
    table, _ = read_scores(lab.results / "scores.csv", None, ())
    assert set(table.metrics) == set(cheap["arms"][cheap["reference"]]["metrics"])

    whole = summarise(lab.answer(*study))
    assert lab.computed == {"evaluate": 2 * (3 * 2 + 6)}
    for name, arm in whole["arms"].items():
        assert arm["metrics"].pop("average")["n"] == arm["metrics"].pop("forward_transfer")["n"] == 2
        assert arm["metrics"] == cheap["arms"][name]["metrics"]


def test_testing_the_untaught_after_all_alters_no_declared_claim(lab):
    study = (*THREE, "seeds=2", "vary.method=[hamo, base]", "claims=[{arm: hamo, reference: base}]")
    lab.command("run", *study, OFF)
    declared = lab.summary["claims"]
    assert "has changed" not in lab.command("run", *study)
    assert lab.summary["claims"] == declared


@pytest.mark.parametrize("metric", ["average", "forward_transfer"])
def test_a_claim_that_needs_the_untested_scores_is_refused(lab, metric):
    claim = ("arms.cheap.eval.untaught=false", f"claims=[{{arm: hamo, reference: cheap, metric: {metric}}}]")
    with pytest.raises(InputError, match="which cheap lacks"):
        load_study(str(lab.sweep), [*THREE, *claim])


def test_no_loss_is_forecast_for_a_method_that_measures_none(lab):
    def jobs(*overrides):
        return len(forecast(load_study(str(lab.sweep), overrides).arms[0].settings, 0, False))

    assert jobs("eval.loss=true") > jobs() and jobs("method=hcl", "eval.loss=true") == jobs("method=hcl")
