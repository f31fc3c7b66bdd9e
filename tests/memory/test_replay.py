from collections import Counter

import pytest

from hamo.core.records import Opening, Task, Trajectory
from hamo.memory.replay import ReplaySettings, sample_replay


def pool(*sizes):
    return [
        [Trajectory(str(stage), Opening(Task(f"{stage}/{n}", "k"), "", ""), ()) for n in range(size)]
        for stage, size in enumerate(sizes)
    ]


@pytest.mark.parametrize(
    ("sizes", "anchors", "ratio", "expected"),
    [
        ((), 5, 1, []),
        ((50,), 5, 0, []),
        ((50, 500), 10, 1, [5, 5]),
        ((2, 500), 10, 1, [2, 8]),
        ((3, 4), 10, 2, [3, 4]),
        ((50,), 5, 0.5, [3]),
        ((50,), 100, 0.07, [7]),
    ],
)
def test_replay_is_split_evenly_and_capped(sizes, anchors, ratio, expected):
    sample = sample_replay(pool(*sizes), anchors, ReplaySettings(ratio), seed=0)
    assert len(set(sample)) == len(sample)
    assert list(Counter(trajectory.domain for trajectory in sample).values()) == expected


def test_the_uniform_sampler_follows_the_sizes():
    sample = sample_replay(pool(100, 900), 200, ReplaySettings(sampler="uniform"), seed=0)
    assert 8 <= sum(trajectory.domain == "0" for trajectory in sample) <= 32


def test_a_larger_ratio_keeps_the_smaller_sample_and_a_seed_changes_it():
    def sample(ratio, seed):
        return set(sample_replay(pool(40, 40), 10, ReplaySettings(ratio), seed))

    assert sample(0.5, 0) < sample(1, 0) < sample(2, 0)
    assert sample(1, 0) != sample(1, 1)
