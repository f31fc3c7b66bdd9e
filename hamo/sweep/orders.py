"""The order of a stream's stages, and designs that give many orders."""

import math
import reprlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

from more_itertools import distinct_permutations, unique_everseen

from hamo.analysis.results import show
from hamo.core.errors import InputError
from hamo.core.keys import generator
from hamo.envs.text.manifest import spelled
from hamo.steps.settings import Settings
from hamo.sweep.schema import Spec

INTERLEAVED = "interleaved"
DESIGNS = "`all`, `williams` or `{sample: 12}`"
MAX_STAGES = 10_000

Order = tuple[str, ...]


def order_of(settings: Settings) -> Order:
    """By the stages' names."""
    stages = settings.stages()
    if is_interleaved(settings.order):
        return tuple(sorted(stages, key=lambda stage: stages[stage][1]))
    by_position = {str(position): stage for position, stage in enumerate(stages, 1)}
    order = tuple(by_position.get(str(item), spelled(str(item))) for item in settings.order or stages)
    if set(order) != set(stages) or len(order) > MAX_STAGES:
        raise InputError(
            f"order: {show(settings.order, brief=True)} must name each stage, by position or as {', '.join(stages)}, "
            f"or be `{INTERLEAVED}`. To run many orders, write `order:` with {DESIGNS} under `vary`."
        )
    return order


def is_interleaved(order: tuple[int | str, ...]) -> bool:
    return [str(item).strip().lower() for item in order] == [INTERLEAVED]


@dataclass(frozen=True)
class Design:
    """Every design holds the unvaried order. A larger sample contains every smaller one."""

    kind: str
    sample: int = 0
    seed: int = 0

    def orders(self, settings: Settings, most: int) -> list[Order]:
        """It stops at one more than `most`."""
        own = order_of(settings)
        if self.kind == "all":
            stages = list(settings.stages())
            rows = distinct_permutations(map(stages.index, own))
            return [tuple(stages[at] for at in row) for row in islice(rows, most + 1)]
        if self.kind == "williams":
            return list(islice(unique_everseen(tuple(own[at] for at in row) for row in williams(len(own))), most + 1))
        possible = math.factorial(len(own)) // math.prod(map(math.factorial, Counter(own).values()))
        draws = (tuple(generator(self.seed, "order", n).sample(own, len(own))) if n else own for n in count())
        return list(islice(unique_everseen(draws), min(self.sample, possible, most + 1)))


def read_design(value: Any) -> Design | None:
    """What stands under `vary` as `order`. None if it lists the orders itself."""
    if isinstance(value, str) and (kind := value.strip().lower()) in ("all", "williams"):
        return Design(kind)
    if not isinstance(value, dict):
        return None
    given, least = {str(key).strip().lower(): each for key, each in value.items()}, {"sample": 2, "seed": 0}
    if "sample" not in given or given.keys() - least.keys():
        raise InputError(f"vary: order cannot be {reprlib.repr(value)}. Write `{{sample: 12}}`, or with `seed: 1` too.")
    return Design("sample", **{k: Spec(f"order.{k}", int, None, {"ge": least[k]}).check(v) for k, v in given.items()})


def williams(n: int) -> Iterator[list[int]]:
    """Rows in which each of 0 to n - 1 stands equally often at each position, and equally often after each other one.

    The first row is in rising order. An odd n takes each row backwards too.
    """
    zigzag = [(at + 1) // 2 if at % 2 else -(at // 2) % n for at in range(n)]
    name = {value: at for at, value in enumerate(zigzag)}
    for shift in range(n):
        yield (row := [name[(value + shift) % n] for value in zigzag])
        if n % 2:
            yield row[::-1]
