"""Plain GRPO: the chat agent learns from the outcomes of its own episodes, and sees no expert."""

from collections.abc import Sequence
from dataclasses import dataclass

from hamo.core.protocols import Agent
from hamo.core.records import Adapter, Ending, Episode, Opening, Stage
from hamo.methods.baselines import ModelOnly
from hamo.methods.prompting import chat_agent
from hamo.methods.reinforcement import check_reinforcement, forecast_reinforcement, reinforce
from hamo.steps.forecast import Forecast
from hamo.steps.settings import Settings
from hamo.steps.steps import Steps


class Grpo(ModelOnly):
    """One adapter, reinforced on each stage in turn."""

    sections = ("grpo",)

    def imitates(self, settings: Settings) -> bool:
        return False

    def check(self, settings: Settings) -> None:
        check_reinforcement(settings)

    async def learn(self, state: Adapter | None, stage: Stage, steps: Steps) -> Adapter | None:
        return await reinforce(steps, stage, state, OutcomeCoach(steps.settings, stage.domain))

    def forecast(self, work: Forecast) -> None:
        forecast_reinforcement(work)


@dataclass(frozen=True)
class OutcomeCoach:
    """Pays from 0 to 1."""

    settings: Settings
    domain: str

    @property
    def max_turns(self) -> int:
        return self.settings.eval.max_turns

    def agent(self, opening: Opening, adapter: Adapter | None) -> Agent:
        return chat_agent(self.settings, self.domain, adapter)

    def reward(self, episode: Episode, update: int, updates: int) -> float:
        won = episode.ending is Ending.SUCCESS
        return float(won) if self.settings.grpo.reward == "won" else episode.scores.best / 100

    async def review(self, openings: Sequence[Opening], episodes: Sequence[Episode], update: int) -> None:
        pass
