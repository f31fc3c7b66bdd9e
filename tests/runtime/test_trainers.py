import asyncio

import pytest

from hamo.core.errors import InfrastructureError, StorageOutage
from hamo.runtime.trainers import Foreman, Group


@pytest.mark.parametrize("error", [StorageOutage("down"), InfrastructureError("no room for the parent")])
def test_a_failure_of_one_worker_s_node_ends_the_group_without_waiting_for_the_others(error):
    async def scenario():
        foreman = Foreman(Group(None, ("a", "b"), 1, True, False, 300))
        foreman._results.put_nowait((1, error))
        assert await asyncio.wait_for(foreman._collect(), 5) is error
        assert not await foreman.healthy()

    asyncio.run(scenario())
