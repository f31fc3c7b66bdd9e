"""What a token costs in device time: as earlier runs measured it, or else by stated assumptions."""

import json
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from hamo.core.errors import InputError
from hamo.runtime.resources import Effort, ResourceSettings
from hamo.steps.builtin import ENGINE_TOKENS
from hamo.steps.settings import Settings
from hamo.steps.sizes import size_of
from hamo.store.places import listing, publish
from hamo.store.store import Store
from hamo.sweep.casting import EMBEDDER, cast, model_names
from hamo.sweep.checkpoints import cached, local_folder

UNKNOWN_PARAMETERS = 8e9
LARGEST_ON_CPU = 1e9  # parameters; a larger model is planned for GPUs
LATEST = 20  # measurements that count
START_S = 60
ROLES = {"train": ("tokens_trained",), "engine": ENGINE_TOKENS}


@dataclass(frozen=True)
class Device:
    """Assumed operations per second. Training takes four per token and parameter, and encoding two.

    A decoding pass takes as long as encoding `per_pass` tokens, and `per_episode` more for each episode in it.
    """

    name: str
    train: float
    encode: float
    per_pass: float
    per_episode: float

    def generated(self, batch: float) -> float:
        """What a generated token costs, in encoded ones."""
        return self.per_episode + self.per_pass / max(batch, 1)


GPU = Device("an A800, of whose 312 TFLOP/s training uses 35% and encoding 25%", 0.35 * 312e12, 0.25 * 312e12, 70, 4)
CPU = Device("two CPU cores", 0.1e12, 0.18e12, 30, 8)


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
    """Keep a run's rates, unless it mixed language models, whose shares of the time cannot be told.

    Rates leave out the warm-up, which is most of a small run and little of a large one.
    """
    setups = {_setup(settings, gpus > 0) for settings in arms}
    models = {name for settings in arms for setting, name in cast(settings).items() if setting != EMBEDDER}
    if len(setups) > 1 or len(models) > 1:
        return
    generated = (GPU if gpus else CPU).generated
    seconds, tokens, busy = {}, {}, 0.0
    for role, counts in ROLES.items():
        steady = _since(whole, warm_up) if any(_since(whole, warm_up).tokens.get(name) for name in counts) else whole
        seconds[role] = steady.seconds.get(role, 0)
        weights = {"tokens_generated": generated(steady.request_seconds / (steady.seconds.get("engine") or 1))}
        tokens[role], total = (
            sum(e.tokens.get(name, 0) * weights.get(name, 1) for name in counts) for e in (steady, whole)
        )
        busy += total and seconds[role] * total / tokens[role]
    measurement = Measurement(setups.pop(), seconds, tokens, max(wall - busy / max(gpus, 1), 0))
    file = store.root / "rates" / f"{uuid.uuid4().hex}.json"
    publish(file, json.dumps(asdict(measurement)).encode(), replace=True)


def _since(now: Effort, then: Effort) -> Effort:
    seconds = {role: amount - then.seconds.get(role, 0) for role, amount in now.seconds.items()}
    tokens = {name: count - then.tokens.get(name, 0) for name, count in now.tokens.items()}
    return Effort(seconds, tokens, now.request_seconds - then.request_seconds)


class Rates:
    def __init__(self, store: Store, on_gpu: bool, resources: ResourceSettings) -> None:
        self._most_episodes = resources.most_episodes(on_gpu)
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
        episodes = sum(size_of(settings, domain, settings.eval.split).tasks for domain in settings.stream)
        generated = device.generated(min(episodes * settings.eval.repeats, self._most_episodes))
        basis = f"{setup} {' and '.join(bases)}. A generated token is taken to cost {generated:.0f} encoded ones."
        if "assumed" in basis:
            basis += f" Assumed rates are for {size / 1e9:.3g} billion parameters on {device.name}."
        prices = per_token["train"], per_token["engine"], generated * per_token["engine"]
        seconds_per = dict(zip(("tokens_trained", "tokens_encoded", "tokens_generated"), prices, strict=True))
        whole = [run.idle for run in runs if all(run.tokens.values())]
        return Rate(seconds_per, min(whole, default=START_S), basis)


def _measurements(store: Store) -> Iterator[Measurement]:
    for file in sorted(listing(store.root / "rates"), key=lambda file: file.modified):
        with suppress(OSError, ValueError, TypeError):  # only an estimate depends on it
            yield Measurement(**json.loads(file.place.read_bytes()))


def too_large_for_cpu(arms: Iterable[Settings]) -> str | None:
    """One such language model, if the arms load any."""
    names = (name for settings in arms for setting, name in model_names(settings).items() if setting != EMBEDDER)
    return next((name for name in names if parameters(name) > LARGEST_ON_CPU), None)


@cache
def parameters(model: str) -> float:
    """From a size in its name, such as 8B or 135M, or else from its weights at two bytes each."""
    if named := re.search(r"(?<![\w.])(\d+(?:\.\d+)?)([BM])(?![A-Z])", Path(model).name.upper().replace("_", "-")):
        return float(named[1]) * (1e9 if named[2] == "B" else 1e6) or UNKNOWN_PARAMETERS
    with suppress(InputError):
        if folder := local_folder("model", model) or cached(model, None):
            return sum(file.stat().st_size for file in folder.glob("*.safetensors")) / 2
    return UNKNOWN_PARAMETERS
