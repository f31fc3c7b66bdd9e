from hamo.core.records import Ending, Episode, Scores, Segment, Task, Usage
from hamo.runtime.engines import EngineWorker


def test_an_engine_admits_only_the_episodes_that_its_cache_holds():
    worker = EngineWorker(None, most=64, cache_tokens=100_000, context=16_000)

    def slots_after_episodes_of(length):
        segment = Segment((0,) * length, (False,) * length)
        for _ in range(60):
            worker.observe(Episode(Task("t", "k"), Ending.SUCCESS, Scores(0, 0, 0), (), (), Usage(), (segment,)))
        return worker.slots

    assert worker.slots == 20
    assert slots_after_episodes_of(500) == 64
    assert slots_after_episodes_of(15_000) == 5
