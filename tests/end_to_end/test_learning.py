import json
import subprocess
from statistics import fmean

import pyarrow.parquet as pq
import pytest

from tests.command import HAMO


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_in_quick_hamo_beats_base_by_twenty_points(tmp_path):
    subprocess.run([HAMO, "run", "quick"], cwd=tmp_path, check=True)
    arms = json.loads((tmp_path / "runs" / "quick" / "summary.json").read_text())["arms"]
    assert arms["hamo"]["scores"][-1]["mean"] >= arms["base"]["scores"][-1]["mean"] + 20


@pytest.mark.slow
@pytest.mark.timeout(7200)
def test_training_lifts_all_three_domains(tmp_path, sample_data):
    subprocess.run([HAMO, "run", "domains"], cwd=tmp_path, check=True)
    episodes = pq.read_table(tmp_path / "runs" / "domains" / "episodes.parquet").to_pylist()

    def final(arm, domain):
        return [e for e in episodes if (e["arm"], e["domain"], e["stage"]) == (arm, domain, 3)]

    def valid(arm):
        return fmean(bool(turn["valid"]) for episode in final(arm, "alfworld") for turn in episode["transcript"])

    for domain in ("scienceworld", "webshop"):
        assert fmean(e["score"] for e in final("hamo", domain)) > fmean(e["score"] for e in final("base", domain))
    assert valid("hamo") > valid("base")
