"""Reads trajectory files: ETO, AgentTraj, AgentInstruct/ShareGPT and `messages`, as JSON, JSONL or Parquet.

Every record of a file comes back, either read or with the reason why not. Only a file that cannot be read
at all raises.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from hamo.core.records import Dialogue, Message, RecordedTurn, Recording
from hamo.envs.record_files import BadRecord, Contents, check_characters, decode, lowered, read_records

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


@dataclass(frozen=True)
class Conversation:
    """`labels` are the record's plain fields. `unlearned` numbers the messages marked `loss: false`."""

    labels: tuple[tuple[str, str], ...]
    messages: Dialogue
    unlearned: frozenset[int] = frozenset()


def read_conversations(path: str | Path) -> Contents[Conversation]:
    """Each record's turns as they were written. Raises `InputError` if the file is unreadable or empty."""
    return read_records(Path(path), _conversation, _is_turns)


def read_recordings(path: str | Path) -> Contents[Recording]:
    """Each record's episode, without the rules and examples before it. Raises as `read_conversations` does."""
    return read_records(Path(path), lambda row: _recording(_conversation(row)), _is_turns)


def _is_turns(row: Any) -> bool:
    return isinstance(row, list) and bool(row) and bool({"role", "from"} & lowered(row[0]).keys())


def _conversation(row: Any) -> Conversation:
    fields = {"messages": row} if _is_turns(row) else lowered(row)
    turns = next((fields.pop(name) for name in TURN_LISTS if name in fields), None)
    turns = decode(turns) if isinstance(turns, str) else turns
    if not isinstance(turns, list) or not turns:
        raise BadRecord("it has no list of turns under `conversations` or `messages`")
    turns = [lowered(turn) for turn in turns]
    labels = {name: str(value).strip() for name, value in fields.items() if isinstance(value, str | int | float)}
    conversation = Conversation(
        tuple(sorted(labels.items())),
        tuple(_message(number, turn) for number, turn in enumerate(turns, 1)),
        frozenset(i for i, turn in enumerate(turns) if turn.get("loss", turn.get("weight")) in (False, "false")),
    )
    check_characters(*labels, *labels.values(), *(message.content for message in conversation.messages))
    return conversation


def _message(number: int, turn: dict[str, Any]) -> Message:
    speaker = str(turn.get("role", turn.get("from", ""))).strip().lower()
    if speaker not in ROLES:
        raise BadRecord(f"turn {number} has no known `role` or `from`, such as user, human, assistant or gpt")
    content = turn.get("content", turn.get("value"))
    parts = content if isinstance(content, list) else [content]
    texts = [lowered(part).get("text") if isinstance(part, dict) else part for part in parts]
    if not all(type(text) in (str, int) for text in texts):
        raise BadRecord(f"turn {number} has no plain text under `content` or `value`")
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
        raise BadRecord("it has no action")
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
        raise BadRecord(f"turn {number} is neither one bare action nor has one after `Action:`")
    return _THOUGHT.sub("", thought).strip(), lines[0]
