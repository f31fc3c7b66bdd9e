import asyncio
import json
from dataclasses import replace

import pytest

from hamo.core.errors import InputError, UnknownTask
from hamo.core.keys import fingerprint
from hamo.core.records import Match, RecordedTurn, Recording, Task
from hamo.envs.recordings import read_recordings
from hamo.envs.scienceworld import KINDS, ScienceWorldSettings
from hamo.envs.scienceworld_lists import current_name, eto_lists
from hamo.envs.scienceworld_recognition import ETO_ORDER
from hamo.rollout.reenactment import reenact
from hamo.rollout.world import World


def task(kind, variation):
    return Task(f"scienceworld/{kind}/{variation}", kind)


def recorded(simulator, played, **labels):
    actions = simulator.expert(played)
    goal = simulator.reset(played).goal
    turns = tuple(RecordedTurn(action, "", simulator.step(action).observation) for action in actions)
    return Recording(tuple(labels.items()), goal, turns)


@pytest.fixture(scope="module")
def plant(simulator):
    return recorded(simulator, task("find-plant", 5))


@pytest.mark.parametrize(
    "labels",
    [
        {"id": "14_5"},
        {"item_id": "sciworld_3241"},
        {"task": "task-3-find-plant", "variation": "5"},
        {"id": "scienceworld/find-plant/5"},
        {"id": "0_5"},
        {"id": "sciworld_0"},
        {},
    ],
)
def test_an_id_holds_only_if_the_text_confirms_it(simulator, plant, labels):
    assert simulator.identify(replace(plant, labels=tuple(labels.items()))) == Match(task("find-plant", 5), None)


def test_variations_are_never_guessed_between(simulator, plant):
    with pytest.raises(UnknownTask, match="fits 10 variations"):
        simulator.identify(replace(plant, turns=(RecordedTurn("wait1", "", "You decide to wait for 1 iterations."),)))
    with pytest.raises(UnknownTask, match="fit no variation"):
        simulator.identify(replace(plant, turns=(RecordedTurn("wait1", "", "A dragon appears."),)))
    with pytest.raises(UnknownTask, match="no variation has its task text"):
        simulator.identify(replace(plant, labels=(("id", "14_5"),), opening="Your task is to bake a cake."))


def test_an_id_survives_a_slightly_reworded_task(simulator, plant):
    reworded = replace(plant, labels=(("id", "14_5"),), opening=plant.opening.replace("a(n)", "a"))
    assert simulator.identify(reworded).task == task("find-plant", 5)


@pytest.mark.parametrize(("variation", "split"), [(150, "dev"), (299, "test")])
def test_held_out_variations_are_named(simulator, variation, split):
    recording = recorded(simulator, task("find-plant", variation), id=f"14_{variation}")
    assert simulator.identify(recording).held_out == split


def test_older_wording_and_another_order_agree_but_other_facts_do_not(simulator):
    assert simulator.translate("go to Green House ") == "go to GreenHouse"
    assert simulator.agrees("\ta bath tub\n\ta sink at 5 degrees", "\ta sink at 5 degrees celsius\n\ta bathtub")
    assert not simulator.agrees("It is -5 degrees", "It is 5 degrees")


def test_identifying_leaves_no_trace_in_the_replay(simulator, scienceworld, plant):
    world = World(scienceworld)

    async def run():
        match = await world.identify(replace(plant, labels=(("id", "14_5"),)))
        return await reenact(world, "scienceworld", match.task, plant)

    played = asyncio.run(run())
    world.close()
    assert (played.score, played.differing, played.compared) == (100, (), len(played.trajectory.exchanges))


def test_easy_can_be_combined_with_open_containers():
    simulator = ScienceWorldSettings(simplifications=("easy", "openContainers")).environment().start()
    simulator.reset(task("find-plant", 5))
    assert simulator.step("teleport to kitchen").valid
    assert "The fridge door is open" in simulator.step("look around").observation
    simulator.close()


def test_etos_lists(third_party, monkeypatch):
    monkeypatch.setenv("HAMO_DATA", str(third_party))
    settings = ScienceWorldSettings(splits="eto")
    settings.check()
    simulator = settings.environment().start()
    train, dev, test = ({t for kind in KINDS for t in simulator.tasks(kind, s)} for s in ("train", "dev", "test"))
    listed = recorded(simulator, task("find-animal", 193), id="11_193")
    assert simulator.identify(listed).held_out == "dev"
    simulator.close()
    assert (len(train), len(dev), len(test), len(train | dev | test)) == (1483 - 54, 194, 211, 1483 - 54 + 194 + 211)
    assert "54 more were removed from training" in settings.remarks()[0]
    assert fingerprint(settings.environment()) != fingerprint(ScienceWorldSettings().environment())
    with pytest.raises(InputError, match="has none of"):
        replace(settings, tasks=("mendelian-genetics-known-plant",)).check()
    numbers = json.loads((third_party / "splits" / "eto_sciworld_taskname2id.json").read_text())
    assert {current_name(name): n for name, n in numbers.items()}.items() <= {
        k: n for n, k in enumerate(ETO_ORDER)
    }.items()
    assert sorted(ETO_ORDER) == sorted(KINDS)


@pytest.mark.parametrize("content", [None, "[", "[1]", '[["task-1-fly", 0]]', "[]"])
def test_a_missing_or_damaged_list_says_how_to_fetch_it(tmp_path, monkeypatch, content):
    monkeypatch.setenv("HAMO_DATA", str(tmp_path))
    if content:
        (tmp_path / "splits").mkdir()
        (tmp_path / "splits" / "eto_sciworld_train_indices.json").write_text(content)
    with pytest.raises(InputError, match=r"eto_sciworld_train_indices.json.*hamo data fetch scienceworld"):
        eto_lists()


@pytest.mark.slow
def test_published_recordings_are_found_without_their_ids(simulator, third_party):
    for name in ("agenttraj_sciworld.json", "eto_sciworld_sft.json"):
        for recording in read_recordings(third_party / "trajectories" / name).records.values():
            assert simulator.identify(replace(recording, labels=())) == simulator.identify(recording)
