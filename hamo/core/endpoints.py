"""Models on OpenAI-compatible servers, and how settings name them. No refusal here repeats what it was given."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from hamo.core.errors import InputError
from hamo.core.keys import UNKEYED

FORM = "MODEL@https://host/v1"
SHARED_KEY = "HAMO_API_KEY"
_WRITTEN = re.compile(r"(?P<model>.+?)\s*@\s*(?P<scheme>https?)://(?P<rest>\S+)", re.IGNORECASE)


@dataclass(frozen=True)
class Endpoint:
    """`role` chooses the key, and is named in errors."""

    model: str
    url: str
    role: str = field(metadata=UNKEYED)

    @classmethod
    def of(cls, name: str, role: str) -> Endpoint:
        """`name` has passed `vet_model`."""
        written = _WRITTEN.fullmatch(name.strip())
        assert written
        rest = written["rest"].rstrip("/").removesuffix("/chat/completions")
        return cls(written["model"], f"{written['scheme'].lower()}://{rest}", role)

    def __str__(self) -> str:
        return f"{self.model}@{self.url}"


def is_endpoint(name: str) -> bool:
    return "://" in name


def key_variable(role: str) -> str:
    return f"HAMO_{role.upper()}_API_KEY"


def vet_model(setting: str, name: str) -> None:
    """For a setting that takes a local model or an endpoint."""
    if not _is_address(name):
        return
    if re.search("[@?#]", name.partition("://")[2]):
        raise InputError(
            f"{setting}: an address with a user, a password or a query is refused, since settings are stored and "
            f"shown. Write {FORM}, and put the key in {SHARED_KEY}."
        )
    if not _WRITTEN.fullmatch(name.strip()) or not _has_host(Endpoint.of(name, "").url):
        raise InputError(f"{setting}: it is neither a folder nor an endpoint. Write an endpoint as {FORM}.")


def vet_local_model(setting: str, name: str) -> None:
    if _is_address(name):
        raise InputError(f"{setting}: give a Hugging Face name or a folder that exists. Only roles can be endpoints.")


def _is_address(name: str) -> bool:
    return is_endpoint(name) or ("@" in name and not os.path.isdir(os.path.expanduser(name)))  # noqa: PTH111, PTH112


def _has_host(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False
