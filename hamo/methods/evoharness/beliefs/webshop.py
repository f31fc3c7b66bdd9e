"""Belief in WebShop: the price limit, what is wanted, products seen, the open one and its chosen options."""

import math
import re

from hamo.core.records import Opening
from hamo.envs.webshop.goals import split_budget
from hamo.envs.webshop.pages import BUY, DETAILS, NEXT, PREVIOUS, RESTART, SEPARATOR
from hamo.methods.clipping import clip_line
from hamo.methods.evoharness.beliefs.belief import SHOWN, Aim, Belief
from hamo.methods.evoharness.texts import plain

PRODUCTS = 64

_CLICK = re.compile(r"click\[(.+)\]")
_ID = re.compile(r"(?=.*\d)[0-9a-z]{10}")
_NAVIGATION = {plain(label) for label in (*DETAILS, BUY, NEXT, PREVIOUS, RESTART)}


class Basket(Belief):
    tracks = "products that you saw with that word in the title. The queries price, candidates and options work too"

    def __init__(self, opening: Opening) -> None:
        super().__init__(opening)
        wish, self._limit = split_budget(opening.goal)
        self._wanted = re.split(r"(?:,|\.| with| for) (?:and )?", plain(wish))
        self._products: dict[str, tuple[str, str]] = {}  # titles and prices, by id, the newest page first
        self._open = ""
        self._chosen: list[str] = []

    def observe(self, action: str, observation: str) -> None:
        body = observation.partition(RESTART + SEPARATOR)[2].split(SEPARATOR)
        clicked = _CLICK.match(plain(action))
        if body[0] != PREVIOUS:  # only a product's pages start with it
            self._open, self._chosen = "", []
            rows = zip(body, body[1:], body[2:], strict=False)
            listed = {id: (title, price) for id, title, price in rows if id.isalnum() and price.startswith("$")}
            listed = {id: row for id, row in listed.items() if _ID.fullmatch(id.lower())}
            older = [(id, row) for id, row in self._products.items() if id not in listed]
            self._products = dict([*listed.items(), *older][:PRODUCTS])
        elif clicked and clicked[1] not in _NAVIGATION:
            if self._open:
                self._chosen = [*(value for value in self._chosen if value != clicked[1]), clicked[1]][-SHOWN:]
            else:
                self._open = clicked[1].upper()

    def knows(self, query: str) -> bool:
        return plain(query) in ("price", "candidates", "options") or bool(self._seen(query))

    def track(self, query: str) -> str:
        match plain(query):
            case "price":
                return f"{self._price()}\n{self._item()}"
            case "options":
                return f"{self._wants()}\n{self._item()}"
            case "candidates":
                return "\n".join(self._seen("")) or "You have seen no product."
        return "\n".join(self._seen(query)) or f"You have seen no product with {plain(query)} in its title."

    def summary(self) -> str:
        return "\n".join([self._price(), self._wants(), self._item(), *self._seen("")])

    def aim(self, action: str) -> Aim | None:
        if not (clicked := _CLICK.match(plain(action))):
            return None
        if clicked[1] == plain(BUY):
            return Aim("choose the options and buy", "options")
        return Aim("find a product that fits") if _ID.fullmatch(clicked[1]) else None

    def _seen(self, query: str) -> list[str]:
        matching = [id for id, (title, _) in self._products.items() if plain(query) in plain(f"{id} {title}")]
        return list(map(self._product, matching[:SHOWN]))

    def _product(self, id: str) -> str:
        title, price = self._products.get(id, ("", ""))
        return f"{id}: {clip_line(title, 120)}, {price}" if title else id

    def _price(self) -> str:
        return "There is no price limit." if math.isinf(self._limit) else f"Price limit: ${self._limit:.2f}."

    def _wants(self) -> str:
        return f"Wanted: {'; '.join(self._wanted)}."

    def _item(self) -> str:
        """A page does not show which values are alternatives, so every click is listed."""
        if not self._open:
            return "No product is open."
        return f"Open: {self._product(self._open)}. Options clicked, oldest first: {', '.join(self._chosen) or 'none'}."
