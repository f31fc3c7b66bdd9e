"""Effects of position and predecessor, on orders whose truth is planted, and long streams."""

import io
import json
from itertools import permutations

import numpy as np
import pytest
from rich.console import Console

from hamo.analysis.answer import answer_scores
from hamo.analysis.console import print_answer
from hamo.analysis.positions import effects
from hamo.analysis.scores import ArmScores, Scores
from hamo.sweep.orders import williams
from tests.scripted import hamo

DOMAINS = tuple("abcd")
STAGE, POSITION, BEFORE = np.array([[10, 14, 12, 20], [3, 1, -1, -3], [2, -2, 4, -4]], float)
SAMPLE = [(0, 1, 2, 3), (0, 2, 1, 3), (1, 0, 3, 2), (3, 1, 2, 0), (0, 3, 1, 2), (2, 0, 1, 3), (1, 2, 3, 0)]


def planted(orders, rng=None, seeds=3, parts=False):
    """A stage raises its domain by the sum of its three effects, and nothing is forgotten."""
    arms = []
    luck = rng.normal(0, 1, (seeds, 4)) if rng else np.zeros((seeds, 4))  # a seed's own effects of position
    for number, order in enumerate(orders):
        gains = np.zeros((seeds, len(order) + 1, 1 if parts else len(order)))
        for at, stage in enumerate(order):
            gain = STAGE[stage] + POSITION[at] + (BEFORE[order[at - 1]] if at else 0)
            gains[:, at + 1, 0 if parts else stage] = gain + luck[:, at] + (rng.normal(0, 1, seeds) if rng else 0)
        trained = ["", *(f"a-{stage + 1}" if parts else DOMAINS[stage] for stage in order)]
        stages, domains = tuple(range(len(trained))), DOMAINS[: gains.shape[2]]
        arms.append(ArmScores(f"o{number}", stages, domains, 10 + gains.cumsum(axis=1), [trained] * seeds))
    return arms


@pytest.mark.parametrize("parts", [False, True])
@pytest.mark.parametrize("orders", [list(williams(4)), list(permutations(range(4))), SAMPLE])
def test_planted_effects_are_recovered_also_from_an_unbalanced_sample(orders, parts):
    found = effects(planted(orders, parts=parts))
    assert [effect.outcome for effect in found] == ["gain", "gain", "final", "final"][: 2 if parts else 4]
    for effect in found:
        truth = POSITION if effect.factor == "position" else BEFORE
        assert [level.mean for level in effect.levels.values()] == pytest.approx(truth)


def test_intervals_cover_the_planted_effects():
    rng = np.random.default_rng(0)
    held = [
        [level.interval[0] <= true <= level.interval[1] for level, true in zip(e.levels.values(), truth, strict=True)]
        for _ in range(300)
        for e, truth in zip(effects(planted(SAMPLE, rng, parts=True)), (POSITION, BEFORE), strict=True)
    ]
    assert np.mean(held) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(
    ("orders", "told"),
    [
        ([(0, 1), (1, 0)], [True, False]),
        ([(0, 1, 2), (1, 2, 0), (2, 0, 1)], [True, False]),
        (SAMPLE[:2], [False, False]),
    ],
)
def test_what_a_design_cannot_tell_apart_gets_no_number(orders, told):
    for effect, known in zip(effects(planted(orders)), told * 2, strict=True):
        assert bool(effect.levels) == known != bool(effect.problem)


def test_a_seed_that_lacks_an_order_is_left_out():
    arms = planted(SAMPLE, np.random.default_rng(0))
    arms[2].matrix[0, -1] = np.nan
    assert {level.n for effect in effects(arms) for level in effect.levels.values()} == {2}


@pytest.mark.slow
def test_a_table_with_trained_gets_the_effects(tmp_path):
    rows = [
        f"{arm.name},{seed},{stage},{arm.trained[seed][stage]},{arm.domains[domain]},{score}"
        for arm in planted(williams(4), np.random.default_rng(0), seeds=6)
        for (seed, stage, domain), score in np.ndenumerate(arm.matrix)
    ]
    (tmp_path / "s.csv").write_text("\n".join(["arm,seed,stage,trained,domain,score", *rows]))
    printed = hamo("report", tmp_path / "s.csv", "--out", tmp_path / "out")
    assert "taken for orders of one method" in printed and "higher after c than after d" in printed
    [group] = json.loads((tmp_path / "out" / "summary.json").read_text())["orders"]
    assert group["effects"][0]["levels"]["1"]["mean"] == pytest.approx(3, abs=1)
    assert {file.name for file in tmp_path.glob("out/*/positions.*")} >= {"positions.md", "positions.svg"}


def test_a_long_stream_is_measured_from_last_visits_and_fits_a_terminal():
    matrix = np.array([[[10 + n + 5 * (n % 2), 10 + n + 5 * (1 - n % 2)] for n in range(15)]] * 2, float)
    arm = ArmScores("hamo", tuple(range(15)), ("scienceworld", "b"), matrix, [["", *["scienceworld", "b"] * 7]] * 2)
    assert [arm.metrics[name][0] for name in ("learning", "backward_transfer", "forward_transfer")] == [28.5, -4, -4]
    console = Console(file=(screen := io.StringIO()), force_terminal=True, color_system=None, width=80, height=24)
    print_answer(answer_scores("s", Scores({"hamo": arm}, (0, 1), "hamo"), 3, []), console)
    lines = [line.split() for line in screen.getvalue().splitlines()]
    assert ["hamo", "scienceworld", "2", "10.0", "14.0", "18.0", "22.0", "24.0", "seeds", "equal"] in lines
    assert "leaves out some stages" in screen.getvalue()
