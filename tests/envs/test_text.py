"""The text environment's scoring rules, and its manifests and rows as people write them."""

import json
import shutil

import pyarrow
import pyarrow.parquet
import pytest

from hamo.core.errors import InputError
from hamo.core.keys import fingerprint
from hamo.core.records import Ending, task_of
from hamo.envs.text.settings import TextSettings
from hamo.rollout.parsing import parse_action
from tests.texts import write_stream

ROW = {"id": "q1", "question": "Which?", "answer": "18"}
OTHER = {"question": "Another?", "answer": "no"}
COLOURS = ["red", "green", "blue"]


def section(folder, *test, train=(OTHER,)):
    return TextSettings(str(write_stream(folder, {"quiz": {"train": train, "test": test}})))


def opened(folder, row):
    """A simulator at that row, and its opening."""
    simulator = section(folder, row).environment().start()
    return simulator, simulator.reset(*simulator.tasks("quiz", "test"))


def key(manifest):
    return fingerprint(TextSettings(str(manifest)).environment())


@pytest.mark.parametrize(
    ("gold", "reply", "right", "formed"),
    [
        ("New Delhi", " new   DELHI ", True, True),
        ("New Delhi", "Final answer: New Delhi", True, True),
        ("New Delhi", "The answer is New Delhi", True, True),
        ("New Delhi", "New\nDelhi", True, False),
        ("New Delhi", "New Delhi.", False, True),
        ("New Delhi", "Delhi", False, True),
        ("New Delhi", "It must be India's capital.\nAnswer: New Delhi", False, False),
        ("New Delhi", "Action: New Delhi", False, True),
        ("St. Louis: a city", "St. Louis: a city", True, True),
        ("Café", "cafe\N{COMBINING ACUTE ACCENT}", True, True),
        ("Paris", "x" * 128, False, True),
        ("Paris", "x" * 129, False, False),
        ("Paris", "Answer:" + " " * 250 + "Paris", True, False),
        ("Paris", "", False, False),
        (".*", "Paris", False, True),
        ("{task}", "{task}", True, True),
        ("3 * 6 = 18\n#### 18", "18", True, True),
        ("18", "#### 18.00", True, True),
        ("18", "<think>3 * 6</think>\nanswer: +18.", True, True),
        ("1,200", "1200", True, True),
        ("12", "1,2", False, False),
        ("0.5", ".5", True, True),
        ("18", "-18", False, True),
        ("18", "18 eggs", False, False),
        ("18", "3 * 6", False, False),
        ("18", "17 or 18", False, False),
        ("9007199254740993", "9007199254740992", False, True),
        ("18", "9" * 100_000, False, False),
        (0, "0", True, True),
        (1e-7, "0.0000001", True, True),
        (False, "false", True, True),
        ("B", "(b)", True, True),
        ("B", "Answer: B.", True, True),
        ("B", "C", False, True),
        ("B", "F", False, False),
        ("B", "B. green", False, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_whole_reply_is_scored_and_ends_the_episode(tmp_path, gold, reply, right, formed):
    simulator, opening = opened(tmp_path, ROW | {"answer": gold})
    outcome = simulator.step(parse_action(reply, ()))
    assert (outcome.score, outcome.valid) == (100 * right, formed)
    assert outcome.ending is (Ending.SUCCESS if right else Ending.FAILURE)
    assert simulator.step(*simulator.expert(opening.task)).score == 100


def test_a_reply_is_never_executed(tmp_path):
    simulator, _ = opened(tmp_path, ROW)
    code = f"__import__('pathlib').Path({str(tmp_path / 'ran')!r}).touch() or 18"
    assert simulator.step(code).score == 0 and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("more", [{"answers": ["USA", "the States"]}, {"metadata": {"answers": ["USA", "the States"]}}])
def test_any_accepted_answer_counts_and_the_expert_gives_the_first(tmp_path, more):
    simulator, opening = opened(tmp_path, ROW | {"answer": "United States"} | more)
    assert [simulator.step(reply).score for reply in ("united states", "usa", "The States", "US")] == [100, 100, 100, 0]
    assert simulator.expert(opening.task) == ["United States"]


@pytest.mark.parametrize(
    "row",
    [
        {"options": COLOURS, "answer": "b"},
        {"choices": COLOURS, "answer": "Green"},
        {"options": ["A) red", "B) green", "C) blue"], "answer": "(B)"},
        {"options": {"B": "green", "A": "red", "C": "blue"}, "answer": "B"},
    ],
)
def test_options_are_lettered_and_compared_by_letter(tmp_path, row):
    simulator, opening = opened(tmp_path, ROW | row)
    assert opening.observation.startswith("A. red\nB. green\nC. blue\n\n")
    assert [simulator.step(reply).score for reply in (*"ABC", "green")] == [0, 100, 0, 0]
    assert simulator.expert(opening.task) == ["B"]


@pytest.mark.parametrize(
    ("row", "right"),
    [
        ({"options": ["Co", "CO", "C"], "answer": "CO"}, "B"),
        ({"options": COLOURS, "answer": "red", "answers": ["blue", "crimson"]}, "AC"),
        ({"options": COLOURS, "answer": None, "answers": ["green", "(c)"]}, "BC"),
        ({"options": ["B", "A", "O"], "answer": "(A)"}, "A"),
        ({"options": ["A", "B", "O"], "answer": "B"}, "B"),
    ],
)
def test_every_accepted_answer_is_the_option_that_it_names(tmp_path, row, right):
    simulator, _ = opened(tmp_path, ROW | row)
    assert "".join(letter for letter in "ABC" if simulator.step(letter).score) == right


@pytest.mark.parametrize(
    ("context", "shown"),
    [
        ([{"title": None, "paragraph_text": "A city.", "is_supporting": True}], "A city."),
        ({"paragraphs": [{"title": "Oslo", "text": "A city.", "gold": True}]}, 'paragraphs: ["Oslo: A city."]'),
        ({"text": "A city.", "table": [{"year": 1040}]}, 'text: A city.\ntable: [{"year": 1040}]'),
    ],
)
def test_no_layout_of_passages_shows_which_is_the_evidence(tmp_path, context, shown):
    _, opening = opened(tmp_path, ROW | {"visible_context": context})
    assert opening.observation.split("\n\n")[0] == shown


def test_letters_go_as_far_as_the_options(tmp_path):
    simulator, _ = opened(tmp_path, ROW | {"options": list(range(10, 20)), "answer": 17})
    assert [(o.score, o.valid) for o in map(simulator.step, ("(h)", "J", "K"))] == [(100, True), (0, True), (0, False)]


def test_an_agent_sees_the_passages_but_no_answer_label_or_name(tmp_path):
    passages = [{"idx": 0, "title": "Oslo", "paragraph_text": "A city.", "is_supporting": True}, "It is cold."]
    row = ROW | {"visible_context": passages, "answer": "secret", "metadata": {"hint": "secret"}, "working": "secret"}
    simulator, opening = opened(tmp_path, row)
    assert (opening.goal, opening.observation.split("\n\n")[:2]) == ("Which?", ["Oslo: A city.", "It is cold."])
    shown = opening.observation + simulator.step("no").observation + TextSettings().briefing()[0]
    assert not [word for word in ("secret", "quiz", "supporting") if word in shown]
    assert section(tmp_path, row).remarks() == ["text/quiz: these fields are ignored: working."]


def test_pitfall_11_a_question_that_any_task_evaluates_is_trained_on_in_none(tmp_path):
    def asking(*questions):
        return [{"question": question, "answer": "x"} for question in questions]

    elsewhere = [{"question": "tested", "visible_context": "Other facts.", "answer": "y"}]
    tasks = {
        "one": {"train": asking(" TESTED ", "tuned", "b", "own", "own") + elsewhere, "test": asking("tested")},
        "two": {"train": asking("c"), "validation": asking("tuned", "tested"), "test": asking("b")},
    }
    settings = TextSettings(str(write_stream(tmp_path, tasks)))
    simulator = settings.environment().start()
    assert [task.id for task in simulator.tasks("one", "train")] == ["text/one/train/row=4", "text/one/train/row=6"]
    assert [simulator.reset(task).goal for task in simulator.tasks("two", "dev")] == ["tuned"]
    assert settings.only(("one",)).remarks() == [
        "text/one: train rows removed because they are dev questions: 1.",
        "text/one: train rows removed because they are test questions: 2.",
        "text/one: train rows removed because they repeat another: 1.",
    ]
    with pytest.raises(InputError, match="Every training question of text/quiz is also evaluated"):
        section(tmp_path, ROW, train=[ROW]).check()


def test_ids_that_look_like_takes_of_one_task_stay_apart(tmp_path):
    rows = [{"id": id, "question": id, "answer": "x"} for id in ("a#1", "a#2", "a@3", "row=5")] + [ROW | {"id": None}]
    assert len({task_of(task.id) for task in section(tmp_path, *rows).environment().start().tasks("quiz", "test")}) == 5


def test_the_key_is_the_content_whatever_its_place_or_layout(tmp_path):
    manifest = write_stream(tmp_path / "clean")
    other = shutil.copytree(tmp_path / "clean", tmp_path / "other")
    tasks = json.loads(manifest.read_text())["tasks"]
    files = sorted(other.glob("*.jsonl"))
    rows = [[json.loads(line) for line in file.read_text().splitlines()] for file in files]
    files[0].write_text(json.dumps(rows[0][::-1], indent=2).replace(" is ", "\N{NO-BREAK SPACE}is "))
    files[1].write_text("\r\n\r\n".join(json.dumps({k.title(): v for k, v in r.items()}) for r in rows[1]), "utf-8-sig")
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows[2]), other / "rows.parquet")
    files[3].write_text(json.dumps([row | {"answer": float(row["answer"]), "options": None} for row in rows[3]]))
    tasks[1]["splits"]["validation"] = "rows.parquet"
    tasks[0] |= {"task_name": "Sums", "modality": ["text"], "splits": tasks[0]["splits"] | {"anchor": "unread.jsonl"}}
    (other / "configs").mkdir()
    (lines := other / "configs" / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    assert key(lines) == key(manifest)
    files[3].write_text(files[3].read_text().replace("plus", "and", 1))
    assert key(lines) != key(manifest)


def test_a_node_reads_its_own_copy_of_the_working_folder_and_no_other_questions(tmp_path, monkeypatch):
    write_stream(tmp_path / "driver")
    monkeypatch.chdir(tmp_path / "driver")
    environment = TextSettings("stream.json").environment()
    monkeypatch.chdir(shutil.move(tmp_path / "driver", tmp_path / "node"))
    assert len(environment.start().tasks("sums", "test")) == 6
    (tmp_path / "node" / "sums-test.jsonl").write_text(json.dumps(ROW))
    with pytest.raises(InputError, match="Every node needs the same files"):
        environment.start()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"answer": "x"}, "line 2: it has no `question`"),
        ({"question": "q", "answer": float("nan")}, "line 2: it has no `answer`"),
        ({"question": "q", "answer": ["x", "y"]}, "under `answers`"),
        ({"question": "q", "answer": 1, "options": COLOURS}, "'1' is neither a letter from A to C"),
        ({"question": "q", "answer": "D", "options": COLOURS}, "neither a letter"),
        ({"question": "q", "answer": "a", "options": ["the", "a"]}, r"Write \(A\) or \(B\)"),
        ({"question": "q", "answer": "A", "options": "red, green"}, "not a list"),
        ({"question": "q", "answer": "x", "image": "cat.png"}, "it has an image"),
        ({"question": "\ud83d", "answer": "x"}, "half of an escaped character"),
        (OTHER | {"context": json.loads("[" * 1500 + "]" * 1500)}, "nests too deeply"),
        (["q", "x"], "not an object"),
        (OTHER | {"id": "q1"}, "lines 1 and 2: two questions have the id 'q1'"),
    ],
)
def test_a_bad_row_stops_everything_and_is_named(tmp_path, row, message):
    with pytest.raises(InputError, match=rf"quiz-test\.jsonl.*{message}"):
        section(tmp_path, ROW, row).check()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"task_name": "Sums"}, "also named sums"),
        ({"task_name": "a/b"}, "letters, digits"),
        ({"task_name": None}, "needs a `task_name`"),
        ({"modality": ["image", "text"]}, "not text alone"),
        ({"splits": {"train": "sums-train.jsonl"}}, "needs a `train` and a `test` file"),
        ({"splits": {"tset": "sums-test.jsonl"}}, "no split 'tset'"),
        ({"splits": {"test": "absent.jsonl"}}, r"absent\.jsonl, is missing"),
        ({"splits": {"test": ["a", "b"]}}, "one path"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_cause(tmp_path, change, message):
    first, second = json.loads((manifest := write_stream(tmp_path)).read_text())["tasks"]
    manifest.write_text(json.dumps([first, second | change]))
    with pytest.raises(InputError, match=f"task 2: .*{message}"):
        key(manifest)


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("bank.MAX_ROWS", 39, "over 39 rows"),
        ("manifest.MAX_BYTES", 1000, "GB in all"),
        ("manifest.MAX_TASKS", 1, "lists 2 tasks"),
        ("manifest.MAX_MANIFEST_BYTES", 100, "only name the files"),
    ],
)
def test_input_past_a_limit_is_refused(tmp_path, monkeypatch, limit, value, message):
    monkeypatch.setattr(f"hamo.envs.text.{limit}", value)
    with pytest.raises(InputError, match=message):
        key(write_stream(tmp_path))
