"""`hamo data check MANIFEST --env text`: reads every question, and shows what an agent would be asked."""

import json
from typing import get_args

from hamo.core.records import Split
from hamo.envs.text.bank import NAME
from hamo.envs.text.settings import TextSettings

SHOWN = 300  # characters of each part of an example


def check_manifest(section: TextSettings, as_json: bool) -> int:
    """A fault is an `InputError`, as it would be in a run."""
    pinned = section.pinned()
    pinned.check()
    simulator, domains = pinned.found.start(), {}
    for kind in pinned.kinds():
        tasks = {split: simulator.tasks(kind, split) for split in get_args(Split)}
        opening = simulator.reset(first := tasks["train"][0])
        example = {"question": opening.goal, "shown": opening.observation, "answer": simulator.expert(first)[0]}
        domains[f"{NAME}/{kind}"] = {split: len(listed) for split, listed in tasks.items()}, example
    if as_json:
        described = {domain: {**counts, "example": example} for domain, (counts, example) in domains.items()}
        print(json.dumps({"domains": described, "digest": pinned.found.questions, "notes": pinned.remarks()}, indent=1))
        return 0
    for domain, (counts, example) in domains.items():
        print(f"{domain}: {', '.join(f'{count:,} {split}' for split, count in counts.items())} questions, such as")
        print(*(f"  {part}: {text[:SHOWN]!r}" for part, text in example.items()), sep="\n")
    print(*pinned.remarks(), f"The questions' digest is {pinned.found.questions[:12]}.", sep="\n")
    return 0
