import json

import pytest

from hamo.core.errors import InputError
from hamo.sweep.check import check_file

REJECTED = {"value": "Nothing happens."}


@pytest.fixture
def check(third_party, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HAMO_DATA", str(tmp_path))
    monkeypatch.setenv("WEBSHOP_DATA", str(third_party / "webshop"))

    def check(file, env, *overrides):
        status = check_file(str(third_party / "trajectories" / file), env, overrides, as_json=True)
        return status, json.loads(capsys.readouterr().out)

    return check


def counts(result):
    return result["trajectories"], result["steps"], result["matched"], result["scores"]


def test_webshop_uses_the_catalogue_at_hand(check):
    status, result = check("agenttraj_webshop.json", "WebShop")
    assert (status, counts(result)) == (0, (40, 165, 165, [100] * 40))
    assert "webshop.catalogue=small" in result["notes"][0]


def test_problems_are_named_and_scores_stay_in_file_order(check, third_party, tmp_path):
    whole, short, changed = json.loads((third_party / "trajectories" / "agenttraj_webshop.json").read_text())[:3]
    del short["conversations"][-2:]
    changed["conversations"][4]["value"] = "Another page"
    foreign = json.loads((third_party / "trajectories" / "eto_webshop_sft.json").read_text())[0]
    (file := tmp_path / "mixed.json").write_text(json.dumps([short, {}, whole, foreign, changed]))
    status, result = check(file, "webshop")
    assert (status, result["scores"], result["positions"]) == (1, [0, 100, None, 100], [1, 3, 4, 5])
    assert {2, 4} <= {problem["position"] for problem in result["problems"]}
    assert result["steps"] - result["matched"] == 1
    assert [(each["position"], each["recorded"]) for each in result["differences"]] == [(5, "Another page")]


@pytest.mark.parametrize(("edition", "translated"), [("move", 3), ("put", 0)])
def test_the_old_verb_is_translated_for_current_games(check, alfworld_editions, monkeypatch, edition, translated):
    monkeypatch.setenv("ALFWORLD_DATA", str(alfworld_editions[edition]))
    status, result = check("eto_alfworld_sft.json", "alfworld")
    assert (status, counts(result), result["translated"]) == (0, (3, 20, 20, [100] * 3), translated)


def test_a_slip_an_example_and_a_stray_label_do_not_cost_a_record(check, alfworld_editions, third_party, tmp_path):
    [sound] = json.loads((third_party / "trajectories" / "sharegpt_alfworld_put.json").read_text())[-1:]
    turns = sound["conversations"]
    *earlier, action, answer = turns
    slip = action | {"value": action["value"].replace("in/on", "on")}
    assert slip != action
    slipped = {"run": "trial_1", **sound, "conversations": [*earlier, slip, answer | REJECTED, action, answer]}
    example = "You are in the middle of a room. You see a bed 1. Your task is to: find a book.\n"
    shown = [turn | {"value": example + turn["value"]} if "task is to:" in turn["value"] else turn for turn in turns]
    (file := tmp_path / "odd.json").write_text(json.dumps([slipped, {"conversations": shown}]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ALFWORLD_DATA", str(alfworld_editions["move"]))
        _, result = check(file, "alfworld")
        assert (result["scores"], result["problems"], result["matched"]) == ([100, 100], [], result["steps"])
        assert check(file, "alfworld", "alfworld.tasks=look_at_obj_in_light")[1]["usable"] == 0


def test_a_missing_catalogue_is_named_when_the_other_knows_no_goal(check):
    assert any("full catalogue" in note for note in check("eto_webshop_sft.json", "webshop")[1]["notes"])


def test_etos_scienceworld_needs_open_containers(check):
    _, result = check("eto_sciworld_sft.json", "scienceworld")
    assert (counts(result), "openContainers" in result["notes"][0]) == ((2, 22, 19, [100, 100]), True)
    _, result = check("eto_sciworld_sft.json", "scienceworld", "scienceworld.simplifications=[easy,openContainers]")
    assert (counts(result), result["notes"]) == ((2, 22, 22, [100, 100]), [])


@pytest.mark.slow
def test_agenttraj_scienceworld(check):
    assert counts(check("agenttraj_sciworld.json", "scienceworld")[1]) == (16, 336, 335, [100] * 16)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("eto_webshop_sft.json", "webshp"), "Did you mean webshop"),
        (("absent.json", "webshop"), "no trajectory file"),
        (("eto_webshop_sft.json", "webshop", "webshop.catalog=small"), "no setting"),
        (("eto_webshop_sft.json", "webshop", "webshop.catalogue=full"), "full catalogue"),
    ],
)
def test_bad_input_is_refused(check, arguments, cause):
    with pytest.raises(InputError, match=cause):
        check(*arguments)
