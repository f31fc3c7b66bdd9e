"""The one owner of a study's devices. It lends them to pools of workers that all trials share.

Work that a later stage waits for is urgent; evaluation is not. When urgent work lacks devices, other
workers take no new evaluations, finish those they have, and give their devices up.
"""

import asyncio
import math
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from hamo.core.errors import InfrastructureError


class Worker(Protocol):
    @property
    def slots(self) -> int:
        """How many leases it can serve at once."""

    async def alive(self) -> bool: ...

    async def stop(self) -> None: ...


W = TypeVar("W", bound=Worker)


@dataclass(frozen=True)
class Pool(Generic[W]):
    """Interchangeable workers. Each needs `devices` devices, all at once, and should offer about `slots`."""

    role: str
    serves: object
    start: Callable[[], Awaitable[W]] = field(compare=False)
    slots: int = 1
    devices: int = 0
    max_workers: float = math.inf


@dataclass(eq=False)
class _Member:
    pool: Pool[Any]
    held: int  # devices
    worker: Any = None  # None while it starts
    leases: int = 0
    urgent: int = 0  # of those leases
    since: float = field(default_factory=time.monotonic)  # of the last change in leases

    @property
    def ready(self) -> bool:
        return self.worker is not None and self.held == self.pool.devices

    @property
    def parked(self) -> bool:
        """Loaded, but without its device."""
        return self.worker is not None and not self.ready

    @property
    def idle_for(self) -> float:
        return 0 if self.leases or self.worker is None else time.monotonic() - self.since


Queue = deque["asyncio.Future[_Member]"]


class Scheduler:
    """If workers are `resident`, as on a CPU, they stay loaded while another pool has the device.

    Otherwise a swap means a restart, so an idle worker keeps its devices from evaluation for `linger`
    seconds. After `idle_limit` seconds it returns them to the cluster.
    """

    def __init__(self, devices: int, resident: bool, linger: float = 5, idle_limit: float = 60) -> None:
        self._devices = devices
        self._resident = resident
        self._linger = 0.2 if resident else linger
        self._idle_limit = idle_limit
        self._members: list[_Member] = []
        self._returning = 0  # devices of workers that are stopping
        self._queues: dict[bool, dict[Pool[Any], Queue]] = {
            True: defaultdict(deque),
            False: defaultdict(deque),
        }
        self._caps: dict[Pool[Any], int] = {}
        self._chores: set[asyncio.Task[None]] = set()
        self.busy_seconds: dict[str, float] = defaultdict(float)  # by role, times devices
        self.lease_seconds: dict[str, float] = defaultdict(float)  # by role, times leases

    @asynccontextmanager
    async def lease(self, pool: Pool[W], urgent: bool) -> AsyncIterator[W]:
        turn: asyncio.Future[_Member] = asyncio.get_running_loop().create_future()
        self._queues[urgent][pool].append(turn)
        self._dispatch()
        member = await asyncio.shield(turn)
        try:
            yield member.worker
        except InfrastructureError:
            if not await member.worker.alive():
                self._stop(member)
            raise
        finally:
            member.urgent -= urgent
            self._count(member, -1)
            self._dispatch()

    async def close(self) -> None:
        for member in list(self._members):
            if member.worker is not None:
                self._stop(member)
        await asyncio.gather(*(chore for chore in self._chores if chore.get_name() == "stop"))

    def _dispatch(self) -> None:
        self._grant(urgent=True)
        short = self._grow(urgent=True)
        draining = self._reclaim(short, urgent=True)
        self._grant(urgent=False, skip=draining)
        if not short:  # else freed devices are kept, so that a request for several is met whole
            self._reclaim(self._grow(urgent=False), urgent=False)
        for member in list(self._members):
            if member.idle_for > self._patience(member.pool):
                self._stop(member)

    def _grant(self, urgent: bool, skip: Collection[_Member] = ()) -> None:
        for member in self._members:
            queue = self._queues[urgent][member.pool]
            while queue and member.ready and member not in skip and member.leases < member.worker.slots:
                member.urgent += urgent
                self._count(member, +1)
                queue.popleft().set_result(member)

    def _grow(self, urgent: bool) -> int:
        """Wake or start the workers that the queues need, and return how many devices they still need."""
        short = 0
        for pool, queue in list(self._queues[urgent].items()):
            for _ in range(self._wanted(pool, len(queue))):
                members = [member for member in self._members if member.pool == pool]
                if self._resident and not members:
                    self._start(pool, held=0)  # loading needs no device, so others work meanwhile
                elif pool.devices and (short or self._free < pool.devices):
                    short += pool.devices
                elif parked := next((member for member in members if member.parked), None):
                    parked.held = pool.devices
                    self._grant(urgent)
                else:
                    self._start(pool, held=pool.devices)
        return short

    def _wanted(self, pool: Pool[Any], waiting: int) -> int:
        awake = [member for member in self._members if member.pool == pool and not member.parked]
        starting = sum(member.worker is None for member in awake)
        most = min(pool.max_workers, self._caps.get(pool, math.inf))
        if pool.devices:
            most = min(most, self._devices // pool.devices)
        return int(min(math.ceil(waiting / pool.slots) - starting, most - len(awake)))

    def _reclaim(self, short: int, urgent: bool) -> list[_Member]:
        """Take devices from pools with no work of this urgency. Returns the workers that must finish first."""
        missing = short - self._free - self._returning
        others = [m for m in self._members if m.held and m.ready and not self._queues[urgent][m.pool]]
        draining = []
        for member in sorted(others, key=lambda member: (member.urgent > 0, member.leases)):
            if missing <= 0:
                break
            missing -= member.held
            if member.leases or (not urgent and member.idle_for < self._linger):
                draining.append(member)
            elif self._resident:
                member.held = 0
                asyncio.get_running_loop().call_soon(self._dispatch)
            else:
                self._stop(member)
        return draining

    def _start(self, pool: Pool[Any], held: int) -> None:
        for other in list(self._members):  # parked backbones would otherwise pile up in memory
            unwanted = not any(queues[other.pool] for queues in self._queues.values())
            if other.parked and other.pool.role == pool.role and unwanted:
                self._stop(other)
        member = _Member(pool, held)
        self._members.append(member)

        async def start() -> None:
            try:
                member.worker = await pool.start()
                self._count(member, 0)
            except Exception as error:
                self._members.remove(member)
                if others := sum(other.pool == pool for other in self._members):
                    self._caps[pool] = others  # make do with those for a while
                    asyncio.get_running_loop().call_later(self._idle_limit, self._try_again, pool)
                    return
                for queues in self._queues.values():
                    while queues[pool]:
                        queues[pool].popleft().set_exception(error)

        self._spawn(start(), "start")

    def _try_again(self, pool: Pool[Any]) -> None:
        self._caps.pop(pool, None)
        self._dispatch()

    def _stop(self, member: _Member) -> None:
        if member not in self._members:
            return
        self._members.remove(member)
        self._returning += member.held

        async def stop() -> None:
            try:
                await member.worker.stop()
            finally:
                self._returning -= member.held

        self._spawn(stop(), "stop")

    def _spawn(self, chore: Coroutine[None, None, None], name: str) -> None:
        task = asyncio.create_task(chore, name=name)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
        task.add_done_callback(lambda _: self._dispatch())

    def _count(self, member: _Member, change: int) -> None:
        now = time.monotonic()
        if member.leases and member.pool.devices:
            self.busy_seconds[member.pool.role] += (now - member.since) * member.pool.devices
            self.lease_seconds[member.pool.role] += (now - member.since) * member.leases
        member.leases += change
        member.since = now
        if not member.leases:
            for delay in {self._linger, self._patience(member.pool)} - {math.inf}:
                asyncio.get_running_loop().call_later(delay + 0.01, self._dispatch)

    def _patience(self, pool: Pool[Any]) -> float:
        """How long a worker may idle before it is stopped. Simulators hold only memory, so they get longer."""
        if not pool.devices:
            return 5 * self._idle_limit
        return math.inf if self._resident else self._idle_limit

    @property
    def _free(self) -> int:
        return self._devices - self._returning - sum(member.held for member in self._members)
