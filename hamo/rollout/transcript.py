"""An episode's access to the model. It records the exact tokens of every call."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from hamo.core.errors import AdapterError, PromptTooLong
from hamo.core.keys import derive_seed
from hamo.core.records import Adapter, Completion, Decoding, Message, Reply, Request, Segment, Usage
from hamo.rollout.renderer import Renderer

Generate = Callable[[Request], Awaitable[Completion]]
NOT_FINITE = "The model's output is not finite. Check its weights, or try precision=float32."


@dataclass
class Transcript:
    """A `Model`. A call that continues the last one extends its segment; any other starts a new segment."""

    generate: Generate
    renderer: Renderer
    context: int
    adapter: Adapter | None
    decoding: Decoding
    seed: int
    segments: list[Segment] = field(default_factory=list, init=False)
    usage: Usage = field(default_factory=Usage, init=False)
    _messages: list[Message] = field(default_factory=list, init=False)
    _calls: int = field(default=0, init=False)

    async def reply(self, messages: Sequence[Message], decoding: Decoding | None = None) -> Reply:
        decoding = decoding or self.decoding
        continues = bool(self.segments) and list(messages[:-1]) == self._messages
        if continues:
            past = self.segments[-1]
            # A reply that was cut off, or that stopped on another token, is closed as the template would.
            closing = [] if past.tokens[-1] == self.renderer.end_of_turn else [self.renderer.end_of_turn]
            given = closing + self.renderer.follow_up(messages[-1].content)
        else:
            past, given = Segment((), ()), self.renderer.prompt(messages)
        prompt = (*past.tokens, *given)
        if len(prompt) + decoding.max_tokens > self.context:
            raise PromptTooLong(f"a prompt of {len(prompt)} tokens and its reply exceed {self.context} tokens")

        seed = derive_seed(self.seed, self._calls)
        self._calls += 1
        request = Request(prompt, self.adapter, decoding, seed, self.renderer.stop)
        completion = await self.generate(request)
        if math.isnan(sum(completion.logprobs)):  # greedy decoding would otherwise play on, and be scored
            raise AdapterError(NOT_FINITE)
        self.usage = self.usage.plus(request, completion)

        if continues:
            self.segments.pop()
        self.segments.append(
            Segment(
                tokens=prompt + completion.tokens,
                mask=past.mask + (False,) * len(given) + (True,) * len(completion.tokens),
                logprobs=(past.logprobs or ()) + (0.0,) * len(given) + completion.logprobs,
            )
        )
        text = self.renderer.decode(completion.tokens)
        self._messages = [*messages, Message("assistant", text)]
        return Reply(text, cut_off=completion.tokens[-1] not in self.renderer.stop)
