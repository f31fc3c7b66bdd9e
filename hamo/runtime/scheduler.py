"""The one owner of a study's devices. It lends them to pools of workers that all trials share.

Work that a later stage waits for is urgent; evaluation is not. When urgent work lacks devices, other
workers take no new evaluations, finish those they have, and give their devices up.
"""

import asyncio
import heapq
import math
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection, Coroutine, Mapping
from contextlib import asynccontextmanager
from itertools import count
from typing import Any

from hamo.runtime.pools import Line, Member, Nodes, Pool, Room, Worker


class Scheduler:
    """If workers are `resident`, as on a CPU, they stay loaded while another pool has the device.

    Otherwise a swap means a restart, so an idle worker keeps its devices from evaluation for `linger`
    seconds. After `idle_limit` seconds it returns them to the cluster. A device's second counts as `weight`.
    """

    def __init__(self, resident: bool, linger: float = 5, idle_limit: float = 60, weight: float = 1) -> None:
        self._resident, self._weight = resident, weight
        self._linger = 0.2 if resident else linger
        self._idle_limit = idle_limit
        self._offered = Room(Counter(), 0)
        self._lines: dict[Pool[Any], Line] = {}
        self._members: list[Member] = []
        self._stopping: list[Member] = []
        self._tickets = count()
        self._chores: set[asyncio.Task[None]] = set()
        self._audit: asyncio.Task[None] | None = None
        self._due = False
        self._halted: Exception | None = None
        self.busy_seconds: dict[str, float] = defaultdict(float)  # by role, times devices
        self.lease_seconds: dict[str, float] = defaultdict(float)  # by role, times leases
        self.node_seconds: dict[str, float] = defaultdict(float)  # by node, times devices

    def offer(self, devices: Mapping[str, int], limit: int) -> None:
        """Each node's devices that no other job holds, and how many of them all this study may hold."""
        self._offered = Room(Counter(devices), limit)
        for member in list(self._members):
            if member.worker is not None and not devices.keys() >= set(member.nodes):
                self._stop(member)
        self._wake()

    @asynccontextmanager
    async def lease[W: Worker](self, pool: Pool[W], urgent: bool, rank: float = 0) -> AsyncIterator[W]:
        """Among requests that are equally urgent, the highest `rank` goes first, and then the earliest."""
        if self._halted:
            raise self._halted
        line = self._lines.setdefault(pool, Line(pool))
        turn: asyncio.Future[Member] = asyncio.get_running_loop().create_future()
        heapq.heappush(line.waiting[urgent], (-rank, next(self._tickets), turn))
        self._wake()
        member = await asyncio.shield(turn)
        try:
            yield member.worker
        except Exception:
            # A node takes many workers with it. All are asked, so that a retry does not meet the next of them.
            if self._audit is None or self._audit.done():
                self._audit = asyncio.create_task(self._drop_dead(self._members))
            await asyncio.gather(asyncio.shield(self._audit), self._drop_dead([member]))
            raise
        finally:
            member.urgent -= urgent
            self._count(member, -1)
            self._wake()

    def holdings(self) -> tuple[Counter[str], Counter[str]]:
        """By node, the devices of loaded workers, and those with the ones that are starting or stopping."""
        loaded = Counter(node for member in self._members if member.ready for node in member.held)
        return loaded, Counter(node for member in (*self._members, *self._stopping) for node in member.held)

    def demand(self) -> tuple[int, int]:
        """The devices that it could use now, and the fewest with which all its work can be done."""
        lines = [line for line in self._lines.values() if line.pool.devices]
        queued = sum(math.ceil(len(line) / line.pool.slots) * line.pool.devices for line in lines)
        fewest = (line.pool.least for line in lines if len(line) or any(member.leases for member in line.members))
        return queued + sum(len(member.held) for member in self._members), max(fewest, default=1)

    def starved(self) -> list[Pool[Any]]:
        """The pools with work for which all that is offered would not do."""
        waiting = (line for line in self._lines.values() if len(line) and not line.members)
        return [line.pool for line in waiting if not self._could_start(line)]

    def refuse(self, pool: Pool[Any], error: Exception) -> None:
        """Fail all that waits for the pool."""
        self._lines[pool].avoided.clear()
        for queue in self._lines[pool].waiting.values():
            while queue:
                queue.pop()[-1].set_exception(error)

    def halt(self, error: Exception) -> None:
        """Fail all work that has not started, now and later."""
        self._halted = error
        for pool in self._lines:
            self.refuse(pool, error)

    async def close(self) -> None:
        for member in list(self._members):
            if member.worker is not None:
                self._stop(member)
        await asyncio.gather(*(chore for chore in self._chores if chore.get_name() == "stop"))

    def _wake(self) -> None:
        if not self._due:
            self._due = True
            asyncio.get_running_loop().call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._due = False
        soon = self._offered.less(node for member in self._members for node in member.held)
        now = soon.less(node for member in self._stopping for node in member.held)
        leaving: list[Member] = []
        for member in self._cheapest(self._members) if soon.spare < 0 else ():
            if soon.spare < 0:  # the study's share has shrunk
                leaving.append(member)
                soon = soon.plus(member.held)
        for urgent in (True, False):
            self._grant(urgent, leaving)
            for line in self._lines.values():
                now, soon = self._grow(line, urgent, now, soon, leaving)
        for member in list(self._members):
            if member in leaving and not member.leases and self._resident:
                member.holding = False
                self._wake()
            elif (member in leaving and not member.leases) or member.idle_for > self._patience(member.line.pool):
                self._stop(member)

    def _grant(self, urgent: bool, skip: Collection[Member]) -> None:
        for member in self._members:
            queue = member.line.waiting[urgent]
            while queue and member.ready and member.leases < member.worker.slots and member not in skip:
                member.urgent += urgent
                self._count(member, +1)
                heapq.heappop(queue)[-1].set_result(member)

    def _grow(self, line: Line, urgent: bool, now: Room, soon: Room, leaving: list[Member]) -> tuple[Room, Room]:
        """Start the workers that a queue needs, or add those that must make way for them to `leaving`.

        `now` is free at once, and `soon` when the leaving have left. Both are returned less what the queue takes.
        """
        pool = line.pool
        if (wanted := line.wanted(urgent)) <= 0 or not (usable := self._order(line, now)):
            return now, soon
        size = max(pool.least, min(pool.devices, self._offered.spare, sum(self._offered.free[n] for n in usable)))
        for _ in range(wanted):
            if not pool.devices or (self._resident and not line.members):  # loading takes no turn on the cores
                crowds = Counter(member.nodes[0] for member in self._members if member.line.pool.role == pool.role)
                self._start(line, (min(usable, key=crowds.__getitem__),), holding=not pool.devices)
                continue
            if nodes := now.find(pool, size, self._order(line, now)):
                if parked := next((m for m in line.members if m.nodes == nodes and not m.holding), None):
                    parked.holding = True
                    self._wake()
                else:
                    self._start(line, nodes, holding=True)
            elif (victims := self._victims(line, size, urgent, soon, leaving)) is not None:
                leaving += victims
                soon = soon.plus(node for victim in victims for node in victim.held)
                nodes = soon.find(pool, size, self._order(line, soon))
            if not nodes:
                break
            now, soon = now.less(nodes), soon.less(nodes)
        return now, soon

    def _order(self, line: Line, room: Room) -> list[str]:
        """The nodes that the pool may use, best first."""
        parked = {member.nodes[0] for member in line.members if not member.holding}
        return sorted(self._offered.free.keys() - line.avoided, key=lambda n: (n not in parked, -room.free[n], n))

    def _victims(self, line: Line, size: int, urgent: bool, room: Room, leaving: list[Member]) -> list[Member] | None:
        """The fewest workers with less pressing work whose devices would make room, if there are such."""

        def enough(members: list[Member]) -> bool:
            freed = room.plus(node for member in members for node in member.held)
            return freed.find(line.pool, size, usable) is not None

        usable = self._order(line, room)
        others = (m for m in self._members if m.line is not line and m not in leaving and not m.line.waiting[True])
        spare = self._cheapest([m for m in others if urgent or (m.idle_for >= self._linger and not len(m.line))])
        victims = next((spare[:count] for count in range(len(spare) + 1) if enough(spare[:count])), None)
        for member in list(victims or ()):
            if victims and enough(rest := [victim for victim in victims if victim is not member]):
                victims = rest
        return victims

    def _cheapest(self, members: list[Member]) -> list[Member]:
        return sorted((m for m in members if m.held and m.ready), key=lambda member: (member.urgent > 0, member.leases))

    def _start(self, line: Line, nodes: Nodes, holding: bool) -> None:
        for other in list(self._members):  # parked backbones would otherwise pile up in memory
            parked = other.worker is not None and not other.holding
            if parked and other.line.pool.role == line.pool.role and not len(other.line):
                self._stop(other)
        member = Member(line, nodes, holding)
        self._members.append(member)
        line.members.append(member)

        async def start() -> None:
            try:
                member.worker = await line.pool.start(nodes)
                self._count(member, 0)
            except Exception as error:
                self._remove(member)
                line.avoided.update(nodes)
                if not line.members and not self._could_start(line):
                    self.refuse(line.pool, error)
            if line.avoided and any(other.worker is not None for other in line.members):
                asyncio.get_running_loop().call_later(self._idle_limit, self._try_again, line)

        self._spawn(start(), "start")

    def _could_start(self, line: Line) -> bool:
        return self._offered.find(line.pool, line.pool.least, self._order(line, self._offered)) is not None

    def _try_again(self, line: Line) -> None:
        line.avoided.clear()
        self._wake()

    async def _drop_dead(self, members: list[Member]) -> None:
        loaded = [member for member in members if member.worker is not None]
        for member, alive in zip(loaded, await asyncio.gather(*(m.worker.alive() for m in loaded)), strict=True):
            if not alive:
                self._stop(member)

    def _remove(self, member: Member) -> None:
        self._members.remove(member)
        member.line.members.remove(member)

    def _stop(self, member: Member) -> None:
        if member not in self._members:
            return
        self._remove(member)
        self._stopping.append(member)

        async def stop() -> None:
            try:
                await member.worker.stop()
            finally:
                self._stopping.remove(member)

        self._spawn(stop(), "stop")

    def _spawn(self, chore: Coroutine[None, None, None], name: str) -> None:
        task = asyncio.create_task(chore, name=name)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
        task.add_done_callback(lambda _: self._wake())

    def _count(self, member: Member, change: int) -> None:
        now, pool = time.monotonic(), member.line.pool
        if member.leases and pool.devices:
            seconds = self._weight * (now - member.since)
            self.busy_seconds[pool.role] += seconds * len(member.nodes)
            self.lease_seconds[pool.role] += seconds * len(member.nodes) * member.leases
            for node in member.nodes:
                self.node_seconds[node] += seconds
        member.leases += change
        member.since = now
        if not member.leases:
            for delay in {self._linger, self._patience(pool)} - {math.inf}:
                asyncio.get_running_loop().call_later(delay + 0.01, self._wake)

    def _patience(self, pool: Pool[Any]) -> float:
        """How long a worker may idle before it is stopped. Simulators hold only memory, so they get longer."""
        if not pool.devices:
            return 5 * self._idle_limit
        return math.inf if self._resident else self._idle_limit
