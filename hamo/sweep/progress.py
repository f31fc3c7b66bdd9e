"""Live progress: one line that is redrawn on a terminal, and printed now and then in a log."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta

from ray.exceptions import RayError
from rich.console import Console
from rich.live import Live
from rich.text import Text

from hamo.analysis.archive import Pulse
from hamo.runtime.coordinator import Status
from hamo.sweep.heartbeat import Heartbeat

LOG_SECONDS = 20
SETTLED = 10  # episodes; the first ones end while many others are half played
TOLD = 10  # distinct failures
SHOWN = ("experts", "recordings", "replies", "embeddings", "trainings", "episodes", "losses")


class Progress:
    """`stages` gives each trial's number of stages, and `trains` whether they train."""

    def __init__(
        self, console: Console, stages: Sequence[int], trains: Sequence[bool], devices: int, heartbeat: Heartbeat
    ) -> None:
        self._heartbeat = heartbeat
        self._console = console
        self._stages = stages
        self._trains = trains
        self._devices = devices

    def seconds_left(self, status: Status) -> float | None:
        """The work in the queues and in the stages still to come, at the rates seen so far."""
        ahead = [stages - status.learned.get(trial, 0) for trial, stages in enumerate(self._stages)]
        trainings = sum(count for count, trains in zip(ahead, self._trains, strict=True) if trains)
        trained, played = status.done.get("trainings", 0), status.done.get("episodes", 0)
        if not (trained or played) or (trainings and not trained):
            return None
        evaluations = sum(stage + 1 for stage in status.learned.values())
        episodes = status.asked.get("episodes", 0) * (1 + sum(ahead) / max(evaluations, 1)) - played
        engine, trainer = status.device_seconds.get("engine", 0), status.device_seconds.get("train", 0)
        per_episode = engine / played if played >= SETTLED else 0
        return (episodes * per_episode + trainings * trainer / max(trained, 1)) / self._devices

    def line(self, status: Status, elapsed: float) -> str:
        parts = [f"stages {sum(status.learned.values())}/{sum(self._stages)}"]
        parts += [f"{work} {status.done.get(work, 0)}/{status.asked[work]}" for work in SHOWN if work in status.asked]
        if status.retries:
            parts.append(f"retries {status.retries}")
        if status.failed:
            parts.append(f"FAILED {sum(status.failed.values())}")
        left = self.seconds_left(status)
        bound = "about" if status.done.get("episodes", 0) >= SETTLED else "at least"
        parts.append(f"{bound} {timedelta(seconds=round(left))} left" if left else "time left: measuring")
        return f"{timedelta(seconds=round(elapsed))}  {', '.join(parts)}"

    @contextmanager
    def following(self, poll: Callable[[], Status]) -> Iterator[None]:
        started, finished = time.monotonic(), threading.Event()
        interactive = self._console.is_interactive

        def follow(live: Live) -> None:
            told: set[str] = set()
            with suppress(RayError):
                while not finished.wait(1 if interactive else LOG_SECONDS):
                    status = poll()
                    failures = (f"Failed, while the rest goes on: {message}" for message in list(status.failed)[:TOLD])
                    news = {*status.notes, *failures}
                    for message in sorted(news - told):
                        self._console.print(Text(message), soft_wrap=True)
                    told = news
                    line = Text(self.line(status, time.monotonic() - started))
                    self._heartbeat.news = Pulse(0, True, line.plain, self.seconds_left(status), status.failed)
                    if interactive:
                        live.update(line, refresh=True)
                    else:
                        self._console.print(line, soft_wrap=True)

        with Live(
            console=self._console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        ) as live:
            thread = threading.Thread(target=follow, args=[live], daemon=True)
            thread.start()
            try:
                yield
            finally:
                finished.set()
                thread.join(10)
