"""Proves that an engine serves an adapter as it was trained.

An adapter whose layer names match nothing can load without complaint and change no output. So the trainer
leaves a few log-probabilities in the adapter's folder, and an engine must reproduce them before it plays.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean

from hamo.core.errors import AdapterError
from hamo.core.protocols import Engine
from hamo.core.records import Adapter, Segment

FILE = "probe.json"
ROUNDING = 1e-4


@dataclass(frozen=True)
class Probe:
    """The trainer's log-probabilities of `tokens[1:]`, with the adapter and without it."""

    tokens: list[int]
    trained: list[float]
    base: list[float]

    def write(self, folder: Path) -> None:
        (folder / FILE).write_text(json.dumps(asdict(self)))


@dataclass(frozen=True)
class Agreement:
    """Mean gaps in log-probability: between engine and trainer, and between the adapter and none."""

    error: float
    effect: float


async def verify(engine: Engine, adapter: Adapter) -> Agreement:
    probe = Probe(**json.loads(Path(adapter.path, FILE).read_text()))
    served = await engine.score(segment := Segment.whole(probe.tokens), adapter)
    served_base = await engine.score(segment, None)
    # How far engine and trainer disagree on the bare backbone tells how far they may with the adapter.
    noise = _gap(served_base, probe.base) + ROUNDING
    effect = _gap(probe.trained, probe.base)
    error = _gap(served, probe.trained)
    ignored = effect > noise and _gap(served, served_base) < ROUNDING / 10
    if ignored or not error <= 3 * noise + effect / 4:
        raise AdapterError(
            f"The engine does not serve adapter {adapter.digest[:12]} as it was trained: its log-probabilities "
            f"are {error:.4f} from the trainer's, and the adapter's whole effect is {effect:.4f}."
        )
    return Agreement(error, effect)


def _gap(a: list[float], b: list[float]) -> float:
    return fmean(abs(x - y) for x, y in zip(a, b, strict=True))
