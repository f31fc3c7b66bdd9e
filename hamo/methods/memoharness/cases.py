"""From openings to cases, and from a harness and a case to the agent that plays it."""

from collections.abc import Sequence
from dataclasses import replace

from hamo.core.protocols import Agent
from hamo.core.records import Opening, environment_of
from hamo.methods.clipping import clip_line
from hamo.methods.memoharness.agent import HarnessAgent
from hamo.methods.memoharness.bank import Bank, Case, Entry
from hamo.methods.memoharness.harness import Harness
from hamo.methods.prompting import chat_agent
from hamo.steps.settings import Settings
from hamo.steps.steps import Steps

GOAL = 400  # bytes of a recalled goal, and of its first observation


async def cases_of(domain: str, openings: Sequence[Opening], steps: Steps) -> list[Case]:
    environment, query = environment_of(domain), steps.settings.retrieval.query
    vectors = await steps.embed([query.format(task=each.goal, observation=each.observation) for each in openings])
    return [Case(o.task, environment, o.goal, o.observation, v) for o, v in zip(openings, vectors, strict=True)]


class Outfitter:
    """Makes the agents of one domain."""

    def __init__(self, settings: Settings, domain: str) -> None:
        self._settings = settings
        self._actions = settings.domain(domain).briefing()[1]
        self.base = chat_agent(settings, domain)

    def agent(self, harness: Harness, case: Case, bank: Bank, account: str = "") -> Agent:
        """With nothing to do or tell it is the base agent itself, whose stored episodes other methods share."""
        if harness == Harness() and not account:
            return self.base
        solved, attempts = self._recall(harness, case, bank)
        shown = [
            f"Task: {clip_line(e.case.goal, GOAL)}\n{clip_line(e.case.observation, GOAL)}\n{e.solution}" for e in solved
        ]
        experience = self._settings.prompts.experience.format(cards="\n\n".join(shown)) if shown else ""
        if attempts:
            experience = f"How attempts at similar tasks ended:\n{''.join(map(_report, attempts))}\n{experience}"
        rules = self.base.rules
        if harness.action_list == "never" and self._actions:
            rules = rules.replace("\n".join(self._actions), "(not listed)")
        cards = tuple(dict.fromkeys(entry.case.task.id for entry in (*solved, *attempts)))
        chat = replace(self.base, rules=rules, experience=experience, cards=cards)
        forms = tuple(action.partition(":")[0].strip() for action in self._actions)
        return HarnessAgent(chat, harness, forms, self._settings.eval.decoding, account)

    def _recall(self, harness: Harness, case: Case, bank: Bank) -> tuple[list[Entry], list[Entry]]:
        """Demonstrations and attempts. Another environment's would show actions that this one lacks."""
        if not harness.demonstrations and not harness.retrieved:
            return [], []
        near = bank.near(case, self._settings.memoharness.similarity == "features")
        return (
            near.first(harness.demonstrations, lambda e: e.success and e.case.environment == case.environment),
            near.first(harness.retrieved, lambda e: e.case.environment == case.environment),
        )


def _report(entry: Entry) -> str:
    verdict = entry.diagnosis.analysis if entry.success else f"failed: {entry.diagnosis.analysis}"
    return f'- "{clip_line(entry.case.goal, GOAL)}" {verdict}. Last turns: {entry.last_turns}\n'
