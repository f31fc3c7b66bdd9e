"""The read-only state that all of a process's simulators share."""

from collections import defaultdict
from functools import cached_property, partial
from pathlib import Path

from hamo.envs.webshop.catalogue import Catalogue
from hamo.envs.webshop.goals import Goal, wording
from hamo.envs.webshop.products import Product
from hamo.envs.webshop.reward import kinship
from hamo.envs.webshop.splits import Splits
from hamo.envs.webshop.tagger import nouns


class Shop:
    """`goals` are in the official order, which recordings' ids refer to."""

    def __init__(self, catalogue: Catalogue, goals: list[Goal], splits: Splits, seed: int, model: Path) -> None:
        self.catalogue, self.goals, self.splits = catalogue, goals, splits
        self.by_id = {goal.task.id: goal for goal in goals}
        self._seed = seed
        self._nouns = partial(nouns, model)

    @cached_property
    def by_wording(self) -> dict[str, list[Goal]]:
        worded = defaultdict(list)
        for goal in self.by_id.values():
            worded[wording(goal.wish)].append(goal)
        return dict(worded)

    def price(self, goal: Goal, product: Product) -> float:
        """A budget is drawn above the target's price. Under a recording's budget, that price was another draw."""
        price = product.price(self._seed)
        return min(product.prices) if product.asin == goal.asin and price > goal.budget else price

    def kinship(self, goal: Goal, product: Product) -> float:
        return kinship(self.catalogue[goal.product], product, self._nouns)
