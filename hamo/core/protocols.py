"""The small interfaces between layers. Descriptions are frozen dataclasses; live objects are built from them."""

from collections.abc import Sequence
from typing import Protocol

from hamo.core.records import (
    Adapter,
    Completion,
    Decoding,
    Match,
    Message,
    Move,
    Opening,
    Outcome,
    Recording,
    Reply,
    Request,
    Segment,
    Split,
    Task,
)


class Simulator(Protocol):
    """A live environment that holds one episode at a time. The same actions always give the same outcomes.

    Its methods block. They raise `SimulatorCrash` if the simulator itself fails, and `InfrastructureError`
    if its process does; after either, the simulator is closed and never used again.
    """

    def tasks(self, kind: str, split: Split) -> list[Task]: ...

    def reset(self, task: Task) -> Opening: ...

    def step(self, action: str) -> Outcome: ...

    def expert(self, task: Task) -> list[str]:
        """Actions that should win the task. The caller replays them to find out."""

    def identify(self, recording: Recording) -> Match:
        """Raises `UnknownTask` with the reason. It never guesses between tasks, and may end the current episode."""

    def translate(self, action: str, answer: str | None = None) -> str:
        """A recorded action in the grammar of the current episode. One whose `answer` rejected it stays as it is."""

    def agrees(self, recorded: str, replayed: str) -> bool:
        """Whether two observations are the same, apart from how recordings are known to be written."""

    def close(self) -> None: ...


class Environment(Protocol):
    """Describes a simulator: its fields are everything that changes what the simulator says."""

    @property
    def name(self) -> str: ...

    def start(self) -> Simulator: ...


class EnvironmentSettings(Protocol):
    """An environment's section of the sweep file."""

    @property
    def trajectories(self) -> tuple[str, ...]:
        """Files whose recordings are the experts. Without any, the simulator's own expert plays."""

    @property
    def splits(self) -> str:
        """`disjoint`, or the name of published lists. Those limit which recorded tasks are trained on."""

    def check_experts(self) -> None:
        """Raise `InputError` if it has no source of experts. Asked only for methods that use them."""

    def check(self) -> None:
        """Raise `InputError` if a value is wrong, or if this machine lacks something that it needs."""

    def check_split(self, split: Split) -> None:
        """Raise `InputError` if it is known to have nothing to evaluate on."""

    def environment(self) -> Environment: ...

    def remarks(self) -> list[str]:
        """Sentences for under the results table, such as the overlaps removed from a published training list."""

    def kinds(self) -> tuple[str, ...]:
        """The task types to use."""

    def only(self, kinds: tuple[str, ...]) -> EnvironmentSettings:
        """The same environment, with these task types in place of its own."""

    def briefing(self) -> tuple[str, tuple[str, ...]]:
        """The system message, with an `{actions}` placeholder, and the action list.

        The list is empty where a whole reply is the answer to a single question.
        """


class Engine(Protocol):
    """One backbone that serves any number of adapters to concurrent callers."""

    @property
    def cache_tokens(self) -> int:
        """How many tokens its KV cache holds."""

    async def generate(self, request: Request) -> Completion: ...

    async def score(self, segment: Segment, adapter: Adapter | None) -> list[float]:
        """The log-probability of each masked token. The first token is never one."""

    def close(self) -> None: ...


class Model(Protocol):
    """An agent's access to the model during one episode."""

    async def reply(self, messages: Sequence[Message], decoding: Decoding | None = None) -> Reply:
        """Raises `PromptTooLong`. Messages that continue the last call and its reply reuse its tokens."""


class Player(Protocol):
    """An agent's state during one episode."""

    async def turn(self, model: Model, outcome: Outcome | None) -> Move:
        """`outcome` answers the last action; it is None at first and after a turn without one."""


class Agent(Protocol):
    """Describes how to play one task: its fields are everything that changes the play."""

    @property
    def adapter(self) -> Adapter | None: ...

    @property
    def cards(self) -> tuple[str, ...]:
        """The ids of the memories that it was given, for the record."""

    @property
    def experience(self) -> str:
        """Those memories as it is shown them."""

    def start(self, opening: Opening) -> Player: ...
