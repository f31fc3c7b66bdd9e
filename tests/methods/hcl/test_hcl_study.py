"""HCL in a sweep: its settings, its plan, its metrics and its stored steps."""

import csv
import json

import numpy as np
import pytest

from hamo.analysis.scores import ArmScores
from hamo.core.errors import InputError
from hamo.sweep.study import expand_study
from tests.methods.hcl.cast import SMALL, Cast, adding, run
from tests.scripted import load_study
from tests.staged import Staged


@pytest.mark.parametrize("spelling", ["inf", ".inf", "Infinity", ".INF", "∞", "'inf'"])
def test_infinity_can_be_written_in_a_file_and_on_the_command_line(tmp_path, spelling):
    (file := tmp_path / "b.yaml").write_text(f"method: hcl\nvary:\n  hcl.budget: [0, {spelling}]", encoding="utf-8")
    arms = expand_study(str(file)).arms
    assert [(arm.name, arm.settings.hcl.budget) for arm in arms] == [("hcl", 0), ("hcl hcl.budget=inf", "inf")]
    assert expand_study(str(file), [f"hcl.budget={spelling}"]).arms[0].settings == arms[1].settings


@pytest.mark.parametrize(
    ("override", "message"),
    [
        *((f"hcl.budget={bad}", "Use a whole number or inf") for bad in ("-1", "-.inf", ".nan", "0.5", "true", "many")),
        ("hcl.frozen=[weights]", "interface or memory or capability or router"),
        ("hcl.interface=Restate {task}.", r"hcl.interface: it must contain \{observation\} exactly once"),
        ("hcl.selection={situation} {candidates} {gold}", r"\{gold\} is not a placeholder"),
        ("hcl.notes=['']", "hcl.notes: give up to"),
        ("hcl.min_wins=21", "no change could pass"),
        ("hcl={validation: 20, min_wins: 3}", "needs 6 tasks in every stage"),
        ("hcl.max_tokens=20000", "no room for a prompt"),
        ("data.train_per_task=3", "needs 2 tasks in every stage"),
    ],
)
def test_a_bad_setting_is_refused_before_any_work(override, message):
    with pytest.raises(InputError, match=message):
        load_study("smoke", ["method=hcl", override])


def test_an_infinite_budget_survives_a_whole_study(lab):
    def strict(text):
        return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))

    overrides = (*SMALL, "vary.hcl.budget=[0, .inf]")
    plan = strict(lab.command("plan", *overrides, "--json"))
    assert plan["work"]["episodes"] > 0 and "tokens_trained" not in plan["work"]
    cast = Cast(act=lambda prompt: "go on" if "Better." in prompt else "jump", Rewrite=adding("Better."))
    lab.command("run", *overrides, compute=Staged(cast))
    assert "hcl hcl.budget=inf" in json.dumps(strict((lab.results / "summary.json").read_text()))
    with (lab.results / "scores.csv").open() as file:
        rows = [(row["hcl.budget"], float(row["score"])) for row in csv.DictReader(file)]
    assert rows == [(budget, score) for budget in ("0", "inf") for score in (0, 100, 100)]
    assert "Better." in (lab.results / "report.html").read_text()
    assert strict(lab.command("plan", *overrides, "--json"))["work"] == {}


@pytest.mark.parametrize("gate", ["replay", "judge"])
def test_a_second_walk_computes_nothing_new(lab, gate):
    cast = Cast(act=lambda prompt: "go on" if "Experience" in prompt else "jump")
    first = run(lab, cast, f"hcl.gate={gate}")
    assert first.scores == {"scienceworld": [0, 100, 100]} and lab.computed["practise"] and lab.computed["ask"]
    second = run(lab, silent := Cast(), f"hcl.gate={gate}")
    assert (lab.computed, silent.prompts) == ({}, {})
    assert (second.states, second.notes, second.scores) == (first.states, first.notes, first.scores)
    assert run(lab, cast, f"hcl.gate={gate}", "eval.cards=none").scores == {"scienceworld": [0, 0, 0]}


def test_a_static_harness_is_tested_once_and_never_practises(lab):
    result = run(lab, Cast(), "hcl.frozen=[interface, memory, capability, router]")
    assert result.scores == {"scienceworld": [100] * 3}
    assert [lab.computed[kind] for kind in ("evaluate", "practise", "ask")] == [1, 0, 0]


def test_invariant_8_forgetting_and_backward_transfer():
    matrix = np.array([[[0, 0, 0], [80, 0, 0], [60, 70, 0], [70, 70, 90]]], float)
    metrics = ArmScores("hcl", (0, 1, 2, 3), ("a", "b", "c"), matrix, [("", "a", "b", "c")]).metrics
    assert [metrics[name][0] for name in ("forgetting", "backward_transfer")] == [5, -5]
