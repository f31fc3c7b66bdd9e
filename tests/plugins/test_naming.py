"""Plug-ins in a sweep file, and in the commands."""

import errno
import json
import pickle

import pytest

from hamo.analysis.archive import Archive
from hamo.core.errors import InputError
from hamo.core.keys import fingerprint
from hamo.methods import METHODS
from hamo.steps.settings import Settings
from hamo.sweep.plugins import with_recorded
from hamo.sweep.study import expand_study
from tests.own import EXAMPLES, edit
from tests.scripted import hamo

EXPERT = "    def expert("


def arms(lab, *overrides):
    return {arm.name: arm for arm in expand_study(str(lab.sweep), overrides).arms}


def test_the_examples_are_short_and_their_sweep_gives_a_whole_report_that_needs_no_file(lab, qwen):
    assert all(len(file.read_text().splitlines()) < 60 for file in EXAMPLES.glob("*.py"))
    sweep, model = lab.folder / "own.yaml", qwen.checkpoint.path
    small = f"model={model}", f"retrieval.embedder={model}", "seeds=1", "data.train_per_task=4", "data.eval_per_task=2"
    lab.command("run", *small, sweep=sweep)
    archive = Archive(lab.results.parent / "own")
    header, *rows = (archive.folder / "scores.csv").read_text().splitlines()
    assert "weakest.share" in header and len(rows) == 3 * 3 * 2
    assert rows[-1].startswith("weakest weakest.share=0.25,weakest,0,2,locks/triple,locks/triple,")
    expected = expand_study(str(sweep), small).arms[-1].settings

    lab.locks.unlink()
    lab.weakest.write_text("raise SystemExit(3)")
    assert "own is complete" in lab.command("status", "weakest.share=1", sweep=sweep)
    assert "Ignored" in lab.command("report", "weakest.share=1", sweep=sweep)
    study = archive.study()
    plain = Settings(method="weakest", stream=expected.stream)
    restored = with_recorded(plain, study.provenance["plugins"], study.arms[-1].dotted)
    assert restored.plugins == expected.plugins and METHODS[restored.method].roles == ("cards", "embedder")


def test_settings_are_set_varied_and_overridden_by_dotted_name(lab):
    found = arms(lab, "vary.method=[hamo, weakest.py]", "vary.weakest.share=[0.5, 1]", "locks={highest: 5}")
    assert {name: arm.varied["weakest.share"] for name, arm in found.items()} == {
        "hamo": None,
        "weakest": 0.5,
        "weakest weakest.share=1": 1,
    }
    assert {arm.settings.plugin("locks").make().highest for arm in found.values()} == {5}
    own = arms(lab, "arms.mine={method: weakest.py:Weakest, weakest: {replayed: 3}, stream: locks/triple}")["mine"]
    settings = pickle.loads(pickle.dumps(own.settings))
    assert (settings.method.plugin.make().replayed, settings.stream) == (3, ("locks/triple",))
    idle = expand_study(str(lab.sweep), ["arms.mine.method=weakest.py", "vary.weakest.share=[0.1, 0.2]"])
    assert "weakest.share is not varied" in idle.remarks[0]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("locks.highest=1", "locks.highest: 1 is not allowed. Use a whole number"),
        ("locks.highst=4", "Did you mean locks.highest?"),
        ("method=absent.py", "method: there is no file /"),
        ("method=locks", "there is no method 'locks'"),
        ("method=weakest.py:Other", "has no class Other that extends hamo.plugins.Method. It has Weakest."),
        ("stream=weakest.py", "has no class that extends hamo.plugins.Environment"),
        ("stream=locks.py/double", "locks has no task type 'double'"),
        ("method=hamo.py", "would be named 'hamo', which is taken"),
        ("parts=9", "locks has at most 8 training tasks"),
    ],
)
def test_bad_input_is_refused(lab, override, message):
    assert message in lab.command("run", override, status=2)


def test_a_file_is_found_in_the_working_folder_but_never_guessed_between_two(lab, monkeypatch):
    (here := lab.folder / "here").mkdir()
    monkeypatch.chdir(here)
    lab.weakest.copy(here / "My Idea.py")
    assert list(arms(lab, "method=My Idea.py")) == ["my_idea"]
    edit(lab.weakest.copy(here / "weakest.py"), "0.5", "0.6")
    with pytest.raises(InputError, match=r"both .* exist"):
        arms(lab, "method=weakest.py")
    with pytest.raises(InputError, match="two plug-ins would be named 'weakest'"):
        arms(lab, f"vary.method=[{lab.weakest}, {here / 'weakest.py'}]")


def test_a_file_with_two_classes_names_each(lab):
    lab.locks.write_text(f"{lab.locks.read_text()}\n\nclass WideLocks(Locks):\n    rules = 'Say {{\"a\": 1}}'\n")
    assert "Choose one, as locks.py:WideLocks" in lab.command("plan", status=2)
    edit(lab.sweep, "stream: locks.py", "stream: [locks.py:Locks, locks.py:WideLocks/single]")
    trial = lab.trial("method=base", "locks_wide_locks.highest=50")
    assert {each.domain for each in trial.evaluations} == {"locks", "locks_wide_locks/single"}
    assert any(rollout.agent.rules.startswith('Say {"a": 1}\n') for rollout in lab.compute.rollouts)
    assert len({fingerprint(rollout.environment) for rollout in lab.compute.rollouts}) == 2


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("bare", [False, True], ids=["whole", "without an expert or actions"])
def test_every_built_in_method_runs_on_it_or_is_refused(lab, method, bare):
    if bare:
        edit(lab.locks, EXPERT, "    def unused(", "    actions = (", "    unlisted = (")
    (chat := lab.folder / "chat.jsonl").write_text(
        json.dumps({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]})
    )
    small = f"method={method}", "parts=1", f"agent_tuning.chat={chat}", "grpo={updates: 1, tasks: 2, group: 2}"
    settings = arms(lab, *small)[method].settings
    if bare and METHODS[method].imitates(settings):
        assert "Locks has no `expert`" in lab.command("run", *small, status=2)
    elif bare and method == "hcl":
        assert "Give locks its `actions`" in lab.command("run", *small, status=2)
    else:
        trial = lab.trial(*small, "data.train_per_task=2")
        assert len(trial.evaluations) == 2 and bool(trial.ceilings) != bare


def test_a_plan_says_what_it_cannot_estimate_and_knows_an_edit(lab):
    def plan(*overrides):
        return json.loads(lab.command("plan", "method=weakest.py", "--json", *overrides))

    edit(lab.weakest, "import math", "import math\nprint('loaded')")
    assert "Not estimated: the learning of weakest." in lab.command("plan", "method=weakest.py")
    lab.answer("method=weakest.py")
    assert "Everything is stored" in lab.command("plan", "method=weakest.py")
    before = Archive(lab.results).study().arms[0]
    assert plan("train.epochs=9")["steps"]["unknown"]["to_run"] == 2

    lab.weakest.write_text(f"{lab.weakest.read_text()}\n    forecast = Hamo.forecast\n")
    edited = json.loads(lab.command("plan", "method=weakest.py", "--json").removeprefix("loaded\n"))
    assert not edited["arms"][0]["lower_bound"] and edited["steps"]["train"]["to_run"] == 2
    lab.answer("method=weakest.py")
    assert Archive(lab.results).study().arms[0].protocol != before.protocol


def test_doctor_and_fetch(lab):
    printed = lab.command("doctor", "method=weakest.py")
    assert "ok   locks.py: Locks passes" in printed and "ok   weakest.py: Weakest loads" in printed
    assert "Complete." in hamo("data", "fetch", lab.sweep, "method=weakest.py", "--out", lab.out)
    assert "files are your own" in hamo("data", "fetch", lab.locks)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (PermissionError(errno.EACCES, "Permission denied", "java"), "hamo: java: Permission denied.\n"),
        (OSError("no tokenizer"), "hamo: OSError: no tokenizer\n"),
        (OSError(errno.ENOSPC, "full", "runs"), "hamo: The storage at runs failed: No space left on device."),
    ],
)
def test_only_the_storages_errors_are_laid_to_it(monkeypatch, error, message):
    def fail(*_):
        raise error

    monkeypatch.setattr("hamo.sweep.plan.show_plan", fail)
    assert hamo("plan", "smoke", status=1).startswith(message)
