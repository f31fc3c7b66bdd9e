"""What the controller and the distiller are shown. Every line and every list is bounded."""

from collections.abc import Mapping, Sequence

from hamo.core.records import Dialogue, Message
from hamo.methods.clipping import clip_line, size
from hamo.methods.memoharness.bank import Bank, Case, Entry, Pattern
from hamo.steps.steps import Steps

FRAME, BREAK = 32, 2  # tokens of chat template around a question, and between its lines
LEAST_ROOM = 2048  # tokens for the instructions and the harness, which are always shown
TEXT = 120  # bytes of a playbook that is only mentioned

Evidence = Mapping[str, Sequence[str]]  # lines by title, the most telling first

SETTING = (
    "A language-model agent plays text tasks. Its model is fixed, but its harness can be changed. The harness has "
    "six dimensions: context, tools, generation, orchestration, memory and output. Rewards run from 0 to 1. "
    "A failure's dimension comes from coarse rules, so check it against what the agent did."
)


def brief(role: str, instructions: str, evidence: Evidence, subject: str, steps: Steps) -> Dialogue:
    """Until all fits the role's context, the longest list of evidence loses its last line."""
    system, room, renderer = f"{SETTING}\n\n{instructions}", steps.room(role) - FRAME, steps.renderer(role)
    lists = {f"{title}:": list(lines) for title, lines in evidence.items()}
    texts = [system, subject, *lists, *(line for lines in lists.values() for line in lines)]
    if sum(size(text) + BREAK for text in texts) > room:  # or else it fits, whatever the tokenizer
        tokens = {text: len(renderer.encode(text)) + BREAK for text in texts}
        excess = sum(tokens[text] for text in texts) - room
        while excess > 0 and any(lists.values()):
            excess -= tokens[max(lists.values(), key=lambda lines: sum(tokens[line] for line in lines)).pop()]
    sections = ["\n".join([title, *lines]) for title, lines in lists.items() if lines]
    return Message("system", system), Message("user", "\n\n".join([*sections, subject]))


def rules_of(rules: str) -> dict[str, list[str]]:
    return {"The agent's rules": [clip_line(line, 1000) for line in rules.splitlines() if line.strip()][:60]}


def outcome_line(entry: Entry) -> str:
    diagnosis = entry.diagnosis
    blamed = f"failed ({', '.join([diagnosis.dimension, *diagnosis.secondary])}): " if diagnosis.dimension else ""
    return f"reward {entry.reward:.2f}, {blamed}{diagnosis.analysis}"


def entry_line(entry: Entry, harness: str) -> str:
    """`harness` says what it was played with."""
    return f'- "{clip_line(entry.case.goal, 240)}" [{harness}] {outcome_line(entry)}. Last turns: {entry.last_turns}'


def standing_line(case: Case, bank: Bank) -> str:
    standing = bank.standing(case)
    failures = ", ".join(f"{count} {dimension}" for dimension, count in standing.failures.most_common())
    return (
        f'"{clip_line(case.goal, 240)}" has failed {standing.streak} times running. Failures: {failures}. '
        f"Recent reward {standing.reward:.2f}, {standing.trend}."
    )


def pattern_text(pattern: Pattern) -> str:
    return f"{pattern.description} Suggested: {pattern.change} Expected: {pattern.effect}"


def pattern_lines(bank: Bank, environment: str, most: int) -> list[str]:
    """That environment's before the others, and the newest first."""
    ranked = sorted(bank.patterns, key=lambda pattern: (pattern.environment != environment, -pattern.id))
    return [f"- In {p.environment}, {p.dimension}, {len(p.cases)} cases: {pattern_text(p)}" for p in ranked[:most]]
