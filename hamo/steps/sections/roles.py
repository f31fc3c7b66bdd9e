"""The `roles` section: which model plays each part beside the agent."""

from dataclasses import dataclass

from hamo.core.endpoints import FORM, vet_model
from hamo.core.settings import setting

BACKBONE = "backbone"
CAST = {"min_length": 1, "vet": vet_model}


@dataclass(frozen=True)
class RoleSettings:
    distiller: str = setting(
        BACKBONE,
        "Condenses experience into cards, notes, skills and patterns. Like every role, it is `backbone`, a Hugging "
        f"Face name, a folder or an endpoint, `{FORM}`.",
        **CAST,
    )
    optimizer: str = setting(BACKBONE, "Proposes changes to HCL's harness.", **CAST)
    judge: str = setting(BACKBONE, "Reviews those changes under HCL's judge gate.", **CAST)
    teacher: str | None = setting(
        None,
        "Plays the episodes that EvoHarness imitates. The default is the experts, with scripted meta-actions.",
        **CAST,
    )
    controller: str = setting(BACKBONE, "Edits and adapts MemoHarness's harness.", **CAST)
    max_tokens: int = setting(1024, "The longest reply of a role, outside episodes and cards.", ge=1)
