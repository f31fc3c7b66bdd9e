"""`hamo status`: how far a study is, by its folder alone."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.text import Text

from hamo.analysis.archive import Archive
from hamo.analysis.results import INTERRUPTED
from hamo.analysis.terminal import new_table, print_table
from hamo.sweep.folders import study_folder


def read_status(archive: Archive) -> dict[str, Any]:
    study, pulse = archive.study(), archive.pulse()
    arms: list[dict[str, Any]] = []
    failures = []
    for arm in study.arms:
        trials = [archive.open(arm, seed).record for seed in study.seeds]
        failed = [(t, t.failure) for t in trials if t.failure and t.failure != INTERRUPTED]
        arms.append(
            {
                "name": arm.name,
                "trials": [sum(trial.complete for trial in trials), len(trials)],
                "stages": [sum(trial.learned for trial in trials), len(arm.taught) * len(trials)],
                "scores": [sum(len(trial.evaluations) for trial in trials), arm.tests * len(trials)],
                "failed": len(failed),
            }
        )
        failures += [{"arm": t.arm, "seed": t.seed, "message": failure.message} for t, failure in failed]
    state = "running" if pulse.alive else "silent" if pulse.running else "stopped"
    if all(done == planned for done, planned in (arm["trials"] for arm in arms)):
        state = "complete"
    return {
        "name": study.name,
        "state": state,
        "seconds_since_news": pulse.age,
        "seconds_left": 0 if state == "complete" else pulse.seconds_left if state == "running" else None,
        "progress": pulse.line,
        "arms": arms,
        "failures": failures,
        "lost_work": pulse.failed,
    }


def show_status(reference: str, overrides: Sequence[str], out: str, as_json: bool, console: Console) -> int:
    status = read_status(Archive(study_folder(reference, overrides, out)))
    if as_json:
        console.out(json.dumps(status, indent=1))
    else:
        table = new_table(["arm"], ["trials", "stages", "scores", "failed"])
        for arm in status["arms"]:
            counts = ("{}/{}".format(*arm[key]) for key in ("trials", "stages", "scores"))
            table.add_row(Text(arm["name"]), *counts, str(arm["failed"]))
        print_table(table, console)
        for line in _sentences(status):
            console.print(Text(line), soft_wrap=True)
    return int(status["state"] != "complete")


def _sentences(status: dict[str, Any]) -> Iterator[str]:
    ago = timedelta(seconds=round(status["seconds_since_news"]))
    again = "Run it again to go on; `hamo plan` estimates what is left."
    yield (
        f"{status['name']} "
        + {
            "complete": "is complete.",
            "running": f"is running. As of {ago} ago: {status['progress'] or 'starting'}.",
            "silent": f"has been silent for {ago}, so it was probably killed. {again}",
            "stopped": f"is incomplete, and not running. {again}",
        }[status["state"]]
    )
    for message, count in Counter(failure["message"] for failure in status["failures"]).items():
        first = next(failure for failure in status["failures"] if failure["message"] == message)
        others = f" and {count - 1} more" if count > 1 else ""
        yield f"Failed, {first['arm']} with seed {first['seed']}{others}: {message}"
    if status["state"] == "running":
        yield from (f"Lost work, {count} times: {message}" for message, count in status["lost_work"].items())
