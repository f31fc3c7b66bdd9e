"""All of a study's requests to endpoints leave from its coordinator, on the node where `hamo` was started.

So the limit on requests holds for the whole study, and no other node needs a key or a way to the server.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from hamo.core.endpoints import Endpoint
from hamo.core.records import Reply, Usage
from hamo.rollout.endpoints.conversation import Question
from hamo.rollout.endpoints.keys import Key
from hamo.runtime.resources import ResourceSettings

if TYPE_CHECKING:
    from hamo.rollout.endpoints.client import Clients


class Switchboard:
    """`keys` are by role. A study without endpoints never imports their client."""

    def __init__(self, resources: ResourceSettings, on_retry: Callable[[], None]) -> None:
        self.keys: Mapping[str, Key] = {}
        self._limits = resources.endpoint_requests, resources.endpoint_retries, resources.endpoint_seconds
        self._on_retry = on_retry
        self._clients: Clients | None = None

    @property
    def remarks(self) -> list[str]:
        return sorted(self._clients.remarks) if self._clients else []

    async def chat(self, endpoint: Endpoint, question: Question) -> tuple[Reply, Usage]:
        if self._clients is None:
            from hamo.rollout.endpoints.client import Clients

            self._clients = Clients(self.keys, *self._limits, self._on_retry)
        return await self._clients.chat(endpoint, question)
