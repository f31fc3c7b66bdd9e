import random
from collections import Counter

import pytest

from hamo.core.records import Task
from hamo.steps.stream import deal


@pytest.mark.parametrize("seed", range(20))
def test_parts_are_equal_disjoint_and_hold_every_task_type(seed):
    rng = random.Random(seed)
    tasks = [Task(f"e/{kind}/{n}", str(kind)) for kind in range(rng.randint(1, 30)) for n in range(rng.randint(4, 40))]
    parts = deal(tasks, 4, seed)
    assert sorted(task for part in parts for task in part) == sorted(tasks)
    assert max(map(len, parts)) - min(map(len, parts)) <= 1
    counts = [Counter(task.kind for task in part) for part in parts]
    for kind in {task.kind for task in tasks}:
        assert 1 <= min(c[kind] for c in counts) >= max(c[kind] for c in counts) - 1
    assert deal(tasks[::-1], 4, seed) == parts != deal(tasks, 4, seed + 1)


def test_the_order_moves_parts_but_does_not_redraw_them(lab):
    def taught(order):
        trial = lab.trial("anchors.select=all", f"order={order}")
        return [(trial.evaluations[s].trained, trial.notes[s]["anchors"]["ids"]) for s in (1, 2)]

    assert taught("[1, 2]") == taught("[scienceworld-2, scienceworld-1]")[::-1]


def test_pitfall_3_each_listed_task_is_played_once_per_repeat(lab):
    trial = lab.trial(
        "method=base", "data.eval_per_task=null", "scienceworld.tasks=[boil, melt, freeze]", "eval.repeats=2"
    )
    listed = sorted(f"scienceworld/{kind}/{n}" for kind in ("boil", "melt", "freeze") for n in range(16, 22))
    assert [[episode.task.id for episode in repeat] for repeat in trial.evaluations[0].repeats] == [listed, listed]
    assert sorted(rollout.task.id for rollout in lab.compute.rollouts) == sorted(listed * 2)
