"""An expert that knows the goal and the reward, but searches only with words from the instruction."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from hamo.envs.webshop.goals import Goal
from hamo.envs.webshop.pages import BUY, NEXT
from hamo.envs.webshop.products import Product
from hamo.envs.webshop.reward import fit, options_met
from hamo.envs.webshop.shop import Shop
from hamo.envs.webshop.words import terms

_OPENING = re.compile(r"^find me ")


@dataclass(frozen=True)
class _Purchase:
    query: str
    turned: int  # pages
    product: Product
    chosen: tuple[str, ...]
    fit: float


def demonstrate(shop: Shop, goal: Goal, per_page: int) -> list[str]:
    """Buys the target if it earns 100 from a first page, else the best product that its searches reach."""
    reached: dict[int, tuple[int, str]] = {}
    for query in _queries(goal, shop.catalogue[goal.product]):
        pages = {number: rank // per_page for rank, number in enumerate(shop.catalogue.index.search(query))}
        if pages.get(goal.product) == 0:
            purchase = _purchase(shop, goal, goal.product, 0, query)
            if purchase.fit * shop.kinship(goal, purchase.product) == 1:
                return _actions(purchase)
        reached |= {n: (turned, query) for n, turned in pages.items() if n not in reached or turned < reached[n][0]}
    purchases = [_purchase(shop, goal, number, *way) for number, way in reached.items()]
    best, most = None, -1.0
    for purchase in sorted(purchases, key=lambda p: (-p.fit, p.product.asin != goal.asin, p.turned)):
        if purchase.fit <= most:  # tagging is the costly part, and can only lower a reward
            break
        if (reward := purchase.fit * shop.kinship(goal, purchase.product)) > most:
            best, most = purchase, reward
    return _actions(best) if best else []


def _queries(goal: Goal, target: Product) -> Iterator[str]:
    """The whole instruction, then only its words that the target has anywhere, then those in its title."""
    words = _OPENING.sub("", goal.wish.lower()).replace("[", " ").replace("]", " ").split()
    yield " ".join(words)
    for text in (target.document, target.title.lower()):
        known = set(terms(text))
        if kept := [word for word in words if known.intersection(terms(word))]:
            yield " ".join(kept)


def _purchase(shop: Shop, goal: Goal, number: int, turned: int, query: str) -> _Purchase:
    product = shop.catalogue[number]
    chosen = _choose(goal, product)
    return _Purchase(query, turned, product, chosen, fit(goal, product, chosen, shop.price(goal, product)))


def _choose(goal: Goal, product: Product) -> tuple[str, ...]:
    """At most a value per name: those that meet most options, then the very ones asked for, then the fewest."""
    if not goal.options:
        return ()
    names = product.choices

    def merit(values: tuple[str, ...]) -> tuple[int, int]:
        return sum(value in goal.options or (names[value], value) in goal.options for value in values), -len(values)

    ways: dict[frozenset[int], tuple[str, ...]] = {frozenset(): ()}
    for name, values in product.options.items():
        earlier = list(ways.items())
        for value in values:
            if names[value] == name and value and "[" not in value and "\n" not in value:
                met = options_met(goal, [value])
                for before, chosen in earlier:
                    longer = (*chosen, value)
                    ways[before | met] = max(ways.get(before | met, longer), longer, key=merit)
    return ways[max(ways, key=lambda met: (len(met), merit(ways[met])))]


def _actions(purchase: _Purchase) -> list[str]:
    labels = [*[NEXT] * purchase.turned, purchase.product.asin, *purchase.chosen, BUY]
    return [f"search[{purchase.query}]", *(f"click[{label}]" for label in labels)]
