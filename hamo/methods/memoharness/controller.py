"""A question to the controller, whose answer is a checked patch. No generated code is run."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from hamo.methods.memoharness.briefs import Evidence, brief
from hamo.methods.memoharness.harness import ANALYSIS, Harness, menu, patch_shape, spell
from hamo.steps.steps import Steps

FORMAT = (
    'Reply with one JSON object and nothing else: {"analysis": "...", "changes": [{"setting": "...", "value": ...}]}. '
    f"The analysis has at most {ANALYSIS} characters. Name no setting twice. These can be changed:"
)


@dataclass(frozen=True)
class Duty:
    """What the controller is asked to do, and how many changes it may make."""

    instructions: str
    fewest: int
    most: int


@dataclass(frozen=True)
class Proposal:
    harness: Harness
    analysis: str


async def propose(
    duty: Duty, harness: Harness, evidence: Evidence, request: str, seed: int, steps: Steps
) -> Proposal | None:
    """None, and counted, if the reply is unusable. One bad change voids the whole patch."""
    settings = steps.settings.memoharness
    instructions = f"{duty.instructions}\n\n{FORMAT}\n{menu(settings.frozen)}"
    usual = f"The usual temperature is {steps.settings.eval.temperature:g}, and the usual reply length is "
    usual += f"{steps.settings.eval.max_tokens} tokens. An episode has at most {steps.settings.eval.max_turns} turns."
    subject = f"The current harness: {spell(asdict(harness))}\n{usual}\n\n{request}"
    patch = await steps.consult(
        "controller",
        brief("controller", instructions, evidence, subject, steps),
        patch_shape(settings.frozen, duty.fewest, duty.most),
        seed,
        settings.temperature,
        sound=_consistent,
    )
    if patch is None:
        return None
    return Proposal(replace(harness, **{change.setting: change.value for change in patch.changes}), patch.analysis)


def _consistent(patch: Any) -> bool:
    """A change may be repeated, but a setting cannot have two values."""
    values = {change.setting: change.value for change in patch.changes}
    return all(values[change.setting] == change.value for change in patch.changes)
