"""A step is a frozen description of some work. Its key hashes its kind, its version and all its fields."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Any, ClassVar, Protocol

from pydantic import TypeAdapter

from hamo.core.endpoints import Endpoint
from hamo.core.keys import PLUGIN, fingerprint
from hamo.core.plugins.faults import misreturned
from hamo.core.protocols import Environment
from hamo.core.records import (
    Adapter,
    Checkpoint,
    Completion,
    Episode,
    Match,
    Opening,
    Recording,
    Reply,
    Request,
    Segment,
    Served,
    Split,
    Task,
    Trajectory,
    Usage,
)
from hamo.rollout.endpoints.conversation import Question
from hamo.rollout.episode import Rollout
from hamo.rollout.reenactment import Reenactment
from hamo.store.store import Store
from hamo.training.settings import TrainJob, TrainLog


class Compute(Protocol):
    """Where steps get their work done. A call returns a true result or raises; it never makes one up."""

    async def tasks(self, environment: Environment, kind: str, split: Split) -> list[Task]: ...

    async def opening(self, environment: Environment, task: Task) -> Opening: ...

    async def expert(self, environment: Environment, task: Task) -> Trajectory: ...

    async def identify(self, environment: Environment, recording: Recording) -> Match | str: ...

    async def reenact(self, environment: Environment, task: Task, recording: Recording) -> Reenactment: ...

    async def generate(self, served: Served, request: Request) -> Completion: ...

    async def score(self, served: Served, segment: Segment, adapter: Adapter | None) -> list[float]:
        """The log-probability of each masked token."""

    async def chat(self, endpoint: Endpoint, question: Question) -> tuple[Reply, Usage]:
        """Raises `PromptTooLong`."""

    async def embed(self, embedder: Checkpoint, text: str) -> bytes:
        """A unit vector of little-endian float32."""

    async def train(self, job: TrainJob, store: Store) -> tuple[str, TrainLog]:
        """The digest under which the adapter is in the store, and the training's log."""

    async def play(self, rollout: Rollout, urgent: bool = False) -> Episode:
        """An episode is `urgent` if learning waits for it."""


class Step[T](ABC):
    """Raise `version` whenever the same fields could give another output."""

    kind: ClassVar[str]
    version: ClassVar[int]
    output: ClassVar[Any]
    bulky: ClassVar[bool] = False  # its outputs would fill the memory if all trials' were kept
    transient: ClassVar[bool] = False  # even one trial's would

    @abstractmethod
    async def compute(self, compute: Compute, store: Store) -> T: ...

    def cost(self, output: T) -> Mapping[str, int]:
        """What the output took, in counts that hold on any hardware."""
        return {}

    @cached_property
    def key(self) -> str:
        return fingerprint(self.kind, self.version, self)

    def encode(self, output: T) -> bytes:
        if not type(self).__module__.startswith(PLUGIN):
            return codec(self.output).dump_json(output)
        try:
            self.decode(content := codec(self.output).dump_json(output, warnings="error"))
        except ValueError:
            raise misreturned(type(self), "compute", output, f"its `output`, which is {self.output}") from None
        return content

    def decode(self, content: bytes) -> T:
        output: T = codec(self.output).validate_json(content)
        return output


codec: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
