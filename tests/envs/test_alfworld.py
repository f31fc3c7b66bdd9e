"""Playing ALFWorld's real games, in both editions."""

import json
import random
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.alfworld import memory, stock_environment, stock_loader
from hamo.core.errors import InfrastructureError, SimulatorCrash, UnknownTask
from hamo.core.records import Ending, Outcome, RecordedTurn, Recording, Task
from hamo.envs.alfworld.games import FOLDERS, GAME_FILE, KINDS, ROOT, find_games
from hamo.envs.alfworld.recognition import alike, labelled
from hamo.envs.alfworld.settings import AlfworldSettings
from hamo.envs.alfworld.wording import plain, translate
from hamo.envs.process import Limits
from hamo.envs.recordings import read_recordings

TRIAL = "trial_T20190908_122807_136741"
PAPER = Task(f"alfworld/train/pick_and_place_simple-ToiletPaper-None-ToiletPaperHanger-406/{TRIAL}", KINDS[0])
FETCH_PAPER = ("go to toilet 1", "take toiletpaper 1 from toilet 1", "go to toiletpaperhanger 1")
PLACE_PAPER = {
    "put": "put toiletpaper 1 in/on toiletpaperhanger 1",
    "move": "move toiletpaper 1 to toiletpaperhanger 1",
}
LABELLED_FILES = {"eto_alfworld_sft.json": 3, "sharegpt_alfworld_put.json": 98, "messages_alfworld_move.jsonl": 24}


@pytest.fixture(scope="module")
def describe(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))

        def environment(folder, **settings):
            patch.setenv("ALFWORLD_DATA", str(folder))
            return AlfworldSettings(**settings).environment()

        yield environment


@pytest.fixture(scope="module", params=["put", "move"])
def verb(request):
    return request.param


@pytest.fixture(scope="module")
def environment(describe, alfworld_editions, verb):
    return describe(alfworld_editions[verb])


@pytest.fixture(scope="module")
def simulator(environment):
    with closing(environment.start()) as simulator:
        yield simulator


@pytest.fixture
def variants(describe, alfworld_editions, tmp_path):
    """An environment of the toilet paper game and copies of it, each with one text replaced."""

    def build(**changes):
        source = alfworld_editions["move"] / ROOT / PAPER.id.partition("/")[2]
        for trial, (old, new) in {TRIAL: ("", ""), **changes}.items():
            path = shutil.copytree(source, tmp_path / ROOT / "train" / source.parent.name / trial) / GAME_FILE
            assert old in path.read_text()
            path.write_text(path.read_text().replace(old, new))
        return describe(tmp_path)

    return build


def recordings(third_party, name):
    contents = read_recordings(third_party / "trajectories" / name)
    assert not contents.bad
    return list(contents.records.values())


def play(simulator, task, actions):
    simulator.reset(task)
    return [simulator.step(action) for action in actions]


def every_task(environment):
    return [game.task for game in find_games(Path(environment.folder)).by_name.values()]


def compare_with_stock(simulator, environment, task, wander):
    """Random commands, a few of them invalid, then the expert's; and the expert's alone, which end in a win."""
    rng, expert = random.Random(task.id), simulator.expert(task)
    stock = stock_environment(stock_loader(environment.folder, "valid_seen"), environment.folder, task)
    for actions in ([None] * wander + expert, expert):
        [text], infos = stock.reset()
        opening = simulator.reset(task)
        assert (
            text == f"-= Welcome to TextWorld, ALFRED! =-\n\n{opening.observation}\n\nYour task is to: {opening.goal}"
        )
        for action in actions:
            if action is None:
                commands = [*infos["admissible_commands"][0], "", "fly", *PLACE_PAPER.values()]
                word = rng.choice(sorted({command.partition(" ")[0] for command in commands}))
                action = rng.choice([command for command in commands if command.partition(" ")[0] == word])
            valid = action in infos["admissible_commands"][0]
            [text], [score], [done], infos = stock.step([action])
            assert simulator.step(action) == Outcome(text, 100 * score, valid, Ending.SUCCESS if done else None)
            if done:
                break
    assert done


def test_play_equals_the_stock_environment(simulator, environment):
    compare_with_stock(simulator, environment, PAPER, wander=20)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_play_equals_the_stock_environment_in_every_task_type(simulator, environment, verb, kind):
    task = simulator.tasks(kind, "test")[0 if verb == "put" else -1]
    compare_with_stock(simulator, environment, task, wander=40)


def test_the_games_are_those_of_the_stock_loader(environment):
    stock = [Path(file).parent for split in FOLDERS for file in stock_loader(environment.folder, split).game_files]
    root = Path(environment.folder, ROOT)
    assert {f"alfworld/{folder.relative_to(root)}" for folder in stock} == {task.id for task in every_task(environment)}
    for folder in stock:
        data = json.loads((folder / "traj_data.json").read_text())
        aim = data["pddl_params"]
        kind, thing, _, target, _ = folder.parent.name.split("-")
        assert (kind, thing) == (data["task_type"], aim["object_target"])
        assert target == aim["toggle_target" if kind == "look_at_obj_in_light" else "parent_target"]


def test_pitfall_1_the_other_editions_verb_fails_until_it_is_translated(simulator, verb):
    foreign = PLACE_PAPER["move" if verb == "put" else "put"]
    assert play(simulator, PAPER, [*FETCH_PAPER, foreign])[-1] == Outcome("Nothing happens.", 0, valid=False)
    outcome = simulator.step(simulator.translate(foreign))
    assert (outcome.score, outcome.ending) == (100, Ending.SUCCESS)


def test_letter_case_costs_no_turn(simulator):
    assert play(simulator, PAPER, [" Go to Toilet 1 "]) == play(simulator, PAPER, ["go to toilet 1"])


@pytest.mark.parametrize("action", ["put mug 1 in/on desk 2", "put mug 1 in desk 2", "put mug 1 on desk 2"])
def test_every_form_of_put_is_translated(action):
    assert translate(action, "move") == "move mug 1 to desk 2"
    assert translate(action, "put") == translate("move mug 1 to desk 2", "put") == "put mug 1 in/on desk 2"
    assert translate("go to desk 2", "put") == "go to desk 2"


def test_only_known_differences_are_overlooked():
    closed = "The safe 1 is closed."
    assert plain(f"You arrive at loc 7. {closed}") == plain(f"You arrive at safe 1. {closed}\n") == closed
    assert plain(f"{closed}\nAVAILABLE ACTIONS: open safe 1") == closed
    assert plain("You put the cd 1 in/on the safe 1.") == plain("You move the cd 1 to the safe 1.")
    assert plain("You put the cd 2 in/on the safe 1.") != plain("You move the cd 1 to the safe 1.")


def test_the_expert_is_seeded_by_its_task_and_places_two_objects(simulator, environment):
    [task] = [task for task in every_task(environment) if "two_obj_and_place-AlarmClock-None-Shelf-316" in task.id]
    actions = simulator.expert(task)
    assert [simulator.expert(task) for _ in range(3)] == [actions] * 3
    outcomes = play(simulator, task, actions)
    assert all(outcome.valid for outcome in outcomes)
    assert outcomes[-1].ending is Ending.SUCCESS


@pytest.mark.slow
def test_the_expert_wins_every_game(describe, alfworld_editions):
    environment = describe(alfworld_editions["put"])
    with closing(environment.start()) as simulator:
        plays = [play(simulator, task, simulator.expert(task)) for task in every_task(environment)]
    assert [outcomes[-1].ending for outcomes in plays] == [Ending.SUCCESS] * 146
    assert sum(len(outcomes) <= 50 for outcomes in plays) >= 135


def test_the_expert_gives_up_on_a_game_whose_aim_is_not_the_one_it_knows(variants):
    environment = variants(
        trial_lost=("(receptacleType ?r ToiletPaperHangerType)", "(receptacleType ?r GarbageCanType)")
    )
    lost = replace(PAPER, id=PAPER.id.replace(TRIAL, "trial_lost"))
    with closing(environment.start()) as simulator:
        actions = simulator.expert(lost)
        assert 0 < len(actions) <= 200
        assert not any(outcome.ending for outcome in play(simulator, lost, actions))


def test_the_planner_goes_straight_to_the_object(environment):
    with closing(replace(environment, expert="planner").start()) as simulator:
        outcomes = play(simulator, PAPER, simulator.expert(PAPER))
    assert [outcome.ending for outcome in outcomes] == [None, None, None, Ending.SUCCESS]


def replay_recordings(simulator, chosen):
    for recording in chosen:
        simulator.reset(simulator.identify(recording).task)
        for turn in recording.turns:
            outcome = simulator.step(simulator.translate(turn.action))
            assert turn.observation is None or simulator.agrees(turn.observation, outcome.observation)
        assert outcome.ending is Ending.SUCCESS, recording.labels


@pytest.mark.parametrize("name", LABELLED_FILES)
def test_a_recording_of_each_layout_wins(simulator, third_party, name):
    replay_recordings(simulator, recordings(third_party, name)[:1])


@pytest.mark.slow
@pytest.mark.parametrize("name", LABELLED_FILES)
def test_every_recording_wins_with_its_own_observations(simulator, third_party, name):
    chosen = recordings(third_party, name)
    assert len(chosen) == LABELLED_FILES[name]
    replay_recordings(simulator, chosen)


@pytest.mark.slow
def test_text_alone_finds_the_labelled_game(describe, alfworld_editions, third_party):
    with closing(describe(alfworld_editions["move"]).start()) as simulator:
        for recording in recordings(third_party, "sharegpt_alfworld_put.json")[::2]:
            assert simulator.identify(replace(recording, labels=())) == simulator.identify(recording)


def test_every_opening_fits_its_own_game(environment, third_party):
    games = find_games(Path(environment.folder))
    for recording in (each for name in LABELLED_FILES for each in recordings(third_party, name)):
        [game] = labelled(games, recording)
        assert game in alike(games, recording)


def test_recordings_of_games_that_are_not_at_hand_are_unknown(simulator, third_party):
    for recording in recordings(third_party, "agentinstruct_alfworld.json"):
        with pytest.raises(UnknownTask, match="no game"):
            simulator.identify(recording)
    known = recordings(third_party, "eto_alfworld_sft.json")[0]
    with pytest.raises(UnknownTask, match="game_file names trial_T1_2, which is not"):
        simulator.identify(replace(known, labels=(("game_file", "train/task/trial_T1_2"),)))
    with pytest.raises(UnknownTask, match="no label names its game"):
        simulator.identify(Recording((), "Boil water.", ()))


def test_a_label_names_its_game_in_any_form_and_shows_the_split(simulator):
    for split in ("train", "dev", "test"):
        task = simulator.tasks(KINDS[0], split)[0]
        name = task.id.partition("/")[2]
        for label in (task.id, f"/data/{name}/{GAME_FILE}", name.replace("/", "\\"), name.replace("/", "_")):
            match = simulator.identify(Recording((("id", "7"), ("item_id", label)), "", ()))
            assert (match.task, match.held_out) == (task, None if split == "train" else split)


def test_observations_tell_apart_games_that_open_alike(variants, third_party):
    recording = replace(recordings(third_party, "eto_alfworld_sft.json")[0], labels=())
    with closing(variants(trial_twin=("SoapBottle_bar_", "Vase_bar_")).start()) as simulator:
        assert simulator.identify(recording).task == PAPER
        with pytest.raises(UnknownTask, match="fits 2 games"):
            simulator.identify(replace(recording, turns=recording.turns[:1]))
        with pytest.raises(UnknownTask, match="observations fit no game"):
            simulator.identify(replace(recording, turns=(RecordedTurn("go to toilet 1", "", "You see a cat."),)))


def test_failures_are_a_crash_only_if_the_game_raises(variants):
    environment = variants(trial_broken=("You pick up the {o.name} from", "You pick up the {nobody.name} from"))
    with closing(environment.start()) as simulator, pytest.raises(SimulatorCrash, match="NameError"):
        play(simulator, replace(PAPER, id=PAPER.id.replace(TRIAL, "trial_broken")), FETCH_PAPER)
    with pytest.raises(InfrastructureError, match="outgrew") as caught:
        replace(environment, limits=Limits(memory_mb=30)).start().reset(PAPER)
    assert type(caught.value) is InfrastructureError


def test_recycling_changes_nothing_and_leaves_no_file(variants, monkeypatch, tmp_path):
    environment = replace(variants(), limits=Limits(recycle_mb=0))
    (scratch := tmp_path / "scratch").mkdir()
    for variable in ("TMPDIR", "HOME"):
        monkeypatch.setenv(variable, str(scratch))
    with closing(environment.start()) as simulator:
        outcomes, child = play(simulator, PAPER, FETCH_PAPER), simulator.process.child
        assert not [area.path for area in child.memory_maps() if "torch" in area.path or str(scratch) in area.path]
        assert play(simulator, PAPER, FETCH_PAPER) == outcomes
        assert not child.is_running()
    assert list(scratch.iterdir()) == []


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_pitfall_23_memory_is_flat_over_500_episodes(describe, alfworld_editions):
    sizes = memory(describe(alfworld_editions["move"]), episodes=500)
    assert max(sizes[400:]) < max(sizes[100:200]) + 10
