"""The `hcl` section."""

from dataclasses import dataclass
from typing import Literal

from hamo.core.records import ScoringRule
from hamo.core.settings import setting

Part = Literal["interface", "memory", "capability", "router"]

INTERFACE = """\
Restate this task for the agent that will carry it out. Do not solve it, and add nothing that is not shown.

Task: {task}

{observation}"""

SELECTION = """\
Choose the experience that will help an agent with what it has to do next. Choose none if none applies.

{situation}

{candidates}"""

WORKFLOW = """\
Plan this task as a few steps, in order. It must be possible to tell when each one is done.

Task: {task}
{analysis}

{experience}"""

CONTEXT = """\
{experience}

Task: {task}
{analysis}

{plan}

{observation}"""


@dataclass(frozen=True)
class HclSettings:
    gate: Literal["replay", "judge"] = setting(
        "replay", "A change goes live after old cases have been played again, or after the judge has reviewed it."
    )
    budget: int | Literal["inf"] = setting(0, "b: the anchors that one change may lose under the replay gate.", ge=0)
    mode: Literal["stability", "plasticity"] = setting(
        "stability", "The judge gate reviews a draft as a whole, or edit by edit."
    )
    frozen: tuple[Part, ...] = setting((), "Parts that are used but never updated.")
    episodes: int = setting(100, "Training tasks played per stage, at most.", ge=1)
    batch: int = setting(10, "Those played between two rounds of the replay gate.", ge=1, le=50)
    validation: int = setting(20, "Tasks that the replay gate holds out of a stage, at most half of them.", ge=1)
    score: ScoringRule = setting("best", "Which of an episode's scores learning goes by.")
    min_gain: float = setting(1e-9, "The points of mean validation score that a change must gain.", gt=0, le=100)
    min_wins: int = setting(0, "The validation tasks that it must win beyond the live harness's number.", ge=0)
    min_format: float = setting(
        0.9, "The share of well-formed turns that it needs, unless the live harness has less.", ge=0, le=1
    )
    rewrites: int = setting(3, "Rewrites of each prompt per batch.", ge=0, le=20)
    temperature: float = setting(0.7, "The sampling temperature of rewrites. All other learning is greedy.", ge=0, le=2)
    anchors_per_batch: int = setting(2, "Tasks of a batch that become anchors of the replay gate.", ge=0, le=50)
    anchors: int = setting(10, "The most that a stage keeps.", ge=0, le=1000)
    records: int = setting(10, "Episodes per stage that raw memory keeps under the replay gate.", ge=0, le=100)
    max_tokens: int = setting(384, "The longest reply of the interface and the router.", ge=1)
    interface: str = setting(INTERFACE, "The starting prompt that restates a task. It needs `{task}`, `{observation}`.")
    selection: str = setting(SELECTION, "The one that picks memories and skills: `{situation}`, `{candidates}`.")
    workflow: str = setting(WORKFLOW, "The one that plans: `{task}`, `{analysis}`, `{experience}`.")
    context: str = setting(
        CONTEXT, "The agent's first message: `{task}`, `{observation}`, `{analysis}`, `{experience}`, `{plan}`."
    )
    notes: tuple[str, ...] = setting((), "Notes that the memory starts with.")
    skills: tuple[str, ...] = setting((), "Skills that the capability map starts with.")

    @property
    def remembers(self) -> bool:
        """Whether the memory or the skills may change."""
        return not {"memory", "capability"} <= set(self.frozen)

    @property
    def learns(self) -> bool:
        rewrites = self.gate == "replay" and self.rewrites > 0 and not {"interface", "router"} <= set(self.frozen)
        return self.remembers or rewrites
