"""The method: each stage searches on from the last selected harness, and the bank keeps all stages."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hamo.core.errors import InputError
from hamo.core.protocols import Agent
from hamo.core.records import Opening, Stage
from hamo.methods.memoharness.adaptation import adapted_agents
from hamo.methods.memoharness.bank import Bank, Candidate
from hamo.methods.memoharness.briefs import LEAST_ROOM, pattern_text
from hamo.methods.memoharness.cases import Outfitter, cases_of
from hamo.methods.memoharness.harness import DIMENSIONS, Harness
from hamo.methods.memoharness.search import Search, sample_sizes
from hamo.methods.memoharness.selection import affordable, merit, record_fates, select
from hamo.methods.method import Method, Role
from hamo.methods.prompting import chat_agent
from hamo.steps.forecast import Forecast
from hamo.steps.settings import Settings
from hamo.steps.sizes import size_of
from hamo.steps.steps import Steps

# Typical tokens of a question and of its reply, for the forecast.
EDITING, DISTILLING, ADAPTING = (5000, 300), (3500, 250), (3500, 150)


@dataclass(frozen=True)
class MemoState:
    harness: Harness = field(default_factory=Harness)
    bank: Bank = field(default_factory=Bank)


class MemoHarness(Method[MemoState]):
    roles: tuple[Role, ...] = ("controller", "distiller", "embedder")
    sections: tuple[str, ...] = ("memoharness",)

    def trains(self, settings: Settings) -> bool:
        return False

    def imitates(self, settings: Settings) -> bool:
        return False

    def check(self, settings: Settings) -> None:
        own = settings.memoharness
        if set(own.frozen) == set(DIMENSIONS):
            raise InputError("memoharness.frozen leaves nothing to change. Free a dimension, or use method=base.")
        if own.canary > own.cases:
            raise InputError(f"memoharness.canary is above memoharness.cases, which is {own.cases}. Lower it.")
        if settings.context - settings.roles.max_tokens < LEAST_ROOM:
            raise InputError(
                f"context must exceed roles.max_tokens by {LEAST_ROOM} tokens, for MemoHarness's controller to read "
                "its instructions. Raise context, or lower roles.max_tokens."
            )

    def initial(self) -> MemoState:
        return MemoState()

    async def learn(self, state: MemoState, stage: Stage, steps: Steps) -> MemoState:
        search = await Search.of(stage, steps)
        bank = await search.run(state.harness, state.bank)
        # Earlier stages' scores are on other cases, and cannot be compared with these.
        candidates = bank.archive[len(state.bank.archive) :]
        best = select(candidates, steps.settings.memoharness)
        _take_notes(candidates, best, bank, steps)
        return MemoState(best.harness, bank)

    async def agents(self, state: MemoState, domain: str, openings: Sequence[Opening], steps: Steps) -> Sequence[Agent]:
        if state == MemoState():
            return [chat_agent(steps.settings, domain)] * len(openings)
        cases = await cases_of(domain, openings, steps)
        bank = Bank() if steps.settings.eval.cards == "none" else state.bank
        if steps.settings.memoharness.adapt and bank.entries:
            return await adapted_agents(state.harness, bank, domain, cases, steps)
        outfitter = Outfitter(steps.settings, domain)
        return [outfitter.agent(state.harness, case, bank) for case in cases]

    def forecast(self, work: Forecast) -> None:
        """At most: it assumes that every proposal is new, and that some cases keep failing."""
        settings, own = work.settings, work.settings.memoharness
        searching = replace(own, adapt=False, successes=0, failures=0), settings.eval.decoding, settings.retrieval
        work.practise(own.rounds * sum(sample_sizes(round(work.tasks), own)), searching)
        work.consult(own.rounds - 1, *EDITING, role="controller")
        if own.patterns == "distilled":
            work.consult(max(0, own.rounds - own.streak + 1), *DISTILLING, role="distiller")
        if settings.eval.cards == "none":
            work.consult(0, 0, 0, "without the bank", testing=True)
        elif own.adapt:
            domains = settings.tested(settings.order[: work.stage])
            tested = sum(size_of(settings, domain, settings.eval.split).tasks for domain in domains)
            work.consult(tested, *ADAPTING, own, settings.eval.split, role="controller", testing=True)


def _take_notes(candidates: Sequence[Candidate], best: Candidate, bank: Bank, steps: Steps) -> None:
    settings = steps.settings.memoharness
    record_fates(candidates, best, settings, steps.journal)
    patterns = "\n".join(
        f"{p.id}. (stage {p.stage}, rounds {p.rounds[0]} to {p.rounds[1]}, {p.dimension}) {pattern_text(p)}"
        for p in bank.patterns
    )
    steps.journal.holds({**best.harness.parts(), "patterns": patterns})
    steps.notes["search"] = {
        "selected": best.round,
        "rewards": [candidate.reward for candidate in candidates],
        "successes": [candidate.successes for candidate in candidates],
        "tokens": [candidate.tokens for candidate in candidates],
        "entries": len(bank.entries),
        "patterns": len(bank.patterns),
    }
    remarks = {
        "In some stage no harness of MemoHarness scored above zero, so tokens alone selected one.": (
            len(candidates) > 1 and not any(merit(candidate, settings) for candidate in candidates)
        ),
        "In some stage every harness was over memoharness.token_limit, so the cheapest was selected.": (
            not affordable(best, settings)
        ),
        "memoharness.rounds is below memoharness.streak, so no pattern could be found.": (
            settings.patterns != "none" and settings.rounds < settings.streak
        ),
    }
    for remark in filter(remarks.get, remarks):
        steps.journal.remark(remark)
