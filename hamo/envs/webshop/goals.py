"""What shoppers want. A goal's id and budget follow from its content, never from its position or a run's seed."""

import math
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product as combinations
from pathlib import Path

from hamo.core.errors import InputError
from hamo.core.keys import fingerprint, generator
from hamo.core.records import Task
from hamo.envs.webshop.catalogue import Catalogue
from hamo.envs.webshop.files import entries, reading
from hamo.envs.webshop.products import Product

NAME = "webshop"
OFFICIAL_SHUFFLE = 233
BUDGETS = range(10, 1000, 10)
MOST_GOALS = 200_000
_BUDGET = re.compile(r", and price lower than (\d+(?:\.\d+)?) dollars\.?$", re.IGNORECASE)

Option = str | tuple[str, str]  # a person's words, or a synthetic goal's name and value


@dataclass(frozen=True, slots=True)
class Goal:
    """`wish` is the text without its budget, and `stem` is that without a synthetic goal's options."""

    task: Task
    product: int
    asin: str
    stem: str
    wish: str
    attributes: tuple[str, ...]
    options: tuple[Option, ...]
    budget: float

    @property
    def text(self) -> str:
        return self.wish if math.isinf(self.budget) else f"{self.wish}, and price lower than {self.budget:.2f} dollars"


def split_budget(text: str) -> tuple[str, float]:
    """A goal's text as its wish and its budget."""
    found = _BUDGET.search(text)
    return (text[: found.start()], float(found[1])) if found else (text, math.inf)


def wording(text: str) -> str:
    """A text without case, spaces and punctuation, in which people's repeats differ."""
    return re.sub(r"\W", "", text.casefold())


def list_goals(catalogue: Catalogue, instructions: Path | None, seed: int) -> list[Goal]:
    """People's goals, or without their file the synthetic ones, in the official order. Some occur twice."""
    goals = list(_human(catalogue, instructions, seed) if instructions else _synthetic(catalogue, seed))
    random.Random(OFFICIAL_SHUFFLE).shuffle(goals)
    return goals


def _human(catalogue: Catalogue, path: Path, seed: int) -> Iterator[Goal]:
    with reading(path):
        written = {
            asin: [
                (entry["instruction"].strip("."), tuple(attributes), tuple(entry["instruction_options"]))
                for entry in listed
                if (attributes := entry["instruction_attributes"])
            ]
            for asin, listed in entries(path, "{}")
        }
    for number in catalogue.numbers(list(written)):
        product = catalogue[number]
        for wish, attributes, options in written[product.asin]:
            task = _task(product, wish, attributes, options)
            yield Goal(task, number, product.asin, wish, wish, attributes, options, _budget(product, wish, seed))


def _synthetic(catalogue: Catalogue, seed: int) -> Iterator[Goal]:
    if (count := catalogue.variants.sum()) > MOST_GOALS:
        raise InputError(
            f"webshop.goals: this catalogue gives {count:,.0f} synthetic goals, and the limit is {MOST_GOALS:,}. "
            "Use webshop.goals=human, or webshop.catalogue=small."
        )
    for number in catalogue.variants.nonzero()[0].tolist():
        product = catalogue[number]
        stem, attributes = product.instruction or "", tuple(product.instruction_attributes)
        budget = _budget(product, stem, seed)
        pairs = [[(name, value) for value in values] for name, values in sorted(product.options.items())]
        for options in combinations(*pairs):
            wish = f"{stem} with {', and '.join(map(': '.join, options))}" if options else stem
            task = _task(product, wish, attributes, options)
            yield Goal(task, number, product.asin, stem, wish, attributes, options, budget)


def _task(product: Product, *content: object) -> Task:
    return Task(f"{NAME}/{product.asin}/{fingerprint(*content)[:12]}", product.category)


def _budget(product: Product, stem: str, seed: int) -> float:
    price = product.price(seed)
    above = [budget for budget in BUDGETS if budget > price][:4]
    return float(max(generator(seed, "budget", product.asin, stem).sample(above, 2))) if len(above) > 1 else math.inf
