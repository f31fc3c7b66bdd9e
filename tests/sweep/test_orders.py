from collections import Counter
from itertools import pairwise

import pytest

from hamo.core.errors import InputError
from hamo.sweep.study import expand_study

THREE = "stream=[scienceworld, alfworld, webshop]"


def orders(*overrides):
    return [arm.settings.order for arm in expand_study("smoke", overrides).arms]


@pytest.mark.parametrize("stages", [2, 3, 4, 5, 6, 11, 12])
def test_a_williams_square_balances_positions_and_predecessors(stages):
    found = orders(f"parts={stages}", "vary.order=Williams")
    each = 1 + stages % 2
    assert len(found) == each * stages and found[0] == orders(f"parts={stages}")[0]
    positions = Counter(pair for order in found for pair in enumerate(order))
    neighbours = Counter(pair for order in found for pair in pairwise(order))
    assert (len(positions), set(positions.values())) == (stages**2, {each})
    assert (len(neighbours), set(neighbours.values())) == (stages * (stages - 1), {each})


def test_a_sample_is_seeded_starts_with_the_reference_and_contains_smaller_ones():
    few, many = (orders("parts=30", f"vary.order={{sample: {n}}}") for n in (5, 20))
    assert few == many[:5] and len(set(many)) == 20 and few[0] == orders("parts=30")[0]
    assert set(orders("parts=30", "vary.order={Sample: 5, seed: 1}")) & set(few) == {few[0]}


def test_a_sample_of_more_orders_than_there_are_is_all_of_them():
    assert set(orders("parts=3", "vary.order={sample: 50}")) == set(orders("parts=3", "vary.order=all"))


@pytest.mark.parametrize("design", ["all", "{sample: 9}"])
def test_orders_of_a_stage_that_comes_again_are_distinct(design):
    assert len(orders("order=[1, 2, 1]", f"vary.order={design}")) == 3


def test_interleaving_comes_back_to_each_domain_and_names_its_arm():
    blocked, interleaved = expand_study(
        "smoke", [THREE, "parts=4", "design=one_at_a_time", "vary.order=Interleaved"]
    ).arms
    assert interleaved.name == "hamo order=interleaved"
    assert interleaved.settings.order[:4] == ("scienceworld-1", "alfworld-1", "webshop-1", "scienceworld-2")
    assert sorted(interleaved.settings.order) == sorted(blocked.settings.order)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("vary.order={sample: 1}", "order.sample: 1 is not allowed"),
        ("vary.order={samples: 4}", "Write `{sample: 12}`"),
        ("vary.order={sample: 1000000000}", "more than 10,000 trials"),
        ("order=williams", "under `vary`"),
    ],
)
def test_a_bad_design_is_refused(override, message):
    with pytest.raises(InputError) as refusal:
        orders("parts=30", override)
    assert message in str(refusal.value)
