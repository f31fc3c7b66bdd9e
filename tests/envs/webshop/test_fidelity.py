"""Comparisons with what the official code did on the same catalogue."""

import json
import re
from dataclasses import replace

import pytest
from nltk.stem.porter import PorterStemmer

from hamo.core.records import Ending, Task
from hamo.envs.webshop import indexing
from hamo.envs.webshop.catalogue import Catalogue
from hamo.envs.webshop.goals import split_budget
from hamo.envs.webshop.pages import Page
from hamo.envs.webshop.porter import stem
from hamo.envs.webshop.reward import COLOURS, fit
from hamo.envs.webshop.words import terms


def recorded_task(shop, episode):
    task = shop.goals[episode["goal_index"]].task
    budget = episode["goal"]["price_upper"]
    return Task(f"{task.id}@{budget if budget < 1000 else 'unlimited'}", task.kind)


@pytest.mark.parametrize("name", ["transcripts.jsonl", "random_walks.jsonl"])
def test_every_recorded_page_is_reproduced(shop, simulator, cases, name):
    for episode in cases(name):
        opening = simulator.reset(recorded_task(shop, episode))
        outcomes = [simulator.step(action) for action in episode["actions"]]
        pages = [opening.observation, *(outcome.observation for outcome in outcomes if not outcome.ending)]
        assert pages == episode["observations"]
        assert bool(outcomes[-1].ending) == episode.get("done", True)


def test_recorded_purchases_earn_their_reward(shop, simulator, cases):
    """A price drawn from a range can fall on the other side of the budget, so those purchases are left out."""
    compared = 0
    for episode in cases("transcripts.jsonl") + cases("random_walks.jsonl"):
        simulator.reset(recorded_task(shop, episode))
        last = [simulator.step(action) for action in episode["actions"]][-1]
        if last.ending:
            [*_, asin] = re.findall(r"\[(B0\w{8})\]", " ".join(episode["actions"]).upper())
            budget = episode["goal"]["price_upper"]
            goal = replace(shop.goals[episode["goal_index"]], budget=budget)
            price = shop.price(goal, shop.catalogue[shop.catalogue.numbers([asin])[0]])
            if (price <= budget) == (episode["price"] <= budget):
                assert last.score == pytest.approx(100 * episode["reward"])
                assert last.ending is (Ending.SUCCESS if episode["reward"] == 1 else Ending.FAILURE)
                compared += 1
    assert compared > 180


def test_a_recorded_budget_keeps_its_target_affordable(shop, simulator):
    goal = shop.goals[6148]
    assert shop.catalogue[goal.product].prices[0] < 16 < shop.price(goal, shop.catalogue[goal.product])
    for budget, score in [(16, 100), (15, 80)]:
        simulator.reset(replace(goal.task, id=f"{goal.task.id}@{budget}"))
        outcomes = [simulator.step(action) for action in simulator.expert(goal.task)]
        assert outcomes[-1].score == pytest.approx(score)


def test_the_same_things_can_be_clicked(shop, cases):
    for episode in cases("random_walks.jsonl"):
        page = Page()
        for action, clickables in zip(episode["actions"], episode["clickables"], strict=False):
            assert set(page.links()) == set(clickables) - {"search"}
            page = page.after(action, shop.catalogue) or page


@pytest.mark.parametrize("batch", [10_000, 137])
def test_rankings_and_scores_are_lucenes(copied, cases, monkeypatch, batch):
    monkeypatch.setattr("hamo.envs.webshop.catalogue.BATCH", batch)
    monkeypatch.setattr("hamo.envs.webshop.index.BLOCK", 256 if batch > 1000 else 4)
    monkeypatch.setattr(indexing, "REMEMBERED_WORDS", 50 * batch)
    catalogue = Catalogue(copied / "items_shuffle_1000.json", copied / "items_ins_v2_1000.json")
    for case in cases("search_cases.jsonl"):
        found = catalogue.index.search(case["query"])
        assert [catalogue.asins[number].decode() for number in found] == case["asins"]
        assert list(found.values()) == pytest.approx(case["scores"], abs=1e-3)


def test_every_reward_case(small, shop, cases):
    goals = {(g.asin, g.wish): g for g in shop.goals + replace(small, goals="human").environment().shop().goals}
    for case in cases("reward_cases.jsonl"):
        wanted = case["goal"]
        goal = replace(goals[wanted["asin"], split_budget(wanted["instruction_text"])[0]], budget=wanted["price_upper"])
        product = shop.catalogue[shop.catalogue.numbers([case["asin"]])[0]]
        kinship = shop.kinship(goal, product)
        assert kinship == case["parts"]["r_type"]
        assert fit(goal, product, case["options"].values(), case["price"]) * kinship == case["reward"]


def test_the_colours_are_the_official_ones_in_order(third_party):
    assert list(COLOURS) == json.loads((third_party / "webshop" / "colors.json").read_text())


def test_stems_are_those_of_nltk_with_martins_changes(third_party):
    files = [third_party / "webshop" / name for name in ("items_shuffle_1000.json", "human_goals.json")]
    words = {word for file in files for word in re.findall(r"[a-z]+", file.read_text().lower())}
    reference = PorterStemmer(PorterStemmer.MARTIN_EXTENSIONS)
    assert len(words) > 15_000
    assert {word: stem(word) for word in words} == {word: reference.stem(word) for word in words}


def test_words_break_as_in_unicode():
    assert terms("the men's t-shirts, size 9.5 ★ 1,000 a:b") == [
        "men",
        "t",
        "shirt",
        "size",
        "9.5",
        "★",
        "1,000",
        "a:b",
    ]
    assert terms("_" * 5000) == []


@pytest.mark.parametrize(
    "action",
    ["", "look", "search[]", "Search[shoes]", "click[search]", "click[buy now]", "search[a [b]]", "[" * 10**6],
    ids=lambda action: action[:20],
)
def test_an_invalid_action_repeats_the_page(simulator, action):
    opening = simulator.reset(simulator.tasks("fashion", "test")[0])
    outcome = simulator.step(action)
    assert (outcome.observation, outcome.valid, outcome.score, outcome.ending) == (opening.observation, False, 0, None)


@pytest.mark.parametrize(("detour", "kept"), [(["Features", "< Prev"], True), (["< Prev", "B07HP6LVRS"], False)])
def test_options_outlast_a_detail_page_but_not_the_results(shop, simulator, detour, kept):
    simulator.reset(shop.goals[6148].task)
    assert simulator.step("search[mens loafers moccasin]").valid
    outcomes = [simulator.step(f"click[{label}]") for label in ["B07HP6LVRS", "white", "9.5", *detour, "Buy Now"]]
    assert all(outcome.valid for outcome in outcomes)
    assert outcomes[-1].score == (100 if kept else 60)
    assert outcomes[-1].ending is (Ending.SUCCESS if kept else Ending.FAILURE)
