import asyncio
import random
from collections import Counter
from dataclasses import replace

import pytest

from hamo.core.errors import InfrastructureError, ResourceError
from hamo.runtime.census import Demand, shares
from hamo.runtime.pools import Pool
from hamo.runtime.scheduler import Scheduler


class Site:
    """Stand-in workers that keep count of the devices in use. `devices` is a number, or one per node."""

    def __init__(self, devices, resident=False, linger=0.01, idle_limit=60, limit=None):
        self.scheduler = Scheduler(resident, linger, idle_limit)
        self.nodes = {"a": devices} if isinstance(devices, int) else devices
        self.devices, self.resident = limit or sum(self.nodes.values()), resident
        self.loaded, self.starts, self.finished, self.places = [], [], [], []
        self.offered = False

    def offer(self, nodes, limit=None):
        self.nodes, self.offered = nodes, True
        self.scheduler.offer(nodes, sum(nodes.values()) if limit is None else limit)
        self.devices = max(self.devices, limit or sum(nodes.values()))

    def pool(self, role, slots=1, devices=1, serves="model", fails=lambda: False, **options):
        site = self

        class Worker:
            healthy, leases = True, 0

            async def alive(self):
                return self.healthy

            async def stop(self):
                await asyncio.sleep(0.002)
                site.loaded.remove(self)

        async def start(nodes):
            if fails():
                raise ResourceError("no room")
            worker = Worker()
            worker.slots, worker.held = slots, nodes if devices else ()
            self.loaded.append(worker)
            self.starts.append(role)
            self.places.append(nodes)
            assert self.resident or self.fit(self.loaded)
            assert len(set(nodes)) == 1 or not options.get("together")
            await asyncio.sleep(0.002)
            return worker

        return Pool(role, serves, start, slots, devices, **options)

    def fit(self, workers):
        held = Counter(node for worker in workers for node in worker.held if node in self.nodes)
        return held <= Counter(self.nodes) and held.total() <= self.devices

    async def work(self, pool, urgent, seconds=0.005, after=0, rank=0):
        if not self.offered:
            self.offer(self.nodes, self.devices)
        await asyncio.sleep(after)
        async with self.scheduler.lease(pool, urgent, rank) as worker:
            worker.leases += 1
            assert worker in self.loaded and worker.leases <= worker.slots
            assert self.fit(w for w in self.loaded if w.leases)
            await asyncio.sleep(seconds)
            worker.leases -= 1
            self.finished.append(rank or pool.role)


def run(*work):
    async def together():
        return await asyncio.wait_for(asyncio.gather(*work), 30)

    return asyncio.run(together())


THREE = {"a": 2, "b": 4, "c": 1}


@pytest.mark.parametrize(
    ("devices", "resident", "limit"),
    [
        *[(1, True, None), ({"a": 1, "b": 1}, True, None), (1, False, None), (2, False, None), (8, False, None)],
        *[(THREE, False, None), (THREE, False, 3), (THREE, False, 2)],
    ],
)
@pytest.mark.parametrize("seed", range(5))
def test_pitfall_20_any_mix_of_work_finishes_within_the_devices(devices, resident, limit, seed):
    rng, site = random.Random(seed), Site(devices, resident, limit=limit)
    wide = 1 if resident else min(site.devices, 2)
    engines = [site.pool("engine", slots=4), site.pool("engine", slots=4, devices=wide, serves="large", together=True)]
    trainers = [site.pool("train"), site.pool("train", devices=1 if resident else min(site.devices, 3), serves="large")]

    async def trial():
        engine, evaluations = rng.choice(engines), []
        for _ in range(3):
            await site.work(engine, True, rng.random() / 200)
            await site.work(rng.choice(trainers), True, rng.random() / 100)
            evaluations += [asyncio.create_task(site.work(engine, False, rng.random() / 100)) for _ in range(5)]
        await asyncio.gather(*evaluations)

    run(*(trial() for _ in range(6)))
    assert len(site.finished) == 6 * 3 * 7


@pytest.mark.parametrize("resident", [False, True])
def test_a_training_drains_the_engine_and_evaluation_resumes(resident):
    site = Site(1, resident)
    engine, trainer = site.pool("engine", slots=2), site.pool("train")
    run(*(site.work(engine, False, 0.05) for _ in range(20)), *(site.work(trainer, True, after=0.02) for _ in range(3)))
    first = site.finished.index("train")
    assert first < 10 and site.finished[first : first + 3] == ["train"] * 3
    assert site.starts == (["engine", "train"] if resident else ["engine", "train", "engine"])


def test_trainings_that_follow_each_other_keep_their_worker():
    site = Site(1, linger=0.5)
    engine, trainer = site.pool("engine"), site.pool("train")

    async def stages():
        for _ in range(3):
            await site.work(trainer, True, after=0.01)

    run(stages(), site.work(engine, False, after=0.02))
    assert site.starts == ["train", "engine"]


def test_a_request_for_several_devices_is_met_whole_before_more_evaluation():
    site = Site(4)
    engine, trainer = site.pool("engine"), site.pool("train", devices=4)
    evaluations = (site.work(engine, False, 0.02 + n % 4 / 100) for n in range(60))
    run(*evaluations, site.work(trainer, True, after=0.01))
    assert site.finished.index("train") < 20


def test_a_backlog_spreads_over_all_devices_and_idle_workers_give_them_back():
    site = Site(4, idle_limit=0.05)
    engine = site.pool("engine", slots=2)

    async def scenario():
        await asyncio.gather(*(site.work(engine, False) for _ in range(30)))
        while site.loaded:
            await asyncio.sleep(0.01)

    run(scenario())
    assert site.starts == ["engine"] * 4


def test_pitfall_10_a_dead_worker_is_replaced_and_a_healthy_one_is_kept():
    site = Site(1)
    engine = site.pool("engine")

    async def scenario():
        await site.work(engine, False)
        for healthy in (True, False):
            with pytest.raises(InfrastructureError):
                async with site.scheduler.lease(engine, False) as worker:
                    worker.healthy = healthy
                    raise InfrastructureError("lost")
            await site.work(engine, False)
            assert len(site.starts) == (1 if healthy else 2)

    run(scenario())


def test_pitfall_20_a_pool_that_cannot_start_fails_its_waiters():
    site = Site({"a": 2, "b": 1})
    with pytest.raises(ResourceError, match="no room"):
        run(site.work(site.pool("train", fails=lambda: True), True))


def test_a_worker_that_does_not_start_on_one_node_takes_another_s_device():
    site = Site({"a": 1, "b": 1})
    engine, sound = site.pool("engine"), site.pool("train")

    async def start(nodes):
        if nodes == ("b",):
            raise InfrastructureError("the node has died, and Ray does not know yet")
        return await sound.start(nodes)

    run(site.work(engine, False), site.work(replace(sound, start=start), True, after=0.05))
    assert site.places == [("a",), ("a",)]


def test_a_pool_makes_do_when_a_replica_cannot_start():
    site = Site(2)
    engine = site.pool("engine", fails=lambda: bool(site.starts))
    run(*(site.work(engine, False) for _ in range(5)))
    assert (site.starts, len(site.finished)) == (["engine"], 5)


def test_a_pool_grows_again_after_a_failed_start():
    site, outcomes = Site(2, idle_limit=0.05), iter([False, True])
    engine = site.pool("engine", fails=lambda: next(outcomes, False))
    run(*(site.work(engine, False, seconds=0.02) for _ in range(20)))
    assert site.starts == ["engine", "engine"]


def test_a_training_drains_an_engine_and_not_another_training():
    site = Site(2)
    long, short = site.pool("train"), site.pool("second", serves="other")
    engine = site.pool("engine", slots=4)
    episodes = (site.work(engine, False, seconds=0.02) for _ in range(200))
    run(site.work(long, True, seconds=0.8), site.work(short, True, after=0.05), *episodes)
    assert site.finished.index("second") < site.finished.index("train")


def test_idle_simulators_give_their_memory_back():
    site = Site(1, idle_limit=0.01)
    run(site.work(site.pool("environment", devices=0), True), asyncio.sleep(0.5))
    assert (site.starts, site.loaded) == (["environment"], [])


def test_the_longest_chain_trains_first():
    site = Site(1)
    trainer = site.pool("train")
    run(*(site.work(trainer, True, rank=rank) for rank in (1, 3, 2)))
    assert site.finished == [3, 2, 1]


def test_a_node_that_joins_is_used_and_one_that_leaves_is_given_up():
    site = Site(1)
    engine = site.pool("engine")

    async def changes():
        while len(site.finished) < 3:
            await asyncio.sleep(0.005)
        site.offer({"a": 1, "b": 1})
        await asyncio.sleep(0.5)
        site.offer({"b": 1})
        await asyncio.sleep(0.05)
        assert [worker.held for worker in site.loaded] == [("b",)]

    run(changes(), *(site.work(engine, False) for _ in range(30)))
    assert site.places == [("a",), ("b",)]


def test_a_share_that_shrinks_is_given_back_while_work_goes_on():
    site = Site(4)
    trainer = site.pool("train")

    async def shrink():
        await asyncio.sleep(0.02)
        site.offer(site.nodes, limit=1)
        await asyncio.sleep(0.1)
        assert len(site.loaded) == 1 and len(site.finished) < 60

    run(shrink(), *(site.work(trainer, True, 0.01) for _ in range(60)))
    assert len(site.starts) == 4


def test_a_training_makes_do_with_fewer_devices_but_not_with_too_few():
    site = Site(3)
    flexible, sharded = site.pool("train", devices=4, fewest=1), site.pool("train", devices=4, serves="large")

    async def scenario():
        waiting = asyncio.create_task(site.work(sharded, True))
        await site.work(flexible, True)
        assert site.scheduler.starved() == [sharded]
        site.scheduler.refuse(sharded, ResourceError("too few"))
        with pytest.raises(ResourceError):
            await waiting

    run(scenario())
    assert site.places == [("a", "a", "a")]


def test_one_failure_finds_all_the_workers_that_died_with_a_node():
    site = Site(4)
    engine = site.pool("engine")

    async def scenario():
        await asyncio.gather(*(site.work(engine, False, 0.02) for _ in range(4)))
        for worker in site.loaded:
            worker.healthy = False
        with pytest.raises(InfrastructureError):
            async with site.scheduler.lease(engine, False):
                raise InfrastructureError("lost")
        async with site.scheduler.lease(engine, False) as worker:
            assert worker.healthy

    run(scenario())


@pytest.mark.parametrize(
    ("gpus", "demands", "given"),
    [
        (8, [(8, 1), (8, 1)], [4, 4]),
        (8, [(8, 1), (2, 1)], [6, 2]),
        (8, [(0, 1), (99, 1)], [0, 8]),
        (1, [(1, 1), (1, 1)], [1, 0]),
        (8, [(8, 6), (8, 6), (8, 1)], [6, 0, 2]),
    ],
)
def test_studies_share_evenly_and_none_gets_too_few_to_work_with(gpus, demands, given):
    dealt = shares(gpus, {str(age): Demand(*demand, held=0) for age, demand in enumerate(demands)})
    assert [dealt[str(age)] for age in range(len(demands))] == given
