"""The shop's pages, and where each action leads."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from hamo.envs.webshop.catalogue import Catalogue
from hamo.envs.webshop.products import Product

PER_PAGE = 10
SEPARATOR = " [SEP] "
RESTART, PREVIOUS, NEXT, BUY = "Back to Search", "< Prev", "Next >", "Buy Now"
DETAILS = ("Description", "Features", "Reviews")
THANKS = "Thank you for shopping with us!"

# The verb runs to the last opening bracket, so an argument that holds one makes the action invalid.
_ACTION = re.compile(r"(.+)\[(.+)\]")
LONGEST_ACTION = 10_000  # characters


@dataclass(frozen=True)
class Page:
    """Where a shopper is. Without `results` it is the start page, and without `product` a page of results."""

    results: tuple[Product, ...] | None = None
    number: int = 1
    product: Product | None = None
    chosen: tuple[tuple[str, str], ...] = ()
    detail: str | None = None
    bought: bool = False
    size: int = PER_PAGE  # of a page of results

    def text(self, instruction: str) -> str:
        if self.results is None:
            pieces = ["WebShop", "Instruction:", instruction, "Search"]
        else:
            pieces = ["Instruction:", instruction, RESTART, *self._body()]
        return SEPARATOR.join(piece.strip() for piece in pieces if _shown(piece))

    def after(self, action: str, catalogue: Catalogue) -> Page | None:
        """The page that the action leads to, or None if it is invalid here."""
        if len(action) > LONGEST_ACTION or not (found := _ACTION.match(action)):
            return None
        if found[1] == "search":
            return Page(tuple(catalogue[number] for number in catalogue.index.search(found[2])), size=self.size)
        return self.links().get(found[2].lower()) if found[1] == "click" else None

    def links(self) -> dict[str, Page]:
        """What can be clicked, in lower case."""
        if self.results is None:
            return {}
        if self.detail:
            links = {PREVIOUS: replace(self, detail=None)}
        elif self.product:
            choices = self.product.choices.items()
            links = {value: self._choosing(name, value) for value, name in choices if value != "search"}
            links |= {detail: replace(self, detail=detail) for detail in DETAILS}
            links |= {PREVIOUS: Page(self.results, self.number, size=self.size), BUY: replace(self, bought=True)}
        else:
            links = {product.asin: replace(self, product=product) for product in self._listed()}
            links |= {NEXT: replace(self, number=self.number + 1)}
            links |= {PREVIOUS: replace(self, number=self.number - 1)} if self.number > 1 else {}
        return {label.lower(): page for label, page in (links | {RESTART: Page(size=self.size)}).items()}

    def _choosing(self, name: str, value: str) -> Page:
        return replace(self, chosen=tuple((dict(self.chosen) | {name: value}).items()))

    def _listed(self) -> tuple[Product, ...]:
        return (self.results or ())[(self.number - 1) * self.size : self.number * self.size]

    def _body(self) -> Iterator[str]:
        if not (product := self.product):
            yield f"Page {self.number} (Total results: {len(self.results or ())})"
            yield from (PREVIOUS, NEXT) if self.number > 1 else (NEXT,)
            for listed in self._listed():
                yield from (listed.asin, listed.title, listed.price_tag)
            return
        yield PREVIOUS
        if self.detail == "Description":
            yield product.description
        elif self.detail == "Features":
            yield from (f" {bullet}" for bullet in product.bullets)  # the space keeps an empty bullet on the page
        elif self.detail is None:
            for name, values in product.options.items():
                yield from (name, *values)
            yield from (product.title, f"Price: {product.price_tag}", "Rating: N.A.", *DETAILS, BUY)


def _shown(piece: str) -> bool:
    """The official pages pass through HTML, which loses empty texts and blank ones that hold a line break."""
    return bool(piece.strip(" \t\n\r\f") if "\n" in piece else piece)
