"""Strategy cards: one per expert trajectory, with its task, its first observation and an outline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from hamo.core.endpoints import vet_model
from hamo.core.records import Dialogue, Message, Trajectory
from hamo.core.settings import setting

DISTILLER_RULES = "You turn an expert's play of a text game into a short strategy for similar tasks."

DISTILLER_PROMPT = """\
Task: {task}

First observation: {observation}

The expert's actions, each with the game's answer:
{steps}

Outline the expert's strategy in 3 to 8 short numbered steps, in order. Keep the wording of the commands \
that mattered, and name kinds of objects rather than numbered instances. Reply with the steps alone."""

CARD_FIELDS = ("task", "outline", "observation")


@dataclass(frozen=True)
class CardSettings:
    outline: Literal["llm", "actions"] = setting("llm", "Have a model write the outline, or list the raw actions.")
    model: str | None = setting(
        None,
        "Writes outlines. The default is `roles.distiller`, where `backbone` is the reference arm's.",
        vet=vet_model,
    )
    rules: str = setting(DISTILLER_RULES, "That model's system message.")
    prompt: str = setting(
        DISTILLER_PROMPT,
        "Its request. `{actions}` lists the actions without the answers that `{steps}` has.",
        placeholders=("task", "observation", "steps", "actions"),
    )
    answer_chars: int = setting(300, "Characters shown of each answer in `{steps}`.", ge=1)
    max_tokens: int = setting(256, "The longest outline.", ge=1)
    temperature: float = setting(0.0, "The outline's sampling temperature.", ge=0, le=2)
    seed: int = setting(0, "Seeds outlines. All replicates share them; it matters above temperature 0.", ge=0)
    layout: str = setting(
        "Task: {task}\nInitial observation: {observation}\nStrategy:\n{outline}",
        "A card as the agent sees it.",
        placeholders=CARD_FIELDS,
    )


@dataclass(frozen=True)
class Card:
    """`id` is that of its trajectory."""

    id: str
    domain: str
    task: str
    observation: str
    outline: str

    @classmethod
    def of(cls, trajectory: Trajectory, outline: str) -> Card:
        opening = trajectory.opening
        return cls(trajectory.id, trajectory.domain, opening.goal, opening.observation, outline)

    def text(self, template: str) -> str:
        return template.format(task=self.task, outline=self.outline, observation=self.observation)


def list_actions(trajectory: Trajectory) -> str:
    return _numbered([exchange.action for exchange in trajectory.exchanges])


def outline_request(trajectory: Trajectory, settings: CardSettings) -> Dialogue:
    steps = [
        f"{exchange.action} -> {' '.join(exchange.outcome.observation.split())[: settings.answer_chars]}"
        for exchange in trajectory.exchanges
    ]
    request = settings.prompt.format(
        task=trajectory.opening.goal,
        observation=trajectory.opening.observation,
        steps=_numbered(steps),
        actions=list_actions(trajectory),
    )
    return Message("system", settings.rules), Message("user", request)


def _numbered(lines: Sequence[str]) -> str:
    return "\n".join(f"{number}. {line}" for number, line in enumerate(lines, 1))
