"""A reply's JSON schema, narrowed so that a model cannot wander off inside it."""

import json
from functools import cache
from typing import Any

from hamo.core.errors import MethodError

# Where any whitespace is allowed, a model can go on with it until its tokens run out.
ONE_LINE = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}


def closed(schema: str) -> dict[str, Any]:
    """An object that lists its properties takes no others, unless it says so."""

    def close(node: dict[str, Any]) -> dict[str, Any]:
        return {"additionalProperties": False} | node if node.get("type") == "object" and "properties" in node else node

    return json.loads(schema, object_hook=close)


@cache
def guided(schema: str) -> str:
    """For llguidance, which both engines use, and which reads its options from the schema."""
    from llguidance import LLMatcher

    narrowed = json.dumps(closed(schema) | {"x-guidance": ONE_LINE})
    if problem := LLMatcher.validate_grammar(LLMatcher.grammar_from_json_schema(narrowed)):
        raise MethodError(f"A reply cannot be held to its JSON schema: {problem.splitlines()[0]}")
    return narrowed
