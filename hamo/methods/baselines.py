"""HaMo's parts on their own: neither, the memory alone, and the adapter alone."""

from collections.abc import Sequence

from hamo.core.protocols import Agent
from hamo.core.records import Adapter, Opening, Stage
from hamo.memory.retrieval import Memory
from hamo.methods.method import Method, Role
from hamo.methods.prompting import chat_agent, demonstrations, informed_agents
from hamo.steps.forecast import Forecast
from hamo.steps.settings import Settings
from hamo.steps.steps import Steps


class Base(Method[None]):
    """The backbone, with no training and no memory."""

    def trains(self, settings: Settings) -> bool:
        return False

    def imitates(self, settings: Settings) -> bool:
        return False

    def initial(self) -> None:
        return None

    async def learn(self, state: None, stage: Stage, steps: Steps) -> None:
        return None

    def forecast(self, work: Forecast) -> None:
        pass

    async def agents(self, state: None, domain: str, openings: Sequence[Opening], steps: Steps) -> Sequence[Agent]:
        return [chat_agent(steps.settings, domain)] * len(openings)


class HarnessOnly(Method[Memory]):
    """The frozen backbone with HaMo's memory."""

    roles: tuple[Role, ...] = ("cards", "embedder")

    def trains(self, settings: Settings) -> bool:
        return False

    def initial(self) -> Memory:
        return Memory()

    async def learn(self, state: Memory, stage: Stage, steps: Steps) -> Memory:
        return steps.keep(state + await steps.cards(await steps.experts(stage.domain, stage.tasks)))

    def memory(self, state: Memory) -> Memory:
        return state

    def forecast(self, work: Forecast) -> None:
        work.cards()
        work.keep()

    async def agents(self, state: Memory, domain: str, openings: Sequence[Opening], steps: Steps) -> Sequence[Agent]:
        return await informed_agents(None, state, domain, openings, steps)


class ModelOnly(Method[Adapter | None]):
    """One adapter, trained on all of each stage in turn, with no cards and no replay."""

    def initial(self) -> Adapter | None:
        return None

    async def learn(self, state: Adapter | None, stage: Stage, steps: Steps) -> Adapter | None:
        trajectories = await steps.experts(stage.domain, stage.tasks)
        return await steps.train(state, demonstrations(trajectories, steps.settings))

    def forecast(self, work: Forecast) -> None:
        work.train({work.domain: work.tasks}, work.experts)

    async def agents(
        self, state: Adapter | None, domain: str, openings: Sequence[Opening], steps: Steps
    ) -> Sequence[Agent]:
        return [chat_agent(steps.settings, domain, state)] * len(openings)
