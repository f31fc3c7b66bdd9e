"""Diagnosis, the bank's statistics and queries, patches and selection."""

import json

import pytest

from hamo.core.records import Ending, Usage
from hamo.methods.clipping import size
from hamo.methods.memoharness.bank import SOLUTION, Bank, Candidate
from hamo.methods.memoharness.diagnosis import diagnose
from hamo.methods.memoharness.harness import DIMENSION_OF, DIMENSIONS, PLAYBOOK, Harness, menu, patch_shape, spell
from hamo.methods.memoharness.selection import fails_canary, select
from hamo.rollout.shapes import read_json, schema_of
from hamo.steps.sections.memoharness import MemoHarnessSettings
from tests.methods.memoharness.cast import VERBS, banked, case, episode, patch, turn


def among_ten(*turns):
    return [*(turn(f"go {n}") for n in range(10 - len(turns))), *turns]


@pytest.mark.parametrize(
    ("make", "tolerated", "dimension"),
    [
        (lambda n: turn(f"look {n}", cut_off=True), 2, "generation"),
        (lambda n: turn(f"hello {n}", valid=False), 2, "output"),
        (lambda n: turn(f"look {n}", unusable=1), 2, "output"),
        (lambda n: turn(f"look {n}", valid=False), 3, "tools"),
        (lambda n: turn("look"), 2, "memory"),
    ],
)
def test_a_rule_holds_just_above_its_threshold(make, tolerated, dimension):
    blamed = [diagnose(episode(0, *among_ten(*map(make, range(n)))), VERBS) for n in (tolerated, tolerated + 1)]
    assert [each.dimension for each in blamed] == ["orchestration", dimension]


def test_the_first_rule_wins_the_others_are_secondary_and_a_success_has_none():
    turns = [turn("hello", valid=False, cut_off=True)] * 3
    found = diagnose(episode(90, *turns, ending=Ending.FAILURE), VERBS)
    assert (found.dimension, *found.secondary) == ("generation", "output", "tools", "memory", "context")
    assert not found.success and diagnose(episode(100, *turns), VERBS).success


@pytest.mark.parametrize(("valid", "dimension"), [(True, "context"), (False, "output")])
def test_a_single_answer_is_wrong_or_malformed(valid, dimension):
    assert diagnose(episode(0, turn("Paris", valid=valid), ending=Ending.FAILURE), ()).dimension == dimension


@pytest.mark.parametrize(
    ("scores", "streak", "reward", "trend"),
    [
        ([0, 0, 0, 100], 0, 0.25, "improving"),
        ([0, 0, 100, 0], 1, 0.25, "stable"),
        ([100, 50, 0, 0, 0, 0], 5, 0.1, "degrading"),
        ([30, 35, 40], 3, 0.35, "stable"),
        ([30], 1, 0.3, "stable"),
    ],
)
def test_invariant_4_a_success_resets_the_streak(scores, streak, reward, trend):
    standing = banked(*([(case("a"), score)] for score in scores)).standing(case("a"))
    assert (standing.streak, standing.reward, standing.trend) == (streak, pytest.approx(reward), trend)
    assert standing.failures == {"orchestration": sum(score < 100 for score in scores)}


def test_an_entry_has_its_difference_from_the_harness_that_last_played_its_case():
    a, b = (case("a"), 0), (case("b"), 0)
    bank = banked([a], [a, b], harnesses=[Harness(snap=True), Harness(snap=True, window=2)])
    assert [entry.changes for entry in bank.entries] == [{"snap": True}, {"window": 2}, {"snap": True, "window": 2}]


def test_queries_are_bounded_and_give_the_newest_or_the_longest_streak_first():
    a, b, c = map(case, "abc")
    bank = banked([(a, 100), (b, 0), (c, 0)], [(a, 0), (b, 0), (c, 100)], [(a, 0), (b, 0), (c, 0)])
    assert [(e.case, e.round) for e in bank.latest(2, lambda entry: entry.case == a)] == [(a, 3), (a, 2)]
    assert bank.persistent([a, b, c], streak=2) == [b, a]


def test_a_case_is_a_neighbour_once_and_never_its_own():
    cases = [case("z", (0.6, 0.8)), case("y", (0.6, 0.8)), case("x@30"), case("w", (0.8, 0.6))]
    bank = banked([(each, 100) for each in cases], [(each, 100) for each in cases], [(cases[3], 0)])
    found = bank.near(case("x"), features=False).first(5, lambda entry: entry.success)
    assert [(entry.case.task.id, entry.round) for entry in found] == [("w", 2), ("y", 2), ("z", 2)]


def test_features_put_the_environment_before_the_type_and_the_length():
    cases = [
        case("a", environment="webshop"),
        case("b", kind="melt"),
        case("c", goal="word " * 40),
        case("d", (0.9, 0.4)),
    ]
    bank = banked([(each, 0) for each in cases])
    orders = ["".join(e.case.task.id for e in bank.near(case("x"), rich).first(4, bool)) for rich in (False, True)]
    assert orders == ["abcd", "dcba"]


@pytest.mark.parametrize("length", [1, 30, 3000])
def test_a_demonstration_is_bounded_and_leaves_out_rejected_actions(length):
    won = episode(100, turn("hello", valid=False), *(turn(f"go {n}", "room " * 500) for n in range(length)))
    entry = Bank().entry(case("a"), Candidate(1, 1, Harness(), 1, 1, 0), won, "best", VERBS)
    assert len(entry.solution) <= SOLUTION and "hello" not in entry.solution
    assert "Action: go 0" in entry.solution and f"Action: go {length - 1}" in entry.solution


def test_limits_count_bytes_in_any_script_but_a_playbook_without_one_stays_whole():
    won = episode(100, *(turn("go " + "門" * 40, "部屋" * 100) for _ in range(10)))
    assert size(Bank().entry(case("a"), Candidate(1, 1, Harness(), 1, 1, 0), won, "best", VERBS).solution) <= SOLUTION
    assert size(spell({"playbook": "門" * 100}, 120)) <= size(spell({"playbook": "a" * 120}, 120))
    assert "門" * PLAYBOOK in spell({"playbook": "門" * PLAYBOOK})


def test_nothing_follows_a_demonstrated_answer_since_a_second_line_would_be_wrong():
    won = episode(100, turn("Paris", "Correct."))
    assert Bank().entry(case("a"), Candidate(1, 1, Harness(), 1, 1, 0), won, "best", ()).solution == "Answer: Paris"


def test_an_action_that_the_simulator_accepts_is_one_even_if_the_rules_do_not_list_it():
    assert diagnose(episode(0, *(turn(f"examine pot {n}") for n in range(5))), VERBS).dimension == "orchestration"


def test_a_frozen_dimension_is_neither_offered_nor_accepted():
    for frozen in DIMENSIONS:
        for name, dimension in DIMENSION_OF.items():
            shape, free = patch_shape((frozen,), 1, 3), dimension != frozen
            assert (f'"const": "{name}"' in schema_of(shape)) == (f"- {name} (" in menu((frozen,))) == free
            assert (read_json(patch(**{name: getattr(Harness(), name)}), shape) is not None) == free


@pytest.mark.parametrize(
    "changes",
    [
        {"playbook": "x" * 1501},
        {"demonstrations": 3},
        {"retrieved": -1},
        {"temperature": 1.5},
        {"temperature": float("nan")},
        {"reply_tokens": 63},
        {"reply_tokens": 1025},
        {"candidates": True},
        {"workflow": "dream"},
        {"window": 0},
        {"snap": None},
        {"max_turns": 100},
        {},
        {"snap": True, "window": 2, "retrieved": 1, "candidates": 2},
    ],
)
def test_invariant_7_a_patch_out_of_range_is_not_read(changes):
    assert json.loads(patch(**changes)) and read_json(patch(**changes), patch_shape((), 1, 3)) is None


def candidates(*results):
    return [Candidate(1, n, Harness(window=n), *result) for n, result in enumerate(results, 1)]


@pytest.mark.parametrize(
    ("results", "settings", "winner"),
    [
        ([(0.5, 0, 1), (0.501, 0, 1e9)], {}, 2),
        ([(0.5, 0, 9), (0.5, 0, 8), (0.4, 0, 1)], {}, 2),
        ([(0.5, 0, 9), (0.5, 0, 9)], {}, 1),
        ([(0.9, 0.1, 9), (0.5, 0.2, 9)], {"rank": "successes"}, 2),
        ([(0.9, 0, 11), (0.5, 0, 10), (0.4, 0, 1)], {"token_limit": 10}, 2),
        ([(0.9, 0, 12), (0.5, 0, 11)], {"token_limit": 10}, 2),
    ],
)
def test_invariant_1_reward_wins_at_any_cost_and_tokens_break_ties(results, settings, winner):
    assert select(candidates(*results), MemoHarnessSettings(**settings)).round == winner


def test_invariant_1_neither_rounding_nor_a_warm_cache_decides_a_tie():
    cold, warm = Usage(encoded=90, generated=10), Usage(encoded=10, generated=10, cached=81)
    first = Candidate.of(1, 1, Harness(), [episode(30, usage=cold), episode(0, usage=cold)], "best")
    second = Candidate.of(1, 2, Harness(), [episode(10, usage=warm), episode(20, usage=warm)], "best")
    assert select([second, first], MemoHarnessSettings()) is first


@pytest.mark.parametrize(
    ("reward", "successes", "fails"),
    [(0.48, 0.5, False), (0.47, 0.5, True), (0.5, 0.3, False), (0.5, 0.2, True), (0.51, 0.2, False)],
)
def test_the_canary_minds_reward_and_successes(reward, successes, fails):
    assert fails_canary(*candidates((0.5, 0.5, 1), (reward, successes, 1)), tolerance=0.02) == fails
