import json

import pyarrow
import pyarrow.parquet
import pytest

from hamo.core.errors import InputError
from hamo.core.records import Message
from hamo.envs.recordings import read_conversations, read_recordings

TASK = "You see a desk 1.\nYour task is to: find a pen."
EXAMPLE = "You see a bed 1.\nYour task is to: find a book."
PLAYED = (TASK, [("go to desk 1", "You see a pen 1."), ("take pen 1 from desk 1", None)])
PLAIN = [("user", TASK), ("assistant", "go to desk 1"), ("user", "You see a pen 1."), ("gpt", "take pen 1 from desk 1")]
RULES = [("human", "Play a game. Use the format\nThought: ...\nAction: ..."), ("gpt", "OK. I'll do my best.")]

LAYOUTS = {
    "bare": PLAIN,
    "system": [("system", "Play."), *PLAIN],
    "rules": [*RULES, *PLAIN],
    "rules that state a task": [("user", "Your task is to play games."), ("assistant", "Ok."), *PLAIN],
    "example turns": [*RULES, ("user", EXAMPLE), ("gpt", "look"), ("user", "A book."), ("gpt", "look"), *PLAIN],
    "example text": [("user", f"Play.\n{EXAMPLE}\nAction: look\n---\nNow, here is the task.\n{TASK}"), *PLAIN[1:]],
    "example of the same task": [("user", TASK), ("gpt", "look", False), *PLAIN],
    "task in the system turn": [("system", TASK), *PLAIN[1:]],
    "menu": [("user", f"Here is your task. {TASK}\nAVAILABLE ACTIONS: look,inventory"), *PLAIN[1:]],
    "parts": [(role, [{"type": "text", "text": text}]) for role, text in PLAIN],
    "typed by hand": [(f" {role.upper()}", f" {text} \n".replace("\n", "\r\n")) for role, text in PLAIN],
    "observation label": [*PLAIN[:2], ("user", "OBSERVATION:\nYou see a pen 1."), PLAIN[3]],
}


def record(turns, keys=("from", "value", "loss"), **labels):
    return {**labels, "conversations": [dict(zip(keys, turn, strict=False)) for turn in turns]}


def save(folder, rows, name="file.json"):
    (path := folder / name).write_text(json.dumps(rows, indent=1))
    return path


def played(recording):
    return recording.opening, [(turn.action, turn.observation) for turn in recording.turns]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_episode(tmp_path, layout):
    assert played(read_recordings(save(tmp_path, [record(LAYOUTS[layout])])).records[1]) == PLAYED


@pytest.mark.parametrize(
    "replies",
    [
        ["Thought: A desk.\nAction: go to desk 1"],
        ["Thought:\nA desk.\n\nAction:\ngo to desk 1 "],
        ["THOUGHT: A desk.\n ACTION: go to desk 1"],
        ["Thought: A desk. Action: go to desk 1"],
        ["**Thought:** A desk.\n**Action:** `go to desk 1`"],
        ["<think>A desk.</think>\ngo to desk 1"],
        ["<think>A desk.</think><action>go to desk 1</action>"],
        ["think: A desk.", "OK.", "go to desk 1"],
    ],
)
def test_thoughts_are_told_from_actions(tmp_path, replies):
    turns = [PLAIN[0], *zip(["gpt", "human", "gpt"], replies, strict=False), *PLAIN[2:]]
    recording = read_recordings(save(tmp_path, [record(turns)])).records[1]
    assert (played(recording), recording.turns[0].thought) == (PLAYED, "A desk.")


@pytest.mark.parametrize(
    "reply",
    [
        "Okay, a desk first. Action: go to desk 1",
        "Okay, the user wants a pen.\n</think>\n\ngo to desk 1",
        "<think>Hm.\nAction: maybe look?\n</think>\ngo to desk 1",
        "<think>Hm.</think>\nAction: go to desk 1",
    ],
)
def test_a_chatty_first_reply_keeps_its_action(tmp_path, reply):
    assert (
        played(read_recordings(save(tmp_path, [record([PLAIN[0], ("gpt", reply), *PLAIN[2:]])])).records[1]) == PLAYED
    )


def test_an_action_that_may_hide_in_a_thought_is_a_bad_record(tmp_path):
    turns = [PLAIN[0], ("gpt", "Thought: A desk.\ngo to desk 1"), *PLAIN[2:]]
    assert "turn 2 is neither" in read_recordings(save(tmp_path, [record(turns)])).bad[1]


def test_an_unlearned_action_within_the_episode_is_still_played(tmp_path):
    recording = read_recordings(save(tmp_path, [record([PLAIN[0], (*PLAIN[1], False), *PLAIN[2:]])])).records[1]
    assert (played(recording), [turn.learned for turn in recording.turns]) == (PLAYED, [False, True])


def test_going_back_to_webshops_start_page_opens_no_new_episode(tmp_path):
    start = "WebShop [SEP] Instruction: [SEP] a red hat [SEP] Search"
    turns = [("user", start), ("gpt", "search[a]"), ("user", "Page 1"), ("gpt", "click[Back to Search]")]
    assert len(read_recordings(save(tmp_path, [record(turns * 2)])).records[1].turns) == 4


def test_asking_for_the_task_again_opens_no_new_episode(tmp_path):
    turns = [*PLAIN[:3], ("gpt", "Action: task"), ("user", "Task description:\nYour task is to find a pen."), PLAIN[3]]
    assert len(read_recordings(save(tmp_path, [record(turns)])).records[1].turns) == 3


def test_json_jsonl_and_parquet_agree(tmp_path):
    rows = [record(PLAIN, ("role", "content"), id=7), record(PLAIN, ("role", "content"), id=None)]
    expected = read_recordings(save(tmp_path, rows)).records
    assert [recording.labels for recording in expected.values()] == [(("id", "7"),), ()]
    assert read_recordings(save(tmp_path, rows, "array.jsonl")).records == expected
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "file.parquet")
    assert read_recordings(tmp_path / "file.parquet").records == expected
    for name in ("lines.jsonl", "lines.json"):
        (tmp_path / name).write_bytes("\r\n\r\n".join(map(json.dumps, rows)).encode("utf-8-sig"))
        contents = read_recordings(tmp_path / name)
        assert (contents.unit, contents.records) == ("line", {1: expected[1], 3: expected[2]})


def test_each_bad_record_has_its_position_and_reason(tmp_path):
    bad = {
        "not JSON": '{"conversations": [',
        "no list of turns": "7",
        "no known `role`": json.dumps(record([("narrator", "Hello")])),
        "no plain text": json.dumps(record([PLAIN[0], ("gpt", None)])),
        "no action": json.dumps(record(RULES)),
        "turn 2 is neither": json.dumps(record([PLAIN[0], ("gpt", "Hm.\nLet me see.")])),
        "half of an escaped": json.dumps(record([("user", "\ud83d"), PLAIN[1]])),
    }
    (path := tmp_path / "file.jsonl").write_text("\n".join([*bad.values(), json.dumps(record(PLAIN))]))
    contents = read_recordings(path)
    assert list(contents.records) == [8]
    assert [words in contents.bad[line] for line, words in enumerate(bad, 1)] == [True] * len(bad)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", b" \n", "no records"),
        ("a.json", b"[]", "no records"),
        ("a.json", b'[\n{"a": 1},', "not JSON.*line 2"),
        ("a.json", "[]".encode("utf-16"), "not UTF-8"),
        ("a.json", b"[" * 100_000, "too deeply"),
        ("a.parquet", b"[]", "not a Parquet file"),
        ("a.json", b" " * 200_001, "larger than"),
    ],
    ids=range(7),
)
def test_an_unreadable_file_is_refused(tmp_path, monkeypatch, name, content, cause):
    monkeypatch.setattr("hamo.envs.record_files.MAX_BYTES", 200_000)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_recordings(tmp_path / name)


def test_conversations_keep_their_text(tmp_path):
    path = save(tmp_path, [record([("human", "Observation: hi"), ("gpt", "One.\nTwo.")])])
    messages = read_conversations(path).records[1].messages
    assert messages == (Message("user", "Observation: hi"), Message("assistant", "One.\nTwo."))


@pytest.mark.parametrize(
    ("name", "records", "actions"),
    [
        ("agentinstruct_alfworld.json", 4, 44),
        ("agentinstruct_webshop.json", 4, 16),
        ("agenttraj_sciworld.json", 16, 352),
        ("agenttraj_webshop.json", 40, 205),
        ("eto_alfworld_sft.json", 3, 23),
        ("eto_sciworld_sft.json", 2, 24),
        ("eto_webshop_sft.json", 2, 8),
        ("messages_alfworld_move.jsonl", 24, 148),
        ("sharegpt_alfworld_put.json", 98, 1505),
    ],
)
def test_published_files_are_read_whole(third_party, name, records, actions):
    contents = read_recordings(third_party / "trajectories" / name)
    assert (len(contents.records), contents.bad) == (records, {})
    assert sum(len(recording.turns) for recording in contents.records.values()) == actions
