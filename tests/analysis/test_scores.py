"""Metrics and verdicts, on scores that are small enough to check by hand."""

import numpy as np
import pytest

from hamo.analysis.claims import Claim
from hamo.analysis.contrasts import against_reference, judge
from hamo.analysis.scores import ArmScores, Scores

DOMAINS = ("s", "a", "w")
MATRIX = [[30, 40, 45], [52, 44, 41], [55, 70, 48], [50, 66, 60]]


def arm(matrices, trained=("", *DOMAINS), domains=DOMAINS, name="x"):
    matrix = np.array(matrices, float)
    return ArmScores(name, tuple(range(matrix.shape[1])), domains, matrix, [trained] * len(matrix))


def finals(**arms):
    made = {n: arm(np.reshape(v, (-1, 1, 1)), [""], ("s",), n) for n, v in arms.items()}
    return Scores(made, tuple(range(len(arms["ref"]))), "ref")


def test_every_metric():
    assert {name: value for name, [value] in arm([MATRIX]).metrics.items()} == pytest.approx(
        {
            **{"final": 176 / 3, "final:s": 50, "final:a": 66, "final:w": 60, "average": 486 / 9},
            **{"learning": 182 / 3, "backward_transfer": -3, "forgetting": 4.5, "forward_transfer": 3.5},
        }
    )


def test_metrics_follow_the_order_and_not_the_columns():
    turned = arm([np.array(MATRIX)[:, ::-1]], domains=DOMAINS[::-1])
    assert turned.metrics == arm([MATRIX]).metrics
    assert [turned.unseen(1, domain) for domain in DOMAINS] == [False, True, True]


def test_a_domain_in_parts_is_learned_at_its_last_and_new_before_its_first():
    metrics = arm(
        [[[0, 10], [30, 12], [40, 16], [35, 50], [33, 60]]], ["", "s-1", "s-2", "a-1", "a-2"], ("s", "a")
    ).metrics
    assert [metrics[name][0] for name in ("learning", "backward_transfer", "forward_transfer")] == [50, -7, 6]


def test_one_test_set_or_unknown_stages_give_no_transfer():
    assert set(arm([[[1], [2], [3]]], ["", "s-1", "s-2"], ("s",)).metrics) == {"final", "average"}
    assert "learning" not in arm([MATRIX], [""] * 4).metrics


def test_a_missing_score_spoils_only_the_metrics_that_need_it():
    holed = np.array([MATRIX, MATRIX], float)
    holed[1, 3, 2] = np.nan
    metrics = arm(holed).metrics
    assert {name for name, values in metrics.items() if np.isnan(values[1])} == {
        "final",
        "final:w",
        "average",
        "learning",
    }


def test_means_over_different_domains_are_not_compared():
    both, one = arm([MATRIX] * 2, name="both"), arm(np.array([MATRIX] * 2)[..., :1], domains=("s",), name="one")
    assert [c.metric for c in against_reference(Scores({"both": both, "one": one}, (0, 1), "both"), 3)] == ["final:s"]


@pytest.mark.parametrize(
    ("differences", "expect", "verdict"),
    [
        ([9, 10, 11], "higher", "supported"),
        ([9, 10, 11], "lower", "contradicted"),
        ([-9, -10, -11], "lower", "supported"),
        ([9, 10, 11], "same", "contradicted"),
        ([0.9, 1, 1.1], "higher", "equivalent"),
        ([-0.5, 0, 0.5], "same", "equivalent"),
        ([3, 3.5, 4], "same", "undecided"),
        ([-9, 2, 19], "higher", "undecided"),
        ([0, 0, 0], "same", "undecided"),
        ([10, 10, 10], "higher", "undecided"),
        ([10, np.nan, np.nan], "higher", "undecided"),
    ],
)
def test_verdicts(differences, expect, verdict):
    reference = np.array([20, 50, 70])
    scores = finals(ref=reference, x=reference + differences)
    [ruling] = judge([Claim("x", "ref", "final", expect, 3)], scores, declared=True)
    assert (ruling.verdict, ruling.standing) == (verdict, "provisional" if np.isnan(differences).any() else "declared")
    assert bool(ruling.contrast.seeds_needed) == (verdict == "undecided" and np.ptp(differences) > 0)


def test_claims_without_scores_do_not_ease_the_correction():
    scores = finals(ref=[0, 0, 0], x=[7, 10, 13], failed=[np.nan] * 3)
    claims = [Claim(arm, "ref", "final", "higher", 3) for arm in ("x", "failed")]
    assert [judge(claims[:n], scores, declared=True)[0].verdict for n in (1, 2)] == ["supported", "undecided"]


def test_an_interval_inside_the_margin_asks_for_no_seeds():
    [contrast] = against_reference(finals(ref=[0, 0, 0], x=[-0.5, 0.1, 0.2]), 3)
    assert (contrast.settled, contrast.seeds_needed) == (False, None)
