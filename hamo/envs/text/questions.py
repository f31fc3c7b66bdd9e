"""One row of a split's file, as the question that an agent is asked."""

import json
import math
import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from string import ascii_uppercase
from typing import Any

from hamo.envs.record_files import BadRecord, check_characters, lowered
from hamo.envs.text.scoring import final_answer, folded, letter_in

FIELDS = {  # each with its other names
    "id": ("id", "task_id", "question_id"),
    "question": ("question", "prompt", "input"),
    "answer": ("answer", "target", "output"),
    "answers": ("answers",),
    "visible_context": ("visible_context", "context"),
    "options": ("options", "choices"),
    "image": ("image", "image_path"),
    "metadata": ("metadata",),
}
LABELS = frozenset({"task_name", "task_type", "split"})  # the manifest has the last word on these

_LETTERED = re.compile(r"\(?([A-Za-z])[.):]\s*")


@dataclass(frozen=True, slots=True)
class Question:
    """`shown` is its context and its lettered options. The first of the `answers` is the expert's."""

    text: str
    shown: str
    options: int
    answers: tuple[str, ...]


def read_question(row: Any, unread: set[str]) -> tuple[str, Question]:
    """The row's id, which may be empty, and its question. The names of fields that it ignores join `unread`."""
    if not isinstance(row, dict):
        raise BadRecord("it is not an object with a `question` and an `answer`")
    rest = {name: value for name, value in lowered(row).items() if not _blank(value)}
    fields = {field: next((rest.pop(name) for name in names if name in rest), None) for field, names in FIELDS.items()}
    if fields["image"]:
        raise BadRecord("it has an image, and only text can be shown")
    if not (text := _plain(fields["question"], "question")):
        raise BadRecord("it has no `question`")
    given = [fields["answer"], *_listed(fields["answers"]), *_listed(lowered(fields["metadata"]).get("answers"))]
    if not (answers := [answer for each in given if (answer := final_answer(_plain(each, "answer")))]):
        raise BadRecord("it has no `answer`")
    if options := _options(fields["options"]):
        answers = _by_letter(answers, options)
    lettered = "\n".join(f"{letter}. {option}" for letter, option in zip(ascii_uppercase, options, strict=False))
    try:
        shown = "\n\n".join(filter(None, [*map(_passage, _listed(fields["visible_context"])), lettered]))
    except RecursionError:
        raise BadRecord("its context nests too deeply") from None
    id = _plain(fields["id"], "id")
    check_characters(id, text, shown, *answers, *rest)
    unread.update(rest.keys() - LABELS)
    return id, Question(text, shown, len(options), tuple(dict.fromkeys(answers)))


def _blank(value: Any) -> bool:
    """A table that was exported fills its empty cells with "" or NaN."""
    return value is None or value == "" or (isinstance(value, float) and math.isnan(value))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _plain(value: Any, field: str) -> str:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " ").strip())
    if isinstance(value, list | dict):
        advice = ". List the accepted ones under `answers`" * (field == "answer" and isinstance(value, list))
        raise BadRecord(f"its {field} is neither a text nor a number{advice}")
    if _blank(value):
        return ""
    return format(Decimal(repr(value)), "f").removesuffix(".0") if isinstance(value, float) else str(value)


def _passage(value: Any) -> str:
    if isinstance(value := _unmarked(value), dict):
        return "\n".join(f"{name}: {_inline(part)}" for name, part in lowered(value).items())
    return _inline(value)


def _unmarked(value: Any) -> Any:
    """With each passage as its title and text alone, since its other fields may mark it as the evidence."""
    if isinstance(value, list):
        return list(map(_unmarked, value))
    if not isinstance(value, dict):
        return value
    fields = lowered(value)
    if (text := fields.get("paragraph_text", fields.get("text") if "title" in fields else None)) is not None:
        return f"{_inline(fields.get('title'))}: {_inline(text)}".removeprefix(": ")
    return {name: _unmarked(part) for name, part in value.items()}


def _inline(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str) if value else ""
    return _plain(value, "context")


def _options(value: Any) -> list[str]:
    """A list, which may be lettered already, or a mapping from letters."""
    if isinstance(value, dict):
        by_letter = lowered(value)
        if sorted(by_letter) != list(ascii_uppercase[: len(by_letter)].lower()):
            raise BadRecord("the keys of its options are not A, B, C and so on")
        value = [by_letter[letter] for letter in sorted(by_letter)]
    if value is not None and not isinstance(value, list):
        raise BadRecord("its options are not a list")
    if len(options := [_plain(option, "option") for option in value or ()]) > len(ascii_uppercase):
        raise BadRecord(f"it has more than {len(ascii_uppercase)} options")
    marks = [mark for option in options if (mark := _LETTERED.match(option))]
    if [mark[1].upper() for mark in marks] == list(ascii_uppercase[: len(options)]):
        return [mark.string[mark.end() :] for mark in marks]
    return options


def _by_letter(answers: list[str], options: list[str]) -> list[str]:
    """The letters that the answers name, then the further answers as written.

    A position is refused, since data sets count from 0 or from 1.
    """
    letters = [_letter(answer, options) for answer in answers]
    if not letters[0]:
        last = ascii_uppercase[len(options) - 1]
        raise BadRecord(f"its answer {answers[0][:60]!r} is neither a letter from A to {last} nor an option's text")
    return [*filter(None, letters), *answers[1:]]


def _letter(answer: str, options: list[str]) -> str | None:
    """An option that is spelled exactly so comes before one that differs in case."""
    texts = dict(zip(ascii_uppercase, options, strict=False))
    alike = [letter for letter, text in texts.items() if folded(text) == folded(answer)]
    named = [letter for letter in alike if texts[letter] == answer] or alike
    if (letter := letter_in(answer, len(options))) not in texts:
        return next(iter(named), None)
    if named and letter not in named:
        advice = f"Write ({letter}) or ({named[0]})"
        raise BadRecord(f"its answer {answer!r} is the letter of one option and the text of another. {advice}")
    return letter
