import os
import subprocess
import sys

import pytest

from hamo.core.keys import derive_seed, fingerprint
from hamo.core.records import Adapter, Checkpoint, Scores


def test_paths_and_names_are_not_part_of_a_key():
    assert fingerprint(Checkpoint("a", "/here", "r1")) == fingerprint(Checkpoint("b", "/there", "r1"))
    assert fingerprint(Checkpoint("a", "/here", "r1")) != fingerprint(Checkpoint("a", "/here", "r2"))
    assert fingerprint(Adapter("d", "/here")) == fingerprint(Adapter("d", "/there"))


@pytest.mark.parametrize("value", [{1, 2}, object(), float("nan")])
def test_a_value_without_a_stable_encoding_is_refused(value):
    with pytest.raises((TypeError, ValueError)):
        fingerprint(value)


def test_seeds_agree_between_processes():
    code = "from hamo.core.keys import derive_seed; print(derive_seed(1, 'train', {'b': 1, 'a': 2}))"
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "7"})
    assert int(printed) == derive_seed(1, "train", {"a": 2, "b": 1})


@pytest.mark.parametrize(
    ("history", "best", "final", "last"),
    [([0, 25, 100], 100, 100, 100), ([8, 50, -100], 50, 0, 50), ([0, 60, 10, -100], 60, 0, 10), ([8], 8, 8, 8)],
)
def test_pitfall_5_each_scoring_rule(history, best, final, last):
    assert Scores.of(history) == Scores(best, final, last)
