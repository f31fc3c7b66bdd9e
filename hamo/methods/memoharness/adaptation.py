"""Tailors the selected harness to each test case: one question each, with no feedback, and nothing kept."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from hamo.core.keys import derive_seed
from hamo.core.protocols import Agent
from hamo.core.records import environment_of
from hamo.methods.clipping import clip_line
from hamo.methods.memoharness.bank import Bank, Case, Entry
from hamo.methods.memoharness.briefs import TEXT, Evidence, entry_line, pattern_lines, rules_of
from hamo.methods.memoharness.cases import Outfitter
from hamo.methods.memoharness.controller import Duty, Proposal, propose
from hamo.methods.memoharness.harness import Harness, spell
from hamo.steps.steps import Steps

ADAPT = Duty(
    "You tailor the harness to one new task, which is played once. The harness did best on the latest training tasks, "
    "which may be unlike this one. Change a setting only where the evidence on similar tasks supports it, in up to six "
    "changes. Advice that was written for another kind of task should go. If in doubt, make no change. "
    "Square brackets show how an earlier harness differed from the current one.",
    fewest=0,
    most=6,
)
PATTERNS, HARNESSES = 6, 4  # that the controller is shown
SHOWN = 1200  # bytes of the case's goal, and of its first observation


async def adapted_agents(harness: Harness, bank: Bank, domain: str, cases: Sequence[Case], steps: Steps) -> list[Agent]:
    outfitter = Outfitter(steps.settings, domain)
    rules, environment = outfitter.base.rules, environment_of(domain)
    shared = {kind: _on_type(kind, environment, rules, harness, bank) for kind in {case.task.kind for case in cases}}
    proposals = await asyncio.gather(*(_adapt(harness, bank, case, shared[case.task.kind], steps) for case in cases))
    changes = [proposal.harness.changes_from(harness) for proposal in proposals if proposal]
    noted = {
        "cases": len(cases),
        "adapted": sum(map(bool, changes)),
        "unusable": len(cases) - len(changes),
        "changed": dict(Counter(name for each in changes for name in each)),
    }
    # Domains are evaluated side by side, and may finish in any order.
    steps.notes["adaptation"] = dict(sorted({**steps.notes.get("adaptation", {}), domain: noted}.items()))
    return [
        outfitter.agent(proposal.harness if proposal else harness, case, bank, _account(harness, proposal))
        for case, proposal in zip(cases, proposals, strict=True)
    ]


def _on_type(kind: str, environment: str, rules: str, harness: Harness, bank: Bank) -> Evidence:
    """The evidence that all cases of a task type share."""
    local = [entry for entry in bank.entries if entry.case.environment == environment]
    alike = [entry for entry in local if entry.case.task.kind == kind]
    return {
        **rules_of(rules),
        "Patterns": pattern_lines(bank, environment, PATTERNS),
        f"Harnesses tried on tasks of this {'type' if alike else 'environment'}": _record(alike or local, harness),
    }


async def _adapt(harness: Harness, bank: Bank, case: Case, shared: Evidence, steps: Steps) -> Proposal | None:
    settings = steps.settings.memoharness
    near = bank.near(case, settings.similarity == "features")

    def nearest(most: int, success: bool) -> list[str]:
        found = near.first(most, lambda entry: entry.success == success)
        return [entry_line(entry, _difference(entry.harness, harness, TEXT)) for entry in found]

    evidence = {
        **shared,
        "Nearest successes": nearest(settings.successes, success=True),
        "Nearest failures": nearest(settings.failures, success=False),
    }
    request = (
        f"The new task, in {case.environment}: {clip_line(case.goal, SHOWN)}\n{clip_line(case.observation, SHOWN)}"
    )
    return await propose(ADAPT, harness, evidence, request, derive_seed(steps.seed("adapt"), case.task.id), steps)


def _record(entries: Sequence[Entry], current: Harness) -> list[str]:
    """The best harnesses on those entries, and the current one. The very best is whole, so that it can be restored."""
    rewards: dict[Harness, list[float]] = {}
    for entry in entries:
        rewards.setdefault(entry.harness, []).append(entry.reward)
    ranked = sorted(rewards, key=lambda harness: (-fmean(rewards[harness]), harness != current))
    return [
        f"- [{_difference(harness, current, TEXT if place else None)}] "
        f"mean reward {fmean(rewards[harness]):.2f} in {len(rewards[harness])} episodes"
        for place, harness in enumerate(ranked)
        if place < HARNESSES or harness == current
    ]


def _difference(harness: Harness, current: Harness, most: int | None) -> str:
    return "the current harness" if harness == current else spell(harness.changes_from(current), most)


def _account(selected: Harness, proposal: Proposal | None) -> str:
    """For the episode viewer. It is empty where the base agent plays, as it would have without adaptation."""
    if proposal and proposal.harness != selected:
        return f"Adapted to this case: {spell(proposal.harness.changes_from(selected), TEXT)}\n{proposal.analysis}"
    if selected == Harness():
        return ""
    return f"Not adapted. {proposal.analysis if proposal else 'The reply of the controller was unusable.'}"
