"""What a sweep claims beforehand, and the metrics that it can claim about."""

from dataclasses import dataclass
from typing import Literal

Expectation = Literal["higher", "lower", "same"]
MARGIN = 3.0
METRICS = {
    "final": "The mean over domains after the last stage. final:DOMAIN is one domain's score then.",
    "average": "The mean over domains and over all stages from 1: the area under the learning curve.",
    "learning": "The mean over domains of the score just after a domain was taught.",
    "backward_transfer": "A domain's final score less its score just after it was taught. Negative is forgetting.",
    "forgetting": "A domain's peak from its teaching to the last stage but one, less its final score. "
    "Noise biases it upward.",
    "forward_transfer": "A domain's score just before it is first taught, less the untrained model's.",
}
TRANSFER = ("learning", "backward_transfer", "forgetting", "forward_transfer")  # these need several domains


@dataclass(frozen=True)
class Claim:
    """A difference within `margin` points is too small to matter."""

    arm: str
    reference: str
    metric: str
    expect: Expectation
    margin: float

    def __str__(self) -> str:
        relation = "the same as" if self.expect == "same" else f"{self.expect} than"
        name, _, domain = self.metric.partition(":")
        metric = f"{name} {domain} score" if domain else name.replace("_", " ") + " score" * (name not in TRANSFER[1:])
        return f"{self.arm} is {relation} {self.reference} in {metric}"
