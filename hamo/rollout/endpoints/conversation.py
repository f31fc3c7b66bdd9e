"""An episode's access to an endpoint. It sees text, so it counts tokens and records none."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from hamo.core.keys import derive_seed
from hamo.core.records import Decoding, Dialogue, Message, Reply, Segment, Usage


@dataclass(frozen=True)
class Question:
    messages: Dialogue
    decoding: Decoding
    seed: int


# Raises `PromptTooLong` or `EndpointError`. The usage has the tokens in and out, as the server counts them.
Chat = Callable[[Question], Awaitable[tuple[Reply, Usage]]]


@dataclass
class Conversation:
    """A `Model`."""

    chat: Chat
    decoding: Decoding
    seed: int
    segments: Sequence[Segment] = field(default=(), init=False)
    usage: Usage = field(default_factory=Usage, init=False)
    _calls: int = field(default=0, init=False)

    async def reply(self, messages: Sequence[Message], decoding: Decoding | None = None) -> Reply:
        seed = derive_seed(self.seed, self._calls)
        self._calls += 1
        reply, used = await self.chat(Question(tuple(messages), decoding or self.decoding, seed))
        self.usage = Usage(self.usage.encoded + used.encoded, self.usage.generated + used.generated)
        return reply
