"""The `roles` section: which model plays each part beside the agent."""

from dataclasses import dataclass

from hamo.core.settings import setting

BACKBONE = "backbone"


@dataclass(frozen=True)
class RoleSettings:
    """Each is `backbone`, a Hugging Face name or a folder."""

    distiller: str = setting(BACKBONE, "Condenses experience into cards, notes, skills and patterns.", min_length=1)
    optimizer: str = setting(BACKBONE, "Proposes changes to HCL's harness.", min_length=1)
    judge: str = setting(BACKBONE, "Reviews those changes under HCL's judge gate.", min_length=1)
    teacher: str | None = setting(
        None, "Plays the episodes that EvoHarness imitates. The default is the experts, with scripted meta-actions."
    )
    controller: str = setting(BACKBONE, "Edits and adapts MemoHarness's harness.", min_length=1)
    max_tokens: int = setting(1024, "The longest reply of a role, outside episodes and cards.", ge=1)
