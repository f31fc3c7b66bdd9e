"""API keys. They come from the environment of the `hamo` command, and live in memory alone."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from hamo.core.endpoints import SHARED_KEY, Endpoint, key_variable
from hamo.core.errors import InputError

SHORTEST_SECRET = 8  # characters. Shorter keys are placeholders such as `none`, which ordinary text contains.


@dataclass(frozen=True)
class Key:
    """`variable` is where it was found. `secret` is empty if there is none."""

    variable: str = SHARED_KEY
    secret: str = field(default="", repr=False)

    def hidden_in(self, text: str) -> str:
        """Also where JSON or `repr` has put backslashes into it."""
        if len(self.secret) < SHORTEST_SECRET:
            return text
        escaped = r"\\*".join(map(re.escape, self.secret.replace("\\", "") or self.secret))
        return re.sub(escaped, "[key]", text)


def read_keys(endpoints: Iterable[Endpoint]) -> dict[str, Key]:
    """By role."""
    return {endpoint.role: _read(endpoint.role) for endpoint in endpoints}


def _read(role: str) -> Key:
    for variable in (key_variable(role), SHARED_KEY):
        if secret := os.environ.get(variable, "").strip():
            if not re.fullmatch(r"[!-~]+", secret):  # the HTTP library would quote it in its own refusal
                raise InputError(f"{variable} has a space or a character outside ASCII in it. Set it to the key alone.")
            return Key(variable, secret)
    return Key()
