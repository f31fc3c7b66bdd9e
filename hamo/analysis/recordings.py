"""What a reader is told about trajectory files."""

from collections.abc import Iterator, Sequence

from hamo.steps.recorded import Problem, Report

SHOWN = 10


def account(domain: str, report: Report, rest: str) -> Iterator[str]:
    """`rest` says where the problems that are not shown can be found."""
    counts = {"fit to train on": report.kept, **report.set_aside, "left out": len(report.problems)}
    fates = ", ".join(f"{count} {fate}" for fate, count in counts.items() if count or fate == "fit to train on")
    yield f"{domain} trajectories: {report.records} records; {fates}."
    yield f"{domain} replay reproduced {report.matched} of {report.compared} recorded observations."
    if report.translation:
        before, after = report.translation
        yield f"{domain}: {report.translated} actions were translated, such as `{before}` to `{after}`."
    if report.partial:
        yield f"{domain}: {report.partial} trajectories score below 100, as their records state, and are kept."
    if report.unlearned:
        yield f"{domain}: {report.unlearned} actions marked `loss: false` stay in their episodes, and carry no loss."
    yield from listing(report.problems, rest)


def listing(problems: Sequence[Problem | str], rest: str) -> Iterator[str]:
    yield from (f"  Left out: {problem}." for problem in problems[:SHOWN])
    if len(problems) > SHOWN:
        yield f"  And {len(problems) - SHOWN} more; {rest}."
