"""The harness: twelve settings in six dimensions, and the patches that change them."""

import json
import operator
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from functools import cache, reduce
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, create_model

from hamo.core.settings import setting
from hamo.methods.clipping import clip_line, size
from hamo.steps.sections.memoharness import Dimension

DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)
PLAYBOOK = 1500  # characters
ANALYSIS = 400

Changes = Mapping[str, Any]  # new values, by setting


@dataclass(frozen=True)
class Harness:
    """The defaults are the base agent. The descriptions are written for the controller."""

    playbook: Annotated[str, Field(max_length=PLAYBOOK)] = setting(
        "",
        f"advice added to the agent's rules, up to {PLAYBOOK} characters. A new text replaces the whole old one",
        dimension="context",
    )
    demonstrations: Annotated[int, Field(ge=0, le=2)] = setting(
        0, "0 to 2 solved similar tasks, shown step by step", dimension="context"
    )
    action_list: Literal["once", "always", "never"] = setting(
        "once", 'shown "once" in the rules, "always" after every observation too, or "never"', dimension="tools"
    )
    retrieved: Annotated[int, Field(ge=0, le=3)] = setting(
        0, "0 to 3 reports on how attempts at similar tasks ended", dimension="tools"
    )
    temperature: Annotated[float, Field(ge=0, le=1)] | None = setting(
        None, "0 to 1, or null for the usual one", dimension="generation"
    )
    reply_tokens: Annotated[int, Field(ge=64, le=1024)] | None = setting(
        None, "the longest reply, 64 to 1024, or null for the usual length", dimension="generation"
    )
    candidates: Annotated[int, Field(ge=1, le=3)] = setting(
        1, "1 to 3 replies per turn, which vote on the action", dimension="generation"
    )
    workflow: Literal["act", "reason", "plan", "replan"] = setting(
        "act",
        '"act" only, "reason" before each action, "plan" at the start, or "replan" after each stall too',
        dimension="orchestration",
    )
    history: Literal["full", "window", "summary"] = setting(
        "full",
        'the agent sees the "full" history, a "window" of the latest turns, or a "summary" and that window',
        dimension="memory",
    )
    window: Annotated[int, Field(ge=1, le=20)] = setting(8, "1 to 20 turns in that window", dimension="memory")
    snap: bool = setting(False, "true mends misspelt commands, and drops what precedes an answer", dimension="output")
    unparsable: Literal["send", "retry", "fallback", "retry_then_fallback"] = setting(
        "send",
        'for a reply without an action: "send" it anyway, "retry" once, take a harmless "fallback" action, '
        'or "retry_then_fallback"',
        dimension="output",
    )

    def changes_from(self, other: Harness) -> Changes:
        return {name: value for name, value in asdict(self).items() if value != getattr(other, name)}

    def parts(self) -> dict[str, str]:
        """Each dimension in words, with the playbook as it is written."""
        values = asdict(self)
        playbook = values.pop("playbook")
        parts: dict[str, str] = {
            d: spell({n: v for n, v in values.items() if DIMENSION_OF[n] == d}) for d in DIMENSIONS
        }
        return parts | {"context": f"{parts['context']}\n\n{playbook}".strip()}


DIMENSION_OF: dict[str, Dimension] = {item.name: item.metadata["dimension"] for item in fields(Harness)}


def spell(changes: Changes, most: int | None = None) -> str:
    """As `name = value`, with the values in JSON. Texts are whole, unless `most` limits their bytes."""
    long = {name: clip_line(v, most) for name, v in changes.items() if most and isinstance(v, str) and size(v) > most}
    values = {**changes, **long}
    return "; ".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in values.items()) or "none"


def menu(frozen: tuple[Dimension, ...]) -> str:
    """The settings that may be changed, a line each."""
    return "\n".join(f"- {s.name} ({DIMENSION_OF[s.name]}): {s.metadata['description']}" for s in _free(frozen))


def _free(frozen: tuple[Dimension, ...]) -> list[Any]:
    return [item for item in fields(Harness) if DIMENSION_OF[item.name] not in frozen]


@cache
def patch_shape(frozen: tuple[Dimension, ...], fewest: int, most: int) -> Any:
    """A controller's reply. It cannot name a frozen setting, or hold a value out of range."""
    kinds = []
    for item in _free(frozen):
        members: dict[str, Any] = {"setting": Literal[item.name], "value": item.type}
        kinds.append(create_model(item.name, __config__={"strict": True}, **members))
    change: Any = reduce(operator.or_, kinds)
    return create_model(
        "Patch",
        analysis=Annotated[str, Field(max_length=ANALYSIS)],
        changes=Annotated[list[change], Field(min_length=fewest, max_length=most)],
    )
