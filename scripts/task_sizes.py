"""Writes hamo/steps/sizes.csv, from which `hamo plan` estimates work without any data.

It plays two experts per task type and counts with SmolLM2's tokenizer. It needs Java, ETO's ScienceWorld lists, some
ALFWorld games and WebShop's small catalogue. The other task counts are published totals, shared evenly over the types.
"""

import asyncio
import csv
from pathlib import Path
from statistics import fmean

from hamo.envs.alfworld.settings import AlfworldSettings
from hamo.envs.alfworld.splits import PUBLISHED, TESTED, TRAIN
from hamo.envs.scienceworld import ScienceWorldSettings
from hamo.envs.scienceworld_lists import SPLITS, eto_lists
from hamo.envs.webshop.settings import WebShopSettings
from hamo.envs.webshop.splits import ETO_GOALS, EVALUATED
from hamo.rollout.renderer import load_renderer
from hamo.rollout.world import World
from hamo.sweep.checkpoints import download

SECTIONS = {
    "scienceworld": ScienceWorldSettings(),
    "alfworld": AlfworldSettings(),
    "webshop": WebShopSettings(catalogue="small", oracle=True),
}
ETO_WEBSHOP = 1823
encode = load_renderer(str(download("model", "HuggingFaceTB/SmolLM2-135M-Instruct"))).encode


def counts(domain, kind, kinds, listed):
    if domain == "scienceworld":
        return {"disjoint": listed, "eto": [len(eto_lists().variations(kind, split)) for split in SPLITS]}
    if domain == "alfworld":
        train = PUBLISHED[TRAIN]
        totals = {test: (train, train / 20, sum(PUBLISHED[f] for f in folders)) for test, folders in TESTED.items()}
    else:
        totals = {"full": (ETO_GOALS - 2 * EVALUATED, EVALUATED, EVALUATED), "eto": (ETO_WEBSHOP, EVALUATED, EVALUATED)}
    even = {variant: [round(total / kinds, 1) for total in split] for variant, split in totals.items()}
    return even | ({"small": listed} if domain == "webshop" else {})


async def rows():
    yield ["domain", "variant", "kind", *SPLITS, "opening", "turns", "action", "observation"]
    for domain, section in SECTIONS.items():
        world = World(section.environment())
        for kind in section.kinds():
            tasks = [await world.tasks(kind, split) for split in SPLITS]
            plays = [await world.expert(task) for task in (tasks[0][0], tasks[0][len(tasks[0]) // 2])]
            turns = [exchange for play in plays for exchange in play.exchanges]
            sizes = [
                fmean(len(encode(f"{play.opening.goal} {play.opening.observation}")) for play in plays),
                len(turns) / len(plays),
                fmean(len(encode(turn.action)) for turn in turns),
                fmean(len(encode(turn.outcome.observation)) for turn in turns),
            ]
            for variant, split in counts(domain, kind, len(section.kinds()), list(map(len, tasks))).items():
                yield [domain, variant, kind, *split, *(round(size, 1) for size in sizes)]
        world.close()


async def main():
    table = [row async for row in rows()]
    with (Path(__file__).parents[1] / "hamo" / "steps" / "sizes.csv").open("w") as file:
        csv.writer(file, lineterminator="\n").writerows(table)


if __name__ == "__main__":
    asyncio.run(main())
