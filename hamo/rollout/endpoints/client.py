"""Asks endpoints, through the `openai` library and its retries. No key leaves here but in a request's header."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import httpx2
import openai

from hamo.core.endpoints import SHARED_KEY, Endpoint, key_variable
from hamo.core.errors import EndpointError, PromptTooLong
from hamo.core.records import Reply, Usage
from hamo.rollout.endpoints import dialect
from hamo.rollout.endpoints.conversation import Question
from hamo.rollout.endpoints.keys import Key

CONNECT_S = 10
REST_S = 60  # after an outage, questions fail at once, or a long queue would take hours to go through its retries
READ = 4000  # characters of a refusal
QUOTED = 300
# The library would add headers from OPENAI_* variables, which are meant for another server.
HEADERS = ("accept", "accept-encoding", "connection", "content-length", "content-type", "host", "user-agent")


class _Refused(Exception):
    """The server will not take the request as it is. The text is its own, without the key."""


class Clients:
    """Sends each server so many `requests` at once, and gives each try so many `seconds`. It keeps to one event loop.

    `keys` are by role. `remarks` says how servers fall short of what was asked.
    """

    def __init__(
        self,
        keys: Mapping[str, Key],
        requests: int,
        retries: int,
        seconds: float,
        on_retry: Callable[[], None] = lambda: None,
    ) -> None:
        self._keys, self._retries, self._seconds, self._on_retry = keys, retries, seconds, on_retry
        self._clients: dict[tuple[str, Key], openai.AsyncOpenAI] = {}
        self._turns: dict[str, asyncio.Semaphore] = defaultdict(partial(asyncio.Semaphore, requests))
        self._without: dict[tuple[Endpoint, str | None], set[str]] = defaultdict(set)  # by schema
        self._outages: dict[Endpoint, tuple[float, str]] = {}
        self.remarks: set[str] = set()

    async def chat(self, endpoint: Endpoint, question: Question) -> tuple[Reply, Usage]:
        """Raises `PromptTooLong`, or `EndpointError` if there is no reply."""
        async with self._turns[endpoint.url]:
            until, message = self._outages.get(endpoint, (0, ""))
            if time.monotonic() < until:
                raise EndpointError(message)
            content = await self._negotiate(endpoint, question)
        try:
            reply, usage = dialect.read_completion(content)
        except ValueError, RecursionError:
            said = self._shown(endpoint, content.decode(errors="replace"))[:QUOTED]
            raise _failure(endpoint, f"sent no finished chat completion, but: {said}") from None
        if usage is None:
            self.remarks.add(f"{endpoint} counts no tokens, so they are estimated from the text's length.")
        reply = replace(reply, text=self._keys[endpoint.role].hidden_in(reply.text))
        return reply, usage or dialect.estimated_usage(question, reply)

    async def aclose(self) -> None:
        await asyncio.gather(*(client.close() for client in self._clients.values()))

    async def _negotiate(self, endpoint: Endpoint, question: Question) -> bytes:
        """What a server refuses is remembered only once leaving it out has helped."""
        general, own = self._without[endpoint, None], self._without[endpoint, question.decoding.schema]
        without = general | own
        while True:
            body = dialect.request_body(endpoint.model, question, without)
            try:
                content = await self._post(endpoint, body)
                break
            except _Refused as refusal:
                if dialect.too_long(body, said := str(refusal)):
                    raise PromptTooLong(said[:QUOTED]) from None
                if not (parameter := dialect.refused_parameter(body, said)):
                    raise _failure(endpoint, f"refused a request: {said[:QUOTED]}") from None
                without.add(parameter)
        general |= without - {dialect.SCHEMA}
        own |= without
        self.remarks |= {f"{endpoint} {lack}." for name in without if (lack := dialect.DISPENSABLE[name][1])}
        return content

    async def _post(self, endpoint: Endpoint, body: dict[str, Any]) -> bytes:
        try:
            return (await self._client(endpoint).post("/chat/completions", cast_to=httpx2.Response, body=body)).content
        except openai.APITimeoutError:
            problem = "gave no answer in time. Check it, or raise resources.endpoint_seconds"
        except openai.APIConnectionError as error:
            cause = self._shown(endpoint, str(error.__cause__ or error))[:QUOTED]
            problem = f"cannot be reached ({cause}). Check the address, and that the server runs"
        except openai.APIStatusError as error:
            said = self._shown(endpoint, str(error.body or ""))
            if error.status_code == 413:
                raise PromptTooLong("the request is too large") from None
            if error.status_code in (400, 422):
                raise _Refused(said) from None
            problem = self._explain(endpoint, error.status_code, said[:QUOTED])
        failure = _failure(endpoint, problem)
        self._outages[endpoint] = time.monotonic() + REST_S, str(failure)
        raise failure

    def _explain(self, endpoint: Endpoint, status: int, said: str) -> str:
        key = self._keys[endpoint.role]
        if status in (401, 403):  # such an answer may quote a part of the key
            variables = f"{key_variable(endpoint.role)} or {SHARED_KEY}"
            return f"refused the key in {key.variable} ({status})" if key.secret else f"needs a key. Set {variables}"
        advice = {
            404: " Check the model's name, and that the address ends as the server's does, usually in /v1.",
            429: " Check the quota, or lower resources.endpoint_requests.",
        }
        moved = " It has moved: give the new address." if status < 400 else ""
        return f"answered {status}.{advice.get(status, moved)}" + (f" It said: {said}" if said else "")

    def _shown(self, endpoint: Endpoint, text: str) -> str:
        """A server's words on one printable line."""
        line = " ".join(self._keys[endpoint.role].hidden_in(text)[:READ].split())
        return "".join(filter(str.isprintable, line))

    def _client(self, endpoint: Endpoint) -> openai.AsyncOpenAI:
        if (endpoint.url, key := self._keys[endpoint.role]) not in self._clients:
            hooks: dict[str, list[Callable[..., Any]]] = {"request": [partial(_sign, key)]}
            self._clients[endpoint.url, key] = openai.AsyncOpenAI(
                base_url=endpoint.url,
                api_key="unused",  # or it would look for its own variable
                max_retries=self._retries,
                on_retry=lambda _: self._on_retry(),
                timeout=httpx2.Timeout(self._seconds, connect=min(CONNECT_S, self._seconds)),
                http_client=openai.DefaultAsyncHttpxClient(event_hooks=hooks, follow_redirects=False),
            )
        return self._clients[endpoint.url, key]


async def _sign(key: Key, request: httpx2.Request) -> None:
    for name in set(request.headers) - set(HEADERS):
        del request.headers[name]
    if key.secret:
        request.headers["authorization"] = f"Bearer {key.secret}"


def _failure(endpoint: Endpoint, problem: str) -> EndpointError:
    return EndpointError(f"The {endpoint.role}'s endpoint {endpoint} {problem.rstrip('.')}.")
