"""Finds the action in a chat model's reply.

Formatting must never cost a turn: it would lower the untrained model's score and inflate every gain.
"""

import re
from collections.abc import Iterable, Sequence

_THOUGHTS = re.compile(r"<think>.*?(?:</think>|\Z)", re.DOTALL | re.IGNORECASE)
_FENCE = re.compile(r"^[ \t]*```\w*[ \t]*$", re.MULTILINE)
_TAGGED = re.compile(r"<action>(.*?)(?:</action>|\Z)", re.DOTALL | re.IGNORECASE)
_JSON_FIELD = re.compile(r'"action"\s*:\s*"([^"]*)"', re.IGNORECASE)
_LABELLED = re.compile(r"\b(?:action|command)(?: \d+| is)?[*_]*:[*_]*\s*(.*)", re.IGNORECASE)
_QUOTED = re.compile(r'`([^`\n]+)`|"([^"\n]+)"|\*\*([^*\n]+)\*\*')
_BULLET = re.compile(r"^(?:[>#•-]+\s*|\d+[.)]\s+)")
_SENTENCE_END = re.compile(r"[.!:]\s")
_REASON = re.compile(r" \((?:to|so|because) .*")
_DECORATION = " \t*_`\"'“”.!"


def verbs_of(actions: Iterable[str]) -> tuple[str, ...]:
    """The first word of each line of an action list."""
    return tuple(sorted({_verb(action) for action in actions}))


def parse_action(reply: str, verbs: Sequence[str]) -> str:
    """The marked action if there is one, else the first line, quotation or sentence that starts with a verb.

    Failing that it is the first line, which the environment will judge. A bare action is returned as it is.
    """
    text = _FENCE.sub("", _THOUGHTS.sub("", reply))
    marked = [found for pattern in (_TAGGED, _JSON_FIELD, _LABELLED) for found in pattern.findall(text)]
    lines = text.splitlines()
    quoted = ["".join(groups) for groups in _QUOTED.findall(text)]
    sentences = [sentence for line in lines for sentence in _SENTENCE_END.split(line)]
    candidates = _cleaned(marked) or _cleaned([*lines, *quoted, *sentences])
    commands = (c for c in candidates if _verb(c) in verbs or c.isdigit())
    return next(commands, candidates[0] if candidates else "")


def _verb(text: str) -> str:
    return re.split(r"\W", text.lower(), maxsplit=1)[0]


def _cleaned(candidates: Iterable[str]) -> list[str]:
    firsts = (_SENTENCE_END.split(_REASON.sub("", _BULLET.sub("", text.strip())))[0] for text in candidates)
    return [text for first in firsts if (text := " ".join(first.strip(_DECORATION).split()))]
