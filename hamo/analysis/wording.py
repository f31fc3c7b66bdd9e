"""Numbers as a reader sees them. What is missing is a dash, never a zero."""

from collections.abc import Sequence

from hamo.analysis.claims import POINTS, Unit
from hamo.analysis.statistics import MOST_SEEDS, Estimate

ABSENT = "-"


def number(value: float | None, signed: bool = False, unit: Unit = POINTS) -> str:
    return ABSENT if value is None else f"{value:{'+' if signed else ''}z.{unit.decimals}f}"


def amount(value: float | None, unit: Unit, signed: bool = False) -> str:
    return f"{number(value, signed, unit)} {unit.name}"


def span(limits: tuple[float, float] | None, unit: Unit = POINTS) -> str:
    return f"[{number(limits[0], unit=unit)}, {number(limits[1], unit=unit)}]" if limits else ABSENT


def interval(estimate: Estimate, unit: Unit = POINTS) -> str:
    if estimate.interval or not estimate.n:
        return span(estimate.interval, unit)
    return "one seed" if estimate.n == 1 else "seeds equal"


def mean(estimate: Estimate, seeds: int, signed: bool = False, unit: Unit = POINTS) -> str:
    """With its number of seeds if some are missing."""
    return number(estimate.mean, signed, unit) + (f" (n={estimate.n})" if 0 < estimate.n < seeds else "")


def estimated(estimate: Estimate, seeds: int = 0, signed: bool = False, unit: Unit = POINTS) -> str:
    return mean(estimate, seeds, signed, unit) + (f" {span(estimate.interval, unit)}" if estimate.interval else "")


def probability(p: float | None) -> str:
    return ABSENT if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def p_value(p: float | None) -> str:
    return f"p = {probability(p)}".replace("= <", "< ")


def seeds_needed(seeds: int | None) -> str:
    return ABSENT if seeds is None else f"over {MOST_SEEDS:,}" if seeds > MOST_SEEDS else str(seeds)


def percent(part: float, whole: float = 1) -> str:
    return f"{part / whole:.1%}" if whole else ABSENT


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def group_name(arms: Sequence[str]) -> str:
    return arms[0] if len(arms) == 1 else f"{arms[0]} ({len(arms)} orders)"


def duration(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} h" if seconds >= 3600 else f"{seconds / 60:.1f} min"
