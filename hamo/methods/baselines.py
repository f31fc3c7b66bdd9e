"""HaMo's parts on their own: neither, the memory alone, and the adapter alone."""

from collections.abc import Sequence

from hamo.core.protocols import Agent
from hamo.core.records import Adapter, Opening, Stage
from hamo.memory.retrieval import Memory
from hamo.methods.method import Role
from hamo.methods.prompting import chat_agent, demonstrations, informed_agents
from hamo.steps.forecast import Forecast
from hamo.steps.settings import Settings
from hamo.steps.steps import Steps


class Base:
    """The backbone, with no training and no memory."""

    roles: tuple[Role, ...] = ()
    sections: tuple[str, ...] = ()
    at_once = False

    def trains(self, settings: Settings) -> bool:
        return False

    def imitates(self, settings: Settings) -> bool:
        return False

    def check(self, settings: Settings) -> None:
        pass

    def initial(self) -> None:
        return None

    async def learn(self, state: None, stage: Stage, steps: Steps) -> None:
        return None

    def forecast(self, work: Forecast) -> None:
        pass

    async def agents(self, state: None, domain: str, openings: Sequence[Opening], steps: Steps) -> Sequence[Agent]:
        return [chat_agent(steps.settings, domain)] * len(openings)


class HarnessOnly:
    """The frozen backbone with HaMo's memory."""

    roles: tuple[Role, ...] = ("cards", "embedder")
    sections: tuple[str, ...] = ()
    at_once = False

    def trains(self, settings: Settings) -> bool:
        return False

    def imitates(self, settings: Settings) -> bool:
        return True

    def check(self, settings: Settings) -> None:
        pass

    def initial(self) -> Memory:
        return Memory()

    async def learn(self, state: Memory, stage: Stage, steps: Steps) -> Memory:
        memory = state + await steps.cards(await steps.experts(stage.domain, stage.tasks))
        steps.note_memory(memory)
        return memory

    def forecast(self, work: Forecast) -> None:
        work.cards()

    async def agents(self, state: Memory, domain: str, openings: Sequence[Opening], steps: Steps) -> Sequence[Agent]:
        return await informed_agents(None, state, domain, openings, steps)


class ModelOnly:
    """One adapter, trained on all of each stage in turn, with no cards and no replay."""

    roles: tuple[Role, ...] = ()
    sections: tuple[str, ...] = ()
    at_once = False

    def trains(self, settings: Settings) -> bool:
        return True

    def imitates(self, settings: Settings) -> bool:
        return True

    def check(self, settings: Settings) -> None:
        pass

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
