"""A product, as the official loader makes it from the catalogue's record."""

import re
from dataclasses import dataclass
from typing import Any

from hamo.core.keys import generator

UNPRICED = 100.0
UNDESCRIBED = ["DUMMY_ATTR"]  # the official stand-in, which the reward compares like any attribute


@dataclass(frozen=True)
class Product:
    """`prices` holds one price, or the two ends of a range. `instruction` is the stem of its synthetic goals."""

    asin: str
    title: str
    description: str
    bullets: list[str]
    prices: list[float]
    options: dict[str, list[str]]
    category: str
    query: str
    path: str
    attributes: list[str]
    instruction: str | None
    instruction_attributes: list[str]

    @classmethod
    def of(cls, record: dict[str, Any], notes: dict[str, Any]) -> Product:
        """`notes` is the product's entry in the attribute file."""
        bullets = record["small_description"]
        amounts = (record.get("pricing") or "").split("$")[1:3]
        return cls(
            record["asin"],
            record["name"] or "",
            record["full_description"] or "",
            bullets if isinstance(bullets, list) else [bullets or ""],
            [float(re.sub(r"[^\d.]", "", amount)) for amount in amounts] or [UNPRICED],
            {
                name.lower(): [choice["value"].strip().replace("/", " | ").lower() for choice in choices]
                for name, choices in (record["customization_options"] or {}).items()
                if choices is not None
            },
            record["category"],
            record["query"].lower().strip(),
            record["product_category"] or "",
            notes.get("attributes", UNDESCRIBED),
            notes.get("instruction"),
            notes.get("instruction_attributes") or [],
        )

    @property
    def price_tag(self) -> str:
        return " to ".join(f"${price}" for price in self.prices)

    @property
    def choices(self) -> dict[str, str]:
        """Each option value's name. A value listed under two names counts for the later one."""
        return {value: name for name, values in self.options.items() for value in values}

    @property
    def document(self) -> str:
        """What a search sees. Only the first bullet counts."""
        options = ", and ".join(f"{name}: {', '.join(values)}" for name, values in self.options.items())
        return " ".join([self.title, self.description, *self.bullets[:1], options]).lower()

    def price(self, seed: int) -> float:
        """What it costs: a draw from its range that depends on the seed and the product alone."""
        return generator(seed, "price", self.asin).uniform(self.prices[0], self.prices[-1])
