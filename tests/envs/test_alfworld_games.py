"""Listing, splitting and checking ALFWorld's games. Nothing here plays one."""

import json
import shutil
from collections import Counter

import pytest

from hamo.core.errors import InputError
from hamo.core.keys import fingerprint
from hamo.core.records import Match, Recording
from hamo.envs.alfworld import games as listing
from hamo.envs.alfworld.games import GAME_FILE, KINDS, ROOT, find_games
from hamo.envs.alfworld.settings import AlfworldSettings


@pytest.fixture
def use(monkeypatch, tmp_path):
    """Points at a folder as a new process would."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def point(folder):
        monkeypatch.setenv("ALFWORLD_DATA", str(folder))
        find_games.cache_clear()
        return folder / ROOT

    return point


@pytest.fixture
def root(use, alfworld_editions, tmp_path):
    """A copy of the current edition, free to be changed."""
    return use(shutil.copytree(alfworld_editions["move"], tmp_path / "games", ignore=shutil.ignore_patterns("*.pddl")))


def first(root, split):
    return min((root / split).glob(f"*/*/{GAME_FILE}"))


def edit(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def ids(split, **settings):
    simulator = AlfworldSettings(**settings).environment().start()
    return [task.id for kind in KINDS for task in simulator.tasks(kind, split)]


def test_the_test_split_is_seen_and_unseen_games_and_the_id_shows_which(use, alfworld_editions):
    use(alfworld_editions["move"])
    assert Counter(name.split("/")[1] for name in ids("test")) == {"valid_seen": 24, "valid_unseen": 24}
    for test in ("seen", "unseen"):
        assert ids("test", test=test) == [name for name in ids("test") if f"/valid_{test}/" in name]
        assert ids("train", test=test) == ids("train")


def test_both_editions_have_the_same_splits_but_not_the_same_key(use, alfworld_editions):
    splits, keys = [], set()
    for folder in alfworld_editions.values():
        use(folder)
        splits.append([ids(split) for split in ("train", "dev", "test")])
        keys.add(fingerprint(AlfworldSettings().environment()))
    assert splits[0] == splits[1]
    assert [len(names) for names in splits[0]] == [93, 5, 48]
    assert len(keys) == 2


def test_the_action_list_is_in_the_games_edition(use, alfworld_editions):
    for verb, line in (("put", "put OBJECT in/on RECEPTACLE:"), ("move", "move OBJECT to RECEPTACLE:")):
        use(alfworld_editions[verb])
        for settings in (AlfworldSettings(), AlfworldSettings(actions=("put OBJECT in/on RECEPTACLE: put it on it",))):
            [placing] = [action for action in settings.briefing()[1] if action.startswith(("put", "move"))]
            assert placing.startswith(line)


def test_a_folder_that_mixes_editions_is_refused(root, alfworld_editions):
    path = first(root, "valid_seen")
    shutil.copy(alfworld_editions["put"] / ROOT / path.relative_to(root), path)
    with pytest.raises(InputError, match=f"mixes two editions.*{path.parent.name} takes `put`"):
        AlfworldSettings().check()


def test_pitfall_2_skipped_games_are_counted(root):
    paths = sorted((root / "train").glob(f"*/*/{GAME_FILE}"))
    edit(paths[0], solvable=False)
    paths[1].write_text(paths[1].read_text().replace('"solvable"', '"other"'))
    paths[2].unlink()
    paths[3].with_name("traj_data.json").unlink()
    for name in ("pick_and_place_simple-AppleSliced-None-Desk-1", "pick_and_place_with_movable_recep-Pen-Mug-Desk-1"):
        shutil.copytree(paths[4].parent, root / "train" / name / "trial_1")
    assert len(ids("train") + ids("dev")) == 94
    assert (
        AlfworldSettings()
        .remarks()[-1]
        .endswith(
            "2 not flagged solvable, 2 of an unsupported task type, 1 without game.tw-pddl, 1 without traj_data.json."
        )
    )


def test_a_training_game_that_repeats_a_held_out_one_is_never_trained_on(root, use):
    train, dev = ids("train"), ids("dev")
    copies = {}
    for side, original in (("test", ids("test", test="unseen")[0]), ("dev", dev[0])):
        _, _, task, trial = original.split("/")
        copy = shutil.copytree(root / original.partition("/")[2], root / "train" / task / f"trial_T0_{side}")
        data = json.loads((copy / GAME_FILE).read_text())
        edit(copy / GAME_FILE, pddl_problem=data["pddl_problem"].replace(trial, copy.name).replace("\n", "\r\n"))
        copies[side] = f"alfworld/train/{task}/{copy.name}"
    use(root.parent)
    assert ids("train", test="seen") == train
    assert set(ids("dev")) == {*dev, copies["dev"]}
    assert copies["test"] not in ids("test")
    assert "removed because they repeat a seen or unseen game: 1." in AlfworldSettings().remarks()[1]
    simulator = AlfworldSettings().environment().start()
    for side, name in copies.items():
        match = simulator.identify(Recording((("game", name),), "", ()))
        assert match == Match(match.task, side) and match.task.id == name


def test_the_key_follows_content_and_not_the_path_or_the_files_layout(root, use, alfworld_editions):
    def key(folder):
        use(folder)
        return fingerprint(AlfworldSettings().environment())

    original, path = key(alfworld_editions["move"]), first(root, "valid_unseen")
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2), encoding="utf-8-sig", newline="\r\n")
    assert key(root.parent) == original
    path.write_bytes(path.read_bytes().replace(b"Your task is to: ", b"Your task is to: now "))
    changed = key(root.parent)
    path.unlink()
    assert len({original, changed, key(root.parent)}) == 3


def test_a_second_process_reads_no_game_and_survives_a_damaged_index(root, use, monkeypatch, tmp_path):
    environment = AlfworldSettings().environment()
    use(root.parent)
    with monkeypatch.context() as patch:
        patch.delattr(listing, "_read")
        assert AlfworldSettings().environment() == environment
    [index] = (tmp_path / "cache").rglob("*.json")
    index.write_text("[1")
    use(root.parent)
    assert AlfworldSettings().environment() == environment


def test_pitfall_2_a_game_that_changes_or_goes_missing_stops_the_run(root, use):
    environment = AlfworldSettings().environment()
    simulator = environment.start()
    task = simulator.tasks(KINDS[0], "test")[0]
    path = root / task.id.partition("/")[2] / GAME_FILE
    edit(path, pddl_problem="(define)")
    with pytest.raises(InputError, match="changed during the run"):
        simulator.reset(task)
    path.unlink()
    with pytest.raises(InputError, match=f"{path.parent.name}.*No such file"):
        simulator.expert(task)
    use(root.parent)
    with pytest.raises(InputError, match="not those that the run began with"):
        environment.start()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"grammar": "act', "is not an ALFWorld game"),
        (b"\xff\x00\x01", "is not an ALFWorld game"),
        (b"[]", "it needs pddl_domain"),
        (b'{"solvable": true}', "it needs pddl_domain"),
        (b'{"solvable": true, "pddl_domain": "", "grammar": "", "pddl_problem": ""}', "not in a known edition"),
    ],
)
def test_a_damaged_game_is_named(root, content, message):
    first(root, "train").write_bytes(content)
    with pytest.raises(InputError, match=message) as caught:
        AlfworldSettings().check()
    assert str(first(root, "train")) in str(caught.value)


def test_missing_games_and_unknown_task_types_are_refused(root, use, tmp_path):
    with pytest.raises(InputError, match=r"no task 'boil'.*pick_and_place_simple"):
        AlfworldSettings(tasks=("boil",)).check()
    shutil.rmtree(root / "valid_unseen")
    AlfworldSettings().check()
    with pytest.raises(InputError, match=r"no game .* in valid_unseen"):
        AlfworldSettings(test="unseen").check()
    use(tmp_path / "nowhere")
    with pytest.raises(InputError, match="hamo data fetch alfworld"):
        AlfworldSettings().check()


def test_pitfall_2_published_splits_need_every_official_game(use, third_party, tmp_path):
    """The games here have the official names and made-up contents."""
    root = use(tmp_path / "official")
    for split, names in json.loads((third_party / "splits" / "alfworld_games.json").read_text()).items():
        for name in names:
            (folder := root / split / name).mkdir(parents=True)
            (folder / "traj_data.json").touch()
            grammar = '"Your task is to: win." "move {o} to {r}"'
            game = {"solvable": True, "pddl_domain": "", "grammar": grammar, "pddl_problem": f"{split} {name}"}
            (folder / GAME_FILE).write_text(json.dumps(game))
    settings = AlfworldSettings(splits="published")
    settings.check()
    assert [len(ids(split, splits="published")) for split in ("train", "test")] == [3554, 274]
    with pytest.raises(InputError, match="no dev games"):
        ids("dev", splits="published")

    trial = first(root, "valid_unseen").parent
    trial.rename(trial.with_name("trial_other"))
    use(root.parent)
    with pytest.raises(InputError, match="not the official 140 and 134"):
        settings.check()
    edit(first(root, "valid_unseen"), solvable=None)
    use(root.parent)
    with pytest.raises(InputError, match="only 133 of 134 in valid_unseen"):
        settings.check()
