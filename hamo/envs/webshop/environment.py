"""The protocol that a WebShop score was measured under."""

import threading
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from hamo.core.errors import InputError
from hamo.core.keys import OPTIONAL, UNKEYED
from hamo.envs.webshop.catalogue import Catalogue
from hamo.envs.webshop.files import digest
from hamo.envs.webshop.goals import NAME, list_goals
from hamo.envs.webshop.pages import PER_PAGE
from hamo.envs.webshop.shop import Shop
from hamo.envs.webshop.simulator import WebShopSimulator
from hamo.envs.webshop.splits import ETO_LISTS, disjoint, eto
from hamo.envs.webshop.tagger import find_model, model_version

VERSION = 1  # raise it when pages, ranking, goals, splits, the reward or the oracle change

_opening = threading.Lock()


@dataclass(frozen=True)
class Sources:
    """Where the files are. Synthetic goals need no `instructions`, and disjoint splits no folder of `lists`."""

    products: Path
    attributes: Path
    instructions: Path | None
    lists: Path | None


@dataclass(frozen=True)
class WebShop:
    """`files` are the digests of all that `sources` names."""

    files: tuple[str, ...]
    goals: str
    splits: str
    price_seed: int
    tagger: str
    version: int
    sources: Sources = field(metadata=UNKEYED)
    per_page: int = field(default=PER_PAGE, metadata=OPTIONAL)

    @classmethod
    def of(cls, sources: Sources, price_seed: int) -> WebShop:
        paths = [sources.products, sources.attributes, *([sources.instructions] if sources.instructions else [])]
        paths += [sources.lists / name for name in ETO_LISTS] if sources.lists else []
        files = tuple(map(digest, paths))
        goals, splits = "human" if sources.instructions else "synthetic", "eto" if sources.lists else "disjoint"
        tagger = model_version(find_model(sources.products.parent))
        return cls(files, goals, splits, price_seed, tagger, VERSION, sources)

    @property
    def name(self) -> str:
        return NAME

    def start(self) -> WebShopSimulator:
        return WebShopSimulator(self.shop(), self.per_page)

    def shop(self) -> Shop:
        """This process's one copy. A node without the index builds it first."""
        with _opening:
            return _open(replace(self, per_page=PER_PAGE))


@lru_cache(8)
def _open(environment: WebShop) -> Shop:
    sources, seed = environment.sources, environment.price_seed
    if WebShop.of(sources, seed) != environment:
        raise InputError(
            f"WebShop's files in {sources.products.parent}, or its tagger, are not those that the run began with. "
            "Give every node the same ones, and run again."
        )
    catalogue = Catalogue(sources.products, sources.attributes)
    goals = list_goals(catalogue, sources.instructions, seed)
    splits = eto(goals, sources.lists) if sources.lists else disjoint(goals)
    if not splits.goals["train"] or not splits.goals["test"]:
        raise InputError(
            f"{sources.products} has {len(goals)} {environment.goals} goals, too few for training and testing. "
            f"Check that {sources.instructions or sources.attributes} belongs to it, or change webshop.goals."
        )
    return Shop(catalogue, goals, splits, seed, find_model(sources.products.parent))
