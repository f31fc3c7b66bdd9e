"""Reads the action or meta-action in a reply."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hamo.rollout.parsing import parse_action, without_thoughts
from hamo.steps.sections.evoharness import Part

META: dict[str, Part] = {"track": "belief", "commit": "progress", "recall": "experience", "note": "experience"}

_VERB = f"({'|'.join(META)})"
_BLOCK = re.compile(r"<action>(.*?)</action>", re.DOTALL | re.IGNORECASE)
_BRACKETED = re.compile(rf"{_VERB} ?\[(?:(.*)\])?", re.DOTALL | re.IGNORECASE)
_BARE = re.compile(rf"{_VERB}(?:\Z|[\s:]+(.*))", re.DOTALL | re.IGNORECASE)
_LOOSE = re.compile(rf"(?:^[ `*]*|<action> ?|action: ?){_VERB} ?\[(?:(.*)\])?", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class Attempt:
    """`meta` is a meta-action's verb, and `text` then its argument. A `well_formed` reply has one action block."""

    meta: str | None
    text: str
    well_formed: bool

    def __str__(self) -> str:
        return f"{self.meta}[{self.text}]" if self.meta else self.text


def read(reply: str, verbs: Sequence[str]) -> Attempt:
    """An ill-formed reply is read as the chat agent would, so that formatting costs neither of them a turn.

    A meta-action needs its brackets outside a block, and wherever there are no `verbs` and any words may be an answer.
    """
    text = without_thoughts(reply)
    blocks = [block.strip() for block in _BLOCK.findall(text) if block.strip()]
    if blocks:
        found = _BRACKETED.match(blocks[0]) or (_BARE.match(blocks[0]) if verbs else None)
    else:
        found = _LOOSE.search(text)
    if found:
        return Attempt(found[1].lower(), " ".join((found[2] or "").split()), len(blocks) == 1)
    if not verbs:
        return Attempt(None, blocks[0] if blocks else text.rpartition("<action>")[2].strip(), len(blocks) == 1)
    return Attempt(None, parse_action(written(blocks[0]) if blocks else text, verbs), len(blocks) == 1)


def written(action: str, thought: str = "") -> str:
    """The well-formed reply."""
    return (thought and f"<think>{thought}</think>\n") + f"<action>{action}</action>"
