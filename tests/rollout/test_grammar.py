"""Replies held to a schema in the transformers engine. Random weights write JSON only if they are made to."""

import asyncio
import json
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from pydantic import Field

from hamo.core.errors import MethodError
from hamo.core.records import Decoding, Request, Served
from hamo.rollout.engines import transformers as transformers_engine
from hamo.rollout.renderer import load_renderer
from hamo.rollout.schemas import closed
from hamo.rollout.shapes import read_json, schema_of


@dataclass(frozen=True)
class Note:
    text: Annotated[str, Field(max_length=12)]


@dataclass(frozen=True)
class Verdict:
    kind: Literal["keep", "drop"]
    notes: Annotated[tuple[Note, ...], Field(max_length=2)]
    sure: bool


@pytest.fixture(scope="module")
def renderer(qwen):
    return load_renderer(qwen.checkpoint.path)


@pytest.fixture(scope="module")
def ask(qwen, renderer):
    """Takes the schema, temperature and seed of each request of a batch. The prompt invites guesses."""
    engine = transformers_engine.TransformersEngine(Served(qwen, "transformers", 512))
    prompt = tuple(renderer.encode('{"kind": "keep", "notes": [{"text": "x"}], "sure": true, "kind": "drop"}'))

    async def together(asked):
        requests = (Request(prompt, None, Decoding(t, 90 if s else 6, schema=s), n, renderer.stop) for s, t, n in asked)
        return await asyncio.gather(*map(engine.generate, requests), return_exceptions=True)

    yield lambda *asked: asyncio.run(together(asked))
    engine.close()


def test_a_reply_has_its_shape_on_one_line_and_then_stops(ask, renderer):
    completions = ask((schema_of(Verdict), 0, 0), *((schema_of(Verdict), 1.0, seed) for seed in range(3)))
    for completion in completions:
        text = renderer.decode(completion.tokens)
        assert read_json(text, Verdict) and list(json.loads(text)) == ["kind", "notes", "sure"]
        assert "\n" not in text and completion.tokens[-1] in renderer.stop
    assert len({completion.tokens for completion in completions}) > 2


def test_guesses_change_no_reply_that_has_a_schema(ask, monkeypatch):
    asked, guesses = (schema_of(Verdict), 1.0, 5), []
    [plain] = ask(asked)

    def half_right(self, reply, most, stop):
        guesses.append(len(reply))
        return [*plain.tokens[len(reply) : -1][:2], 7]

    monkeypatch.setattr(transformers_engine.Drafter, "draft", half_right)
    assert ask(asked)[0].tokens == plain.tokens and len(guesses) < len(plain.tokens) / 2
    monkeypatch.setattr(transformers_engine.Drafter, "draft", lambda *_: [])
    assert ask(asked)[0].tokens == plain.tokens


def test_a_schema_good_or_bad_touches_no_other_request(ask):
    [alone] = ask((None, 1.0, 1))
    beside, _, refused = ask((None, 1.0, 1), (schema_of(Note), 1.0, 1), ('{"type": "colour"}', 1.0, 1))
    assert beside.tokens == alone.tokens
    assert isinstance(refused, MethodError) and "colour" in str(refused)


def test_only_objects_that_list_their_properties_are_closed():
    schema = closed(schema_of(dict[str, Verdict]))
    assert schema["additionalProperties"] == {"$ref": "#/$defs/Verdict"}
    assert [each["additionalProperties"] for each in schema["$defs"].values()] == [False, False]
