"""`hamo run smoke method=NAME` on the real small model, killed after its first stage and run again."""

import json
import subprocess
import time

import psutil
import pytest

from hamo.analysis.archive import Archive
from tests.command import HAMO, descendants, until


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("method", ["hcl", "evoharness", "memoharness", "grpo"])
def test_smoke_completes_after_a_kill_and_repeats_no_step(tmp_path, method):
    command, archive = [HAMO, "run", "smoke", f"method={method}"], Archive(tmp_path / "runs" / "smoke")

    def record():
        time.sleep(0.3)
        return archive.open(archive.study().arms[0], 0).record

    def stored():
        return set(tmp_path.glob("runs/_store/steps/*/*/[!.]*.json"))

    process = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    until(lambda: (archive.folder / "study.json").exists() and record().learned, process)
    # Ray's own two agents take a minute or two to give up on it.
    children = [child for child in descendants(process) if not child.name().endswith("Agent")]
    process.kill()
    assert [child for child in psutil.wait_procs(children, timeout=60)[1] if child.status() != "zombie"] == []
    assert not record().complete
    before = stored()

    subprocess.run(command, cwd=tmp_path, check=True)
    summary = json.loads((archive.folder / "summary.json").read_text())
    assert summary["complete"] and [score["stage"] for score in summary["arms"][method]["scores"]] == [0, 1, 2]
    assert sum(counts["computed"] for counts in summary["steps"].values()) == len(stored() - before) > 0
    section = "rewards.svg" if method == "grpo" else "learned.md"
    assert list(archive.folder.glob(f"*/{section}"))
