"""The `evoharness` section. Its reinforcement stage also reads `grpo`."""

from dataclasses import dataclass, replace
from typing import Literal

from hamo.core.settings import setting

Part = Literal["belief", "progress", "experience"]
Mode = Literal["inline", "always_on", "env_only"]
PARTS: tuple[Part, ...] = ("belief", "progress", "experience")


@dataclass(frozen=True)
class EvoHarnessSettings:
    variant: Literal["base", "sft", "rl"] = setting(
        "rl", "Prompting alone, imitation of a teacher, or imitation and then GRPO."
    )
    mode: Mode = setting("inline", "The workspace answers meta-actions, is shown on every turn, or is left out.")
    workspace: tuple[Part, ...] = setting(PARTS, "The parts that are enabled.")
    meta_actions: Literal["charged", "free"] = setting(
        "charged", "Whether they count towards `eval.max_turns` in testing. In learning, all but a teacher's do."
    )
    free_turns: int | None = setting(
        None, "The most free meta-actions in an episode. The default is `eval.max_turns`.", ge=0, le=10_000
    )
    history: int = setting(10, "The latest actions that a prompt lists.", ge=1, le=100)
    recall: int = setting(3, "Entries in each section of an answer to `recall`.", ge=1, le=10)
    tasks: int = setting(500, "Training tasks per stage that the teacher plays, or under `base` the agent.", ge=1)
    window: int = setting(32, "How many of them are played between consolidations.", ge=1)
    temperature: float = setting(1.0, "The sampling temperature of those episodes. The distiller's is 0.", ge=0, le=2)
    held_out: float = setting(
        0.1, "The share of those tasks that is not taught, but played after imitation as a check.", ge=0, lt=1
    )
    capacity: int = setting(80, "Entries at which a category of skills, or the mistakes, takes no more.", ge=1, le=1000)
    evidence: int = setting(20, "Successes, and as many failures, that a consolidation is shown at most.", ge=1, le=100)
    bank_in_rl: Literal["evolving", "frozen"] = setting("evolving", "Whether each update of GRPO is consolidated.")
    reward: Literal["won", "score"] = setting("won", "GRPO pays 10 for a win, or a tenth of the final score.")
    efficiency: float = setting(1.0, "The reward for a win, per share of the turns that it left unused.", ge=0, le=100)
    diversity: float = setting(1.0, "The reward for varied actions. It falls to 0 over a stage.", ge=0, le=100)
    diversity_of: Literal["verb_ratio", "bpe_coverage"] = setting(
        "verb_ratio", "Distinct verbs per action, or the share of the four meta-actions that were tried."
    )
    repeat_cost: float = setting(0.1, "The penalty for repeating the last action, up to 10 times.", ge=0, le=100)
    invalid_cost: float = setting(0.1, "The penalty for an invalid turn.", ge=0, le=100)

    @property
    def enabled(self) -> tuple[Part, ...]:
        """In a fixed order, so that the order in a sweep file changes no key."""
        return tuple(part for part in PARTS if part in self.workspace and self.mode != "env_only")

    def in_learning(self, teacher: bool) -> EvoHarnessSettings:
        """Without what only testing reads, so that arms which differ in that alone share their updates."""
        free_turns = self.free_turns if teacher else None
        return replace(self, workspace=self.enabled, meta_actions="charged", free_turns=free_turns)

    def allowance(self, max_turns: int) -> int:
        """Of free meta-actions, where they are free."""
        return max_turns if self.free_turns is None else self.free_turns
