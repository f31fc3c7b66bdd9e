"""What an ordinary plug-in does is not refused, and does not break the report or the export."""

import sys
from pathlib import Path

import pytest

import hamo
from hamo.core.errors import PluginError
from hamo.core.plugins.loading import load
from hamo.core.plugins.source import read_source
from tests.own import edit, line_of
from tests.staged import OnLocation

ECHO = """\
import logging
from typing import TYPE_CHECKING

import numpy as np

from hamo.plugins import Ending, Environment, Hamo, Opening, Outcome, Task, data_file, setting

if TYPE_CHECKING:
    from numpy.typing import NDArray

class Echo(Environment):
    spans: tuple[tuple[int, ...], ...] = setting(((0, 4), (4, 4), (4, 6)), "The words of each split.")
    words: NDArray
    rules = "Say the word."

    def __init__(self):
        self.words = np.loadtxt(data_file("words.txt"), str)

    def tasks(self, split):
        return [Task(str(n), "word") for n in range(*self.spans[("train", "dev", "test").index(split)])]

    def reset(self, task):
        self.word = str(self.words[int(task.id)])
        logging.getLogger(__name__).debug("The word is %s", self.word)
        return Opening(task, f"Say {self.word}.", "")

    def step(self, action):
        return Outcome("Yes.", 100, ending=Ending.SUCCESS) if action == self.word else Outcome("No.", 0)

    def expert(self, task):
        return [self.word]

class Noting(Hamo):
    async def learn(self, state, stage, steps):
        steps.notes["mine"] = {"tasks": len(stage.tasks)}
        return await super().learn(state, stage, steps)
"""
NOTED = 'steps.notes["weakest"] = [expert.id for expert in weakest]'


def run(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return load(read_source(file))


def place(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("kept")
    return str(file)


def test_a_file_written_from_the_manual_runs_and_exports(lab):
    (lab.folder / "echo.py").write_text(ECHO)
    (lab.folder / "words.txt").write_text("a b c d e f")
    lab.answer("stream=echo.py", "method=echo.py:Noting", compute=OnLocation(lambda *_: "e"))
    results = hamo.load(lab.results)
    assert set(results.scores.score) == {50}
    noted = results.summary["trials"][0]["stages"]["2"]
    assert noted["mine"] == {"tasks": 2} and {"anchors", "training"} < noted.keys()
    folder = Path(lab.command("export").partition("Exported: ")[2].strip())
    assert len(hamo.Agent(folder, trust_code=True).memory.cards) == 4


@pytest.mark.parametrize(
    ("variable", "file"),
    [("HF_HOME", "models/hub/tokenizer.json"), ("XDG_CACHE_HOME", "models/x"), ("HOME", "models/.netrc")],
)
def test_a_librarys_cache_and_configuration_may_be_anywhere(tmp_path, monkeypatch, variable, file):
    monkeypatch.setenv(variable, str(tmp_path / "models"))
    assert run(tmp_path / "own/own.py", f"text = open({place(tmp_path / file)!r}).read()").text == "kept"


def test_files_beside_a_plug_in_are_keyed_even_inside_a_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for file in (".cache/own/words.txt", ".cache/../words.txt"):
        with pytest.raises(PluginError, match="would go unnoticed"):
            run(tmp_path / ".cache/own/own.py", f"open({place(tmp_path / file)!r}).read()")


def test_a_package_may_read_what_it_likes_while_it_is_imported(tmp_path, monkeypatch):
    place(tmp_path / "project/project.egg-info/PKG-INFO")
    place(package := tmp_path / "site-packages/curious.py")
    package.write_text(f"text = open({place(tmp_path / 'curious.toml')!r}).read()")
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.syspath_prepend(tmp_path / "project")
    code = "import curious, importlib.metadata as m; listed = [d.read_text('PKG-INFO') for d in m.distributions()]"
    assert "kept" in run(tmp_path / "own.py", code).listed and sys.modules.pop("curious").text == "kept"


def test_scratch_files_may_be_renamed_or_written_by_another_program(tmp_path):
    code = f"""if True:
        import os, pathlib, subprocess, tempfile
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run("echo made > out.txt", shell=True, cwd=folder)
            made = pathlib.Path(folder, "out.txt").read_text()
        (draft := pathlib.Path({str(tmp_path)!r}, "draft")).write_text("moved")
        moved = draft.replace(draft.with_name("whole")).read_text()
    """
    module = run(tmp_path / "own.py", code)
    assert (module.made, module.moved) == ("made\n", "moved")
    code = f"import tempfile; tempfile.TemporaryFile(dir={str(tmp_path)!r}).close(); open({place(tmp_path / 'x')!r})"
    with pytest.raises(PluginError, match="would go unnoticed"):
        run(tmp_path / "own.py", code)


@pytest.mark.parametrize("name", ["anchors", "training", "decisions", "similarity", "harness", "replies"])
def test_a_note_that_the_report_would_misread_is_refused(lab, name):
    edit(
        lab.weakest,
        NOTED,
        "",
        "        return HamoState(",
        f"        steps.notes[{name!r}] = ['a']\n        return HamoState(",
    )
    [trial] = lab.run("method=weakest.py", "parts=1").trials
    assert trial.failure.message.startswith(line_of(lab.weakest, "def learn")) and repr(name) in trial.failure.message


def test_a_note_that_is_not_json_never_reaches_a_trials_file(lab):
    edit(lab.weakest, NOTED, "", "        experts = await", "        steps.notes['it'] = self\n        experts = await")
    lab.trial("method=base", "parts=1")  # so that a run's first reading of the store stops inside `learn`
    lab.answer("method=weakest.py", "parts=1")
    with pytest.raises(hamo.IncompleteStudy, match=r"steps\.notes must be JSON"):
        hamo.load(lab.results)
