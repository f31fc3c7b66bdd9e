"""No edit reuses a stale result, and no fault of a plug-in is scored or stored."""

import subprocess
import sys

import pytest

from hamo.core.keys import fingerprint
from hamo.core.plugins.loading import load
from hamo.core.plugins.source import read_source
from hamo.store.places import listing
from hamo.sweep.study import expand_study
from tests.own import edit, line_of
from tests.staged import OnLocation

OWN = """\
from dataclasses import dataclass
from hamo.plugins import *

@dataclass(frozen=True)
class Count(Step[int]):
    kind, version, output = "count", 1, int
    tasks: tuple[Task, ...]

    async def compute(self, compute, store):
        return len(self.tasks)

@dataclass(frozen=True)
class Stubborn:
    number: int
    adapter, cards, experience = None, (), ""

    def start(self, opening):
        return self

    async def turn(self, model, outcome):
        return Move(await model.reply([Message("user", "Well?")]), f"try {self.number}")

class Own(Base):
    def initial(self):
        return 1

    async def learn(self, state, stage, steps):
        [steps.notes["count"]] = await steps.runner.run([Count(stage.tasks)])
        return state

    async def agents(self, state, domain, openings, steps):
        return [Stubborn(state) for _ in openings]
"""
IMPORT, READ = "import re\n", '"Click. Now the next lock."'


@pytest.fixture
def own(lab):
    (file := lab.folder / "own.py").write_text(OWN)
    return file


def actions(trial):
    return {turn.move.action for each in trial.evaluations for episode in each.episodes for turn in episode.turns}


def test_an_edited_agent_or_step_is_computed_again(lab, own):
    assert (actions(trial := lab.trial("method=own.py")), trial.notes[1]["count"]) == ({"try 1"}, 4)
    lab.trial("method=own.py")
    assert not lab.computed
    edit(own, "{self.number}", "{self.number + 1}", "len(self.tasks)", "-1")
    assert (actions(trial := lab.trial("method=own.py")), trial.notes[1]["count"]) == ({"try 2"}, -1)
    assert set(lab.computed) == {"count", "evaluate"}


def test_two_files_with_the_same_classes_do_not_collide(lab, own):
    edit(own.copy(lab.folder / "other.py"), "{self.number}", "3")
    trials = lab.run("vary.method=[own.py:Own, other.py:Own]").trials
    assert {trial.arm.name: actions(trial) for trial in trials} == {"own": {"try 1"}, "other_own": {"try 3"}}


def test_an_edit_shares_the_steps_whose_inputs_it_leaves_alone(lab):
    lab.trial("method=weakest.py")
    assert {"ask", "train", "practise"} <= set(lab.computed)
    edit(lab.weakest, "import math", "import math  # for ceil")
    lab.trial("method=weakest.py")
    assert not lab.computed
    edit(lab.locks, "Reply with `try` and a number.", "What?")
    lab.trial("method=weakest.py")
    assert set(lab.computed) == {"tasks", "opening", "expert", "practise", "evaluate"}


def test_reinforcement_with_another_source_shares_no_working_adapter(lab, own):
    own.write_text("from hamo.plugins import Grpo\nclass Own(Grpo):\n    pass\n")
    first = expand_study(str(lab.sweep), ["method=own.py"]).arms[0].settings
    edit(own, "pass", "...")
    second = expand_study(str(lab.sweep), ["method=own.py"]).arms[0].settings
    assert fingerprint(getattr(first, first.method)) != fingerprint(getattr(second, second.method))


def test_a_data_file_is_keyed_and_may_not_change_under_a_run(lab):
    (words := lab.folder / "words.txt").write_text("Clack.")
    edit(lab.locks, "generator, setting", "data_file, generator, setting", READ, 'data_file("words.txt").read_text()')
    lab.trial("method=model_only")
    words.write_text("Clonk.")
    lab.trial("method=model_only")
    assert lab.computed["train"] == 2 and lab.computed["expert"]

    def meddling(*_):
        words.write_text("Clunk.")
        return "try 2"

    [trial] = lab.run("method=base", "eval.temperature=1", compute=OnLocation(meddling)).trials
    assert "words.txt is missing, or is not the file that the run began with" in trial.failure.message


def test_an_imported_package_is_keyed_by_its_version(lab):
    edit(lab.locks, IMPORT, "import numpy.linalg\nimport re\n")
    assert dict(read_source(lab.locks).packages) == {"numpy": sys.modules["numpy"].__version__}


def test_a_file_with_a_byte_order_mark_and_windows_line_ends_is_the_same_source(lab):
    before = read_source(lab.locks)
    lab.locks.write_bytes(b"\xef\xbb\xbf" + lab.locks.read_bytes().replace(b"\n", b"\r\n"))
    assert load(read_source(lab.locks)) is load(before)


def test_the_public_names_import_nothing_heavy():
    code = "import sys; from hamo.plugins import *; sys.exit(bool({'ray', 'torch'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (IMPORT, "import re re", "SyntaxError"),
        (IMPORT, "import absent_package", "No module named 'absent_package'"),
        (IMPORT, "import weakest", "edits to the module weakest would go unnoticed"),
        (IMPORT, "from . import weakest", "would go unnoticed"),
        (IMPORT, "import runpy; runpy.run_path('{folder}/weakest.py')", "weakest.py would go unnoticed"),
        (IMPORT, "open('{folder}/own.yaml').read()", "own.yaml would go unnoticed. Name it with data_file"),
        (IMPORT, "import numpy; numpy.loadtxt('{folder}/own.yaml')", "own.yaml would go unnoticed"),
        (IMPORT, "HERE = __file__", "no __file__"),
        (IMPORT, "import hamo.plugins as p; p.data_file('absent.txt')", "there is no readable file"),
        (IMPORT, "import hamo.plugins as p; p.data_file('own' + '.yaml')", "write the name out"),
        (IMPORT, "raise SystemExit(0)", "SystemExit"),
        ("class Locks(Environment):\n", "class Locks(Environment):\n    Bad: int = setting(1, '')", None),
        ("    def reset(self, task: Task) -> Opening:\n", "    def reset(self):", "TypeError"),
        ("    def tasks(self, split: Split) -> list[Task]:\n", "    def tasks(self, split):\n        return 5", None),
    ],
)
def test_a_fault_in_an_environment_is_told_by_its_line_before_any_work(lab, old, new, message):
    new = new.format(folder=lab.folder)
    edit(lab.locks, old, f"{new}\n{IMPORT * (old == IMPORT)}")
    printed = lab.command("run", status=2)
    assert printed.startswith(f"hamo: {line_of(lab.locks, new.partition('\n')[0])}") and (message or "") in printed
    assert not listing(lab.store.root / "steps")


@pytest.mark.parametrize(
    ("file", "old", "new", "at", "message"),
    [
        ("locks.py", "def step(", "def stop(", "class Locks", "Locks lacks step."),
        ("locks.py", "    rules =", "    rule =", "class Locks", "needs `rules`"),
        ("locks.py", "setting(9,", "setting(1,", "class Locks", "the default of locks.highest: 1 is not allowed"),
        ("locks.py", "range(50, 70)", "range(39, 70)", "def tasks", "not disjoint"),
        (
            "weakest.py",
            "async def learn",
            "async def learn(self): ...\n    def agents(self): ...\n    async def x",
            "def agents",
            "async def agents",
        ),
    ],
)
def test_a_missing_or_wrong_member_is_refused(lab, file, old, new, at, message):
    edit(lab.folder / file, old, new)
    printed = lab.command("run", "method=weakest.py", status=2)
    assert line_of(lab.folder / file, at) in printed and message in printed


@pytest.mark.parametrize(
    ("old", "new", "at", "message"),
    [
        ("{self.number}", "{1 // 0}", "1 // 0", "ZeroDivisionError"),
        ("return Move(", "return (", "def turn", "turn returned ("),
        ("        return self\n", "        return 5\n", "def start", "start returned 5"),
        ("[Stubborn(state) for _ in openings]", "[Stubborn(state)]", "def agents", "one for each opening"),
        ("Stubborn(state) for", "self for", "def agents", "frozen dataclasses"),
        ("Stubborn(state) for", "Stubborn({1}) for", "def agents", "set has no stable encoding"),
        (
            "return [Stubborn(",
            "class Local(Stubborn): pass\n        return [Local(",
            "def agents",
            "outside any function",
        ),
        ("        return state\n", "        steps.notes['it'] = self\n        return 1\n", "def learn", "must be JSON"),
        ("        return state\n", "", "def learn", "learn returned None"),
        ("return len(self.tasks)", "return 'many'", "def compute", "compute returned 'many'"),
        ("return len(self.tasks)", "return self.nothing", "self.nothing", "AttributeError"),
    ],
)
def test_a_fault_in_a_method_fails_its_trial_and_is_not_stored(lab, own, old, new, at, message):
    edit(own, old, new)
    [trial] = lab.run("method=own.py").trials
    assert trial.failure.message.startswith(line_of(own, at)) and message in trial.failure.message
    if "learn" not in at:
        assert not lab.computed["count" if "len(" in old else "evaluate"]


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ("return {}[action]", "KeyError: 'sing'"),
        ("import hamo.core.errors as e; raise e.SimulatorCrash('boom')", "boom"),
        ("return 'What?', 0", "must return an Outcome"),
        ("return Outcome('What?', float('nan'))", "a score of at most 100"),
        ("return Outcome('Won.', 1.0, ending=Ending.SUCCESS)", "a score of 100 with Ending.SUCCESS"),
    ],
)
def test_a_fault_in_an_episode_is_never_scored(lab, new, message):
    edit(lab.locks, 'return Outcome("Reply with `try` and a number.", self.score, valid=False)', new)
    [trial] = lab.run("method=base", compute=OnLocation(lambda *_: "sing")).trials
    assert trial.failure.message.startswith("locks.py, line 2") and message in trial.failure.message
    assert not trial.evaluations and not lab.computed["evaluate"]
