"""The oracle, and users' recordings."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from hamo.core.errors import InputError, UnknownTask
from hamo.core.records import Ending, RecordedTurn, Recording
from hamo.envs.recordings import read_recordings
from hamo.envs.webshop.goals import wording
from hamo.envs.webshop.pages import Page
from hamo.rollout.parsing import parse_action, verbs_of

SHOPPER = """
import sys
from hamo.envs.webshop.settings import WebShopSettings
assert not {"numpy", "spacy"} & set(sys.modules)
simulator = WebShopSettings(catalogue="small").environment().start()
task = simulator.tasks("beauty", "test")[0]
simulator.reset(task)
assert [simulator.step(action) for action in simulator.expert(task)][-1].ending
assert "spacy" in sys.modules and "torch" not in sys.modules
import importlib.util
assert importlib.util.find_spec("torch")
"""


def played(simulator, task, actions=None):
    simulator.reset(task)
    return [simulator.step(action) for action in actions or simulator.expert(task)]


def opened(goal, labels=(), actions=()):
    return Recording(labels, Page().text(goal.text), tuple(map(RecordedTurn, actions)))


@pytest.mark.parametrize("source", ["synthetic", "human"])
def test_the_oracle_mostly_wins_with_the_instructions_words(small, source):
    environment = replace(small, goals=source).environment()
    simulator, shop = environment.start(), environment.shop()
    goals = shop.splits.goals["test"] if source == "synthetic" else shop.goals
    verbs, won = verbs_of(small.actions), 0
    for goal in goals:
        actions = simulator.expert(goal.task)
        outcomes = played(simulator, goal.task, actions)
        assert all(word in goal.wish.lower() for word in actions[0].removeprefix("search[")[:-1].split())
        assert [parse_action(action, verbs).split() for action in actions] == [action.split() for action in actions]
        assert all(outcome.valid for outcome in outcomes)
        assert [bool(outcome.ending) for outcome in outcomes] == [False] * (len(actions) - 1) + [True]
        won += outcomes[-1].ending is Ending.SUCCESS
    assert won >= 0.9 * len(goals)


def test_the_oracle_turns_pages_to_reach_a_low_ranked_target(small, copied):
    goal = '[{"instruction": "shirt", "instruction_attributes": ["machine wash"], "instruction_options": ["fish"]}]'
    file = copied / "items_human_ins.json"
    file.write_text(file.read_text().replace("{", f'{{"B00O30JLDK": {goal},', 1))
    environment = replace(small, goals="human").environment()
    [task] = [goal.task for goal in environment.shop().goals if goal.wish == "shirt"]
    simulator = environment.start()
    assert simulator.expert(task)[:2] == ["search[shirt]", "click[Next >]"]
    assert played(simulator, task)[-1].score == 100


def test_threads_play_as_one_simulator_does(small, shop, simulator):
    tasks = [goal.task for goal in shop.splits.goals["train"][::60]]
    with ThreadPoolExecutor(32) as threads:
        together = list(threads.map(lambda task: played(small.environment().start(), task), tasks))
    assert together == [played(simulator, task) for task in tasks]


def test_a_worker_tags_without_loading_torch():
    assert subprocess.run([sys.executable, "-c", SHOPPER], check=False).returncode == 0


def test_learning_needs_trajectories_or_the_oracle(small):
    with pytest.raises(InputError, match=r"webshop\.trajectories.*webshop\.oracle=true"):
        small.check_experts()
    replace(small, oracle=True).check_experts()
    replace(small, trajectories=("experts.json",)).check_experts()


def test_agenttraj_replays_with_its_own_budgets(third_party, shop, simulator):
    recordings = read_recordings(third_party / "trajectories" / "agenttraj_webshop.json").records.values()
    tested = {goal.asin for goal in shop.splits.goals["test"]}
    matches = [simulator.identify(recording) for recording in recordings]
    for recording, match in zip(recordings, matches, strict=True):
        goal = shop.goals[int(dict(recording.labels)["item_id"].removeprefix("webshop_"))]
        assert match.task.id.startswith(f"{goal.task.id}@")
        assert (match.held_out == "test") == (goal.asin in tested)
        assert simulator.agrees(recording.opening, simulator.reset(match.task).observation)
        outcomes = [simulator.step(simulator.translate(turn.action)) for turn in recording.turns]
        for turn, outcome in zip(recording.turns[:-1], outcomes, strict=False):
            assert simulator.agrees(turn.observation, outcome.observation)
        assert not simulator.agrees(recording.opening, outcomes[0].observation)
        assert outcomes[-1].ending is Ending.SUCCESS
    assert len(matches) == 40
    assert {match.held_out for match in matches} >= {"test", None}


@pytest.mark.parametrize("name", ["eto_webshop_sft.json", "agentinstruct_webshop.json"])
def test_another_catalogues_recordings_are_not_taken_by_their_ids(third_party, simulator, name):
    for recording in read_recordings(third_party / "trajectories" / name).records.values():
        with pytest.raises(UnknownTask, match=r"no goal reads.*webshop\.catalogue"):
            simulator.identify(recording)


@pytest.mark.parametrize(
    "layout",
    [
        "{}",
        "Instruction: {}",
        "WebShop\nInstruction: \n{} \n[Search]",
        "WebShop [SEP] Instruction: [SEP] {} [SEP] Search",
    ],
)
@pytest.mark.parametrize(("clause", "budget"), [(", and price lower than 990.00 dollars", "990"), ("", "unlimited")])
def test_the_text_outranks_a_wrong_id(shop, simulator, layout, clause, budget):
    goal = shop.goals[6148]
    match = simulator.identify(Recording((("id", "7"),), layout.format(goal.wish.upper() + clause), ()))
    assert match.task.id == f"{goal.task.id}@{budget}"
    assert simulator.reset(match.task).goal == goal.wish + clause


def test_goals_with_one_text_are_never_guessed_between(shop, simulator):
    one, other = next(g for g in shop.by_wording.values() if len(g) == 2 and g[0].wish == g[1].wish)
    assert wording(one.wish) == wording(other.wish) and one.asin != other.asin
    with pytest.raises(UnknownTask, match="2 goals read"):
        simulator.identify(opened(one))
    for goal in (one, other):
        by_id = opened(goal, labels=(("item_id", f"webshop_{shop.goals.index(goal)}"),))
        by_product = opened(goal, actions=[f"click[{goal.asin}]"])
        assert simulator.identify(by_id).task.id.startswith(goal.task.id)
        assert simulator.identify(by_product).task.id.startswith(goal.task.id)


def test_shorter_pages_list_the_same_results_and_the_oracle_turns_them(small, simulator):
    short, tasks = replace(small, per_page=3).environment().start(), simulator.tasks("beauty", "test")

    def listed(world, *actions):
        return re.findall(r"\bB[0-9A-Z]{9}\b", played(world, tasks[0], actions)[-1].observation)

    search = "search[hair]"
    assert len(ten := listed(simulator, search)) == 10
    assert listed(short, search) == listed(short, search, "click[Back to Search]", search) == ten[:3]
    assert listed(short, search, "click[Next >]", f"click[{ten[4]}]", "click[< Prev]") == ten[3:6]
    assert not played(short, tasks[0], [search, f"click[{ten[3]}]"])[-1].valid
    for task in tasks:
        outcomes = played(short, task)
        assert all(each.valid for each in outcomes) and outcomes[-1].score == played(simulator, task)[-1].score
