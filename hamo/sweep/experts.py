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

_ACTION_ALONE = re.compile(r"reply with exactly one action and nothing else")
_WITH_THOUGHT = 'reply with "Thought:" and a short thought, then on a new line "Action:" and exactly one action'


def with_experts(settings: Settings) -> Settings:
    """The settings with absolute paths to readable files, and with rules that ask for thoughts if they are taught.

    A method that uses no expert keeps those rules, so that it is tested as the others are, but gets no file.
    """
    recorded = [domain for domain in settings.stream if settings.domain(domain).trajectories]
    if settings.data.thoughts and not recorded:
        raise InputError(
            f"data.thoughts needs recordings that have thoughts. Set {settings.stream[0]}.trajectories, or turn it off."
        )
    sections: dict[str, Any] = {}
    for domain in settings.stream:
        section: Any = settings.domain(domain)
        files: tuple[str, ...] = ()
        if METHODS[settings.method].imitates(settings):
            section.check_experts()
            files = tuple(dict.fromkeys(map(locate, section.trajectories)))
            read_entries(files)
        rules = _thinking(section.rules) if settings.data.thoughts and domain in recorded else section.rules
        sections[domain] = replace(section, trajectories=files, rules=rules)
    return replace(settings, **sections)


def bad_records(arms: Iterable[Arm]) -> list[Problem]:
    files = (
        file for arm in arms for domain in arm.settings.stream for file in arm.settings.domain(domain).trajectories
    )
    return read_entries(dict.fromkeys(files))[1]


def _thinking(rules: str) -> str:
    if "Thought:" in rules:
        return rules
    reworded, count = _ACTION_ALONE.subn(_WITH_THOUGHT, rules)
    return reworded if count else f"{rules}\n\nEach turn, {_WITH_THOUGHT}."
