"""What a sweep claims beforehand, and how a later launch differs from the first."""

from collections.abc import Iterator, Mapping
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


@dataclass(frozen=True)
class Declaration:
    """A launch's claims, seeds and arms' settings. `stored` counts its trials that were finished before it."""

    date: str
    claims: tuple[Claim, ...]
    seeds: tuple[int, ...]
    arms: Mapping[str, Mapping[str, str]]
    stored: int

    def standing(self, now: "Declaration") -> list[Claim]:
        """The claims whose arms are still as they were, even if the sweep no longer makes them."""
        kept = {name for name in self.arms.keys() & now.arms.keys() if not self._altered(now, name)}
        return [claim for claim in self.claims if {claim.arm, claim.reference} <= kept]

    def changes(self, now: "Declaration") -> Iterator[str]:
        if set(now.seeds) != set(self.seeds):
            yield f"The seeds were {list(self.seeds)} and are now {list(now.seeds)}."
        for verb, ours, theirs in (("Added", now, self), ("Withdrawn", self, now)):
            yield from (f"{verb}: {c}, with a margin of {c.margin:g}." for c in ours.claims if c not in theirs.claims)
        for verb, ours, theirs in (("added", now, self), ("removed", self, now)):
            if names := [name for name in ours.arms if name not in theirs.arms]:
                yield f"Arms {verb}: {', '.join(names)}."
        altered: dict[str, list[str]] = {}
        for name in (name for name in now.arms if name in self.arms):
            for change in self._altered(now, name):
                altered.setdefault(change, []).append(name)
        for change, names in altered.items():
            yield f"{change}, in {'every arm' if len(names) == len(now.arms) else ', '.join(names)}."

    def _altered(self, now: "Declaration", arm: str) -> list[str]:
        """A setting that only one of the two releases knows is no change."""
        before, after = self.arms[arm], now.arms[arm]
        return [f"{key} was {old} and is now {after[key]}" for key, old in before.items() if after.get(key, old) != old]
