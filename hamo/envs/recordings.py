"""Reads trajectory files: ETO, AgentTraj, AgentInstruct/ShareGPT and `messages`, as JSON, JSONL or Parquet.

Every record of a file comes back, either read or with the reason why not. Only a file that cannot be read
at all raises.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from hamo.core.errors import InputError
from hamo.core.records import Dialogue, Message, RecordedTurn, Recording

T = TypeVar("T")

MAX_BYTES = 2**30
TURN_LISTS = ("conversations", "messages", "conversation")
ROLES: dict[str, Literal["system", "user", "assistant"]] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "tool", "observation", "environment"), "user"),
    **dict.fromkeys(("assistant", "gpt", "agent", "model"), "assistant"),
}

_TASK = re.compile(r"your task is to.*|instruction:\s*\[SEP\][^[]*(?=\[SEP\] Search\s*$)", re.IGNORECASE)
_HANDOVER = re.compile(r"here is (?:your|the) task[.:]", re.IGNORECASE)
_ASSENT = re.compile(r"(?:ok|okay|sure|understood|got it|alright|yes|ready)\b", re.IGNORECASE)
_OBSERVATION = re.compile(r"\Aobservation(?: \d+)?:", re.IGNORECASE)
_MENU = re.compile(r"(?:\n(?i:available actions)|AVAILABLE ACTIONS):")
_ACTION_LINE = re.compile(r"^[ \t*]*action(?: \d+)?\**:\**|<action>", re.IGNORECASE | re.MULTILINE)
_ACTION_INLINE = re.compile(r"(?<=\s)(?:Action|ACTION):|</think>")
_THOUGHT = re.compile(r"\A\**(?:thought|think)(?: \d+)?\**[:[]\**|</?think>", re.IGNORECASE)


class _BadRecord(Exception):
    pass


@dataclass(frozen=True)
class Conversation:
    """`labels` are the record's plain fields. `unlearned` numbers the messages marked `loss: false`."""

    labels: tuple[tuple[str, str], ...]
    messages: Dialogue
    unlearned: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Contents(Generic[T]):
    """A file's records, and the reasons for its bad ones, by position. Positions count `unit`s from 1."""

    unit: Literal["line", "record"]
    records: dict[int, T]
    bad: dict[int, str]


def read_conversations(path: str | Path) -> Contents[Conversation]:
    """Each record's turns as they were written. Raises `InputError` if the file is unreadable or empty."""
    return _read(Path(path), _conversation)


def read_recordings(path: str | Path) -> Contents[Recording]:
    """Each record's episode, without the rules and examples before it. Raises as `read_conversations` does."""
    return _read(Path(path), lambda row: _recording(_conversation(row)))


def _read(path: Path, convert: Callable[[Any], T]) -> Contents[T]:
    unit, rows = _rows(path)
    contents: Contents[T] = Contents(unit, {}, {})
    for position, row in rows:
        try:
            contents.records[position] = convert(_decode(row) if unit == "line" else row)
        except _BadRecord as error:
            contents.bad[position] = str(error)
    if not contents.records and not contents.bad:
        raise InputError(f"{path} holds no records.")
    return contents


def _rows(path: Path) -> tuple[Literal["line", "record"], Iterable[tuple[int, Any]]]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES // 2**30} GB. Split it into several files.")
        if path.suffix.lower() == ".parquet":
            return "record", enumerate(_parquet(path), 1)
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8, or name it .parquet if it is that.") from None
    # Either layout is often saved under the other's name, so the name only decides how a syntax error is told.
    try:
        whole = json.loads(text if text.strip() else "[]")
        return "record", enumerate(whole if isinstance(whole, list) and not _is_turns(whole) else [whole], 1)
    except json.JSONDecodeError as error:
        first_line_whole = error.msg == "Extra data" and "\n" not in text[: error.pos].strip()
        if not first_line_whole and path.suffix.lower() not in (".jsonl", ".ndjson"):
            raise InputError(f"{path} is not JSON: {error.msg} at line {error.lineno}, column {error.colno}.") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path} nests too deeply, or holds too long a number, to be a list of records.") from None
    return "line", ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def _parquet(path: Path) -> list[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with path.open("rb") as file:
            return pyarrow.parquet.ParquetFile(file).read().to_pylist()
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a Parquet file: {error}") from None


def _decode(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _BadRecord(f"it is not JSON ({getattr(error, 'msg', 'too deep or too long')})") from None


def _lowered(fields: Any) -> dict[str, Any]:
    """Parquet gives every row every column, so null stands for absent."""
    return {k.strip().lower(): v for k, v in fields.items() if v is not None} if isinstance(fields, dict) else {}


def _is_turns(row: Any) -> bool:
    return isinstance(row, list) and bool(row) and bool({"role", "from"} & _lowered(row[0]).keys())


def _conversation(row: Any) -> Conversation:
    fields = {"messages": row} if _is_turns(row) else _lowered(row)
    turns = next((fields.pop(name) for name in TURN_LISTS if name in fields), None)
    turns = _decode(turns) if isinstance(turns, str) else turns
    if not isinstance(turns, list) or not turns:
        raise _BadRecord("it has no list of turns under `conversations` or `messages`")
    turns = [_lowered(turn) for turn in turns]
    labels = {name: str(value).strip() for name, value in fields.items() if isinstance(value, str | int | float)}
    conversation = Conversation(
        tuple(sorted(labels.items())),
        tuple(_message(number, turn) for number, turn in enumerate(turns, 1)),
        frozenset(i for i, turn in enumerate(turns) if turn.get("loss", turn.get("weight")) in (False, "false")),
    )
    try:
        "".join([*labels, *labels.values(), *(message.content for message in conversation.messages)]).encode()
    except UnicodeEncodeError:
        raise _BadRecord("its text holds half of an escaped character") from None
    return conversation


def _message(number: int, turn: dict[str, Any]) -> Message:
    speaker = str(turn.get("role", turn.get("from", ""))).strip().lower()
    if speaker not in ROLES:
        raise _BadRecord(f"turn {number} has no known `role` or `from`, such as user, human, assistant or gpt")
    content = turn.get("content", turn.get("value"))
    parts = content if isinstance(content, list) else [content]
    texts = [_lowered(part).get("text") if isinstance(part, dict) else part for part in parts]
    if not all(type(text) in (str, int) for text in texts):
        raise _BadRecord(f"turn {number} has no plain text under `content` or `value`")
    return Message(ROLES[speaker], "\n".join(map(str, texts)).replace("\r\n", "\n"))


def _recording(conversation: Conversation) -> Recording:
    start = _start(conversation)
    shown: list[str] = []
    turns: list[RecordedTurn] = []
    musings: list[str] = []
    for index, message in enumerate(conversation.messages[start:], start):
        text = message.content.strip()
        if message.role != "assistant":
            if not turns and not musings:
                shown.append(_observation(text))
            elif not musings and message.role == "user":
                answer = "\n".join(filter(None, [turns[-1].observation, _observation(text)]))
                turns[-1] = replace(turns[-1], observation=answer)
        elif not turns and _ASSENT.match(text) and not (_ACTION_LINE.search(text) or _ACTION_INLINE.search(text)):
            # What an acknowledgement answers is the rules, unless the task came with them.
            shown = shown if any(map(_TASK.search, shown)) else []
        else:
            thought, action = _reply(index + 1, text)
            musings.append(thought)
            if action:
                learned = index not in conversation.unlearned
                turns.append(RecordedTurn(action, " ".join(filter(None, musings)), None, learned))
                musings = []
    if not turns:
        raise _BadRecord("it has no action")
    opening = _observation(_HANDOVER.split("\n".join(shown))[-1].strip())
    return Recording(conversation.labels, opening, tuple(turns))


def _start(conversation: Conversation) -> int:
    """The message that opens the record's own episode: the last to set a new task, since examples come first."""
    messages = conversation.messages
    learned = (i for i, m in enumerate(messages) if m.role == "assistant" and i not in conversation.unlearned)
    first_learned = next(learned, 0)
    start, current = None, None
    for index, task in _tasks(messages):
        if task != current or index < first_learned:
            start, current = index, task
    if start is None:
        return next((i for i in range(first_learned - 1, -1, -1) if messages[i].role == "user"), 0)
    while start and messages[start - 1].role == "user":
        start -= 1
    return start


def _tasks(messages: Dialogue) -> Iterator[tuple[int, str]]:
    for index, message in enumerate(messages):
        # ScienceWorld's `task` action only repeats the current one.
        asked = index > 0 and messages[index - 1].content.lower().split()[-2:] in (["task"], ["action:", "task"])
        if (
            message.role != "assistant"
            and not asked
            and (stated := _TASK.findall(_observation(message.content.strip())))
        ):
            yield index, stated[-1].lower().strip()


def _observation(text: str) -> str:
    """Without its label, or the list of available actions that some harnesses append."""
    return _MENU.split(_OBSERVATION.sub("", text))[0].strip()


def _reply(number: int, text: str) -> tuple[str, str]:
    """The thought and the action. A turn spent on thinking has no action."""
    after_thinking = max(text.rfind("</think>"), 0)
    labels = [*_ACTION_LINE.finditer(text, after_thinking), *_ACTION_INLINE.finditer(text, after_thinking)]
    label = min(labels, key=lambda found: found[0] == "</think>", default=None)
    # A thought of several lines may end in an action without a label, so it is not taken for mere thought.
    if label is None and _THOUGHT.match(text) and "\n" not in (thought := _THOUGHT.sub("", text).strip(" \n]")):
        return thought, ""
    thought, rest = (text[: label.start()], text[label.end() :]) if label else ("", text)
    lines = [line for raw in rest.replace("</action>", "\n").split("\n") if (line := raw.strip(" \t`"))]
    if not lines or (label is None and len(lines) > 1):
        raise _BadRecord(f"turn {number} is neither one bare action nor has one after `Action:`")
    return _THOUGHT.sub("", thought).strip(), lines[0]
