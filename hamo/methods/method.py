"""A method is ordinary code: it calls steps and knows nothing of Ray."""

from collections.abc import Sequence
from typing import Literal, Protocol

from hamo.core.protocols import Agent
from hamo.core.records import Opening, Stage
from hamo.steps.forecast import Forecast
from hamo.steps.settings import Settings
from hamo.steps.steps import Steps

Role = Literal["cards", "embedder", "distiller", "optimizer", "judge", "teacher", "controller"]


class Method[State](Protocol):
    """States are never changed in place: a stage is still being evaluated while the next one is learned."""

    @property
    def roles(self) -> tuple[Role, ...]:
        """The models that it needs besides the backbone. `cards` is the distiller of strategy cards."""

    @property
    def sections(self) -> tuple[str, ...]:
        """Those of `hamo.steps.sections` that it reads."""

    def trains(self, settings: Settings) -> bool:
        """Whether its stages train an adapter."""

    def imitates(self, settings: Settings) -> bool:
        """Whether it needs expert trajectories."""

    @property
    def at_once(self) -> bool:
        """Whether its first stage learns the whole stream, so that nothing is forgotten or transferred."""

    def check(self, settings: Settings) -> None:
        """Raise `InputError` if something that it alone needs is missing or bad. Called before any work."""

    def initial(self) -> State: ...

    async def learn(self, state: State, stage: Stage, steps: Steps) -> State: ...

    def forecast(self, work: Forecast) -> None:
        """What `learn` would compute at this stage, for `hamo plan`."""

    async def agents(self, state: State, domain: str, openings: Sequence[Opening], steps: Steps) -> Sequence[Agent]:
        """An agent for each task, given only what it shows before the first action."""
