"""The table that ends a run, with its findings and what a reader must know to trust them."""

import math
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from hamo.analysis import wording as say
from hamo.analysis.answer import Answer
from hamo.analysis.drawing import MOST_ARMS
from hamo.analysis.findings import findings
from hamo.analysis.scores import ArmScores
from hamo.analysis.statistics import Estimate
from hamo.analysis.terminal import new_table, print_table

LOG_WIDTH = 200  # a log has no width of its own
FIXED, COLUMN = 36, 6  # characters of the seeds, the final score and padding, and of an earlier stage
SPELLED = 4  # up to so many earlier stages each have "stage" in their heading


def print_answer(answer: Answer, console: Console) -> None:
    arms = list(answer.scores.arms.values())[:MOST_ARMS]
    earlier = max((arm.stages[:-1] for arm in arms), key=len)
    labels = max(len(arm.name) for arm in arms) + max(len(domain) for arm in arms for domain in arm.domains)
    room = (console.width if console.is_terminal else LOG_WIDTH) - labels - FIXED
    every = math.ceil(len(earlier) / max(room // COLUMN, SPELLED)) or 1
    print_table(_table(answer, arms, earlier, every), console)
    left_out = ["stages"] * (every > 1) + ["arms"] * (len(arms) < len(answer.scores.arms))
    cut = [f"The table leaves out some {' and '.join(left_out)}. The report has them all."] * bool(left_out)
    for line in dict.fromkeys([*cut, *findings(answer), *answer.changes, *answer.remarks]):
        console.print(Text(line), soft_wrap=True)


def _table(answer: Answer, arms: Sequence[ArmScores], earlier: Sequence[int], every: int) -> Table:
    stages = [f"stage {stage}" if len(earlier) <= SPELLED or not stage else str(stage) for stage in earlier[::every]]
    table = new_table(["arm", "domain"], ["seeds", *stages, "final", "95% interval"])
    for arm in arms:
        seeds = len(arm.matrix) if answer.study else arm.scored_seeds
        for domain, curves in zip(arm.domains, arm.matrix.T, strict=True):
            means = [say.mean(Estimate.of(values), seeds) for values in curves[:-1:every]]
            final = Estimate.of(curves[-1])
            count = str(seeds) if final.n == seeds else f"{final.n} of {seeds}"
            cells = [arm.name, domain, count, *means, *[""] * (len(stages) - len(means))]
            table.add_row(*map(Text, (*cells, say.mean(final, seeds), say.interval(final))))
    return table
