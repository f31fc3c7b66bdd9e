"""Which models an arm needs, and whether its endpoints answer."""

import asyncio
from collections.abc import Iterable
from contextlib import aclosing
from dataclasses import dataclass

from hamo.core.endpoints import Endpoint, is_endpoint
from hamo.core.errors import EndpointError, InputError, PromptTooLong
from hamo.core.records import Decoding, Message
from hamo.methods import METHODS
from hamo.rollout.endpoints.conversation import Question
from hamo.rollout.endpoints.keys import read_keys
from hamo.rollout.parsing import without_thoughts
from hamo.rollout.shapes import schema_of
from hamo.runtime.resources import ResourceSettings
from hamo.steps.sections.roles import BACKBONE
from hamo.steps.settings import Settings

CARDS, EMBEDDER, TEACHER = "cards.model", "retrieval.embedder", "roles.teacher"
TRIAL_RETRIES = 2
GREETING = (Message("system", "Be brief."), Message("user", 'Reply with {"ready": true}'))


@dataclass(frozen=True)
class _Ready:
    ready: bool


def cast(settings: Settings) -> dict[str, str]:
    """An arm's models, by the setting that names each. Roles that are left to the backbone are not listed."""
    roles = METHODS[settings.method].roles
    names = {"model": settings.model}
    if "cards" in roles and settings.cards.outline == "llm":
        names[CARDS] = settings.cards.model or settings.model
    if "embedder" in roles:
        names[EMBEDDER] = settings.retrieval.embedder
    given = {f"roles.{role}": getattr(settings.roles, role, None) for role in roles}
    return names | {setting: name for setting, name in given.items() if name not in (None, BACKBONE)}


def model_names(settings: Settings) -> dict[str, str]:
    """Those that it loads."""
    return {setting: name for setting, name in cast(settings).items() if not is_endpoint(name)}


def endpoints(settings: Settings) -> dict[str, Endpoint]:
    """Those that it asks over the network."""
    return {
        setting: Endpoint.of(name, "distiller" if setting == CARDS else setting.removeprefix("roles."))
        for setting, name in cast(settings).items()
        if is_endpoint(name)
    }


def reply_limit(settings: Settings, setting: str) -> tuple[str, int]:
    """The name and value of the setting that limits a language model's replies."""
    if setting in ("model", TEACHER):
        return "eval.max_tokens", settings.eval.max_tokens
    if setting == CARDS:
        return "cards.max_tokens", settings.cards.max_tokens
    return "roles.max_tokens", settings.roles.max_tokens


@dataclass(frozen=True)
class Audition:
    """One short question to an endpoint, put as its role's questions will be."""

    setting: str
    endpoint: Endpoint
    limit: str
    max_tokens: int

    def hold(self, resources: ResourceSettings) -> list[str]:
        """Remarks on what the server lacks. Raises `InputError` if it cannot play the role."""
        try:
            return asyncio.run(self._ask(resources))
        except EndpointError as error:
            raise InputError(f"{self.setting}: {error}") from None
        except PromptTooLong:
            raise InputError(f"{self.limit} leaves no room for a prompt at {self.endpoint}. Lower it.") from None

    async def _ask(self, resources: ResourceSettings) -> list[str]:
        from hamo.rollout.endpoints.client import Clients

        retries = min(resources.endpoint_retries, TRIAL_RETRIES)
        decoding = Decoding(0, self.max_tokens, schema=None if self.setting in (CARDS, TEACHER) else schema_of(_Ready))
        async with aclosing(Clients(read_keys([self.endpoint]), 1, retries, resources.endpoint_seconds)) as clients:
            reply, _ = await clients.chat(self.endpoint, Question(GREETING, decoding, 0))
        if reply.cut_off and not without_thoughts(reply.text).strip():
            raise InputError(f"{self.setting}: {self.endpoint} thinks until its tokens run out. Raise {self.limit}.")
        return sorted(clients.remarks)


def auditions(arms: Iterable[Settings]) -> list[Audition]:
    asked = (Audition(name, each, *reply_limit(arm, name)) for arm in arms for name, each in endpoints(arm).items())
    return list(dict.fromkeys(asked))
