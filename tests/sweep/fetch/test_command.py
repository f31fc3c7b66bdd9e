"""The real command and its real pins, against a mirror that is filled from the third-party test data.

Most of those files are rebuilt or shortened, so they miss their pins and need --accept-copies.
"""

import gzip
import json
import re
import shutil
import signal
import sys
import sysconfig
from importlib.resources import files
from pathlib import Path

import httpx2
import pytest

from hamo.core.errors import InputError
from hamo.envs.webshop.tagger import nouns
from hamo.sweep import checkpoints
from hamo.sweep.fetch.needs import find_needs
from hamo.sweep.fetch.sources import published
from hamo.sweep.file import shipped
from tests.scripted import load_study
from tests.sweep.fetch.mirror import zipped

SCIENCEWORLD = {f"eto_sciworld_{split}_indices.json" for split in ("train", "dev", "test")}
SMALL = {"items_shuffle_1000.json", "items_ins_v2_1000.json"}
FULL = {"items_shuffle.json", "items_ins_v2.json", "items_human_ins.json"}
SHOP_LISTS = {"eto_webshop_train_indices.json", "eto_webshop_test_indices_500.json"}


@pytest.fixture(scope="module")
def copies(third_party, alfworld_editions):
    found = {file.name: file.read_bytes() for file in third_party.glob("*/*.json")}
    root = alfworld_editions["move"]
    for name, member in (("json_2.1.2_tw-pddl.zip", "game.tw-pddl"), ("json_2.1.1_json.zip", "traj_data.json")):
        members = {str(file.relative_to(root)): file.read_bytes() for file in root.rglob(member)}
        found[name] = zipped(members | {"json_2.1.1/train/no_game/trial/traj_data.json": "{}"})
    package = Path(str(files("en_core_web_sm")))
    wheel = {str(file.relative_to(package.parent)): file.read_bytes() for file in package.rglob("*") if file.is_file()}
    found["en_core_web_sm-3.8.0-py3-none-any.whl"] = zipped(wheel)
    trees = []
    for line in (third_party / "trajectories" / "general_chat.jsonl").read_bytes().splitlines():
        replies = []
        for turn in reversed(json.loads(line)["messages"]):
            role = turn["role"].replace("user", "prompter")
            replies = [{"role": role, "text": turn["content"], "lang": "en", "rank": 0, "replies": replies}]
        trees.append(json.dumps({"prompt": replies[0]}))
    found["2023-04-12_oasst_ready.trees.jsonl.gz"] = gzip.compress("\n".join(trees).encode())
    return found


@pytest.fixture
def filled(mirror, copies):
    mirror.files |= copies
    return mirror


@pytest.fixture
def no_tagger(monkeypatch):
    monkeypatch.setitem(sys.modules, "en_core_web_sm", None)


@pytest.fixture
def sweep(tmp_path):
    """Writes a sweep whose model is a local folder."""
    (model := tmp_path / "model").mkdir()
    (model / "config.json").touch()
    (model / "model.safetensors").touch()

    def write(text=""):
        (tmp_path / "study.yaml").write_text(f"model: model\nmethod: model_only\n{text}")
        return "study.yaml"

    return write


def test_a_fetch_into_empty_folders_lets_the_study_start(filled, no_tagger, fetch, sweep, third_party, tmp_path):
    study = [
        sweep("""
stream: [scienceworld, alfworld, webshop]
scienceworld: {splits: eto, trajectories: [eto_sciworld_sft.json]}
alfworld.trajectories: [eto_alfworld_sft.json]
webshop: {catalogue: small, oracle: true}"""),
        "method=agent_tuning",
    ]
    with pytest.raises(InputError, match="hamo data fetch"):
        load_study(study[0], study[1:])
    status, output = fetch(*study, "--accept-copies")
    assert status == 0, output
    assert len(load_study(study[0], study[1:]).arms) == 1

    data = tmp_path / "data"
    assert len(list(data.rglob("traj_data.json"))) == len(list(data.rglob("game.tw-pddl"))) == 146
    assert nouns(data / "webshop" / "en_core_web_sm", "a red shirt") == ("shirt",) and not list(data.rglob("*.py"))
    made, expected = ((folder / "trajectories/general_chat.jsonl").read_bytes() for folder in (data, third_party))
    assert list(map(json.loads, made.splitlines())) == list(map(json.loads, expected.splitlines()))
    assert "json_2.1.1: fetched, usable, but not the published one: it has 98 of 3,553 train" in output
    for line in (f"ALFWORLD_DATA={data}/alfworld", f"WEBSHOP_DATA={data}/webshop", f"HAMO_DATA={data}"):
        assert f"export {line}\n" in output

    filled.asked.clear()
    status, output = fetch(*study)
    assert status == 0 and output.startswith("Nothing to download") and not filled.asked


def test_pins_refuse_copies_and_one_failure_stops_nothing_else(filled, fetch, tmp_path):
    del filled.files["items_human_ins.json"]
    status, output = fetch("WebShop", "webshop.catalogue=small")
    assert status == 1 and "Incomplete: 2 missing" in output
    # The one test file that is the official one, byte for byte.
    assert "items_ins_v2_1000.json: fetched, verified" in output
    assert [file.name for file in (tmp_path / "data/webshop").glob("*.json")] == ["items_ins_v2_1000.json"]
    assert "SHA-256 is not the pinned one (--accept-copies" in output and "answered 404" in output
    assert re.search(rf"By hand: save https://drive\S+ or .* as {tmp_path}/data/webshop/items_human_ins.json", output)


def test_the_real_lists_have_the_pinned_counts(filled, fetch, sweep):
    status, output = fetch(sweep("stream: [scienceworld, webshop]\nscienceworld.splits: eto\nwebshop.splits: eto"))
    assert status == 1 and all(f"{name}: fetched, verified" in output for name in SCIENCEWORLD | SHOP_LISTS)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", set()),
        ("vary: {scienceworld.splits: [eto]}", SCIENCEWORLD),
        ("stream: [alfworld]\nscienceworld.splits: eto", {"json_2.1.1"}),
        ("stream: [webshop]", {*FULL, "en_core_web_sm"}),
        ("stream: [webshop]\nwebshop.catalogue: small", {*SMALL, "en_core_web_sm"}),
        ("stream: [webshop]\nwebshop.splits: eto", {*FULL, *SHOP_LISTS, "en_core_web_sm"}),
        ("arms: {mixed: {method: agent_tuning}}", {"general_chat.jsonl"}),
        ("scienceworld.trajectories: [eto_sciworld_sft.json]", {"eto_sciworld_sft.json"}),
        ("scienceworld.trajectories: [eto_sciworld_sft.json]\nvary: {method: [base]}\ndesign: grid", set()),
    ],
)
def test_a_sweep_gets_only_what_it_needs_even_without_java(sweep, no_tagger, monkeypatch, text, names):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("JAVA_HOME", raising=False)
    assert {item.path.name for item in find_needs(sweep(text), [], "runs").items} == names


@pytest.mark.parametrize("name", shipped())
def test_every_file_of_a_shipped_sweep_can_be_fetched(name):
    needs = find_needs(name, [], "runs")
    assert needs.models and not needs.own


def test_a_dry_run_states_sizes_and_touches_nothing(fetch, mirror, tmp_path):
    status, output = fetch("webshop", "--dry-run")
    assert status == 0 and output.startswith("To download: 5.7 GB") and "add webshop.catalogue=small" in output
    assert not mirror.asked and not (tmp_path / "data").exists()


def test_own_trajectories_win_over_published_ones_and_missing_ones_are_named(fetch, sweep, mirror, tmp_path):
    (tmp_path / "eto_sciworld_sft.json").touch()
    status, output = fetch(sweep("scienceworld.trajectories: [eto_sciworld_sft.json, mine.json]"))
    assert status == 1 and f"{tmp_path}/mine.json\n  scienceworld.trajectories names it" in output and not mirror.asked


@pytest.mark.parametrize("edition", ["put", "move"])
def test_files_that_a_user_has_just_work(fetch, sweep, mirror, monkeypatch, third_party, alfworld_editions, edition):
    folders = {"ALFWORLD_DATA": alfworld_editions[edition], "WEBSHOP_DATA": third_party / "webshop"}
    for name, folder in folders.items():
        monkeypatch.setenv(name, str(folder))

    def state():
        return {path: path.stat().st_mtime_ns for folder in folders.values() for path in (folder, *folder.rglob("*"))}

    before, study = state(), sweep("stream: [alfworld, webshop]\nwebshop.catalogue: small")
    assert fetch(study)[0] == 0
    status, output = fetch(study, "alfworld.splits=published")
    assert status == 1 and "needs every official game" in output and "Move it away" in output
    assert state() == before and not mirror.asked


def test_a_damaged_game_is_named(fetch, sweep, alfworld_editions, tmp_path):
    game = next(shutil.copytree(alfworld_editions["move"], tmp_path / "data" / "alfworld").rglob("game.tw-pddl"))
    game.write_bytes(game.read_bytes()[:500])
    status, output = fetch(sweep("stream: [alfworld]"))
    assert status == 1 and f"{game.parent.name}/game.tw-pddl is not an ALFWorld game" in output


def test_a_folder_that_cannot_be_made_is_named(fetch, tmp_path):
    (tmp_path / "data").touch()
    status, output = fetch("scienceworld")
    assert status == 1 and f"Not a directory: {tmp_path}/data" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["alfwold"], "Did you mean alfworld?"),
        (["webshop", "webshop.catalog=small"], "Did you mean webshop.catalogue?"),
        (["webshop", "webshop.catalogue=tiny"], "'tiny' is not allowed"),
        (["webshop", "seeds=2"], "give a sweep"),
        (["alfworld", "--mirror", "some/folder"], "starts with http"),
        (["cross_domain", "model=./no/such/folder"], "neither a folder nor a Hugging Face name"),
    ],
)
def test_bad_input_is_refused_before_any_work(fetch, mirror, arguments, message):
    status, output = fetch(*arguments)
    assert status == 2 and message in output and output.count("\n") == 1 and not mirror.asked


def test_a_mirrors_password_is_not_shown(fetch, mirror):
    status, output = fetch("scienceworld", "--mirror", mirror.url.replace("//", "//me:secret@"))
    assert status == 1 and "answered 404" in output and "secret" not in output


def test_a_model_is_fetched_at_the_studys_revision(fetch, sweep, tmp_path, monkeypatch):
    hub = {"main": "commit-1"}

    def snapshot_download(name, revision, **_):
        return shutil.copytree(tmp_path / "model", tmp_path / (revision or hub["main"]), dirs_exist_ok=True)

    monkeypatch.setattr(checkpoints, "snapshot_download", snapshot_download)
    checkpoints.Checkpoints(None, tmp_path / "out" / "study" / "pins").find("model", "some/model")
    hub["main"] = "commit-2"
    assert f"some/model: {tmp_path}/commit-1" in fetch(sweep(), "model=some/model", "--out", "out")[1]
    assert f"some/model: {tmp_path}/commit-2" in fetch(sweep(), "model=some/model")[1]


def test_a_model_that_cannot_be_had_stops_nothing_else(filled, fetch, sweep, monkeypatch):
    status, output = fetch(sweep("scienceworld.splits: eto"), "model=some/model")
    assert status == 1 and "it is not cached here" in output and filled.names == SCIENCEWORLD

    def snapshot_download(name, local_files_only, **_):
        raise checkpoints.LocalEntryNotFoundError("absent") if local_files_only else httpx2.ReadError("reset by peer")

    monkeypatch.setattr(checkpoints, "snapshot_download", snapshot_download)
    status, output = fetch(sweep(), "model=some/model")
    assert status == 1 and "its download stopped (reset by peer)" in output


@pytest.fixture
def stalled(filled, start):
    """A fetch that hangs in the middle of the small catalogue."""
    filled.stall, filled.cuts["items_shuffle_1000.json"] = True, [2**21]
    arguments = ("webshop", "webshop.catalogue=small", "--accept-copies")
    child = start(*arguments)
    next(line for line in child.stdout if line.startswith("items_shuffle_1000.json: "))
    return child, arguments


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_fetch_leaves_nothing_and_the_next_one_resumes(stalled, filled, fetch, tmp_path, stop):
    (child, arguments), catalogue = stalled, tmp_path / "data/webshop/items_shuffle_1000.json"
    child.send_signal(stop)
    assert "Traceback" not in child.stdout.read() and child.wait() and not catalogue.exists()
    assert fetch(*arguments)[0] == 0
    assert catalogue.read_bytes() == filled.files[catalogue.name]
    assert max(start for name, start in filled.asked if name == catalogue.name) > 0


def test_two_fetches_at_once_download_each_file_once(stalled, filled, start, tmp_path):
    first, arguments = stalled
    second = start(*arguments)
    next(line for line in second.stdout if "waiting for another fetch" in line)
    filled.release.set()
    assert first.wait() == second.wait() == 0
    assert len(filled.asked) == len(filled.names) == 3
    assert all((tmp_path / "data/webshop" / name).read_bytes() == filled.files[name] for name in filled.names)


def test_alfworlds_addresses_are_those_of_its_own_script():
    script = Path(sysconfig.get_path("scripts"), "alfworld-download").read_text()
    assert all(f'"{download.addresses[0]}"' in script for download in published()["json_2.1.1"].downloads)


def test_the_manual_names_every_download():
    manual = (Path(__file__).parents[3] / "docs" / "data.md").read_text()
    assert all(f"`{download.name}`" in manual for item in published().values() for download in item.downloads)
