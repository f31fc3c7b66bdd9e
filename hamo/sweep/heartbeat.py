"""Tells other terminals and machines that a run is alive, also while it only waits."""

import threading
import time
from contextlib import suppress
from dataclasses import replace

from hamo.analysis.archive import Archive, Pulse
from hamo.store.store import Store

BEAT_S = 10


class Heartbeat:
    """Set `news` to what the next beat should say."""

    def __init__(self, archive: Archive, store: Store) -> None:
        self.news = Pulse(0, running=True)
        self._archive, self._store = archive, store
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._keep_beating, daemon=True)

    def __enter__(self) -> Heartbeat:
        self._beat()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()
        self.news = Pulse(0, running=False)
        self._beat()

    def _keep_beating(self) -> None:
        while not self._stopped.wait(BEAT_S):
            self._beat()

    def _beat(self) -> None:
        with suppress(OSError):
            self._store.check_mounted()
            self._archive.save_pulse(replace(self.news, time=time.time()))
