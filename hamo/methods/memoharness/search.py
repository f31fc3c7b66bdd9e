"""One stage's search: play the harness, bank and distil what happened, and let the controller edit it."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from statistics import fmean

from hamo.core.keys import derive_seed, generator
from hamo.core.records import Episode, Stage
from hamo.methods.memoharness.bank import Bank, Candidate, Case, Entry
from hamo.methods.memoharness.briefs import TEXT, Evidence, entry_line, pattern_lines, rules_of, standing_line
from hamo.methods.memoharness.cases import Outfitter, cases_of
from hamo.methods.memoharness.controller import Duty, propose
from hamo.methods.memoharness.harness import Harness, spell
from hamo.methods.memoharness.patterns import distil
from hamo.methods.memoharness.selection import fails_canary, record
from hamo.steps.sections.memoharness import MemoHarnessSettings
from hamo.steps.steps import Steps

EDIT = Duty(
    "You improve the harness, one round at a time. Find the commonest cause of failure and make one to three changes "
    "aimed at it. Keep what works, undo what lowered the reward, and do not try again what has not helped. The best "
    "round's harness will play unseen tasks, so a playbook should give procedures and pitfalls, not the answers to "
    "these cases. Reward comes first; tokens only break ties.",
    fewest=1,
    most=3,
)
ROUNDS, PATTERNS, PERSISTENT = 8, 3, 4  # that the controller is shown


def sample_sizes(tasks: int, settings: MemoHarnessSettings) -> tuple[int, int]:
    """How many of a stage's tasks are searched on, and how many are held out for selection."""
    held_out = min(settings.validation, tasks // 2)
    return min(settings.cases, tasks - held_out), held_out


@dataclass(frozen=True)
class Search:
    """A case has the same seed in every round, so rounds differ by their harness, and an unchanged one is not rerun."""

    domain: str
    cases: Sequence[Case]
    held_out: Sequence[Case]
    outfitter: Outfitter
    steps: Steps
    rejected: list[str] = field(default_factory=list)  # by the canary, the latest first

    @classmethod
    async def of(cls, stage: Stage, steps: Steps) -> Search:
        searched, held_out = sample_sizes(len(stage.tasks), steps.settings.memoharness)
        deck = generator(steps.seed("cases")).sample(stage.tasks, len(stage.tasks))
        openings = await steps.openings(stage.domain, deck[:searched] + deck[len(deck) - held_out :])
        cases = await cases_of(stage.domain, openings, steps)
        return cls(stage.domain, cases[:searched], cases[searched:], Outfitter(steps.settings, stage.domain), steps)

    @property
    def _settings(self) -> MemoHarnessSettings:
        return self.steps.settings.memoharness

    async def run(self, harness: Harness, bank: Bank) -> Bank:
        """The bank with every round's entries, patterns and candidate. Each round edits the last, better or not."""
        for number in range(1, self._settings.rounds + 1):
            episodes, validated = await asyncio.gather(
                self._play(harness, self.cases, bank), self._play(harness, self.held_out, bank)
            )
            candidate = self._candidate(number, harness, validated or episodes)
            entries = self._entries(candidate, episodes, bank)
            bank = await distil(bank.with_round(entries, candidate), [entry.case for entry in entries], self.steps)
            if number < self._settings.rounds:  # a later proposal would never be scored
                harness = await self._edit(candidate, episodes, bank)
        return bank

    async def _play(self, harness: Harness, cases: Sequence[Case], bank: Bank) -> list[Episode]:
        seed = self.steps.seed("search")
        plays = [(c.task, self.outfitter.agent(harness, c, bank), derive_seed(seed, c.task.id)) for c in cases]
        return await self.steps.practise(self.domain, plays, self.steps.settings.eval.decoding)

    def _candidate(self, number: int, harness: Harness, episodes: Sequence[Episode]) -> Candidate:
        return Candidate.of(self.steps.stage, number, harness, episodes, self._settings.score)

    def _entries(self, played: Candidate, episodes: Sequence[Episode], bank: Bank) -> list[Entry]:
        """Shuffled, so that the roles, who read only some, see other cases in each round."""
        entries = [
            bank.entry(case, played, episode, self._settings.score, self.outfitter.base.verbs)
            for case, episode in zip(self.cases, episodes, strict=True)
        ]
        return generator(self.steps.seed("entries"), played.round).sample(entries, len(entries))

    async def _edit(self, current: Candidate, episodes: Sequence[Episode], bank: Bank) -> Harness:
        harness, journal, canary = current.harness, self.steps.journal, self._settings.canary
        seed, request = derive_seed(self.steps.seed("edit"), current.round), f"Edit it for round {current.round + 1}."
        if (proposal := await propose(EDIT, harness, self._evidence(bank), request, seed, self.steps)) is None:
            return harness
        if proposal.harness == harness:
            journal.decided("harness", proposal.analysis, False, "changes nothing")
        elif canary:
            tried = await self._play(proposal.harness, self.cases[:canary], bank)
            before, after = (self._candidate(current.round, harness, each) for each in (episodes[:canary], tried))
            if fails_canary(before, after, self._settings.canary_tolerance):
                reason = f"failed the canary: its reward went from {before.reward:.2f} to {after.reward:.2f}"
                record(changes := proposal.harness.changes_from(harness), False, reason, journal)
                self.rejected.insert(0, f"- [{spell(changes, TEXT)}] {reason}")
                return harness
        return proposal.harness

    def _evidence(self, bank: Bank) -> Evidence:
        stage, name = self.steps.stage, self.cases[0].environment

        def latest(success: bool) -> list[str]:
            found = bank.latest(self._settings.evidence, lambda e: e.success == success and e.case.environment == name)
            return [entry_line(e, f"round {e.round}" if e.stage == stage else "an earlier stage") for e in found]

        # Results on the search cases alone, so that held-out ones steer nothing.
        own = [entry for entry in bank.entries if entry.stage == stage]
        rounds = [list(entries) for _, entries in groupby(own, lambda entry: entry.round)]
        best = max(reversed(rounds), key=lambda entries: fmean(entry.reward for entry in entries))[0]
        back = best.harness.changes_from(own[-1].harness)
        failing = bank.persistent(self.cases, self._settings.streak)[:PERSISTENT]
        return {
            **rules_of(self.outfitter.base.rules),
            "Rounds, the latest first": [_round_line(entries) for entries in rounds[::-1][:ROUNDS]],
            f"The changes that would restore round {best.round}, the best so far": [spell(back)] if back else [],
            "Proposals that got no round": self.rejected[:ROUNDS],
            "Patterns": pattern_lines(bank, name, PATTERNS),
            "Cases that keep failing": [f"- {standing_line(case, bank)}" for case in failing],
            "Latest failures": latest(success=False),
            "Latest successes": latest(success=True),
        }


def _round_line(entries: Sequence[Entry]) -> str:
    blamed = Counter(entry.diagnosis.dimension or "solved" for entry in entries)
    number, changes = entries[0].round, entries[0].changes
    changed = f"changed: {spell(changes, 2 * TEXT)}" if number > 1 else "the starting harness"
    return (
        f"- Round {number} [{changed}] reward {fmean(entry.reward for entry in entries):.2f}, "
        f"{fmean(entry.tokens for entry in entries):.0f} tokens per episode. "
        f"Of {len(entries)} cases: {', '.join(f'{count} {name}' for name, count in blamed.most_common())}."
    )
