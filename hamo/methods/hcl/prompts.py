"""The four editable prompts. Models write them, so they are never format strings: other braces stay as they are."""

import re
from collections import Counter
from dataclasses import dataclass

from hamo.steps.sections.hcl import Part

LONGEST = 2000  # characters
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class Slot:
    part: Part
    placeholders: tuple[str, ...]
    purpose: str


# In the order in which they are rewritten.
SLOTS = {
    "interface": Slot("interface", ("task", "observation"), "asks a model for a task's goal, evidence and constraints"),
    "workflow": Slot("router", ("task", "analysis", "experience"), "asks a model for the steps of a task"),
    "selection": Slot("router", ("situation", "candidates"), "asks a model which memories and skills will help"),
    "context": Slot(
        "router",
        ("task", "observation", "analysis", "experience", "plan"),
        "is the first message to the model that acts, and follows the environment's own rules",
    ),
}


@dataclass(frozen=True)
class Prompts:
    interface: str
    workflow: str
    selection: str
    context: str


def flaw(name: str, template: str) -> str | None:
    """Why the text cannot be that prompt. With each placeholder once, no part drops out and no prompt balloons."""
    used, needed = Counter(_PLACEHOLDER.findall(template)), SLOTS[name].placeholders
    if len(template) > LONGEST:
        return f"it is longer than {LONGEST:,} characters"
    if unknown := used.keys() - set(needed):
        return f"{{{min(unknown)}}} is not a placeholder"
    return next((f"it must contain {{{each}}} exactly once" for each in needed if used[each] != 1), None)


def placeholders(name: str) -> str:
    return ", ".join(f"{{{each}}}" for each in SLOTS[name].placeholders)


def fill(template: str, **values: str) -> str:
    """An empty value leaves no gap. The others stay as they are, blank lines included."""
    remaining = _PLACEHOLDER.sub(lambda found: found[0] if values[found[1]] else "", template)
    closed = re.sub(r"\n{3,}", "\n\n", remaining).strip()
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), closed)
