"""GRPO through `hamo run`, with the real engine and Ray Train."""

import json
import os
import signal
from itertools import product
from statistics import fmean

import psutil
import pytest

from tests.command import User, descendants, until
from tests.scripted import hamo

NAMES = "Tom", "Anna", "Mary", "John", "Paul", "Sarah", "David", "James"
THINGS = {"train": ("cup", "pen", "car", "hat", "book", "chair", "boat", "lamp"), "test": ("bag", "ball", "shirt")}
SWEEP = """
model: {model}
method: grpo
stream: [text]
parts: 1
text: {{manifest: manifest.json, rules: Answer with one word.}}
prompts.opening: "{{experience}}{{task}}"
lora: {{rank: 4, alpha: 8, targets: [v_proj, down_proj]}}
grpo: {{updates: 8, tasks: 4, group: 8, learning_rate: 1e-3}}
eval: {{max_tokens: 1, temperature: 1, repeats: 2, ceiling: false}}
"""


def quizzed(folder, model):
    """A user whose sweep asks for a name that the question gives."""
    folder.mkdir(exist_ok=True)
    user, files = User(folder, model), {split: f"{split}.jsonl" for split in THINGS}
    for split, things in THINGS.items():
        rows = (
            {"question": f"{name} has a {thing}. Who has a {thing}?", "answer": name}
            for thing, name in product(things, NAMES)
        )
        (folder / files[split]).write_text("\n".join(map(json.dumps, rows)))
    (folder / "manifest.json").write_text(json.dumps({"tasks": [{"task_name": "owners", "splits": files}]}))
    (folder / "tiny.yaml").write_text(SWEEP.format(model=model))
    return user


def curves(user):
    return [trial["stages"]["1"]["reinforcement"] for trial in user.summary["trials"]]


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_mean_reward_rises_over_updates_on_three_seeds(tmp_path, smollm):
    user = quizzed(tmp_path, smollm.checkpoint.path)
    user.run("seeds=3")
    assert len(curves(user)) == 3
    for curve in curves(user):
        assert fmean(curve["rewards"][-2:]) >= fmean(curve["rewards"][:2]) + 0.2, curve["rewards"]
    before, after = ([float(row["score"]) for row in user.scores if row["stage"] == stage] for stage in "01")
    assert min(after) > max(*before, 50)  # on other things. Always giving one name would score 12.5


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_a_run_killed_between_updates_resumes_to_the_same_adapter(tmp_path, smollm):
    short = "seeds=1", "grpo={updates: 4, tasks: 2, mini_batch: 8}", "eval.repeats=1"
    undisturbed, user = (quizzed(tmp_path / name, smollm.checkpoint.path) for name in ("undisturbed", "killed"))
    undisturbed.run(*short)

    process = user.start(*short)
    until(lambda: len(user.stored("train")) >= 2, process)
    children = descendants(process)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    psutil.wait_procs(children, timeout=60)
    done, trainings = len(user.stored("train")), len(undisturbed.stored("train"))
    assert done < trainings - 1  # the last one only keeps the adapter
    hamo("store", "verify", "--out", user.out)

    user.run(*short)
    assert user.summary["steps"]["train"] == {"computed": trainings - done, "reused": done}
    assert curves(user) == curves(undisturbed)  # with the adapter's digest
