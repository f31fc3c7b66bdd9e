"""The three variants. Base only grows the bank, SFT also imitates a teacher, and RL goes on to GRPO."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hamo.core.errors import InputError
from hamo.core.keys import generator
from hamo.core.protocols import Agent
from hamo.core.records import Adapter, Opening, Stage
from hamo.methods.evoharness.agent import WorkspaceAgent
from hamo.methods.evoharness.consolidation import LEAST_ROOM, Experience
from hamo.methods.evoharness.experience import Bank
from hamo.methods.evoharness.forecast import forecast_stage
from hamo.methods.evoharness.learner import Learner
from hamo.methods.method import Method, Role
from hamo.methods.reinforcement import check_reinforcement, reinforce
from hamo.steps.forecast import Forecast
from hamo.steps.settings import Settings
from hamo.steps.steps import Steps


@dataclass(frozen=True)
class EvoState:
    experience: Experience = field(default_factory=Experience)
    adapter: Adapter | None = None


class EvoHarness(Method[EvoState]):
    roles: tuple[Role, ...] = ("distiller", "teacher")
    sections: tuple[str, ...] = ("evoharness", "grpo")

    def trains(self, settings: Settings) -> bool:
        return settings.evoharness.variant != "base"

    def imitates(self, settings: Settings) -> bool:
        return self.trains(settings) and settings.roles.teacher is None

    def check(self, settings: Settings) -> None:
        room = settings.context - settings.roles.max_tokens
        if "experience" in settings.evoharness.enabled and room < LEAST_ROOM:
            raise InputError(
                f"EvoHarness's distiller needs {LEAST_ROOM} tokens for a question. "
                "Raise context, or lower roles.max_tokens."
            )
        if settings.evoharness.variant == "rl":
            check_reinforcement(settings)

    def initial(self) -> EvoState:
        return EvoState()

    async def learn(self, state: EvoState, stage: Stage, steps: Steps) -> EvoState:
        own, adapter = steps.settings.evoharness.in_learning(bool(steps.settings.roles.teacher)), state.adapter
        steps = replace(steps, settings=replace(steps.settings, evoharness=own))
        learner = Learner(steps, stage.domain, state.experience)
        tasks = generator(steps.seed("evoharness")).sample(stage.tasks, min(own.tasks, len(stage.tasks)))
        if own.variant == "base":
            await learner.practise(tasks)
        else:
            adapter = await learner.imitate(tasks, adapter)
        if own.variant == "rl":
            adapter = await reinforce(steps, stage, adapter, learner)
        steps.journal.holds(learner.experience.bank.described())
        return EvoState(learner.experience, adapter)

    def forecast(self, work: Forecast) -> None:
        forecast_stage(work)

    async def agents(self, state: EvoState, domain: str, openings: Sequence[Opening], steps: Steps) -> Sequence[Agent]:
        settings, own = steps.settings, steps.settings.evoharness
        blank = WorkspaceAgent.of(settings, domain)
        free = own.allowance(settings.eval.max_turns) if own.meta_actions == "free" else 0
        bank = Bank() if settings.eval.cards == "none" else state.experience.bank
        return [blank.equipped(bank, opening.task, state.adapter, free) for opening in openings]
