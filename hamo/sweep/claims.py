"""The `claims` of a sweep file."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from hamo.analysis.claims import METRICS, NATS, OF_UNTAUGHT, TRANSFER, Claim, Expectation, margin_of, unit_of
from hamo.analysis.results import OWN_AGENT, Arm
from hamo.core.errors import InputError
from hamo.methods import METHODS
from hamo.steps.settings import Settings
from hamo.sweep.schema import STUDY_SPECS, Spec, suggestion

FIELDS: dict[str, Any] = {"arm": str, "reference": str, "metric": str, "expect": Expectation, "margin": float}
EXAMPLE = "{arm: hamo, reference: base}"
MOST = 1000


def read_claims(document: Any) -> list[dict[str, Any]]:
    given = [document] if isinstance(document, dict) and document else document or []
    if not isinstance(given, list) or not all(isinstance(claim, dict) for claim in given) or len(given) > MOST:
        raise InputError(f"claims must list up to {MOST} entries such as {EXAMPLE}, not {reprlib.repr(document)}.")
    return [_read({str(key).strip().lower(): value for key, value in claim.items()}) for claim in given]


def _read(claim: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := next((key for key in claim if key not in FIELDS), None):
        raise InputError(f"claims: there is no key {unknown!r}.{suggestion(unknown, FIELDS)} Use {', '.join(FIELDS)}.")
    if "arm" not in claim:
        raise InputError(f"claims: each needs an `arm`, as in {EXAMPLE}.")
    limits = {"margin": STUDY_SPECS["margin"].metadata}
    return {key: Spec(f"claims.{key}", FIELDS[key], None, limits.get(key, {})).check(v) for key, v in claim.items()}


def complete_claim(given: Mapping[str, Any], reference: str, margin: float) -> Claim:
    metric = given.get("metric", "final").lower().replace(" ", "")
    usual = {"expect": "lower" if unit_of(metric) == NATS else "higher", "margin": margin_of(metric, margin)}
    return Claim(**{"reference": reference, **usual, **given, "metric": metric})


def _leaves_out_tests(settings: Settings) -> bool:
    return len(settings.tested(METHODS[settings.method].taught(settings)[:1])) < len(settings.stream)


def claim_problem(claim: Claim, arms: Sequence[Arm]) -> str | None:
    """Why these arms could never settle the claim."""
    settings = {arm.name: arm.settings for arm in arms}
    for name in (claim.arm, claim.reference):
        if name not in settings:
            return (
                f"there is no arm {name!r}.{suggestion(name, settings)} The arms are {', '.join(list(settings)[:40])}."
            )
    if claim.arm == claim.reference:
        return f"{claim.arm!r} is compared with itself. Name another arm as its `reference`."
    ours, theirs = settings[claim.arm], settings[claim.reference]
    shared = [domain for domain in ours.stream if domain in theirs.stream]
    possible = [f"{name}:{domain}" for name in ("final", "loss") for domain in shared]
    if len(shared) == len(ours.stream) == len(theirs.stream):
        staged = len(shared) > 1 and not any(METHODS[each.method].at_once for each in (ours, theirs))
        possible += [name for name in METRICS if staged or name not in TRANSFER]
        possible = [name for name in possible if name != "average" or min(len(ours.order), len(theirs.order)) > 1]
    for name in (claim.arm, claim.reference):
        if claim.metric in OF_UNTAUGHT and _leaves_out_tests(settings[name]):
            return f"{claim.metric} needs scores on untaught domains, which {name} lacks. Set `eval.untaught: true`."
    if claim.metric not in possible:
        return f"{claim.arm} and {claim.reference} share no metric {claim.metric!r}. Choose from {', '.join(possible)}."
    for name in (claim.arm, claim.reference) if unit_of(claim.metric) == NATS else ():
        if settings[name].method in OWN_AGENT:
            return f"{name} has no {claim.metric}, since its agent has no one prompt for each action. Claim a score."
        if not settings[name].eval.loss:
            return f"{claim.metric} is not measured in {name}. Set `eval.loss: true`."
    return None
