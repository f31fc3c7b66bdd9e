"""Tells the scheduler what the study may use, as nodes come and go and as other jobs take and return GPUs."""

import asyncio
import time
import uuid
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import ray
from ray._private.state import available_resources_per_node
from ray.exceptions import RayError

from hamo.core.errors import ResourceError, headline
from hamo.runtime.cluster import Node, working_nodes
from hamo.runtime.pools import Pool
from hamo.runtime.resources import Terms
from hamo.runtime.scheduler import Scheduler

STUDY = "hamo-study-"
COUNT_S = 1
VET_AGAIN_S = 60
ANSWER_S = 5
PURPOSES = {"train": "a training", "engine": "an engine", "embed": "an embedder", "environment": "a simulator"}


class Demand(NamedTuple):
    """A study's GPUs: those it could use, the fewest that are of use, and those it holds."""

    wanted: int
    fewest: int
    held: int


def study_name() -> str:
    """For the actor that other studies ask for its `demand`. Names sort by age."""
    return f"{STUDY}{time.time_ns()}-{uuid.uuid4().hex[:8]}"


def shares(gpus: int, demands: Mapping[str, Demand]) -> Counter[str]:
    """Oldest first, each study gets the fewest GPUs that it can work with. The rest is dealt out evenly."""
    given: Counter[str] = Counter()
    for name, demand in sorted(demands.items()):
        if demand.wanted and demand.fewest <= gpus - given.total():
            given[name] = demand.fewest
    while given.total() < gpus and (short := [name for name in given if given[name] < demands[name].wanted]):
        given[min(short, key=given.__getitem__)] += 1
    return given


class Census:
    """`name` is the study's among the cluster's named actors. `notes` says what it is waiting for or leaving out."""

    def __init__(self, scheduler: Scheduler, terms: Terms, name: str) -> None:
        self._scheduler, self._terms, self._name = scheduler, terms, name
        self._gpu = terms.hardware.gpus > 0
        self._fit = {node.id for node in terms.vetted} or {ray.get_runtime_context().get_node_id()}
        self._vetting: dict[str, asyncio.Task[None]] = {}
        self._taken: Counter[str] = Counter()  # GPUs of other jobs, by node
        self._held_before: Counter[str] = Counter()
        self._peers: dict[str, Demand] = {}
        self._starved_since: dict[Pool[Any], float] = {}
        self.labels: dict[str, str] = {}  # by node
        self.notes: dict[object, str] = {}

    def demand(self) -> Demand:
        wanted, fewest = self._scheduler.demand() if self._gpu else (0, 1)
        held = self._scheduler.holdings()[1].total() if self._gpu else 0
        return Demand(min(wanted, self._terms.max_gpus or wanted), fewest, held)

    async def keep(self) -> None:
        while True:
            try:
                await self._count()
            except RayError:
                pass  # the next count may reach the head again
            except Exception as error:
                self._scheduler.halt(error)  # or its work would wait for ever
                raise
            await asyncio.sleep(COUNT_S)

    async def _count(self) -> None:
        self._peers = await self._ask_peers() if self._gpu else {}
        nodes, free = await asyncio.to_thread(lambda: (working_nodes(self._gpu), available_resources_per_node()))
        for node in nodes:
            self.labels[node.id] = node.label
            if node.id not in self._fit and node.id not in self._vetting:
                self._vetting[node.id] = asyncio.create_task(self._vet(node))
        nodes = [node for node in nodes if node.id in self._fit]
        if self._gpu:
            devices = self._available(nodes, free)
            gpus = min(
                sum(devices.values()) + sum(peer.held for peer in self._peers.values()), sum(n.gpus for n in nodes)
            )
            own = Demand(self._terms.max_gpus or gpus, self.demand().fewest, 0)  # so that it can grow at once
            limit = shares(gpus, {**self._peers, self._name: own})[self._name]
        else:
            devices = dict.fromkeys((node.id for node in nodes), self._terms.cpu_devices)
            limit = sum(devices.values())
        self._scheduler.offer(devices, limit)
        self._mind_the_starved(sum(devices.values()))

    def _available(self, nodes: list[Node], free: Mapping[str, Mapping[str, float]]) -> dict[str, int]:
        """Ray may not count a worker that is starting, or still count one that stopped. So its figures are bounds."""
        loaded, held = self._scheduler.holdings()
        recently, self._held_before = held | self._held_before, held
        for node in nodes:
            used = node.gpus - int(free.get(node.id, {}).get("GPU", 0))
            self._taken[node.id] = max(0, used - recently[node.id], min(self._taken[node.id], used - loaded[node.id]))
        return {node.id: node.gpus - self._taken[node.id] for node in nodes}

    async def _ask_peers(self) -> dict[str, Demand]:
        async def ask(name: str, namespace: str) -> None:
            try:
                peer = await asyncio.to_thread(ray.get_actor, name, namespace)
                peers[name] = Demand(*await asyncio.wait_for(peer.demand.remote(), ANSWER_S))
            except TimeoutError:
                peers.update({name: self._peers[name]} if name in self._peers else {})
            except RayError, ValueError:
                pass  # it has ended

        peers: dict[str, Demand] = {}
        actors = await asyncio.to_thread(ray.util.list_named_actors, all_namespaces=True)
        await asyncio.gather(*(ask(**a) for a in actors if a["name"].startswith(STUDY) and a["name"] != self._name))
        return peers

    async def _vet(self, node: Node) -> None:
        try:
            await asyncio.to_thread(self._terms.vet, node)
            self._fit.add(node.id)
            self.notes[node.id] = f"{node.label} has joined."
        except Exception as error:
            self.notes[node.id] = f"Not used: {headline(error)}"
            await asyncio.sleep(VET_AGAIN_S)
        del self._vetting[node.id]

    def _mind_the_starved(self, free: int) -> None:
        """Another study gives way or ends in time, so only the wait for other jobs or for nodes is limited."""
        now, seconds = time.monotonic(), self._terms.resources.wait_seconds
        queued = any(peer.held for peer in self._peers.values())
        starved = self._scheduler.starved()
        self._starved_since = {pool: now if queued else self._starved_since.get(pool, now) for pool in starved}
        self.notes.pop("waiting", None)
        for pool, since in self._starved_since.items():
            where = " on one node" if pool.together and pool.least > 1 else ""
            need = f"{pool.least} GPU{where} with {free} free" if self._gpu and pool.devices else "a node"
            self.notes["waiting"] = "Waiting for another study's GPUs." if queued else f"Waiting for {need}."
            if now - since >= seconds:
                advice = "Free some, or raise resources.wait_seconds."
                waited = f"Waited {seconds:g} s for {PURPOSES[pool.role]}: it needs {need}. {advice}"
                self._scheduler.refuse(pool, ResourceError(waited))
