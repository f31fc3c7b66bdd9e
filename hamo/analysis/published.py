"""The HaMo paper's scores (arXiv 2610.34724), each beside the arm that is nearest to its protocol."""

import csv
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from importlib.resources import files

from hamo.analysis.archive import ArmRecord, flatten
from hamo.analysis.results import OWN_AGENT, show
from hamo.analysis.scores import Scores
from hamo.analysis.statistics import Estimate
from hamo.core.records import environment_of
from hamo.steps.settings import Settings

FAR = 10  # points between our untrained model and the paper's
USUAL = "Qwen3-8B"  # whose scores stand in for a backbone that the paper did not use

# Our reading of the paper: the defaults, with these. Settings of unused domains and methods do not count.
PROTOCOL = dict(flatten(asdict(Settings()))) | {
    "scienceworld.splits": "eto",
    "alfworld.splits": "published",
    "webshop.splits": "eto",
    "precision": "bfloat16",
}
IMMATERIAL = (
    *("method", "model", "stream", "parts", "order", "engine"),
    *("eval.ceiling", "eval.repeats", "eval.loss", "eval.untaught", "cards.model"),
)
UNSTATED = (
    "The paper gives single runs, and does not state its prompts, splits, experts or simulator versions. "
    "Derived scores come from a stated score and margin; unconfirmed ones from a summary of the paper."
)


@dataclass(frozen=True)
class Comparison:
    """`stage` is a number or `average`, and `domain` may be `total`."""

    arm: str
    stage: str
    domain: str
    ours: Estimate
    published: float
    source: str
    model: str
    differences: tuple[str, ...]

    @property
    def far_base(self) -> bool:
        return self.stage == "0" and self.ours.mean is not None and abs(self.ours.mean - self.published) > FAR


def compare(arms: Mapping[str, ArmRecord], scores: Scores) -> Iterator[Comparison]:
    seen = set()
    rows = list(csv.DictReader((files("hamo.analysis") / "published.csv").read_text().splitlines()))
    used = {(row["model"], row["order"]) for row in rows}
    for row in rows:
        # Stage 0 is the same untrained model in every order, and in every method that plays with the chat agent.
        untrained = row["stage"] == "0"
        candidates = [
            (arm.settings["method"] != row["method"], len(differences), arm.name, differences)
            for arm in arms.values()
            if row["domain"] in ("total", *arm.settings["stream"])
            if untrained or (arm.settings["method"], " ".join(arm.settings["order"])) == (row["method"], row["order"])
            if row["model"] == (_backbone(arm) if (_backbone(arm), " ".join(arm.settings["order"])) in used else USUAL)
            if arm.settings["method"] not in OWN_AGENT
            for differences in [tuple(_differences(arm, row["model"]))]
        ]
        if not candidates:
            continue
        *_, name, differences = min(
            candidates, key=lambda found: (_backbone(arms[found[2]]) != row["model"], *found[:2])
        )
        if (place := (name, row["model"], row["stage"], row["domain"])) not in seen:
            seen.add(place)
            arm = scores.arms[name]
            curves = (
                arm.matrix.sum(axis=2)
                if row["domain"] == "total"
                else arm.matrix[..., arm.domains.index(row["domain"])]
            )
            ours = Estimate.of(
                curves[:, 1:].mean(axis=1) if row["stage"] == "average" else curves[:, int(row["stage"])]
            )
            yield Comparison(
                name, row["stage"], row["domain"], ours, float(row["score"]), row["source"], row["model"], differences
            )


def _backbone(arm: ArmRecord) -> str:
    return arm.settings["model"].rstrip("/").rpartition("/")[2]


def _differences(arm: ArmRecord, model: str) -> Iterator[str]:
    if _backbone(arm) != model:
        yield f"model={arm.settings['model']} (not {model})"
    unused = {"scienceworld", "alfworld", "webshop", "agent_tuning", "eto"} - {
        *map(environment_of, arm.settings["stream"]),
        arm.settings["method"],
    }
    for key, value in arm.dotted.items():
        expected = PROTOCOL.get(key, value)
        if key == "webshop.trajectories":
            continue  # `webshop.oracle` tells where its experts came from
        if key not in IMMATERIAL and key.partition(".")[0] not in unused and show(value) != show(expected):
            yield f"{key}={show(value, brief=True)}"
