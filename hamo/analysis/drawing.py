"""What all figures are made of. The colours are Okabe and Ito's, which colour-blind readers can tell apart."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#999999", "#F0E442")
MARKERS = "os^Dv<>PX"
WIDTH = 9.0  # inches
MOST_ARMS, MOST_PANELS = 48, 12
ABREAST = 3


def panels(count: int, columns: int, height: float, **sharing: Any) -> tuple[Figure, list[Any]]:
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure((WIDTH, rows * height + 0.5), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def brief(text: str, width: int = 40, lines: int = 2) -> str:
    text = "".join(sign if sign.isprintable() else " " for sign in text)
    text = text.replace(",", ", ") if len(text) > width else text  # an order breaks between its stages
    text = text.replace("/", "/ ") if len(text) > width and " " not in text else text  # and a domain before its type
    return textwrap.fill(text, width, max_lines=lines, placeholder="\N{HORIZONTAL ELLIPSIS}")


def style(number: int) -> dict[str, Any]:
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": MARKERS[(number + number // len(COLOURS)) % len(MARKERS)],
    }


def legend(figure: Figure, labels: Sequence[str], **line: Any) -> None:
    handles = [Line2D([], [], **style(number) | line) for number in range(len(labels))]
    columns = max(1, min(5, 95 // (min(max(map(len, labels)), 40) + 6)))
    figure.legend(handles, [brief(label) for label in labels], loc="outside upper center", ncols=columns)


def lined(count: int, labels: Sequence[str], **sharing: Any) -> tuple[Figure, list[Any]]:
    """Panels side by side, in as many rows as they need, with a line for each label."""
    tall = any(len(label) > 40 for label in labels)
    figure, axes = panels(count, ABREAST, 0.7 + len(labels) * (0.34 if tall else 0.24), **sharing)
    for panel in axes:
        panel.set(ylim=(len(labels) - 0.5, -0.5), yticks=[])
    for first in axes[::ABREAST]:
        first.set_yticks(range(len(labels)), [brief(label) for label in labels])
    return figure, axes
