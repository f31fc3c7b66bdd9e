"""`hamo plan`, `hamo status`, `hamo doctor` and the claims of a sweep file."""

import json
import subprocess
import sys
import time

import pytest

from hamo.analysis.archive import Archive, Pulse
from hamo.core.errors import InputError
from hamo.runtime.resources import Effort
from hamo.steps.sizes import RESULT_TOKENS, size_of
from hamo.sweep.file import shipped
from hamo.sweep.rates import parameters
from hamo.sweep.study import expand_study
from tests.scripted import hamo
from tests.sweep.test_shipped import ARMS


def plan(lab, *overrides):
    return json.loads(lab.command("plan", *overrides, "--json"))


def test_the_papers_studies_are_planned_without_ray_weights_data_or_java(tmp_path):
    program = "import sys; sys.modules.update(ray=None); sys.prefix = '.'; import hamo.cli; hamo.cli.main()"
    options = {"cwd": tmp_path, "env": {"PATH": ".", "HOME": str(tmp_path)}, "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, "-c", program, "plan", "ablations", "--json"], **options)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert (found["trials"], found["gpus"], found["steps"]["cards"]["to_run"]) == (48, 8, 3)
    assert found["gpu_hours"] == pytest.approx(sum(arm["hours_shared"] for arm in found["arms"]))
    assert found["detectable"]["standard_deviations"] == pytest.approx(3.26, abs=0.01)
    assert all(any(word in line for line in found["missing"]) for word in ("Java", "Qwen3-8B", "items_shuffle.json"))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", shipped())
def test_every_shipped_sweep_has_a_plan_and_the_papers_declare_claims(name, tmp_path):
    assert "Estimate: " in hamo("plan", name, "--out", tmp_path)
    study = expand_study(name)
    assert study.settings.paper == (name in ARMS and name != "methods")
    assert study.claims or name in ("domains", "smoke")


@pytest.mark.parametrize(
    "overrides",
    [
        ["seeds=2", "vary.method=[base, harness_only, model_only, hamo, joint]"],
        ["parts=3", "vary={order: all, method: [hamo, model_only, joint]}"],
        ["design=one_at_a_time", "vary={replay.ratio: [0], eval.temperature: [0], eval.cards: [none], lora.rank: [4]}"],
        ["vary={conditioning: [none, self], eval.score: [best, final], cards.layout: ['{outline}', '{task}']}"],
    ],
)
def test_the_plan_shares_the_steps_that_a_run_shares_and_then_finds_them_stored(lab, overrides):
    before = plan(lab, *overrides)
    lab.answer(*overrides)
    assert {kind: before["steps"][kind]["to_run"] for kind in ("train", "evaluate")} == {
        kind: lab.computed[kind] for kind in ("train", "evaluate")
    }
    after = plan(lab, *overrides, "name=another")
    assert (after["seconds"], after["work"]) == (0, {})
    assert after["steps"]["train"]["stored"] == lab.computed["train"]


def test_rates_are_assumed_until_a_run_measures_them_for_that_model(lab):
    assert "(assumed)" in plan(lab)["assumptions"][1]
    whole = Effort({"train": 900, "engine": 1e-6}, {"tokens_trained": 3000, "tokens_generated": 5})
    lab.efforts = whole, Effort({"train": 500}, {"tokens_trained": 1000})
    lab.answer()
    more = plan(lab, "seeds=2")
    assert more["steps"]["train"] == {"asked": 4, "shared": 0, "stored": 2, "to_run": 2}
    assert "(assumed)" not in more["assumptions"][1]
    assert more["seconds"] == pytest.approx(400 / 2000 * more["work"]["tokens_trained"], rel=1e-3)
    assert "(assumed)" in plan(lab, "max_gpus=2")["assumptions"][1]


def test_a_shorter_page_of_results_is_planned_as_fewer_tokens():
    def per_task(per_page):
        settings = expand_study("cards_or_replay", [f"webshop.per_page={per_page}"]).arms[0].settings
        size = size_of(settings, "webshop", "test")
        return size.turns * size.observation

    assert per_task(1) > 0
    assert per_task(10) - per_task(3) == pytest.approx(7 * RESULT_TOKENS)


def test_a_models_size_is_read_from_its_name():
    names = ("Qwen/Qwen3-1.7B", "x/SmolLM2-135M-Instruct", "/models/qwen3_14b/")
    assert [parameters(name) for name in names] == [1.7e9, 135e6, 14e9]


def test_status_tells_a_running_study_from_a_killed_one(lab):
    assert "There is no study" in lab.command("status", status=2)
    lab.answer("seeds=2")
    assert "lab is complete" in lab.command("status")
    next(lab.results.glob("trials/*-1.parquet")).unlink()
    assert "not running" in lab.command("status", status=1)
    Archive(lab.results).save_pulse(Pulse(time.time(), True, "about 0:01:10 left", 70))
    status = json.loads(lab.command("status", "--json", status=1))
    assert (status["state"], status["seconds_left"], status["arms"][0]["stages"]) == ("running", 70, [2, 4])
    Archive(lab.results).save_pulse(Pulse(time.time() - 600, True))
    assert "probably killed" in lab.command("status", status=1)


def test_the_doctor_passes_a_fit_machine_and_leaves_nothing_behind(tmp_path):
    for sweep in (["smoke"], []):
        assert hamo("doctor", *sweep, "--out", tmp_path / "runs").endswith("Ready.\n")
    assert list(tmp_path.iterdir()) == []


def test_the_doctor_names_every_fault_at_once_with_its_fix(tmp_path, monkeypatch):
    (java := tmp_path / "bin" / "java").parent.mkdir()
    java.write_text("#!/bin/sh\necho broken >&2; exit 1")
    java.chmod(0o755)
    for variable in ("JAVA_HOME", "HAMO_DATA", "ALFWORLD_DATA", "WEBSHOP_DATA"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    lines = hamo("doctor", "orders", "model=x/absent-8B", "--out", java, status=1).splitlines()
    failed = dict(line.removeprefix("FAIL ").split(": ", 1) for line in lines if line.startswith("FAIL"))
    fixes = {
        "Java": "OpenJDK",
        "alfworld": "data fetch",
        "model": "data fetch",
        "storage": "--out",
        "devices": "GPU node",
    }
    assert {title: fix in failed[title] for title, fix in fixes.items()} == dict.fromkeys(fixes, True)


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        ("[{arm: hamo, reference: bsae}]", "no arm 'bsae'. Did you mean base?"),
        ("[{arm: hamo}]", "compared with itself"),
        ("[{reference: base}]", "needs an `arm`"),
        ("[{arm: base, margn: 2}]", "Did you mean margin?"),
        ("[{arm: base, margin: 0}]", "above 0"),
        ("[{arm: base, expect: better}]", "higher or lower or same"),
        ("[{arm: base, metric: forgetting}]", "share no metric 'forgetting'. Choose from final:scienceworld, "),
        ("hamo wins", "claims must list"),
    ],
)
def test_a_claim_that_could_never_be_settled_is_refused(claims, message):
    with pytest.raises(InputError, match=message):
        expand_study("quick", [f"claims={claims}"])


def test_overrides_may_drop_a_claims_arm_but_hide_no_misspelling(tmp_path):
    study = expand_study("quick", ["vary.method=[base, hamo]"])
    assert [claim.reference for claim in study.claims] == ["base"]
    assert "leave out the claim that hamo is higher than model_only" in study.remarks[0]
    (tmp_path / "s.yaml").write_text("claims: [{arm: bsae}]")
    with pytest.raises(InputError, match="no arm 'bsae'"):
        expand_study(str(tmp_path / "s.yaml"), ["seeds=1"])
