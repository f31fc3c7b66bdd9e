"""The table that ends a run, with its findings and what a reader must know to trust them."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from hamo.analysis import wording as say
from hamo.analysis.answer import Answer
from hamo.analysis.findings import findings
from hamo.analysis.statistics import Estimate
from hamo.analysis.terminal import new_table, print_table

EARLIER = 10  # stages shown before the last


def print_answer(answer: Answer, console: Console) -> None:
    print_table(_table(answer), console)
    for line in dict.fromkeys([*findings(answer), *answer.changes, *answer.remarks]):
        console.print(Text(line), soft_wrap=True)


def _table(answer: Answer) -> Table:
    arms = answer.scores.arms.values()
    earlier = max((arm.stages[:-1] for arm in arms), key=len)[:EARLIER]
    table = new_table(["arm", "domain"], ["seeds", *(f"stage {stage}" for stage in earlier), "final", "95% interval"])
    for arm in arms:
        seeds = len(arm.matrix) if answer.study else arm.scored_seeds
        for domain, curves in zip(arm.domains, arm.matrix.T, strict=True):
            means = [say.mean(Estimate.of(values), seeds) for values in curves[:-1][: len(earlier)]]
            final = Estimate.of(curves[-1])
            count = str(seeds) if final.n == seeds else f"{final.n} of {seeds}"
            cells = [arm.name, domain, count, *means, *[""] * (len(earlier) - len(means))]
            table.add_row(*map(Text, (*cells, say.mean(final, seeds), say.interval(final))))
    return table
