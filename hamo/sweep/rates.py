"""What a token costs in device time: as earlier runs measured it, or else by stated assumptions."""

import json
import re
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from hamo.core.errors import InputError
from hamo.runtime.resources import Effort
from hamo.steps.settings import Settings
from hamo.store.store import Store, publish
from hamo.sweep.checkpoints import cached, local_folder

UNKNOWN_PARAMETERS = 8e9
LARGEST_ON_CPU = 1e9  # parameters; a larger model is planned for GPUs
GENERATED = 10  # encoded tokens that take as long as one generated token
LATEST = 20  # measurements that count
START_S = 60


@dataclass(frozen=True)
class Device:
    """Assumed operations per second. Training takes four per token and parameter, and encoding two."""

    name: str
    train: float
    encode: float


GPU = Device("an A800, of whose 312 TFLOP/s training uses 35% and inference 25%", 0.35 * 312e12, 0.25 * 312e12)
CPU = Device("two CPU cores, at 0.15 TFLOP/s", 0.15e12, 0.15e12)


@dataclass(frozen=True)
class Measurement:
    """One run's busy seconds and its tokens, by role. `idle` is the rest of its wall time, mostly starting up."""

    setup: str
    seconds: Mapping[str, float]
    tokens: Mapping[str, float]
    idle: float


@dataclass(frozen=True)
class Rate:
    seconds_per: dict[str, float]
    idle: float
    basis: str


def _setup(settings: Settings, on_gpu: bool) -> str:
    return f"{settings.model} in {' '.join(settings.running(on_gpu)[::-1])} on {'GPU' if on_gpu else 'CPU'}"


def measure(store: Store, arms: Sequence[Settings], gpus: int, wall: float, whole: Effort, warm_up: Effort) -> None:
    """Keep a run's rates, unless it mixed backbones, whose shares of the time cannot be told.

    Rates leave out the warm-up, which is most of a small run and little of a large one.
    """
    setups = {_setup(settings, gpus > 0) for settings in arms}
    if len(setups) > 1 or any(settings.cards.model not in (None, settings.model) for settings in arms):
        return
    seconds, tokens, busy = {}, {}, 0.0
    for role, total in _tokens(whole).items():
        skipped = warm_up if _tokens(warm_up)[role] < total else Effort()
        seconds[role] = whole.seconds.get(role, 0) - skipped.seconds.get(role, 0)
        tokens[role] = total - _tokens(skipped)[role]
        busy += total and seconds[role] * total / tokens[role]
    measurement = Measurement(setups.pop(), seconds, tokens, max(wall - busy / max(gpus, 1), 0))
    publish(store.root / "rates" / f"{uuid.uuid4().hex}.json", json.dumps(asdict(measurement)).encode())


def _tokens(effort: Effort) -> dict[str, int]:
    counts = Counter(effort.tokens)
    return {
        "train": counts["tokens_trained"],
        "engine": counts["tokens_encoded"] + GENERATED * counts["tokens_generated"],
    }


class Rates:
    def __init__(self, store: Store, on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        self._measured = list(_measurements(store))

    def of(self, settings: Settings) -> Rate:
        setup, device, size = _setup(settings, self._on_gpu), GPU if self._on_gpu else CPU, parameters(settings.model)
        runs = [run for run in self._measured if run.setup == setup][-LATEST:]
        per_token, bases = {"train": 4 * size / device.train, "engine": 2 * size / device.encode}, []
        for role, doing in (("train", "trains"), ("engine", "encodes")):
            timed = [run for run in runs if run.tokens[role] and run.seconds.get(role)]
            if timed:
                per_token[role] = sum(run.seconds[role] for run in timed) / sum(run.tokens[role] for run in timed)
            source = f"measured in {len(timed)} earlier run{'s' * (len(timed) > 1)}" if timed else "assumed"
            bases.append(f"{doing} {1 / per_token[role]:,.0f} tokens a second ({source})")
        basis = f"{setup} {' and '.join(bases)}. A generated token is taken to cost {GENERATED} encoded ones."
        if "assumed" in basis:
            basis += f" Assumed rates are for {size / 1e9:.3g} billion parameters on {device.name}."
        prices = per_token["train"], per_token["engine"], GENERATED * per_token["engine"]
        seconds_per = dict(zip(("tokens_trained", "tokens_encoded", "tokens_generated"), prices, strict=True))
        whole = [run.idle for run in runs if all(run.tokens.values())]
        return Rate(seconds_per, min(whole, default=START_S), basis)


def _measurements(store: Store) -> Iterator[Measurement]:
    for file in sorted(store.root.glob("rates/*.json"), key=lambda file: file.stat().st_mtime):
        with suppress(OSError, ValueError, TypeError):  # only an estimate depends on it
            yield Measurement(**json.loads(file.read_bytes()))


@cache
def parameters(model: str) -> float:
    """From a size in its name, such as 8B or 135M, or else from its weights at two bytes each."""
    if named := re.search(r"(?<![\w.])(\d+(?:\.\d+)?)([BM])(?![A-Z])", Path(model).name.upper().replace("_", "-")):
        return float(named[1]) * (1e9 if named[2] == "B" else 1e6) or UNKNOWN_PARAMETERS
    with suppress(InputError):
        if folder := local_folder("model", model) or cached(model, None):
            return sum(file.stat().st_size for file in folder.glob("*.safetensors")) / 2
    return UNKNOWN_PARAMETERS
