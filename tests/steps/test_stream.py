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
