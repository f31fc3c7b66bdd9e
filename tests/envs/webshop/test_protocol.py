"""Goals, prices and splits are frozen, never leak, and are named in the environment's key."""

import json
import os
import random
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import combinations

import pytest

from hamo.core.errors import InputError, UnknownTask
from hamo.core.keys import fingerprint
from hamo.envs.recordings import read_recordings
from hamo.envs.webshop.goals import wording
from hamo.envs.webshop.settings import WebShopSettings
from hamo.envs.webshop.splits import PER_PRODUCT

WORKER = """
import random, sys
from hamo.core.keys import fingerprint
from hamo.envs.webshop.settings import WebShopSettings
random.seed(sys.argv[1])
shop = WebShopSettings(catalogue="small").environment().shop()
listed = {split: [(goal.task, goal.text) for goal in goals] for split, goals in shop.splits.goals.items()}
print(fingerprint(listed, [shop.price(shop.goals[0], shop.catalogue[n]) for n in range(1000)]))
"""


def overlaps(one, other):
    """The products and texts that two lists of goals share."""
    marks = [{mark for goal in goals for mark in (goal.asin, wording(goal.wish))} for goals in (one, other)]
    return marks[0] & marks[1]


@pytest.fixture(scope="module")
def official_texts(third_party):
    return json.loads((third_party / "webshop" / "human_goals.json").read_text())


@pytest.fixture(scope="module")
def full_folder(third_party, official_texts, tmp_path_factory):
    """Stands in for the full catalogue: the small one, then made-up products for the other 12,074 real texts.

    The small catalogue is the start of the full one, so its 13 real goals come first before the shuffle.
    """
    source, folder = third_party / "webshop", tmp_path_factory.mktemp("full")
    products = json.loads((source / "items_shuffle_1000.json").read_text())
    written = json.loads((source / "items_human_ins.json").read_text())
    origins = list(range(len(official_texts)))
    random.Random(233).shuffle(origins)
    for origin, text in sorted(zip(origins, official_texts, strict=True))[13:]:
        if (asin := f"M{origin * 5 // 6:09d}") not in written:
            products.append(products[0] | {"asin": asin, "full_description": "", "small_description": ""})
        entry = {"instruction": text, "instruction_attributes": ["solid wood"], "instruction_options": []}
        written.setdefault(asin, [entry | {"instruction_attributes": []}]).append(entry)
    (folder / "items_shuffle.json").write_text(json.dumps(products))
    (folder / "items_human_ins.json").write_text(json.dumps(dict(reversed(written.items()))))
    (folder / "items_ins_v2.json").write_bytes((source / "items_ins_v2_1000.json").read_bytes())
    return folder


@pytest.fixture
def full(full_folder, monkeypatch):
    monkeypatch.setenv("WEBSHOP_DATA", str(full_folder))
    return WebShopSettings()


def test_pitfall_8_splitting_by_position_leaks_and_ours_does_not(shop):
    assert len(overlaps(shop.goals[:500], shop.goals[1500:])) > 100
    assert not any(overlaps(one, other) for one, other in combinations(shop.splits.goals.values(), 2))
    assert not shop.splits.removed


def test_no_product_decides_a_held_out_score(shop):
    assert sum(count for _, count in Counter(goal.asin for goal in shop.goals).most_common(10)) == 2737
    for split in ("dev", "test"):
        products = Counter(goal.asin for goal in shop.splits.goals[split])
        assert max(products.values()) == PER_PRODUCT
        assert len(products) > 30
        assert all(shop.splits.held_out(goal) == split for goal in shop.goals if goal.asin in products)


def test_repeated_human_texts_stay_in_one_split(full):
    shop = full.environment().shop()
    assert {wording(g.wish) for g in shop.goals[:500]} & {wording(g.wish) for g in shop.goals[1500:]}
    assert not any(overlaps(one, other) for one, other in combinations(shop.splits.goals.values(), 2))
    assert all(500 <= len(shop.splits.goals[split]) < 550 for split in ("dev", "test"))


def test_pitfall_8_workers_with_their_own_seeds_build_one_index_and_agree(copied, tmp_path):
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", WORKER, s], env=os.environ | {"PYTHONHASHSEED": s}, stdout=subprocess.PIPE
        )
        for s in "123"
    ]
    assert len({worker.communicate()[0] for worker in workers}) == 1
    assert [worker.returncode for worker in workers] == [0, 0, 0]
    assert sum(path.is_dir() for path in (tmp_path / "cache/hamo/webshop-index").iterdir()) == 1


def test_goals_do_not_depend_on_the_order_of_the_file(small, shop, copied):
    file = copied / "items_shuffle_1000.json"
    file.write_text(json.dumps(json.loads(file.read_text())[::-1]))
    before, after = shop, small.environment().shop()
    assert [goal.task for goal in before.goals] != [goal.task for goal in after.goals]
    for split, goals in before.splits.goals.items():
        assert [(g.task, g.text) for g in goals] == [(g.task, g.text) for g in after.splits.goals[split]]


def test_pitfall_9_prices_and_budgets_follow_the_official_rule_and_their_own_seed(small, shop):
    for goal in {goal.asin: goal for goal in shop.goals}.values():
        product = shop.catalogue[goal.product]
        price = shop.price(goal, product)
        assert min(product.prices) <= price <= max(product.prices)
        assert 10 < goal.budget - price <= 40 if price < 980 else "price lower" not in goal.text
    other = replace(small, price_seed=1).environment().shop()
    assert [goal.task for goal in other.goals] == [goal.task for goal in shop.goals]
    assert [goal.text for goal in other.goals] != [goal.text for goal in shop.goals]


def test_pitfall_9_each_protocol_has_its_own_key_and_a_move_changes_none(small, third_party, copied, monkeypatch):
    keys = [fingerprint(s.environment()) for s in (small, replace(small, goals="human"), replace(small, price_seed=1))]
    file = copied / "items_shuffle_1000.json"
    file.write_text(file.read_text().replace("$877.80", "$877.90"))
    assert len({*keys, fingerprint(small.environment())}) == 4
    monkeypatch.setenv("WEBSHOP_DATA", str(third_party / "webshop"))
    assert fingerprint(replace(small, oracle=True).environment()) == keys[0]


def test_a_worker_refuses_files_that_changed_during_the_run(small, copied):
    environment = small.environment()
    (copied / "items_ins_v2_1000.json").write_text("{}")
    with pytest.raises(InputError, match="not those that the run began with"):
        environment.start()


def test_the_small_catalogue_never_stands_in_for_the_full_one():
    with pytest.raises(InputError, match=r"items_shuffle\.json, is missing.*hamo data fetch webshop"):
        WebShopSettings().check()


def test_the_remarks_state_the_protocol(small, shop):
    [remark] = small.remarks()
    assert "small catalogue (1,000 products), synthetic goals" in remark
    assert f"{len(shop.splits.goals['test'])} test goals" in remark


def test_the_real_human_goals_land_on_their_published_positions(full, official_texts):
    goals = full.environment().shop().goals
    assert sum(not goal.asin.startswith("M") for goal in goals) == 13
    assert [wording(goal.wish) for goal in goals] == [wording(text) for text in official_texts]


def test_pitfall_8_etos_overlaps_leave_training_and_are_reported(full, third_party):
    settings = replace(full, splits="eto")
    shop = settings.environment().shop()
    train, test = (
        [shop.goals[p] for p in json.loads((third_party / "splits" / f"eto_webshop_{name}.json").read_text())]
        for name in ("train_indices", "test_indices_500")
    )
    shared = overlaps(train, test)
    leaking = {goal for goal in train if goal.asin in shared or wording(goal.wish) in shared}
    assert set(shop.splits.goals["test"]) == set(test)
    assert set(shop.splits.goals["train"]) == set(train) - leaking
    assert not any(overlaps(one, other) for one, other in combinations(shop.splits.goals.values(), 2))
    assert shop.splits.removed["goal"] + shop.splits.removed["text"] == 4
    assert f"{len(leaking)} of ETO's training goals were removed" in settings.remarks()[1]
    assert fingerprint(settings.environment()) != fingerprint(full.environment())


@pytest.mark.parametrize(
    ("name", "positions"), [("eto_webshop_sft.json", [0, 3]), ("agentinstruct_webshop.json", [1643, None, 650, 1681])]
)
def test_recordings_of_human_goals_are_identified(full, third_party, name, positions):
    environment = replace(full, splits="eto").environment()
    simulator = environment.start()
    recordings = read_recordings(third_party / "trajectories" / name).records.values()
    for recording, position in zip(recordings, positions, strict=True):
        if position is None:  # two goals have this text, and AgentInstruct's ids only count records
            with pytest.raises(UnknownTask, match="2 goals read"):
                simulator.identify(recording)
            continue
        task = simulator.identify(recording).task
        assert task.id.startswith(environment.shop().goals[position].task.id + "@")
        assert wording(simulator.reset(task).observation) == wording(recording.opening)


def test_etos_lists_are_refused_for_other_goals(small, copied):
    with pytest.raises(InputError, match="full catalogue's human goals"):
        replace(small, splits="eto").check()
    for name in ("items_shuffle", "items_ins_v2"):
        (copied / f"{name}_1000.json").rename(copied / f"{name}.json")
    with pytest.raises(InputError, match="these files give 13"):
        WebShopSettings(splits="eto").check()
