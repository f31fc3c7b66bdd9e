"""What the scheduler keeps books on: pools, their workers and queues, and the room that is left."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

Nodes = tuple[str, ...]  # a node's id for each device


class Worker(Protocol):
    @property
    def slots(self) -> int:
        """How many leases it can serve at once."""

    async def alive(self) -> bool: ...

    async def stop(self) -> None: ...


@dataclass(frozen=True)
class Pool[W: Worker]:
    """Interchangeable workers, each of which should offer about `slots`.

    A worker takes `devices` devices all at once, and from one node if they must be `together`. It makes do with
    `fewest` if the study has no more.
    """

    role: str
    serves: object
    start: Callable[[Nodes], Awaitable[W]] = field(compare=False)
    slots: int = 1
    devices: int = 0
    fewest: int | None = None
    together: bool = False
    max_workers: float = math.inf

    @property
    def least(self) -> int:
        return self.fewest or self.devices


@dataclass(eq=False)
class Line:
    """A pool's workers, and its requests in a heap for the urgent and one for the others."""

    pool: Pool[Any]
    members: list[Member] = field(default_factory=list)
    waiting: dict[bool, list[tuple[float, int, asyncio.Future[Member]]]] = field(
        default_factory=lambda: {True: [], False: []}
    )
    avoided: set[str] = field(default_factory=set)  # nodes on which a worker did not start

    def __len__(self) -> int:
        return sum(map(len, self.waiting.values()))

    def wanted(self, urgent: bool) -> int:
        """How many more workers that queue could keep busy."""
        if not (queue := self.waiting[urgent]):
            return 0
        awake = [member for member in self.members if member.holding or member.worker is None]
        coming = sum(member.worker is None or not member.leases for member in awake)
        return int(min(math.ceil(len(queue) / self.pool.slots) - coming, self.pool.max_workers - len(awake)))


@dataclass(eq=False)
class Member:
    """A worker that is not `holding` is loaded, or loading, without its device."""

    line: Line
    nodes: Nodes
    holding: bool
    worker: Any = None  # None while it starts
    leases: int = 0
    urgent: int = 0  # of those leases
    since: float = field(default_factory=time.monotonic)  # of the last change in leases

    @property
    def held(self) -> Nodes:
        return self.nodes if self.holding and self.line.pool.devices else ()

    @property
    def ready(self) -> bool:
        return self.worker is not None and self.holding

    @property
    def idle_for(self) -> float:
        return 0 if self.leases or self.worker is None else time.monotonic() - self.since


@dataclass(frozen=True)
class Room:
    """Each node's `free` devices, of which `spare` may be taken in all. What is promised twice counts below zero."""

    free: Counter[str]
    spare: int

    def plus(self, devices: Iterable[str]) -> Room:
        (free := self.free.copy()).update(devices := list(devices))
        return Room(free, self.spare + len(devices))

    def less(self, devices: Iterable[str]) -> Room:
        (free := self.free.copy()).subtract(devices := list(devices))
        return Room(free, self.spare - len(devices))

    def find(self, pool: Pool[Any], size: int, order: Sequence[str]) -> Nodes | None:
        """Devices for one worker: on the first node in `order` that has them all, or else on several."""
        if size > max(self.spare, 0):
            return None
        if (whole := next((node for node in order if max(self.free[node], 0) >= size), None)) is not None:
            return (whole,) * size
        spread = tuple(node for node in order for _ in range(self.free[node]))[:size]
        return spread if spread and len(spread) == size and not pool.together else None
