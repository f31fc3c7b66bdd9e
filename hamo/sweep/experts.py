"""Settles where each arm's experts come from, before any work."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from hamo.analysis.results import Arm
from hamo.core.errors import InputError
from hamo.methods import METHODS
from hamo.steps.recorded import Problem, locate, read_entries
from hamo.steps.settings import Settings
from hamo.steps.sizes import size_of

RECORDED = ("scienceworld", "alfworld", "webshop")  # the environments that take trajectory files
_ACTION_ALONE = re.compile(r"reply with exactly one action and nothing else")
_WITH_THOUGHT = 'reply with "Thought:" and a short thought, then on a new line "Action:" and exactly one action'


def with_experts(settings: Settings) -> Settings:
    """The settings with absolute paths to readable files, and with rules that ask for thoughts if they are taught.

    A method that uses no expert keeps those rules, so that it is tested as the others are, but gets no file.
    """
    used = settings.environments()
    if settings.data.thoughts and not any(section.trajectories for section in used.values()):
        advice = next((f"Set {name}.trajectories, or turn" for name in used if name in RECORDED), "Turn")
        raise InputError(f"data.thoughts needs recordings that have thoughts. {advice} it off.")
    imitates, sections = METHODS[settings.method].imitates(settings), dict[str, Any]()
    for name in used:
        section: Any = settings.domain(name)
        if imitates or (settings.eval.loss and settings.plugin(name)):
            section.check_experts()
        if settings.method == "hcl" and settings.hcl.learns and settings.plugin(name) and not section.actions:
            _check_answers(settings, name, section.has_expert)
        if section.trajectories:
            files = tuple(dict.fromkeys(map(locate, section.trajectories))) if imitates else ()
            read_entries(files)
            rules = _thinking(section.rules) if settings.data.thoughts else section.rules
            sections[name] = replace(section, trajectories=files, rules=rules)
    return replace(settings, **sections)


def bad_records(arms: Iterable[Arm]) -> list[Problem]:
    files = (file for arm in arms for section in arm.settings.environments().values() for file in section.trajectories)
    return read_entries(dict.fromkeys(files))[1]


def _check_answers(settings: Settings, name: str, has_expert: bool) -> None:
    if not has_expert or size_of(settings, name, "train").turns > 1:
        raise InputError(
            "HCL takes an environment without `actions` for single questions, and learns from their answers. "
            f"Give {name} its `actions`, or an `expert` with one answer for each task."
        )


def _thinking(rules: str) -> str:
    if "Thought:" in rules:
        return rules
    reworded, count = _ACTION_ALONE.subn(_WITH_THOUGHT, rules)
    return reworded if count else f"{rules}\n\nEach turn, {_WITH_THOUGHT}."
