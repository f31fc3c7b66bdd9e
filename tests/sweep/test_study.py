from pathlib import Path

import pytest

from hamo.core.errors import InputError
from hamo.sweep.file import shipped
from hamo.sweep.schema import SPECS
from hamo.sweep.study import expand_study
from tests.scripted import load_study

CLEAN = """\
seeds: 2
design: one_at_a_time
train:
  learning_rate: 0.0002
vary:
  replay.ratio: [0, 1]
  anchors.select: [knee, 8]
arms:
  neither: {replay.ratio: 0, conditioning: none, eval.cards: none}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        path = tmp_path / "study.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_study(str(path), overrides)

    return load


def names(study):
    return [arm.name for arm in study.arms]


@pytest.mark.parametrize("name", shipped())
def test_every_shipped_sweep_loads(name):
    assert expand_study(name).name == name


def test_the_reference_arm_s_backbone_writes_every_arm_s_cards(load):
    def writers(*overrides):
        return [arm.settings.cards.model or arm.settings.model for arm in load("model: b", *overrides).arms]

    assert writers("vary.model=[a, b]") == ["b", "b"]
    assert writers("vary.model=[c, d]") == ["c", "c"]
    assert writers("vary.model=[a, b]", "cards.model=e") == ["e", "e"]


def test_a_named_arm_s_text_is_taken_as_typed(load):
    study = load("seeds: 1", "arms.A.prompts.opening={experience}{task}")
    assert (study.arms[1].name, study.arms[1].settings.prompts.opening) == ("A", "{experience}{task}")


def test_the_defaults_are_the_papers(load):
    [arm] = load("seeds: 1").arms
    lora, train, evaluation = arm.settings.lora, arm.settings.train, arm.settings.eval
    assert (arm.name, arm.settings.model, len(arm.settings.order)) == ("hamo", "Qwen/Qwen3-8B", 4)
    assert (lora.rank, lora.alpha, train.epochs, train.learning_rate, train.loss) == (16, 32, 3, 2e-4, "trajectory")
    assert (evaluation.temperature, evaluation.max_turns, arm.settings.anchors.neighbours) == (0.7, 50, 3)


def test_every_default_passes_its_own_check():
    for spec in SPECS.values():
        assert spec.check(list(spec.default) if isinstance(spec.default, tuple) else spec.default) == spec.default


def test_one_at_a_time_and_named_arms(load):
    study = load(CLEAN)
    assert (study.name, study.seeds, study.reference) == ("study", (0, 1), "hamo")
    assert names(study) == ["hamo", "hamo replay.ratio=0", "hamo anchors.select=8", "neither"]
    expected = {"replay.ratio": 0, "anchors.select": "knee", "conditioning": "none", "eval.cards": "none"}
    assert study.arms[-1].varied == expected


def test_a_grid_has_every_combination_and_no_other_arm(load):
    study = load("vary: {method: [base, model_only], eval.temperature: [0, 0.7]}")
    assert names(study) == ["base eval.temperature=0", "base", "model_only eval.temperature=0", "model_only"]
    assert study.reference == "base eval.temperature=0"
    assert load("vary: {method: [base, hamo]}").reference == "hamo"


def test_every_order(load):
    study = load("parts: 3\ndesign: one_at_a_time\nvary: {order: all}")
    assert len({arm.settings.order for arm in study.arms}) == len(set(names(study))) == 6
    assert study.arms[0].settings.order == ("scienceworld-1", "scienceworld-2", "scienceworld-3")


def test_overrides(load):
    study = load(
        CLEAN,
        *("seeds=[3, 7]", "name=2027", "replay.ratio=2", "vary.eval.temperature=[0.7, 1]"),
        *("arms.neither.train.steps=9", "prompts.experience=Hint: {cards} # 1", "lora={rank: 8}"),
    )
    assert (study.name, study.seeds) == ("2027", (3, 7))
    assert names(study) == ["hamo", "hamo anchors.select=8", "hamo eval.temperature=1", "neither"]
    first, neither = study.arms[0].settings, study.arms[-1].settings
    assert (first.replay.ratio, first.prompts.experience, first.lora.rank) == (2, "Hint: {cards} # 1", 8)
    assert (neither.replay.ratio, neither.train.steps) == (0, 9)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("0.0002", "2e-4"),
        CLEAN.replace("0.0002", '"2E-4"'),
        CLEAN.replace("train:\n  learning_rate", "train.learning_rate"),
        CLEAN.replace("replay.ratio: [0, 1]", "replay: {ratio: [0.0, 1, 1]}"),
        CLEAN.replace("seeds", "Seeds").replace("knee", "Knee").replace("none", "None").replace("vary", "VARY"),
        f"# My study\n---\n\n{CLEAN}\nlora:\nstream: scienceworld\nmethod: HaMo\n\n",
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_study(load, text):
    assert load(text) == load(CLEAN)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("replay: {ration: 1}", r"no setting 'replay.ration'. Did you mean replay.ratio\?"),
        ("temperature: 0", r"Did you mean cards.temperature or eto.temperature or .*eval.temperature\?"),
        ("vary: {eval.temprature: [0]}", r"Did you mean eval.temperature\?"),
        ("arms: {a: {sede: 1}}", r"no setting 'sede'"),
        ("eval.temperature: -1", r"eval.temperature: -1 is not allowed. Use a number \(at least 0 and at most 2\)"),
        ("vary: {lora.dropout: [0, 1]}", r"lora.dropout: 1 is not allowed.*below 1"),
        ("train.learning_rate: .nan", r"train.learning_rate: nan"),
        ("train.learning_rate: 0,001", r"'0,001' is not allowed. Use a number"),
        ("train.epochs: true", r"True is not allowed. Use a whole number"),
        ("train.epochs: 1.5", r"1.5 is not allowed. Use a whole number"),
        ("eval.temperature: [0, 1]", r"list them under `vary`"),
        ("anchors.select: kne", r"Use knee or all or random or a whole number \(at least 1\)"),
        ("anchors.select: 0", r"at least 1"),
        ("method: hammo", r"Did you mean hamo\?"),
        ("stream: [minecraft]", r"no 'minecraft'.*Choose from scienceworld"),
        ("stream: []", r"stream: \[\] is not allowed"),
        ("scienceworld.tasks: [boiling]", r"no task 'boiling'. Choose from boil"),
        ("order: [1, 1, 2, 3]", r"must name each stage"),
        ("order: all", r"under `vary`"),
        ("seeds: 0", r"at least 1"),
        ("seeds: [1, 1]", r"no seed twice"),
        ("vary: {seeds: [1, 2]}", r"belongs to the whole study"),
        ("vary: {replay.ratio: []}", r"has no values"),
        ("vary: [replay.ratio]", r"vary must hold `key: value` lines"),
        ("arms: {hamo: {replay.ratio: 0}}", r"'hamo' is taken"),
        ("name: ../elsewhere", r"cannot name a folder"),
        ("prompts.opening: '{experience}{tsak}'", r"\{tsak\} is not a placeholder"),
        ("prompts.opening: '{experience}{task.__class__}'", r"is not a placeholder"),
        ("prompts.opening: '{task}'", r"must contain \{experience\}"),
        ("scienceworld.rules: 'a } b'", r"literal brace twice"),
        ("release: true\nanchors.select: all", r"would delete every card"),
        ("seeds: 1\nseeds: 2", r"line 2 is not valid YAML: found duplicate key"),
        ("train: {epochs: 1}\ntrain.epochs: 2", r"train.epochs is set twice"),
        ("vary: {replay.ratio: [0]}\nvary.replay.ratio: [1]", r"replay.ratio is set twice"),
        ("train:\n\tepochs: 1", r"line 2 is not valid YAML"),
        ("", r"must hold settings"),
        ("name: caf\xe9".encode("latin-1"), r"not valid YAML"),
        ("model: !!python/object/apply:os.getcwd []", r"not valid YAML"),
        ("seeds: 1000000000000", r"more than 10,000 trials"),
        ("parts: 30\nvary: {order: all}", r"more than 10,000 trials"),
        pytest.param(
            "vary:\n  order:\n" + BOMB.replace("a", "  - a").replace("&  - ", "&").replace("*  - ", "*"),
            "expands to more than",
            id="aliases",
        ),
        pytest.param("# padding\n" * 200_000, r"larger than", id="large"),
    ],
)
def test_bad_input_gets_one_line_with_its_cause(load, text, message):
    with pytest.raises(InputError, match=message) as caught:
        load(text)
    assert "\n" not in str(caught.value) and len(str(caught.value)) < 1200


def test_an_unknown_sweep_or_a_malformed_override(load):
    with pytest.raises(InputError, match=r"Did you mean quick\?"):
        load_study("quik")
    with pytest.raises(InputError, match="KEY=VALUE"):
        load(CLEAN, "seeds")


def test_the_manual_lists_every_setting_as_it_is():
    from scripts.settings_page import page

    manual = Path(__file__).parents[2] / "docs" / "settings.md"
    assert manual.read_text() == page(), "Run: python scripts/settings_page.py"


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}\n" for n in range(1, 40)),
        "stream: &itself [*itself]",
    ],
    ids=["merges", "a cycle"],
)
def test_yaml_that_expands_without_bound_is_refused(load, text):
    with pytest.raises(InputError, match="expands to more than"):
        load(text)
