"""Carries many episodes' requests to an engine in few Ray calls, each of which costs a millisecond of CPU.

A call returns as soon as any of its replies is ready, and the next call asks for the others. So no episode waits for
another's reply.
"""

import asyncio
import traceback
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from uuid import uuid4

from ray.exceptions import RayTaskError

from hamo.core.errors import HamoError
from hamo.core.records import Completion, Request
from hamo.runtime.actors import answer

GATHER_S = 0.008  # under half of a decoding step on a GPU, of which a reply takes many

Asked = Mapping[int, Request | None]  # by ticket; None asks again for an earlier request's reply
Replies = dict[int, Completion | Exception]


class Desk:
    """The engine's side."""

    def __init__(self, generate: Callable[[Request], Awaitable[Completion]]) -> None:
        self._generate = generate
        self._running: dict[int, asyncio.Task[Completion | Exception]] = {}

    async def exchange(self, asked: Asked) -> Replies:
        self._running |= {ticket: asyncio.create_task(self._reply(each)) for ticket, each in asked.items() if each}
        await asyncio.wait([self._running[ticket] for ticket in asked], return_when=asyncio.FIRST_COMPLETED)
        return {ticket: self._running.pop(ticket).result() for ticket in asked if self._running[ticket].done()}

    async def _reply(self, request: Request) -> Completion | Exception:
        """A failure is its own request's alone."""
        try:
            return await self._generate(request)
        except HamoError as error:
            return error
        except Exception as error:
            wrapped: Exception = RayTaskError("generate", traceback.format_exc(), error)
            return wrapped


class Relay:
    """The episodes' side."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine
        self._unsent: dict[int, Request | None] = {}
        self._awaited: dict[int, asyncio.Future[Completion]] = {}
        self._calls: set[asyncio.Task[None]] = set()

    async def generate(self, request: Request) -> Completion:
        reply = self._awaited[ticket := uuid4().int] = asyncio.get_running_loop().create_future()
        self._ask(ticket, request)
        return await asyncio.shield(reply)

    def _ask(self, ticket: int, request: Request | None) -> None:
        if not self._unsent:
            self._calls.add(call := asyncio.create_task(self._call()))
            call.add_done_callback(self._calls.discard)
        self._unsent[ticket] = request

    async def _call(self) -> None:
        await asyncio.sleep(GATHER_S)
        asked, self._unsent = self._unsent, {}
        try:
            replies: Replies = await answer(self._engine.exchange.remote(asked))
        except Exception as error:
            replies = dict.fromkeys(asked, error)
        for ticket in asked:
            if (reply := replies.get(ticket)) is None:
                self._ask(ticket, None)
            elif isinstance(reply, Exception):
                self._awaited.pop(ticket).set_exception(reply)
            else:
                self._awaited.pop(ticket).set_result(reply)
