"""Whether a reply is right, and whether it is well formed. A reply is only ever compared, never evaluated."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from string import ascii_uppercase

LETTERS = 5  # A to E stand for options, even where a question lists those in its own text
LONGEST_REPLY, LONGEST_ANSWER = 256, 128  # characters, with and without a label

_LABEL = re.compile(r"####|(?:final\s+)?answer\s*:|the\s+answer\s+is\b:?", re.IGNORECASE)
_LETTER = re.compile(r"\(?\s*([A-Za-z])(?:\s*\))?[.!]?")
_NUMBER = re.compile(r"([-+]?(?:(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+))\.?", re.ASCII)


def folded(text: str) -> str:
    """Without differences of case, spacing or Unicode composition."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def final_answer(gold: str) -> str:
    """On one line, and without the working that GSM8K puts before `####`."""
    return " ".join(gold.rpartition("####")[2].split())


def matches(reply: str, answers: Sequence[str], options: int = 0) -> bool:
    given = _unlabelled(reply)
    return any(_same(given, _unlabelled(answer), options) for answer in answers)


def well_formed(reply: str, answer: str, options: int = 0) -> bool:
    """One short line, which is a bare letter or number if the answer is one."""
    line, given, gold = reply.strip(), _unlabelled(reply), _unlabelled(answer)
    if len(line.splitlines()) != 1 or len(line) > LONGEST_REPLY:
        return False
    if _is_letter(gold, options):
        return letter_in(given, options) is not None
    if _number(gold) is not None:
        return _number(given) is not None
    return 0 < len(given) <= LONGEST_ANSWER


def letter_in(text: str, options: int) -> str | None:
    """The option that `B`, `b.` or `(B)` stands for."""
    found = _LETTER.fullmatch(text)
    return found[1].upper() if found and found[1].upper() in ascii_uppercase[: max(options, LETTERS)] else None


def _same(given: str, gold: str, options: int) -> bool:
    if _is_letter(gold, options):
        return letter_in(given, options) == gold.upper()
    if (value := _number(gold)) is not None:
        return _number(given) == value
    return folded(given) == folded(gold)


def _is_letter(gold: str, options: int) -> bool:
    return letter_in(gold, options) == gold.upper()


def _unlabelled(text: str) -> str:
    label = _LABEL.match(text := text.strip())
    return (text[label.end() :].strip() if label else "") or text


def _number(text: str) -> Decimal | None:
    found = _NUMBER.fullmatch(text)
    return Decimal(found[1].replace(",", "")) if found else None
