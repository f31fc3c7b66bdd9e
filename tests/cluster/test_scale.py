"""SIMULATED studies on real Ray. How close they come to the bound is for `benchmarks` to say."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


def simulate(*arguments):
    script = Path(__file__).parents[2] / "benchmarks" / "scheduling.py"
    return json.loads(subprocess.check_output([sys.executable, script, *map(str, arguments)]).splitlines()[-1])


@pytest.mark.parametrize("gpus", [1, 8, 32])
def test_pitfall_20_ablations_finishes_on_any_number_of_gpus(gpus):
    result = simulate(gpus, "--seconds", 60)
    assert (result["trials"], result["retries"]) == (80, 0)


def test_a_thousand_trials_keep_the_head_under_8_gb():
    result = simulate(32, "--seeds", 63, "--shrink", 64, "--seconds", 200)
    assert result["trials"] > 1000 and result["head_gb"] < 8
