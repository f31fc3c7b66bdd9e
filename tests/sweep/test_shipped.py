"""The paper's studies: what they hold, what stops them, and that they run."""

import csv
import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import pytest

from hamo.core.errors import InputError
from hamo.steps.settings import Settings
from hamo.sweep.file import shipped
from hamo.sweep.schema import SPECS
from hamo.sweep.study import expand_study
from tests.scripted import load_study

DOMAINS = ("scienceworld", "alfworld", "webshop")
COMPARED = ["base", "harness_only", "agent_tuning", "eto", "hamo", "joint"]
BUDGET = ["budget", "budget_no_replay", "budget_all_anchors", "budget_model_only"]
ARMS = {
    "cross_domain": COMPARED,
    "components": ["base", "harness_only", "model_only", "hamo", "anchors_only"],
    "seeds": ["base", "harness_only", "model_only", "agent_tuning", "eto", "hamo"],
    "within_domain": [*COMPARED, *(f"{method} model=Qwen/Qwen3-14B" for method in COMPARED)],
    "methods": ["base", "model_only", "grpo", "hcl", "evoharness", "memoharness", "hamo"],
    "orders": ["hamo", *(f"hamo order={','.join(order)}" for order in list(permutations(DOMAINS))[1:])],
    "ablations": [
        "hamo",
        *(f"hamo replay.ratio={ratio}" for ratio in (0, 0.5, 2)),
        *("hamo anchors.select=random", "hamo anchors.select=all", "hamo conditioning=self", "hamo conditioning=none"),
        *("hamo eval.temperature=0", "hamo eval.temperature=1", "replay_only", "anchors_only", *BUDGET),
    ],
    "scale": [f"{m} model=Qwen/Qwen3-{size}" for size in ("1.7B", "4B") for m in ("base", "hamo")] + ["base", "hamo"],
}
CROSS_DOMAIN = [name for name in ARMS if name != "within_domain"]
SAMPLES = ("alfworld.splits=disjoint", "webshop.catalogue=small", "webshop.splits=disjoint")


def test_every_shipped_sweep_is_listed_here():
    others = {"domains", "quick", "smoke", "task_types", "evoharness_parts", "hcl_budget", "memoharness_parts"}
    assert set(shipped()) == {*ARMS, *others, "cards_or_replay", "cards_or_weights", "revisits"}


@pytest.mark.parametrize("name", ARMS)
def test_a_study_has_its_arms_and_the_papers_protocol(name):
    study = expand_study(name)
    assert [arm.name for arm in study.arms] == ARMS[name]
    assert (study.reference, len(study.seeds)) == ("hamo", 10 if name == "seeds" else 3)
    for settings in (arm.settings for arm in study.arms):
        assert settings.model.startswith("Qwen/Qwen3-")
        assert (settings.cards.model or settings.model) == "Qwen/Qwen3-8B"
        assert (settings.lora.rank, settings.lora.alpha, settings.train.epochs) == (16, 32, 3)
        assert (settings.train.learning_rate, settings.eval.max_turns, settings.data) == (2e-4, 50, Settings().data)
        assert (settings.scienceworld.splits, settings.scienceworld.trajectories) == ("eto", ())
        assert (settings.stream, settings.parts) == ((DOMAINS, 1) if name in CROSS_DOMAIN else (DOMAINS[:1], 4))
        if name in CROSS_DOMAIN:
            shop = settings.webshop
            assert (settings.alfworld.splits, settings.alfworld.test) == ("published", "both")
            assert (shop.catalogue, shop.splits, shop.oracle) == ("full", "eto", False)
            assert shop.trajectories == ("eto_webshop_sft.json",)


def test_the_ablations_cross_cards_with_replay_and_give_budget_arms_equal_updates():
    arms = {arm.name: arm.settings for arm in expand_study("ablations").arms}
    full, no_replay = arms["hamo"], arms["hamo replay.ratio=0"]

    def without_cards(settings):
        return replace(settings, conditioning="none", eval=replace(settings.eval, cards="none"))

    assert no_replay == replace(full, replay=replace(full.replay, ratio=0))
    assert (arms["replay_only"], arms["anchors_only"]) == (without_cards(full), without_cards(no_replay))
    assert {name: s.train.steps for name, s in arms.items() if s.train.steps} == dict.fromkeys(BUDGET, 200)


@pytest.mark.parametrize("name", ARMS)
def test_without_data_a_study_stops_and_says_how_to_get_it(name, tmp_path, monkeypatch):
    for variable in ("HAMO_DATA", "ALFWORLD_DATA", "WEBSHOP_DATA"):
        monkeypatch.setenv(variable, str(tmp_path))
    with pytest.raises(InputError, match=r"eto_sciworld_\w+\.json.*hamo data fetch"):
        load_study(name)


@pytest.mark.parametrize(
    ("overrides", "missing"),
    [
        ((), "ALFWorld|alfworld"),
        (SAMPLES[:1], r"items_shuffle\.json"),
        ((*SAMPLES, "webshop.trajectories=absent.json"), r"absent\.json"),
        ((*SAMPLES, "agent_tuning.chat=absent.jsonl"), r"absent\.jsonl"),
    ],
)
def test_sample_data_never_stands_in_for_a_missing_file(sample_data, overrides, missing):
    with pytest.raises(InputError, match=rf"({missing}).*hamo data fetch"):
        load_study("cross_domain", overrides)


def test_a_split_without_games_is_refused_before_any_work(sample_data, monkeypatch):
    monkeypatch.setattr("hamo.envs.alfworld.settings.check_published", lambda games: None)
    with pytest.raises(InputError, match="no dev games"):
        load_study("cross_domain", [*SAMPLES[1:], "eval.split=dev"])


@pytest.mark.parametrize("name", ["~nobody9/x.json", "x" * 300])
def test_an_impossible_file_name_is_a_missing_file(name):
    for overrides in ([f"scienceworld.trajectories={name}"], ["method=agent_tuning", f"agent_tuning.chat={name}"]):
        with pytest.raises(InputError, match="here is no"):
            load_study("smoke", overrides)


def test_the_page_on_the_paper_names_every_study_and_only_real_settings():
    page = (Path(__file__).parents[2] / "docs" / "paper.md").read_text()
    assert set(re.findall(r"`hamo run (\w+)", page)) == set(ARMS) - {"methods"}
    sections = "|".join({name.partition(".")[0] for name in SPECS if "." in name})
    named = set(re.findall(rf"`((?:{sections})\.\w+)", page))
    assert named and named <= set(SPECS)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("studies")


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("name", ARMS)
def test_a_study_runs_when_scaled_down_by_overrides(name, sample_data, qwen, other_qwen, out):
    model = qwen.checkpoint.path
    overrides = [
        *(f"model={model}", "retrieval.embedder=sentence-transformers/all-MiniLM-L6-v2"),
        *(*SAMPLES, "webshop.trajectories=[]", "webshop.oracle=true"),
        *("scienceworld.tasks=lifespan-longest-lived", "alfworld.tasks=pick_and_place_simple"),
        *("seeds=1", "data.train_per_task=2", "data.eval_per_task=1", "cards.max_tokens=4"),
        *("train.steps=1", "train.batch_size=2", "eto.steps=1", "eto.batch_size=2"),
        *("eval.max_turns=1", "eval.max_tokens=4", "eval.ceiling=false"),
    ]
    overrides += {
        "within_domain": ["parts=2"],
        "ablations": [f"arms.{arm}.train.steps=2" for arm in BUDGET],
        "methods": [
            *("eval.max_turns=2", "roles.max_tokens=16", "grpo={updates: 1, tasks: 1, group: 2}"),
            *("hcl={rewrites: 1, max_tokens: 8}", "memoharness.rounds=2"),
        ],
        "scale": [f"vary.model=[{model}, {other_qwen}]"],
    }.get(name, [])
    command = [sys.executable, "-c", "from hamo.cli import main; main()", "run", name, *overrides, "--out", str(out)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"RAY_ADDRESS": "local"})
    assert done.returncode == 0, done.stdout + done.stderr

    arms = expand_study(name, overrides).arms
    assert len(arms) == {"within_domain": 6, "scale": 4}.get(name, len(ARMS[name]))
    with (out / name / "scores.csv").open() as file:
        rows = [(row["arm"], int(row["stage"]), row["domain"]) for row in csv.DictReader(file)]
    assert rows == [
        (arm.name, stage, domain)
        for arm in arms
        for stage in range(len(arm.settings.order) + 1)
        for domain in arm.settings.stream
    ]
    assert sum(json.loads((out / name / "summary.json").read_text())["steps"]["train"].values()) >= 3
