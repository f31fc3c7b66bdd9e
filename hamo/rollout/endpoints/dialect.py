"""What a request and a reply look like. Servers differ in the parameters that they take, and say so by refusing."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from pydantic import NonNegativeInt, TypeAdapter

from hamo.core.records import Reply, Usage
from hamo.rollout.endpoints.conversation import Question
from hamo.rollout.parsing import with_thoughts_opened
from hamo.rollout.schemas import closed

SCHEMA = "response_format"
CHARS_PER_TOKEN = 4
IN_PROMPT = "\n\nReply with one JSON object that fits this schema, and nothing else:\n"
TOO_LONG = re.compile(
    r"context[ _](length|window|size)|maximum (model|prompt) length|(prompt|input) is too long|input token count"
    r"|max_model_len|max_tokens must be at least 1",  # vLLM lowers the limit to the room that the prompt leaves
    re.IGNORECASE,
)
BESIDE = 12  # characters next to such words, by which an echo of the request is known
# Servers have many names for a reply that ended by itself, so these list the other endings.
GIVEN_UP = ("abort", "error", "insufficient_system_resource")
CUT_OFF = ("length", "model_length", "content_filter")
# A sampling parameter goes only if the server lacks it, and not because its value is out of range.
_LACKS = r"(?=.*(unsupported|not support|unknown|unrecognized|not permitted))"
# What a request can do without, the most harmless first: how a refusal names it, and what the user is told.
DISPENSABLE = {
    "chat_template_kwargs": ("chat_template_kwargs", ""),
    "max_tokens": ("max_completion_tokens", ""),
    "seed": (r"\bseed\b", "takes no seed"),
    SCHEMA: ("response.format|schema|structured.output|grammar", "refuses a JSON schema, so it goes in the prompt"),
    **{
        name: (rf"^{_LACKS}.*\b{name}\b", f"takes no {name}, and samples in its own way")
        for name in ("top_k", "top_p", "temperature")
    },
}


def request_body(model: str, question: Question, without: Collection[str]) -> dict[str, Any]:
    decoding = question.decoding
    messages = [{"role": message.role, "content": message.content} for message in question.messages]
    body: dict[str, Any] = {
        "model": model,
        "messages": messages,
        # Servers that know only the older name ignore the newer, and would write without a limit.
        "max_completion_tokens" if "max_tokens" in without else "max_tokens": decoding.max_tokens,
        "temperature": decoding.temperature,
        "top_p": decoding.top_p,
        "seed": question.seed % 2**31,
        "chat_template_kwargs": {"enable_thinking": False},  # as for local models
    }
    if decoding.top_k:
        body["top_k"] = decoding.top_k
    if decoding.schema and SCHEMA in without:
        messages[-1]["content"] += IN_PROMPT + decoding.schema
    elif decoding.schema:
        schema = {"name": "reply", "strict": True, "schema": closed(decoding.schema)}
        body[SCHEMA] = {"type": "json_schema", "json_schema": schema}
    return {name: value for name, value in body.items() if name not in without}


def too_long(body: dict[str, Any], refusal: str) -> bool:
    """Whether the refusal says so of the prompt. Some servers quote the request, whose own words do not count."""
    asked, said = _words(str(body)), _words(refusal)

    def quoted(found: re.Match[str]) -> bool:
        sides = said[max(found.start() - BESIDE, 0) : found.end()], said[found.start() : found.end() + BESIDE]
        return any(side != found[0] and side in asked for side in sides)

    return not all(map(quoted, TOO_LONG.finditer(said)))


def _words(text: str) -> str:
    """Without the punctuation and escapes that quoting changes."""
    return " ".join(re.findall(r"\w+", re.sub(r"\\+(?:u[0-9a-f]{4}|[nrt])", " ", text), re.ASCII))


def refused_parameter(body: Collection[str], refusal: str) -> str | None:
    """The parameter to leave out of the next try, if the refusal names one that can go."""
    named = (name for name, (words, _) in DISPENSABLE.items() if re.search(words, refusal, re.IGNORECASE))
    return next((name for name in named if name in body), None)


@dataclass(frozen=True)
class _Part:
    text: str = ""


@dataclass(frozen=True)
class _Message:
    content: str | tuple[_Part, ...] | None = None


@dataclass(frozen=True)
class _Choice:
    message: _Message
    finish_reason: str | None = None


@dataclass(frozen=True)
class _Counts:
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None


@dataclass(frozen=True)
class _Completion:
    choices: tuple[_Choice]
    usage: _Counts | None = None


_COMPLETION = TypeAdapter(_Completion)


def read_completion(content: bytes) -> tuple[Reply, Usage | None]:
    """Raises `ValueError` if it is no finished chat completion. The usage is None if the server counts none."""
    # A reply that is cut off may end in half a character, which could not be stored.
    mended = json.dumps(json.loads(content), ensure_ascii=False).encode(errors="replace")
    completion = _COMPLETION.validate_json(mended)
    [choice], counts = completion.choices, completion.usage or _Counts()
    if choice.finish_reason in GIVEN_UP:
        raise ValueError("the server gave up on the reply")
    said = choice.message.content or ""
    text = said if isinstance(said, str) else "".join(part.text for part in said)
    usage = Usage(counts.prompt_tokens, counts.completion_tokens or 0) if counts.prompt_tokens else None
    return Reply(with_thoughts_opened(text.strip()), cut_off=choice.finish_reason in CUT_OFF), usage


def estimated_usage(question: Question, reply: Reply) -> Usage:
    asked = sum(len(message.content) for message in question.messages)
    return Usage(asked // CHARS_PER_TOKEN, len(reply.text) // CHARS_PER_TOKEN)
