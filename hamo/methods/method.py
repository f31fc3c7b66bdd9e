"""A method is ordinary code: it calls steps and knows nothing of Ray."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

from hamo.core.protocols import Agent
from hamo.core.records import Opening, Stage
from hamo.memory.retrieval import Memory
from hamo.steps.forecast import Forecast
from hamo.steps.settings import Settings
from hamo.steps.steps import Steps

Role = Literal["cards", "embedder", "distiller", "optimizer", "judge", "teacher", "controller"]


class Method[State](ABC):
    """States are never changed in place: a stage is still being evaluated while the next one is learned."""

    roles: tuple[Role, ...] = ()  # the models that it needs besides the backbone; `cards` writes strategy cards
    sections: tuple[str, ...] = ()  # those of `hamo.steps.sections` that it reads
    at_once = False  # whether its first stage learns the whole stream, so that nothing is forgotten or transferred

    @abstractmethod
    def initial(self) -> State: ...

    @abstractmethod
    async def learn(self, state: State, stage: Stage, steps: Steps) -> State: ...

    @abstractmethod
    async def agents(self, state: State, domain: str, openings: Sequence[Opening], steps: Steps) -> Sequence[Agent]:
        """An agent for each task, given only what it shows before the first action."""

    def forecast(self, work: Forecast) -> None:
        """What `learn` would compute at this stage, for `hamo plan`."""
        work.unknown()

    def taught(self, settings: Settings) -> tuple[str, ...]:
        """What each stage teaches, as the outputs name it."""
        return tuple("all" if self.at_once else str(stage) for stage in settings.order)

    def trains(self, settings: Settings) -> bool:
        """Whether its stages train an adapter."""
        return True

    def imitates(self, settings: Settings) -> bool:
        """Whether it needs expert trajectories."""
        return True

    def check(self, settings: Settings) -> None:
        """Raise `InputError` if something that it alone needs is missing or bad. Called before any work."""
        return

    def memory(self, state: State) -> Memory | None:
        """Its strategy cards, if it keeps any."""
        return None
