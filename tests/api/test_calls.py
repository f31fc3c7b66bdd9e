"""The API on scripted studies. tests/end_to_end/test_api.py runs a real one."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hamo
from hamo.api import child
from hamo.api.arguments import as_arguments
from hamo.api.documents import as_file
from hamo.sweep.study import expand_study

NAMES = ["NA", "007", "=x", "'=x", "1e3"]


def test_importing_is_light_and_type_checkers_see_every_name():
    heavy = "{'pandas', 'pyarrow', 'ray', 'torch', 'transformers'}"
    subprocess.run(
        [sys.executable, "-c", f"import hamo, sys; hamo.run; assert not {heavy} & {{*sys.modules}}"], check=True
    )
    stub = ast.parse(Path(hamo.__file__).with_suffix(".pyi").read_text()).body
    homes = {alias.name: node.module for node in stub[:-1] for alias in node.names}
    assert homes == {name: getattr(hamo, name).__module__ for name in hamo.__all__}
    assert set(ast.literal_eval(stub[-1].value)) == set(homes)


def test_frames_are_the_files_with_names_as_text_and_an_unfinished_extension_is_noticed(lab):
    arms = {name: {"method": "base", "eval.max_turns": 1 + number} for number, name in enumerate(NAMES)}
    lab.command("run", "method=model_only", "seeds=2", f"arms={json.dumps(arms)}")
    results = hamo.load({"name": "lab"}, out=lab.out)
    assert results.complete and results.summary == lab.summary
    for name in ("scores", "contrasts", "metrics"):
        frame, file = getattr(results, name), pd.read_csv(lab.results / f"{name}.csv")
        assert list(frame) == list(file) and set(NAMES) <= set(frame.arm)
        numbers = frame.select_dtypes("number")
        pd.testing.assert_frame_equal(numbers, file[list(numbers)], check_dtype=False)
    stored = pd.read_parquet(lab.results / "episodes.parquet", columns=(columns := ["score", "eval.score", "arm"]))
    pd.testing.assert_frame_equal(results.episodes(columns), stored)
    with pytest.raises(hamo.InputError, match="Did you mean score"):
        results.episodes(["scor"])

    record = json.loads((lab.results / "study.json").read_text())  # as a run with a third seed leaves it if killed
    (lab.results / "study.json").write_text(json.dumps(record | {"seeds": [0, 1, 2]}))
    with pytest.raises(hamo.IncompleteStudy, match="6 of its 18 trials"):
        hamo.load(lab.results)
    assert not hamo.load(lab.results, partial=True).complete


def test_a_dict_is_the_same_study_as_its_file():
    text = "{task}: 'yes' # \N{SNOWMAN}\n{experience}"
    arms = {name: {"replay.ratio": number + 2} for number, name in enumerate(NAMES)}
    overrides = as_arguments({"seeds": np.arange(2, 4), "train.learning_rate": 1e-5, "data.eval_per_task": None})
    with as_file({"name": "007", "prompts": {"opening": text}, "arms": arms}, overrides) as file:
        study = expand_study(file, overrides)
    assert (study.name, study.seeds, [arm.name for arm in study.arms]) == ("007", (2, 3), ["hamo", *NAMES])
    assert (study.arms[0].settings.prompts.opening, study.arms[0].settings.train.learning_rate) == (text, 1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hamo.run(None), "sweep must be text or a path"),
        (lambda: hamo.run("smoke", 3), "overrides must be a dict"),
        (lambda: hamo.run("smoke", {"seeds": {1, 2}}), "seeds: {1, 2} is not text"),
        (lambda: hamo.load({"seeds": 1}), "a dict needs one"),
        (lambda: hamo.load("smoke", out="nowhere"), "There is no study"),
        (lambda: hamo.export("smoke", seed="0"), "whole numbers"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(hamo.InputError) as caught:
        call()
    assert message in str(caught.value)


def test_only_the_storages_errors_are_laid_to_it(monkeypatch):
    def fail(*_):
        raise PermissionError(13, "Permission denied", "java")

    monkeypatch.setattr("hamo.sweep.plan.make_plan", fail)
    answer = child._answer("plan", {"sweep": "smoke", "overrides": [], "out": "runs"})
    assert answer == {"error": "HamoError", "message": "java: Permission denied."}
