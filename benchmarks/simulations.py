"""Checks hamo's statistics on seeded, simulated studies whose truth is known. Prints docs/statistics.md's tables.

python benchmarks/simulations.py [--studies 2000]
"""

import argparse
import gc

import numpy as np

from hamo.analysis.claims import Claim
from hamo.analysis.contrasts import against_reference, judge
from hamo.analysis.scores import ArmScores, Scores
from hamo.analysis.statistics import Estimate, detectable_deviations
from hamo.analysis.variance import decompose, on_new_tasks, order_effect

SEEDS = (3, 5, 10)
X = "\N{MULTIPLICATION SIGN}"
# Each draws seeds' scores, and gives their true mean.
SCORES = {
    "Gaussian scores": (lambda rng, n: rng.normal(50, 5, n), 50),
    "Bounded: 20 tasks won at 90%": (lambda rng, n: 5.0 * rng.binomial(20, 0.9, n), 90),
    "Skewed: exponential": (lambda rng, n: rng.exponential(10, n), 10),
    "One seed in ten collapses from 60 to 10": (lambda rng, n: rng.normal(60 - 50 * (rng.random(n) < 0.1), 3), 55),
}
PLANTED = {"seed": 10, "order": 5, f"seed{X}order": 5, "task": 35, f"seed{X}task": 15, "decoding": 30}


def covers(estimate, truth):
    """No interval counts as a miss."""
    return bool(estimate.interval) and estimate.interval[0] <= truth <= estimate.interval[1]


def coverage(rng, seeds, kind):
    draw, truth = SCORES[kind]
    return covers(Estimate.of(draw(rng, seeds)), truth)


def study(rng, seeds, effects):
    """Arms that share their seeds' luck. The first is the reference."""
    luck = rng.normal(50, 5, seeds)
    arms = {}
    for number, effect in enumerate([0, *effects]):
        matrix = (luck + effect + rng.normal(0, 2, seeds)).reshape(seeds, 1, 1)
        arms[str(number)] = ArmScores(str(number), (0,), ("d",), matrix, [[""]] * seeds)
    return Scores(arms, tuple(range(seeds)), "0")


def false_contrast(rng, seeds):
    return any(contrast.settled for contrast in against_reference(study(rng, seeds, [0] * 10), 3))


def false_verdict(rng, seeds, effect, wrong):
    scores = study(rng, seeds, [effect] * 4)
    claims = [Claim(arm, "0", "final", "higher", 3) for arm in "1234"]
    return any(ruling.verdict in wrong for ruling in judge(claims, scores, declared=True))


def power(rng, seeds):
    return Estimate.of(rng.normal(detectable_deviations(seeds), 1, seeds)).p_beyond() < 0.05


def false_order(rng, seeds):
    """Six equal orders, which share their first stage in pairs."""
    shared = rng.normal(0, 5, (seeds, 1)) + rng.normal(0, 3, (seeds, 3)).repeat(2, axis=1)
    return order_effect(shared + rng.normal(0, 2, (seeds, 6))) < 0.05


def new_tasks(rng, seeds):
    types = np.repeat(np.arange(24), [5, 10] * 12)
    effects = rng.normal(0, 2, (seeds, 1)) + rng.normal(0, 10, 24)[types] + rng.normal(0, 30, (seeds, len(types)))
    return covers(on_new_tasks(effects, types.astype(str)), 0)


def planted(rng, seeds):
    """Six orders, 100 tasks and two repeats. Half of the decoding noise is shared by the orders."""
    order = np.linspace(-1, 1, 6).reshape(1, 6, 1, 1)
    shapes = {"seed": (seeds, 1, 1, 1), f"seed{X}order": (seeds, 6, 1, 1), "task": (1, 1, 100, 1)}
    shapes[f"seed{X}task"] = (seeds, 1, 100, 1)
    values = sum(rng.normal(0, PLANTED[source] ** 0.5, shape) for source, shape in shapes.items())
    noise = sum(rng.normal(0, (PLANTED["decoding"] / 2) ** 0.5, (seeds, orders, 100, 2)) for orders in (1, 6))
    return {c.source: c for c in decompose(values + noise + order / order.std(ddof=1) * PLANTED["order"] ** 0.5)}


def rate(trial, seeds, studies, *arguments):
    rng = np.random.default_rng(seeds)
    gc.freeze()  # statsmodels collects garbage on every Holm correction
    try:
        return np.mean([trial(rng, seeds, *arguments) for _ in range(studies)])
    finally:
        gc.unfreeze()


def recovery(seeds, studies):
    """By source: the mean share, its standard deviation, and how often the interval holds the planted variance."""
    rng = np.random.default_rng(seeds)
    found = [planted(rng, seeds) for _ in range(studies)]
    shares = {source: [100 * each[source].share for each in found] for source in PLANTED}
    held = {source: [each[source].low <= PLANTED[source] <= each[source].high for each in found] for source in PLANTED}
    return {source: (np.mean(shares[source]), np.std(shares[source]), np.mean(held[source])) for source in PLANTED}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000)
    studies = parser.parse_args().studies
    rows = {
        **{f"Coverage. {kind}": (95, coverage, kind) for kind in SCORES},
        "Coverage on new tasks, 24 task types": (95, new_tasks),
        "Any false contrast among 10 equal arms": (5, false_contrast),
        "Any of 4 claims on equal arms supported or contradicted": (5, false_verdict, 0, ("supported", "contradicted")),
        "Any of 4 claims equivalent, at a true difference of the margin": (5, false_verdict, 3, ("equivalent",)),
        "A false effect of order": (5, false_order),
        "Power at the detectable effect": (80, power),
    }
    seeds = " | ".join(f"{n} seeds" for n in SEEDS)
    print(f"| Percent of studies | Nominal | {seeds} |\n|---|---:|---:|---:|---:|")
    for label, (nominal, trial, *arguments) in rows.items():
        print(
            f"| {label} | {nominal} | "
            + " | ".join(f"{100 * rate(trial, n, studies, *arguments):.1f}" for n in SEEDS)
            + " |"
        )
    found = [recovery(n, studies) for n in SEEDS]
    print(f"\n| Source | Planted share | {seeds} |\n|---|---:|---:|---:|---:|")
    for source, share in PLANTED.items():
        print(
            f"| {source} | {share} | "
            + " | ".join("{:.1f} ± {:.1f} ({:.0%})".format(*each[source]) for each in found)
            + " |"
        )


if __name__ == "__main__":
    main()
