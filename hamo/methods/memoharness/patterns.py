"""The bank's second layer: what the cases that keep failing have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from hamo.core.keys import derive_seed
from hamo.methods.clipping import clip_line
from hamo.methods.memoharness.bank import Bank, Case, Pattern
from hamo.methods.memoharness.briefs import TEXT, brief, outcome_line, pattern_lines, pattern_text, standing_line
from hamo.methods.memoharness.harness import DIMENSIONS, menu, spell
from hamo.steps.sections.memoharness import Dimension
from hamo.steps.steps import Steps

CASES, ENTRIES, KNOWN = 10, 3, 6  # a distillation reads so many cases, entries of each, and patterns
PATTERNS, SUPPORT = 3, 2  # the most that it adds, and the fewest cases behind one

INSTRUCTIONS = (
    f"You are shown numbered cases that keep failing. Find up to {PATTERNS} patterns that are not known yet. A pattern "
    f"is one cause shared by at least {SUPPORT} cases. Describe it so that it helps on other tasks, name the one "
    "dimension at fault, and suggest a change. If there is no new pattern, give none.\n\n"
    'Reply with one JSON object and nothing else: {"patterns": [{"description": "...", "cases": [1, 2], '
    '"dimension": "...", "change": "...", "effect": "..."}]}. A description and a change have at most 300 characters, '
    "and the expected effect at most 150. These settings can be changed:"
)
RULES: dict[Dimension, tuple[str, str]] = {
    "context": ("end on a wrong choice", "Say in the playbook how to choose, or add demonstrations."),
    "tools": ("have many actions rejected", "Show the action list always, or retrieve earlier attempts."),
    "generation": ("have their replies cut off", "Raise reply_tokens."),
    "orchestration": ("run out of turns", "Reason or plan before acting."),
    "memory": ("go round in loops", "Shorten or summarise the history."),
    "output": ("get replies without an action", "Snap, retry or fall back."),
}


@dataclass(frozen=True)
class Finding:
    description: Annotated[str, Field(min_length=1, max_length=300)]
    cases: Annotated[tuple[Annotated[int, Field(ge=1, le=CASES)], ...], Field(min_length=1, max_length=CASES)]
    dimension: Dimension
    change: Annotated[str, Field(max_length=300)]
    effect: Annotated[str, Field(max_length=150)]


@dataclass(frozen=True)
class Findings:
    patterns: Annotated[tuple[Finding, ...], Field(max_length=PATTERNS)]


async def distil(bank: Bank, cases: Sequence[Case], steps: Steps) -> Bank:
    """After a round, on the stage's cases. Earlier stages' are not played again, so their streaks are stale."""
    settings = steps.settings.memoharness
    failing = bank.persistent(cases, settings.streak)
    due = bank.fresh >= settings.distil_every or any(bank.standing(c).streak == settings.streak for c in failing)
    if settings.patterns == "none" or not due:
        return bank
    bank, failing = replace(bank, fresh=0), failing[:CASES]
    if len(failing) < SUPPORT:
        return bank
    for finding in _by_rule(bank, failing) if settings.patterns == "rules" else await _by_model(bank, failing, steps):
        pattern = _pattern(finding, [failing[number - 1] for number in sorted(set(finding.cases))], bank, steps.stage)
        known = {(each.environment, each.description.casefold()) for each in bank.patterns}
        if len(pattern.cases) < SUPPORT:
            kept, reason = False, "covers only one case"
        elif (pattern.environment, pattern.description.casefold()) in known:
            kept, reason = False, "known already"
        else:
            kept, reason = True, f"covers several failing cases: {', '.join(pattern.cases)}"
            bank = replace(bank, patterns=(*bank.patterns, pattern))
        steps.journal.decided("patterns", f"({pattern.dimension}) {pattern_text(pattern)}", kept, reason)
    return bank


async def _by_model(bank: Bank, failing: Sequence[Case], steps: Steps) -> Sequence[Finding]:
    stories = [f"Case {number}: {_story(case, bank)}" for number, case in enumerate(failing, 1)]
    evidence = {"Known patterns": pattern_lines(bank, failing[0].environment, KNOWN), "Cases": stories}
    instructions = f"{INSTRUCTIONS}\n{menu(steps.settings.memoharness.frozen)}"
    question = brief("distiller", instructions, evidence, "Which new patterns do these cases show?", steps)
    shown = sum(story in question[-1].content for story in stories)
    findings = await steps.consult(
        "distiller",
        question,
        Findings,
        derive_seed(steps.seed("distil"), bank.entries[-1].round),
        sound=lambda found: all(max(finding.cases) <= shown for finding in found.patterns),
    )
    return findings.patterns if findings else ()


def _story(case: Case, bank: Bank) -> str:
    entries = bank.rounds(case)[-ENTRIES:]
    rounds = (f"  Round {e.round} [changed: {spell(e.changes, TEXT)}] {outcome_line(e)}" for e in entries)
    return "\n".join([standing_line(case, bank), *rounds, f"  Its last turns: {entries[-1].last_turns}"])


def _by_rule(bank: Bank, failing: Sequence[Case]) -> list[Finding]:
    """The largest groups of cases that fail most in the same dimension."""
    blamed = [bank.standing(case).failures.most_common(1)[0][0] for case in failing]
    findings = []
    for dimension in DIMENSIONS:
        numbers = tuple(number for number, own in enumerate(blamed, 1) if own == dimension)
        kinds = clip_line(", ".join(sorted({failing[number - 1].task.kind for number in numbers})), 200)
        symptom, change = RULES[dimension]
        findings.append(Finding(f"Tasks ({kinds}) {symptom}.", numbers, dimension, change, "Fewer such failures."))
    return sorted((each for each in findings if len(each.cases) >= SUPPORT), key=lambda f: -len(f.cases))[:PATTERNS]


def _pattern(finding: Finding, cases: Sequence[Case], bank: Bank, stage: int) -> Pattern:
    last = bank.entries[-1].round
    return Pattern(
        id=len(bank.patterns) + 1,
        environment=cases[0].environment,
        stage=stage,
        rounds=(max(1, last - ENTRIES + 1), last),
        dimension=finding.dimension,
        description=" ".join(finding.description.split()),
        cases=tuple(case.task.id for case in cases),
        change=finding.change,
        effect=finding.effect,
    )
