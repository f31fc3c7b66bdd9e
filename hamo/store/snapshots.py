"""The latest state of a training that has not finished. Losing one costs time, and never a result."""

import hashlib
import time
from contextlib import suppress

from hamo.store.places import publish
from hamo.store.store import Store

SEAL = 32  # bytes of SHA-256, in front of the state


class StoredSnapshots:
    """A `Snapshots` for the training with this key, due every so many seconds."""

    def __init__(self, store: Store, key: str, seconds: float) -> None:
        self._store, self._file = store, store.snapshot(key)
        self._seconds, self._saved = seconds, time.monotonic()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved >= self._seconds

    def save(self, state: bytes) -> None:
        with suppress(OSError):
            self._store.check_mounted()
            publish(self._file, hashlib.sha256(state).digest() + state, replace=True)
        self._saved = time.monotonic()

    def load(self) -> bytes | None:
        with suppress(OSError):
            sealed = self._file.read_bytes()
            if hashlib.sha256(state := sealed[SEAL:]).digest() == sealed[:SEAL]:
                return state
        return None
