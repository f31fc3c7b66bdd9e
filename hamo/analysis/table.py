"""A table of text cells. The page, Markdown, LaTeX and W&B all show the same ones."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # after a line break, these would be its arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "\N{MULTIPLICATION SIGN}": r"$\times$"}
)


@dataclass(frozen=True)
class Table:
    """The first `labels` columns are words, and the rest are numbers."""

    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1

    def markdown(self) -> str:
        def escaped(text: str) -> str:
            return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))

        rule = ["---" if column < self.labels else "---:" for column in range(len(self.header))]
        lines = [map(escaped, self.header), rule, *(map(escaped, row) for row in self.rows)]
        return f"{escaped(self.caption)}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def latex(self) -> str:
        def line(cells: Sequence[str]) -> str:
            return " & ".join(" ".join(cell.split()).translate(LATEX) for cell in cells) + " \\\\\n"

        columns = "l" * self.labels + "r" * (len(self.header) - self.labels)
        return (
            f"% Needs the package booktabs. {self.caption.translate(LATEX)}\n\\begin{{tabular}}{{{columns}}}\n"
            f"\\toprule\n{line(self.header)}\\midrule\n{''.join(map(line, self.rows))}\\bottomrule\n\\end{{tabular}}\n"
        )
