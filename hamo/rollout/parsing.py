"""Finds the action in a chat model's reply.

Formatting must never cost a turn: it would lower the untrained model's score and inflate every gain.
"""

import re
from collections.abc import Iterable, Sequence

_THOUGHTS = re.compile(r"<think>.*?(?:</think>|\Z)", re.DOTALL | re.IGNORECASE)
_THOUGHTS_OR_BRACE = re.compile(rf"{_THOUGHTS.pattern}|\{{", _THOUGHTS.flags)
_FENCE = re.compile(r"^[ \t]*```\w*[ \t]*$", re.MULTILINE)
_TAGGED = re.compile(r"<action>(.*?)(?:</action>|\Z)", re.DOTALL | re.IGNORECASE)
_JSON_FIELD = re.compile(r'"action"\s*:\s*"([^"]*)"', re.IGNORECASE)
_LABELLED = re.compile(r"\b(?:action|command)(?: \d+| is)?[*_]*:[*_]*\s*(.*)", re.IGNORECASE)
_QUOTED = re.compile(r'`([^`\n]+)`|"([^"\n]+)"|\*\*([^*\n]+)\*\*')
_BULLET = re.compile(r"^(?:[>#•-]+\s*|\d+[.)]\s+)")
_SENTENCE_END = re.compile(r"[.!:]\s")
_REASON = re.compile(r" \((?:to|so|because) .*")
_BRACKETED = re.compile(r"(?<![a-z])(search|click) ?\[", re.IGNORECASE)
_IN_ARGUMENT = re.compile(rf"{_BRACKETED.pattern}[^\]\n]*\Z", re.IGNORECASE)
_DECORATION = " \t*_`\"'“”.!"


def verbs_of(actions: Iterable[str]) -> tuple[str, ...]:
    """The first word of each line of an action list."""
    return tuple(sorted({_verb(action) for action in actions}))


def with_thoughts_opened(text: str) -> str:
    """Some chat templates end the prompt with `<think>`, so that the reply has only the closing tag."""
    before, closing, _ = text.partition("</think>")
    return f"<think>{text}" if closing and "<think>" not in before and not before.startswith(("{", "```")) else text


def without_thoughts(reply: str) -> str:
    return _THOUGHTS.sub("", reply)


def braced(reply: str) -> str:
    """From the first brace outside thoughts to the last brace. Think tags between them are text."""
    starts = (found.start() for found in _THOUGHTS_OR_BRACE.finditer(reply) if found[0] == "{")
    return reply[next(starts, len(reply)) : reply.rfind("}") + 1]


def parse_action(reply: str, verbs: Sequence[str]) -> str:
    """The marked action if there is one, else the first line, quotation or sentence that starts with a verb.

    Failing that it is the first line, which the environment will judge. A bare action is returned as it is.
    Without verbs there are no actions to look for, and the whole reply is the answer.
    """
    if not verbs:
        return without_thoughts(reply).strip()
    text = _FENCE.sub("", without_thoughts(reply))
    marks = (found for pattern in (_TAGGED, _JSON_FIELD, _LABELLED) for found in pattern.finditer(text))
    marked = [found[1] for found in marks if not _IN_ARGUMENT.search(text, 0, found.start())]
    lines = text.splitlines()
    if "click" in verbs and (command := _bracketed(marked, lines)):
        return command
    quoted = ["".join(groups) for groups in _QUOTED.findall(text)]
    sentences = [sentence for line in lines for sentence in _SENTENCE_END.split(line)]
    candidates = _cleaned(marked) or _cleaned([*lines, *quoted, *sentences])
    commands = (c for c in candidates if _verb(c) in verbs or c.isdigit())
    return next(commands, candidates[0] if candidates else "")


def _bracketed(marked: Sequence[str], lines: Sequence[str]) -> str | None:
    """WebShop's `verb[argument]`. The argument is kept whole, since it must equal a label on the page."""
    starting = [line for line in lines if _BRACKETED.match(_BULLET.sub("", line.strip()).lstrip(_DECORATION))]
    for text in (*marked, *starting, *lines):
        text = text.replace('\\"', '"') if _JSON_FIELD.search(text) else text
        if len(pieces := _BRACKETED.split(text, maxsplit=2)) > 1 and "]" in pieces[2]:
            return f"{pieces[1].lower()}[{_argument(pieces[2]).strip()}]"
    return None


def _argument(text: str) -> str:
    """Up to the bracket that closes it, or to the last one where a label's own brackets do not pair up."""
    if text.count("]") == text.count("[") + 1:
        depth = 1
        for position, character in enumerate(text):
            if not (depth := depth + (character == "[") - (character == "]")):
                return text[:position]
    return text.rpartition("]")[0]


def _verb(text: str) -> str:
    return re.split(r"\W", text.lower(), maxsplit=1)[0]


def _cleaned(candidates: Iterable[str]) -> list[str]:
    firsts = (_SENTENCE_END.split(_REASON.sub("", _BULLET.sub("", text.strip())))[0] for text in candidates)
    return [text for first in firsts if (text := " ".join(first.strip(_DECORATION).split()))]
