"""What a sweep claims beforehand, and the metrics that it can claim about."""

from dataclasses import dataclass
from typing import Literal

Expectation = Literal["higher", "lower", "same"]
MARGIN, LOSS_MARGIN = 3.0, 0.05
METRICS = {
    "final": "The mean over domains after the last stage. final:DOMAIN is one domain's score then.",
    "average": "The mean over domains and over all stages from 1: the area under the learning curve.",
    "learning": "The mean over domains of the score just after a domain was taught.",
    "backward_transfer": "A domain's final score less its score just after it was taught. Negative is forgetting.",
    "forgetting": "A domain's peak from its teaching to the last stage but one, less its final score. "
    "Noise biases it upward.",
    "forward_transfer": "A domain's score just before it is first taught, less the untrained model's.",
    "loss": "The held-out loss of the expert's actions after the last stage, in nats per token, as a mean over "
    "domains. Lower is better. loss:DOMAIN is one domain's.",
    "loss_rise": "A domain's final loss less its loss just after it was last taught. Positive is forgetting.",
}
TRANSFER = ("learning", "backward_transfer", "forgetting", "forward_transfer", "loss_rise")  # of several domains
OF_UNTAUGHT = ("average", "forward_transfer")  # these need scores on domains that have not been taught yet


@dataclass(frozen=True)
class Unit:
    name: str
    decimals: int


POINTS, NATS = Unit("points", 1), Unit("nats", 3)


def unit_of(metric: str) -> Unit:
    return NATS if metric.partition(":")[0] in ("loss", "loss_rise") else POINTS


def margin_of(metric: str, points: float) -> float:
    """The smallest difference that matters, given the study's margin for scores."""
    return LOSS_MARGIN if unit_of(metric) == NATS else points


@dataclass(frozen=True)
class Claim:
    """A difference within `margin`, in the metric's unit, is too small to matter."""

    arm: str
    reference: str
    metric: str
    expect: Expectation
    margin: float

    def __str__(self) -> str:
        relation = "the same as" if self.expect == "same" else f"{self.expect} than"
        name, _, domain = self.metric.partition(":")
        words = ["held-out", domain, "loss"] if name == "loss" else [name.replace("_", " "), domain]
        words += ["score"] * (name in ("final", "average", "learning"))
        return f"{self.arm} is {relation} {self.reference} in {' '.join(filter(None, words))}"
