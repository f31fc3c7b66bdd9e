"""Streams of task types and of text, from the sweep file to the report."""

import csv
import json
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from hamo.analysis.archive import ADDED, Archive, flatten
from hamo.analysis.gathered import Gathered
from hamo.core.errors import InputError
from hamo.envs.alfworld.games import KINDS
from hamo.envs.scienceworld_lists import eto_lists
from hamo.methods import METHODS
from hamo.rollout.renderer import load_renderer
from hamo.sweep.records import _relevant
from hamo.sweep.study import expand_study
from tests.scripted import hamo, load_study, record
from tests.staged import OnLocation, Staged
from tests.texts import ANSWERS, answer_to, write_stream
from tests.wandb_files import offline_runs

BOIL, MELT = TYPES = ("scienceworld/boil", "scienceworld/melt")
TEXTS = ("text/sums", "text/capitals")


@pytest.fixture
def text(tmp_path):
    """Overrides for a stream of two text tasks."""
    return "stream=text/*", f"text.manifest={write_stream(tmp_path / 'questions')}", "parts=1"


def knowing(prompt, request):
    """Knows the sums at once, and the capitals once it is trained."""
    answer = answer_to(prompt)
    return f"Answer: {answer}" if answer.isdigit() or request.adapter else f"I think so.\n{answer}"


def settings_of(*overrides):
    [arm] = expand_study("smoke", overrides).arms
    return arm.settings


def table(file):
    with file.open() as lines:
        return list(csv.DictReader(lines))


def test_a_star_is_written_out_without_any_data(tmp_path, monkeypatch, text):
    for variable in ("HAMO_DATA", "ALFWORLD_DATA", "WEBSHOP_DATA"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert settings_of("stream=alfworld/*").stream == tuple(f"alfworld/{kind}" for kind in KINDS)
    assert settings_of("stream=scienceworld/*", "scienceworld.tasks=[melt, boil]").stream == TYPES
    assert len(settings_of("stream=webshop/*").stream) == 5
    assert settings_of(*text).stream == TEXTS
    assert settings_of(*text, "text.tasks=Capitals").stream == TEXTS[1:]
    assert settings_of(*text, "stream=[' Text / Sums', webshop]").stream == ("text/sums", "webshop")


def test_a_star_has_the_task_types_of_the_real_data(sample_data):
    [arm] = expand_study("seeds", ["stream=scienceworld/*", "method=base"]).arms
    assert set(arm.settings.stream) == {f"scienceworld/{kind}" for kind, _ in eto_lists().listed["test"]}
    [arm] = load_study("smoke", ["stream=webshop/*", "webshop.catalogue=small", "webshop.oracle=true"]).arms
    assert (
        tuple(kind for name in arm.settings.stream for kind in arm.settings.domain(name).kinds())
        == arm.settings.webshop.kinds()
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["stream=alfworld/heat"], r"no task type 'heat'\. Did you mean pick_heat_then_place_in_recep\?"),
        (["stream=alfword/*"], r"no 'alfword/\*'\. Did you mean alfworld\?"),
        (["stream=scienceworld/"], "no task type ''"),
        (["stream=text/sum"], r"Did you mean sums\? It has sums, capitals"),
        (["stream=[text/*, text/sums]"], "listed twice"),
        (["stream=[scienceworld/boil, scienceworld]"], "part of scienceworld"),
        (["stream=scienceworld/*", "scienceworld.tasks=[boil, mlet]"], "no task 'mlet'"),
        (["text.tasks=[sums, captials]"], "no task 'captials'"),
        (["text.tasks=captials"], r"text/\* is empty"),
        (["text.manifest=null"], r"text\.manifest: a text stream needs one"),
        (["text.manifest=absent.json"], r"there is no file .*absent\.json"),
        (["order=[text/sums, text]"], "by position or as text/sums, text/capitals"),
        (["parts=13", "data.train_per_task=null"], "text/sums has at most 12 training tasks"),
        (["data.thoughts=true"], "Turn it off"),
        (["text.rules={actions}"], "It has none"),
        (["scienceworld.actions=[]"], "is not allowed"),
    ],
)
def test_a_bad_stream_is_refused_before_any_work(text, overrides, message):
    with pytest.raises(InputError, match=message):
        load_study("smoke", [*text, *overrides])


def test_a_part_never_takes_the_name_of_a_domain(tmp_path):
    rows = {split: [{"question": split, "answer": "x"}] for split in ("train", "test")}
    stream = "stream=text/*", f"text.manifest={write_stream(tmp_path, {'hop': rows, 'hop-2': rows})}"
    assert settings_of(*stream, "parts=1").order == ("text/hop", "text/hop-2")
    with pytest.raises(InputError, match="text/hop-2 would also name a part of text/hop"):
        settings_of(*stream, "parts=2")
    with pytest.raises(InputError, match="text/hop has no dev question"):
        load_study("smoke", [*stream, "parts=1", "eval.split=dev"])


def test_every_order_of_task_types_gets_a_short_name():
    study = expand_study("smoke", ["stream=alfworld/*", "parts=1", "vary.order=all"])
    assert (len(study.arms), study.arms[1].name) == (720, "hamo order=1,2,3,4,6,5")
    assert study.arms[1].settings.order[4] == f"alfworld/{KINDS[5]}"


def test_each_stage_teaches_one_task_type_in_the_order_given(lab):
    order = [f"{MELT}-2", f"{BOIL}-1", f"{MELT}-1", f"{BOIL}-2"]
    trial = lab.trial("stream=scienceworld/*", f"order=[{', '.join(order)}]", "anchors.select=all")
    taught = [trial.notes[stage]["anchors"]["ids"] for stage in range(1, 5)]
    assert [{id.rpartition("/")[0] for id in ids} for ids in taught] == [{name[:-2]} for name in order]
    assert len({id for ids in taught for id in ids}) == 16
    assert trial.notes[4]["cards"] == dict.fromkeys(TYPES, 8)
    assert [(e.stage, e.domain) for e in trial.evaluations] == [(s, domain) for s in range(5) for domain in TYPES]
    assert all(episode.task.id.startswith(f"{e.domain}/") for e in trial.evaluations for episode in e.episodes)

    lab.trial("anchors.select=all")  # the same tasks as one domain
    assert not {"tasks", "opening", "expert", "ask"} & set(lab.computed)


def test_trajectory_files_are_divided_among_the_task_types(lab, tmp_path):
    records = [record(door, kind) for kind, doors in {"boil": (0, 1, 16), "melt": (2, 3, 4)}.items() for door in doors]
    (file := tmp_path / "experts.json").write_text(json.dumps(records))
    overrides = "stream=scienceworld/*", "parts=1", f"scienceworld.trajectories={file}", "data.thoughts=true"
    trial = lab.trial(*overrides, "method=model_only")
    assert [trial.notes[stage]["training"]["examples"] for stage in (1, 2)] == [2, 3]
    assert {domain: (report.kept, report.thoughts > 0) for domain, report in trial.recordings.items()} == {
        BOIL: (2, True),
        MELT: (3, True),
    }
    [lacking] = lab.run(*overrides, "stream=[scienceworld/freeze]").trials
    assert "scienceworld.trajectories is fit to train on for scienceworld/freeze" in lacking.failure.message


def test_eto_cuts_losing_episodes_in_a_task_type_of_an_environment_that_it_names(lab):
    def trained(*overrides):
        eto = "method=eto", "parts=1", "eto.extra_turns=0", f"stream={BOIL}"
        lab.trial(*eto, *overrides, compute=Staged(lambda *_: "sing"))
        return sum(len(example.tokens) for example in lab.compute.jobs[-1].preferences.rejected)

    assert trained() < trained("eto.cut=webshop")


@pytest.mark.wandb
def test_a_text_stream_is_planned_run_reported_and_logged(lab, text):
    claim = "claims=[{arm: model_only, reference: base, metric: 'final:text/capitals'}]"
    overrides = *text, "vary.method=[base, model_only]", claim, "seeds=2"
    planned = json.loads(lab.command("plan", *overrides, "--json"))
    with OnLocation(knowing) as compute:
        printed = lab.command("run", *overrides, compute=compute)
    assert planned["work"]["episodes"] == len(compute.rollouts) == 36
    assert json.loads(lab.command("plan", *overrides, "--json"))["work"] == {}
    scores = {(r["arm"], r["trained"], r["domain"]): float(r["score"]) for r in table(lab.results / "scores.csv")}
    assert [scores["base", "text/capitals", domain] for domain in TEXTS] == [100, 0]
    assert [scores["model_only", "text/capitals", domain] for domain in TEXTS] == [100, 100]
    contrasts = {row["metric"]: row["difference"] for row in table(lab.results / "contrasts.csv")}
    assert {"forgetting", "forward_transfer"} < set(contrasts) and float(contrasts["final:text/capitals"]) == 100
    assert "text/capitals" in printed and "text/capitals" in (lab.results / "figures" / "matrix.svg").read_text()
    logged = [(run.group, run.rows[-1]["score/text/capitals"]) for run in offline_runs(lab.results)]
    assert sorted(logged) == [("base", 0), ("base", 0), ("model_only", 100), ("model_only", 100)]
    assert lab.summary["arms"]["base"]["conduct"]["invalid_actions"] == 18


@pytest.mark.parametrize("method", ["hamo", "model_only", "eto", "joint"])
def test_methods_that_imitate_train_on_answers_to_training_questions_alone(lab, text, qwen, method):
    with OnLocation(knowing) as compute:
        trial = lab.trial(*text, f"method={method}", "anchors.select=all", compute=compute)
    assert [evaluation.score("best") for evaluation in trial.evaluations[-2:]] == [100, 100]
    decode = load_renderer(qwen.checkpoint.path).decode
    held_out = [question for own in ANSWERS.values() for question in list(own)[12:]]
    examples = [example for job in compute.jobs for example in job.examples]
    assert len(examples) >= 16
    for example in examples:
        learned = decode([token for token, own in zip(example.tokens, example.mask, strict=True) if own])
        assert learned == answer_to(shown := decode(example.tokens))
        assert not any(question in shown for question in held_out)


def test_the_manifests_content_decides_what_is_reused_and_its_place_does_not(lab, text, tmp_path, monkeypatch):
    def run(*overrides):
        with OnLocation(knowing) as compute:
            lab.answer(*text, "method=model_only", *overrides, compute=compute)
        return sorted(file.name for file in (lab.results / "trials").iterdir())

    first = run()
    moved = shutil.move(tmp_path / "questions", tmp_path / "elsewhere")
    monkeypatch.chdir(moved)
    assert run("text.manifest=stream.json") == first
    assert Archive(lab.results).study().provenance["stored_trials"] == 1
    assert (
        json.loads(lab.command("plan", *text, "method=model_only", "text.manifest=stream.json", "--json"))["work"] == {}
    )
    (file := moved / "sums-test.jsonl").write_text(file.read_text().replace('"answer": "', '"answer": "9'))
    assert len(run("text.manifest=stream.json")) == 2
    assert {evaluation.score for evaluation in Gathered(Archive(lab.results)).records[0].evaluations[::2]} == {0}


def test_data_fetch_and_check_take_task_types(tmp_path, monkeypatch, text):
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path))
    assert "json_2.1.1" in hamo("data", "fetch", "task_types", "--dry-run")
    assert "json_2.1.1" in hamo("data", "fetch", f"alfworld/{KINDS[0]}", "--dry-run")
    assert "--env text" in hamo("data", "fetch", "text")
    manifest = tmp_path / "questions" / "stream.json"
    found = json.loads(hamo("data", "check", manifest, "--env", "text/capitals", "--json"))["domains"]
    assert {name: (own["train"], own["dev"], own["test"]) for name, own in found.items()} == {TEXTS[1]: (12, 2, 6)}
    assert "text/sums: 12 train, 2 dev, 6 test" in hamo("data", "check", manifest, "--env", "text")
    assert "no task type 'heat'" in hamo("data", "check", manifest, "--env", "alfworld/heat", status=2)


def test_a_released_study_keeps_its_settings_and_so_its_files_and_runs(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "store" / "formats" / "1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for arm in Archive(tmp_path / "lab").study().arms:
        today = dict(flatten(_relevant(settings_of(f"method={arm.settings['method']}"))))
        assert today.keys() - ADDED.keys() == arm.dotted.keys()
        assert replace(arm, settings=today | arm.dotted).protocol == arm.protocol


def test_only_methods_that_imitate_need_experts(sample_data):
    without = {name for name, method in METHODS.items() if not method.imitates(settings_of(f"method={name}"))}
    assert without >= {"base", "grpo", "hcl", "memoharness"} & METHODS.keys()
    assert without.isdisjoint({"hamo", "harness_only", "model_only", "agent_tuning", "eto", "joint"})
    assert load_study("smoke", ["stream=webshop/fashion", "webshop.catalogue=small", "method=base"])
    with pytest.raises(InputError, match="WebShop has no experts"):
        load_study("smoke", ["stream=webshop/fashion", "webshop.catalogue=small"])


def test_the_shipped_study_teaches_alfworlds_task_types_in_turn(sample_data):
    study = expand_study("task_types")
    assert [arm.name for arm in study.arms] == ["base", "harness_only", "model_only", "hamo", "stability", "plasticity"]
    assert {arm.settings.order for arm in study.arms} == {tuple(f"alfworld/{kind}" for kind in KINDS)}
    assert (len(study.seeds), len(study.claims)) == (3, 3)
    with pytest.raises(InputError, match="needs every official game"):
        load_study("task_types")


@pytest.mark.slow
def test_the_shipped_study_runs_on_real_games_when_scaled_down(lab, sample_data, qwen):
    model = qwen.checkpoint.path
    overrides = f"model={model}", f"retrieval.embedder={model}", "alfworld.splits=disjoint", "alfworld.expert=planner"
    small = "seeds=1", "data.train_per_task=2", "data.eval_per_task=1", "eval.max_turns=2", "roles.max_tokens=256"
    with OnLocation(lambda *_: "look") as compute:
        lab.command("run", *overrides, *small, compute=compute, sweep="task_types")
    rows = table(lab.results.parent / "task_types" / "scores.csv")
    domains = [f"alfworld/{kind}" for kind in KINDS]
    assert [(r["trained"], r["domain"]) for r in rows] == 6 * [(t, d) for t in ("", *domains) for d in domains]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_can_be_planned_on_both_kinds_of_stream(lab, text, method):
    for stream in ("text/*", "scienceworld/*"):
        plan = json.loads(lab.command("plan", *text, f"stream={stream}", f"method={method}", "--json"))
        assert plan["work"]["episodes"] >= 6 and plan["seconds"] > 0
