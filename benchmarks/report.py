"""Times `hamo report` on a made-up study of a million episodes.

python benchmarks/report.py FOLDER [--tasks 417] [--arms 40] [--turns 20]
"""

import argparse
import os
import random
import shutil
import string
import subprocess
import sys
import time
from dataclasses import asdict
from itertools import permutations
from pathlib import Path

from hamo.analysis.archive import Archive, ArmRecord, StudyRecord
from hamo.analysis.results import Arm, Evaluation, Spending, TrialResult, show
from hamo.core.records import Ending, Episode, Move, Opening, Outcome, Reply, Scores, Task, Turn, Usage
from hamo.memory.replay import ReplaySettings
from hamo.steps.settings import Settings

DOMAINS = ("scienceworld", "alfworld", "webshop")


def made_up_arms(count):
    """Six orders, and then ever more replay."""
    choices = [(order, 1.0) for order in permutations(DOMAINS)] + [(DOMAINS, n / 4) for n in range(count + 1) if n != 4]
    for order, ratio in choices[:count]:
        name = "hamo" + (f" order={show(order)}" if order != DOMAINS else f" replay.ratio={ratio:g}" * (ratio != 1))
        settings = Settings(stream=DOMAINS, parts=1, order=order, replay=ReplaySettings(ratio))
        yield Arm(name, settings, {"order": order, "replay.ratio": ratio})


def make_study(folder, arms=40, seeds=5, tasks=417, turns=20):
    """Writes the study as a run would. A domain gains 30 points when taught, and without replay loses them again."""
    rng, archive, arms = random.Random(0), Archive(folder), list(made_up_arms(arms))
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(2000)]

    def text(length):
        return " ".join(rng.choices(words, k=length))

    pool = [
        Turn(Move(Reply(action := text(4), False), action), Outcome(text(18), 0, rng.random() > 0.1))
        for _ in range(200 * tasks)
    ]
    openings = {
        d: [Opening(Task(f"{d}/kind-{n % 6}/{n}", f"kind-{n % 6}"), text(15), text(80)) for n in range(tasks)]
        for d in DOMAINS
    }
    cards, ease = [text(120) for _ in range(tasks)], [rng.gauss(0, 15) for _ in range(tasks)]
    prices = {"tokens_trained": 3e-4, "tokens_encoded": 2e-4, "tokens_generated": 2e-3}
    records = [
        ArmRecord(a.name, asdict(a.settings), {}, {k: show(v) for k, v in a.varied.items()}, a.settings.order, prices)
        for a in arms
    ]

    def evaluation(arm, stage, domain, luck):
        since = stage - arm.settings.order.index(domain) - 1
        level = 35 + luck + (30 - 14 * since / (1 + 2 * arm.settings.replay.ratio)) * (since >= 0)
        episodes = []
        for opening, offset in zip(openings[domain], ease, strict=True):
            score = float(round(min(100, max(0, rng.gauss(level + offset, 20)))))
            played = tuple(rng.choices(pool, k=turns))
            ending = Ending.SUCCESS if score == 100 else Ending.TURN_LIMIT
            episodes.append(Episode(opening.task, ending, Scores(score, score, score), played, ("card",), Usage(), ()))
        return Evaluation(stage, ("", *arm.settings.order)[stage], domain, [episodes], openings[domain], cards)

    for seed in range(seeds):
        for arm, record in zip(arms, records, strict=True):
            luck = rng.gauss(0, 2)
            evaluations = [evaluation(arm, stage, domain, luck) for stage in range(4) for domain in DOMAINS]
            costs = {f"{n:016}": {"tokens_encoded": 900, "tokens_generated": 120} for n in range(15 * tasks)}
            costs[f"{rng.getrandbits(64):016x}"] = {"tokens_trained": int(3e6 * (1 + arm.settings.replay.ratio))}
            spending = Spending({"tokens_trained": 10**6}, {"tokens_encoded": 900 * tasks})
            result = TrialResult(arm, seed, evaluations, learned=3, complete=True, spending=spending)
            archive.save_trial(record, result, costs, costs)
    provenance = {"started": "never", "rates": "made up", "costs": {}, "hardware": {}, "models": {}, "versions": {}}
    provenance["study"] = {"wandb": {}}
    study = StudyRecord(folder.name, "hamo", tuple(range(seeds)), tuple(records), (), 3.0, False, (), provenance)
    archive.declare(study)
    archive.save_study(study)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for name, default in {"arms": 40, "seeds": 5, "tasks": 417, "turns": 20}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = vars(parser.parse_args())
    out = options.pop("folder")
    if not (out / "large" / "study.json").exists():
        make_study(out / "large", **options)
    (out / "large" / "episodes.parquet").unlink(missing_ok=True)
    shutil.rmtree(out / "large" / "wandb", ignore_errors=True)
    print(f"{12 * options['arms'] * options['seeds'] * options['tasks']:,} episodes of {options['turns']} turns")
    for label in ("every output", "again"):
        started = time.monotonic()
        command = [Path(sys.executable).with_name("hamo"), "report", "large", "--out", out]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        page = (out / "large" / "report.html").stat().st_size
        print(f"{label}: {time.monotonic() - started:.0f} s, {usage.ru_maxrss / 1e6:.2f} GB, page {page / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
