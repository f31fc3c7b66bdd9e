import json
import subprocess

import pytest

from tests.command import HAMO


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_in_quick_hamo_beats_base_by_twenty_points(tmp_path):
    subprocess.run([HAMO, "run", "quick"], cwd=tmp_path, check=True)
    arms = json.loads((tmp_path / "runs" / "quick" / "summary.json").read_text())["arms"]
    assert arms["hamo"]["scores"][-1]["mean"] >= arms["base"]["scores"][-1]["mean"] + 20
