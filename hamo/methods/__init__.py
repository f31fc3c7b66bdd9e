"""Methods, by the names that sweeps use."""

from typing import Any

from hamo.methods.baselines import Base, HarnessOnly, ModelOnly
from hamo.methods.hamo import Hamo
from hamo.methods.method import Method

METHODS: dict[str, Method[Any]] = {
    "base": Base(),
    "harness_only": HarnessOnly(),
    "model_only": ModelOnly(),
    "hamo": Hamo(),
}
