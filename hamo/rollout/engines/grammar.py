"""Holds the transformers engine's replies to a JSON schema. llguidance is imported only when one is asked for."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from hamo.core.records import Decoding, Request
from hamo.rollout.schemas import guided

Sampler = Callable[[Tensor, Decoding, torch.Generator], int]


def constrained(sample: Sampler, request: Request, model: str, vocabulary: int) -> Sampler:
    """The sampler of one reply. It sees only the tokens that are kept, so a wrong guess has nothing to undo."""
    if request.decoding.schema is None:
        return sample
    from llguidance import LLMatcher

    grammar = LLMatcher.grammar_from_json_schema(guided(request.decoding.schema))
    matcher = LLMatcher(_tokenizer(model, vocabulary, request.stop), grammar, log_level=0)

    def sample_allowed(logprobs_V: Tensor, decoding: Decoding, rng: torch.Generator) -> int:
        barred_V = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8) == 0
        token = sample(logprobs_V.masked_fill(barred_V.to(logprobs_V.device), -torch.inf), decoding, rng)
        matcher.consume_token(token)
        return token

    return sample_allowed


@cache
def _tokenizer(model: str, vocabulary: int, stop: tuple[int, ...]) -> Any:
    from llguidance.hf import from_tokenizer

    return from_tokenizer(PreTrainedTokenizerFast.from_pretrained(model), vocabulary, list(stop) or None)
