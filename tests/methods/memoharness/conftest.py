import pytest

from hamo.methods.memoharness.method import MemoHarness


@pytest.fixture
def learned(monkeypatch):
    """Each stage's state, with the steps that it was learned with."""
    stages, learn = [], MemoHarness.learn

    async def watched(self, state, stage, steps):
        stages.append((await learn(self, state, stage, steps), steps))
        return stages[-1][0]

    monkeypatch.setattr(MemoHarness, "learn", watched)
    return stages
