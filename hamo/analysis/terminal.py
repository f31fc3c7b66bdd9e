"""Tables on the terminal, all in one style."""

from rich import box
from rich.console import Console
from rich.table import Table


def new_table(labels: list[str], numbers: list[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in (*labels, *numbers):
        table.add_column(heading, justify="left" if heading in labels else "right", overflow="fold")
    return table


def print_table(table: Table, console: Console) -> None:
    if not console.is_terminal:  # a log has no width, so nothing is folded
        console.width = 10_000
    console.print(table)
