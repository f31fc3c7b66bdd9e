from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.formula.api import ols
from statsmodels.stats.anova import AnovaRM, anova_lm
from statsmodels.stats.power import TTestPower
from statsmodels.stats.weightstats import ttost_paired

from benchmarks import simulations
from hamo.analysis.statistics import MOST_SEEDS, Estimate, detectable_deviations, holm, sign_flip
from hamo.analysis.variance import decompose, mean_squares, on_new_tasks, order_effect

X = "\N{MULTIPLICATION SIGN}"


@pytest.mark.parametrize("n", [2, 3, 5, 10])
def test_intervals_and_p_values_equal_scipys(n):
    ours, theirs = np.random.default_rng(n).normal(50, 9, (2, n))
    assert Estimate.of(ours).interval == pytest.approx(tuple(stats.ttest_1samp(ours, 0).confidence_interval()))
    paired, expected = Estimate.between(ours, theirs), stats.ttest_rel(ours, theirs)
    assert (paired.p_beyond(), *paired.interval) == pytest.approx((expected.pvalue, *expected.confidence_interval()))
    assert paired.p_within(8) == pytest.approx(ttost_paired(ours, theirs, -8, 8)[0])


def test_arms_without_shared_seeds_get_welchs_test():
    ours, theirs = [50, 58, 61], [40, 41, 47, 44]
    welch = Estimate.between(np.array(ours + [np.nan] * 4), np.array([np.nan] * 3 + theirs))
    expected = stats.ttest_ind(ours, theirs, equal_var=False)
    assert (welch.paired, welch.n) == (False, 3)
    assert (welch.p_beyond(), *welch.interval) == pytest.approx((expected.pvalue, *expected.confidence_interval()))


def test_a_single_run_under_a_seed_of_its_own_gets_a_difference_and_no_test():
    found = Estimate.between(np.array([50, 54, np.nan]), np.array([np.nan, np.nan, 40]))
    assert (found.mean, found.paired, found.interval) == (12, False, None)


def test_unequal_seeds_are_paired_where_both_arms_have_them():
    found = Estimate.between(np.array([10, 22, np.nan, 99]), np.array([9, 20, 0, np.nan]))
    assert (found.n, found.mean, found.paired) == (2, 1.5, True)


@pytest.mark.parametrize("values", [[], [np.nan], [40], [40] * 5, [0.1 + 0.2, 0.3]])
def test_no_spread_gives_no_interval_test_or_power(values):
    found = Estimate.of(values)
    assert {found.interval, found.p_beyond(), found.p_within(3), found.detectable(), found.seeds_needed(3, 1)} == {None}
    assert (found.mean is None) == (found.n == 0)


def test_holm_skips_absent_tests_unless_they_were_declared():
    assert holm([0.01, None, 0.04, 0.03]) == pytest.approx([0.03, None, 0.06, 0.06])
    assert holm([0.01, None], family=4) == pytest.approx([0.04, None])


def test_power_equals_statsmodels():
    assert [round(detectable_deviations(n), 1) for n in (3, 5, 10)] == [3.3, 1.7, 1.0]
    found = Estimate.of([1.0, 7.0, -2.0])
    needed = TTestPower().solve_power(3 / found.deviation, alpha=0.05 / 4, power=0.8)
    assert found.seeds_needed(3, family=4) == np.ceil(needed)
    assert found.seeds_needed(0, family=1) > MOST_SEEDS


def test_three_seeds_say_little_about_their_spread_and_five_cannot_pass_a_sign_flip():
    assert Estimate.of([-1, 0, 1]).deviation_interval == pytest.approx((0.52, 6.28), abs=0.01)
    assert sign_flip(np.arange(1.0, 6)) == 2 / 2**5


def frame(values):
    places = product(*map(range, values.shape))
    return pd.DataFrame([(*at, values[at]) for at in places], columns=["s", "o", "t", "r", "y"])


def test_mean_squares_equal_statsmodels():
    values = np.random.default_rng(0).normal(size=(3, 2, 4, 2))
    table = anova_lm(ols("y ~ C(s) * C(o) * C(t)", frame(values)).fit())
    ours = mean_squares(values)
    for name, row in table.drop("Residual").iterrows():
        term = frozenset("sot".index(factor[2]) for factor in name.split(":"))
        assert ours[term] == pytest.approx((row.mean_sq, row.df))
    assert sum(square * df for term, (square, df) in ours.items() if 3 in term) == pytest.approx(
        table.sum_sq["Residual"]
    )


def test_the_test_of_two_orders_is_statsmodels():
    values = np.random.default_rng(0).normal(size=(5, 2))
    expected = AnovaRM(frame(values[..., None, None]), "y", "s", ["o"]).fit().anova_table["Pr > F"].item()
    assert order_effect(values) == pytest.approx(expected)
    assert order_effect(np.ones((5, 2))) is order_effect(values[:1]) is None


def test_decoding_is_told_apart_only_with_repeats_and_a_negative_estimate_has_no_share():
    values = np.random.default_rng(1).normal(size=(3, 1, 30, 2))
    values -= values.mean(axis=(2, 3), keepdims=True)
    seed, *rest = decompose(values)
    assert (seed.variance < 0, seed.share) == (True, 0)
    assert [c.source for c in rest] == ["task", f"seed{X}task", "decoding"]
    assert sum(c.share for c in rest) == pytest.approx(1)
    assert decompose(values[..., :1])[-1].source == f"seed{X}task + decoding"
    assert decompose(np.zeros((3, 1, 5, 1))) == []


def test_new_task_types_widen_the_interval_of_an_effect_that_two_types_carry():
    types = np.repeat(list("abcdef"), [10, 10, 10, 10, 5, 5])
    differences = 40.0 * np.isin(types, ["a", "b"]) + np.random.default_rng(0).normal(0, 3, (5, 50))
    these, new = Estimate.of(differences.mean(axis=1)), on_new_tasks(differences, types)
    assert new.mean == pytest.approx(these.mean)
    assert new.interval[0] < 0 < 15 < these.interval[0]


@pytest.mark.parametrize("seeds", simulations.SEEDS)
def test_simulated_studies_keep_the_error_rates_and_recover_planted_shares(seeds):
    assert simulations.rate(simulations.coverage, seeds, 1000, "Gaussian scores") == pytest.approx(0.95, abs=0.02)
    assert simulations.rate(simulations.false_contrast, seeds, 150) < 0.09
    for source, (share, _, held) in simulations.recovery(seeds, 100).items():
        assert share == pytest.approx(simulations.PLANTED[source], abs=3)
        assert held > 0.88
