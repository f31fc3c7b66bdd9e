"""Which goals train and which are held out. No product and no wording is in two splits."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from hamo.core.errors import InputError
from hamo.core.keys import fingerprint
from hamo.core.records import Split
from hamo.envs.webshop.files import FETCH, reading
from hamo.envs.webshop.goals import Goal, wording

HeldOut = Literal["dev", "test"]

EVALUATED = 500  # goals in each held-out split, where there are enough
SHARES: dict[HeldOut, float] = {"test": 0.2, "dev": 0.1}
PER_PRODUCT = 5  # one product can have hundreds of synthetic goals, which would decide a score alone
ETO_LISTS = ("eto_webshop_train_indices.json", "eto_webshop_test_indices_500.json")
ETO_GOALS = 12_087


class Splits:
    """Takes out of `train` whatever would leak; `removed` counts it by what was shared."""

    def __init__(self, train: Iterable[Goal], dev: Iterable[Goal], test: Iterable[Goal]) -> None:
        self.goals: dict[Split, list[Goal]] = {"dev": _distinct(dev), "test": _distinct(test)}
        self._held: dict[str, HeldOut] = {
            mark: split for split in SHARES for goal in self.goals[split] for mark in _marks(goal)
        }
        evaluated = {goal.task for goals in self.goals.values() for goal in goals}
        offered = _distinct(train)
        self.goals["train"] = [goal for goal in offered if not self.held_out(goal)]
        self.removed = Counter(
            "goal" if goal.task in evaluated else "text" if wording(goal.wish) in self._held else "product"
            for goal in offered
            if self.held_out(goal)
        )

    def held_out(self, goal: Goal) -> HeldOut | None:
        """The split that has the goal's product or wording, even if it does not list the goal."""
        touched = {self._held.get(mark) for mark in _marks(goal)}
        return next((split for split in SHARES if split in touched), None)


def disjoint(goals: Sequence[Goal]) -> Splits:
    """Whole families go to test, then to dev, in the order of their hashes. The rest train."""
    families = _families(_distinct(goals))
    total = sum(len(_thinned(family)) for family in families)
    left = iter(families)
    test, dev = (_fill(left, min(EVALUATED, share * total)) for share in SHARES.values())
    return Splits((goal for family in left for goal in family), dev, test)


def eto(goals: Sequence[Goal], folder: Path) -> Splits:
    """ETO's lists. It has none for dev, which is drawn from families that neither list touches."""
    if len(goals) != ETO_GOALS:
        raise InputError(
            f"webshop.splits: ETO's lists are positions among the official {ETO_GOALS:,} human goals, and these "
            f"files give {len(goals):,}. {FETCH} for the official files, or use webshop.splits=disjoint."
        )
    train, test = ([goals[position] for position in _positions(folder / name)] for name in ETO_LISTS)
    listed = {goal.task for goal in train + test}
    free = (family for family in _families(_distinct(goals)) if listed.isdisjoint(goal.task for goal in family))
    return Splits(train, _fill(free, EVALUATED), test)


def _positions(path: Path) -> list[int]:
    with reading(path):
        positions = json.loads(path.read_bytes())
        if not positions or not all(type(p) is int and 0 <= p < ETO_GOALS for p in positions):
            raise ValueError(f"it must list positions from 0 to {ETO_GOALS - 1}")
        return positions


def _marks(goal: Goal) -> set[str]:
    """What two goals may not share across splits. No wording has a slash."""
    return {f"/{goal.asin}", wording(goal.stem), wording(goal.wish)}


def _distinct(goals: Iterable[Goal]) -> list[Goal]:
    return sorted({goal.task: goal for goal in goals}.values(), key=lambda goal: goal.task.id)


def _families(goals: list[Goal]) -> list[list[Goal]]:
    """Goals linked by a product or a wording, however indirectly."""
    sharing = defaultdict(list)
    for goal in goals:
        for mark in _marks(goal):
            sharing[mark].append(goal)
    families = []
    for goal in goals:
        family, unvisited = [], _marks(goal)
        while unvisited:
            for member in sharing.pop(unvisited.pop(), ()):
                family.append(member)
                unvisited |= _marks(member)
        if family:
            families.append(_distinct(family))
    return sorted(families, key=lambda family: fingerprint("split", family[0].asin))


def _thinned(family: list[Goal]) -> list[Goal]:
    """Each product's first goals by id, which is a hash."""
    return [g for i, g in enumerate(family) if i < PER_PRODUCT or family[i - PER_PRODUCT].asin != g.asin]


def _fill(families: Iterator[list[Goal]], size: float) -> list[Goal]:
    goals: list[Goal] = []
    while len(goals) < size and (family := next(families, None)):
        goals += _thinned(family)
    return goals
