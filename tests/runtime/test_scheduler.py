import asyncio
import random

import pytest

from hamo.core.errors import InfrastructureError, ResourceError
from hamo.runtime.scheduler import Pool, Scheduler


class Site:
    """Stand-in workers that keep count of the devices in use."""

    def __init__(self, devices, resident=False, linger=0.01, idle_limit=60):
        self.scheduler = Scheduler(devices, resident, linger, idle_limit)
        self.devices, self.resident = devices, resident
        self.loaded, self.starts, self.finished = [], [], []

    def pool(self, role, slots=1, devices=1, serves="model", fails=lambda: False):
        site = self

        class Worker:
            healthy, leases = True, 0

            async def alive(self):
                return self.healthy

            async def stop(self):
                await asyncio.sleep(0.002)
                site.loaded.remove(self)

        async def start():
            if fails():
                raise ResourceError("no room")
            worker = Worker()
            worker.slots, worker.devices = slots, devices
            self.loaded.append(worker)
            self.starts.append(role)
            assert self.resident or sum(w.devices for w in self.loaded) <= self.devices
            await asyncio.sleep(0.002)
            return worker

        return Pool(role, serves, start, slots, devices)

    async def work(self, pool, urgent, seconds=0.005, after=0):
        await asyncio.sleep(after)
        async with self.scheduler.lease(pool, urgent) as worker:
            worker.leases += 1
            assert worker in self.loaded and worker.leases <= worker.slots
            assert sum(w.devices for w in self.loaded if w.leases) <= self.devices
            await asyncio.sleep(seconds)
            worker.leases -= 1
            self.finished.append(pool.role)


def run(*work):
    async def together():
        return await asyncio.wait_for(asyncio.gather(*work), 30)

    return asyncio.run(together())


@pytest.mark.parametrize(("devices", "resident"), [(1, True), (1, False), (2, False), (8, False)])
@pytest.mark.parametrize("seed", range(5))
def test_pitfall_20_any_mix_of_work_finishes_within_the_devices(devices, resident, seed):
    rng, site = random.Random(seed), Site(devices, resident)
    engines = [site.pool("engine", slots=4, serves=model) for model in "ab"]
    trainers = [site.pool("train"), site.pool("train", devices=min(devices, 2), serves="large")]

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
        for healthy in (True, False):
            with pytest.raises(InfrastructureError):
                async with site.scheduler.lease(engine, False) as worker:
                    worker.healthy = healthy
                    raise InfrastructureError("lost")
            await site.work(engine, False)
            assert len(site.starts) == (1 if healthy else 2)

    run(scenario())


def test_pitfall_20_a_pool_that_cannot_start_fails_its_waiters():
    site = Site(2)
    with pytest.raises(ResourceError, match="no room"):
        run(site.work(site.pool("train", fails=lambda: True), True))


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
