import asyncio
import pickle
from types import SimpleNamespace

import pytest
from ray.exceptions import ActorDiedError

from hamo.core.errors import AdapterError, InfrastructureError, headline
from hamo.core.records import Completion, Decoding, Request
from hamo.runtime.relay import Desk, Relay


class Engine:
    """Stands for an actor's handle. A request is answered once its seed has been released."""

    def __init__(self):
        self.desk, self.calls, self.outcomes = Desk(self.generate), [], {}
        self.exchange = SimpleNamespace(remote=self.call)

    def outcome(self, seed):
        return self.outcomes.setdefault(seed, asyncio.get_running_loop().create_future())

    async def generate(self, request):
        return Completion((request.seed,), (await self.outcome(request.seed),), 0)

    async def call(self, asked):
        self.calls.append(sum(request is not None for request in asked.values()))
        return pickle.loads(pickle.dumps(await self.desk.exchange(asked)))


def ask(relay, count):
    return [asyncio.create_task(relay.generate(Request((1,), None, Decoding(0, 1), n, ()))) for n in range(count)]


def test_requests_share_a_call_and_no_reply_waits_for_another():
    async def scenario():
        replies = ask(Relay(engine := Engine()), 4)
        for seed in (2, 0, 3, 1):
            engine.outcome(seed).set_result(0.0)
            assert (await replies[seed]).tokens == (seed,)
        assert engine.calls == [4, 0, 0, 0]
        assert not engine.desk._running

    asyncio.run(asyncio.wait_for(scenario(), 30))


def test_a_failure_or_a_cancellation_reaches_only_its_own_episode():
    async def scenario():
        ours, bug, cancelled, sound = ask(Relay(engine := Engine()), 4)
        engine.outcome(0).set_exception(AdapterError("not as trained"))
        engine.outcome(1).set_exception(KeyError("layer"))
        with pytest.raises(AdapterError, match="not as trained"):
            await ours
        [error] = await asyncio.gather(bug, return_exceptions=True)
        assert headline(error) == "KeyError: 'layer'" and "in generate" in str(error)
        cancelled.cancel()
        for seed in (2, 3):
            engine.outcome(seed).set_result(0.0)
        assert (await sound).tokens == (3,)

    asyncio.run(asyncio.wait_for(scenario(), 30))


def test_a_lost_engine_fails_all_that_wait_for_it_as_infrastructure():
    async def lost(asked):
        raise ActorDiedError()

    async def scenario():
        replies = ask(Relay(SimpleNamespace(exchange=SimpleNamespace(remote=lost))), 3)
        return await asyncio.gather(*replies, return_exceptions=True)

    assert [type(error) for error in asyncio.run(scenario())] == [InfrastructureError] * 3
