"""The held-out loss, from a study or a table to its claims and files."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from hamo.analysis.answer import answer_scores
from hamo.analysis.contrasts import against_reference
from hamo.analysis.score_file import read_scores
from hamo.analysis.scores import ArmScores, Scores
from hamo.core.errors import InputError
from hamo.core.keys import generator
from hamo.sweep.study import expand_study
from tests.scripted import ScriptedCompute
from tests.wandb_files import offline_runs

TWO_DOMAINS = ("stream=scienceworld/*", "parts=1")


class Varying(ScriptedCompute):
    async def score(self, served, segment, adapter):
        return [-generator(adapter.digest).uniform(0.4, 0.6) if adapter else -2.0] * sum(segment.mask)


def arm(name, loss, trained=("", "a", "b")):
    loss = np.array(loss, float)
    return ArmScores(name, tuple(range(len(trained))), ("a", "b"), 0 * loss, [trained] * len(loss), loss=loss)


def test_a_loss_rises_from_the_last_time_that_its_domain_was_taught():
    metrics = arm("x", [[[3, 3], [1, 2], [1.5, 1], [0.5, 1.2], [0.75, 0.25]]], ["", "a", "b", "a", "b"]).metrics
    losses = {name: value for name, [value] in metrics.items() if name.startswith("loss")}
    assert losses == {"loss": 0.5, "loss:a": 0.75, "loss:b": 0.25, "loss_rise": 0.25}


def test_a_difference_in_loss_is_held_against_a_margin_in_nats():
    flat = np.ones((3, 3, 2))
    arms = {"ref": arm("ref", flat), "x": arm("x", flat + np.reshape([-0.1, 0, 0.2], (3, 1, 1)))}
    [contrast] = [c for c in against_reference(Scores(arms, (0, 1, 2), "ref"), 3) if c.metric == "loss"]
    assert contrast.seeds_needed > 50


@pytest.mark.wandb
def test_a_studys_loss_is_in_its_claims_and_files_and_is_read_back(lab):
    claims = "claims=[{arm: hamo, reference: base, metric: loss}, {arm: hamo, reference: base, metric: loss_rise}]"
    arms = "arms={base: {method: base}, blind: {eval.loss: false}}"
    printed = lab.command("run", *TWO_DOMAINS, "seeds=3", "eval.loss=true", arms, claims, compute=Varying())
    rows = list(csv.DictReader((lab.results / "scores.csv").open()))
    assert [{row["loss"] for row in rows if row["arm"] == name} for name in ("base", "blind")] == [{"2.0"}, {""}]
    loss = lab.summary["arms"]["hamo"]["metrics"]["loss"]
    assert "ends at {mean:.3f} [{low:.3f}, {high:.3f}] nats per token, from 2.000".format(**loss) in printed
    assert f'Supported: "hamo is lower than base in held-out loss". The difference is {loss["mean"] - 2:.3f}' in printed
    assert [claim["margin"] for claim in lab.summary["claims"]] == [0.05, 0.05]
    assert "| hamo | 0 untrained | 2.000 | 2.000 |" in (lab.results / "tables" / "loss.md").read_text()
    assert "nats per token" in (lab.results / "figures" / "loss.svg").read_text()
    logged = {
        run.group: b"loss/mean" in next(run.folder.glob("*.wandb")).read_bytes() for run in offline_runs(lab.results)
    }
    assert logged == {"hamo": True, "base": True, "blind": False}
    scores, _ = read_scores(lab.results / "scores.csv", "hamo", ())
    assert scores.arms["hamo"].metrics["loss"].mean() == loss["mean"] and scores.arms["blind"].loss is None


@pytest.mark.parametrize(
    ("other", "metric", "message"),
    [
        ("eval.loss: false", "loss:scienceworld", "not measured in other"),
        ("method: hcl", "loss", "other has no loss"),
        ("method: base", "loss_rise", "share no metric"),
    ],
)
def test_a_claim_on_a_loss_that_will_not_be_there_is_refused(lab, other, metric, message):
    overrides = ["eval.loss=true", f"arms={{other: {{{other}}}}}", f"claims=[{{arm: other, metric: '{metric}'}}]"]
    with pytest.raises(InputError, match=message):
        expand_study(str(lab.sweep), overrides)


def test_a_tables_loss_column_is_all_numbers_or_all_names(tmp_path):
    def read(*losses):
        rows = [f"arm{n},0,1,a,50,{loss}" for n, loss in enumerate(losses)]
        (tmp_path / "s.csv").write_text("\n".join(["arm,seed,stage,domain,score,loss", *rows]))
        return list(read_scores(tmp_path / "s.csv", None, ())[0].arms.values())

    assert [each.metrics.get("loss") for each in read("0.5", "NA")] == [0.5, None]
    assert [(each.loss, each.varied["loss"]) for each in read("dpo", "sft")] == [(None, "dpo"), (None, "sft")]
    for bad in ("dpo", "-1", "1e999"):
        with pytest.raises(InputError, match="line 3: its loss"):
            read("0.5", bad)


@pytest.mark.parametrize(
    ("setting", "marked", "remark"),
    [
        ("webshop.tasks", {"final", "loss"}, "x is not measured as the reference is (webshop.tasks)."),
        ("model", {"loss"}, "x's loss is over other tokens than the reference's (model)."),
        ("alfworld.expert", {"loss"}, "x's loss is over other tokens than the reference's (alfworld.expert)."),
    ],
)
def test_arms_that_are_measured_on_other_tasks_or_tokens_get_a_remark(setting, marked, remark):
    arms = {name: replace(arm(name, np.ones((2, 3, 2))), varied={setting: name}) for name in ("ref", "x")}
    answer = answer_scores("s", Scores(arms, (0, 1), "ref"), 3, [])
    assert {c.metric for c in answer.contrasts if c.unlike} & {"final", "loss"} == marked
    assert answer.remarks == [remark]


@pytest.mark.parametrize(
    ("order", "marked"),
    [("acb", ["backward_transfer", "forgetting", "loss_rise"]), ("bac", ["forward_transfer"]), ("abc", [])],
)
def test_transfer_over_other_domains_than_the_references_gets_a_remark(order, marked):
    flat = np.ones((2, 4, 3))
    arms = {
        name: ArmScores(name, (0, 1, 2, 3), tuple("abc"), flat, [["", *taught]] * 2, loss=flat)
        for name, taught in {"ref": "abc", "x": order}.items()
    }
    answer = answer_scores("s", Scores(arms, (0, 1), "ref"), 3, [])
    assert [c.metric for c in answer.contrasts if c.unlike == ("order",)] == marked
    assert [remark.endswith(f": {', '.join(marked)}.") for remark in answer.remarks] == [True] * bool(marked)
