"""Numbers as a reader sees them. What is missing is a dash, never a zero."""

from hamo.analysis.statistics import MOST_SEEDS, Estimate

ABSENT = "-"


def number(value: float | None, signed: bool = False) -> str:
    return ABSENT if value is None else f"{value:{'+' if signed else ''}z.1f}"


def span(limits: tuple[float, float] | None) -> str:
    return f"[{number(limits[0])}, {number(limits[1])}]" if limits else ABSENT


def interval(estimate: Estimate) -> str:
    if estimate.interval or not estimate.n:
        return span(estimate.interval)
    return "one seed" if estimate.n == 1 else "seeds equal"


def mean(estimate: Estimate, seeds: int, signed: bool = False) -> str:
    """With its number of seeds if some are missing."""
    return number(estimate.mean, signed) + (f" (n={estimate.n})" if 0 < estimate.n < seeds else "")


def estimated(estimate: Estimate, seeds: int = 0, signed: bool = False) -> str:
    return mean(estimate, seeds, signed) + (f" {span(estimate.interval)}" if estimate.interval else "")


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


def duration(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} h" if seconds >= 3600 else f"{seconds / 60:.1f} min"
