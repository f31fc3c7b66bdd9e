"""The shared nouns. All are frozen, so they can be keyed, stored and sent between processes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from hamo.core.keys import OPTIONAL, UNKEYED

Split = Literal["train", "dev", "test"]
ScoringRule = Literal["best", "final", "last_nonnegative"]
Precision = Literal["float32", "bfloat16"]
EngineKind = Literal["transformers", "vllm"]


class Ending(StrEnum):
    """Why an episode stopped."""

    SUCCESS = "success"
    FAILURE = "failure"  # the environment ended it short of a full score
    TURN_LIMIT = "turn_limit"
    CONTEXT_LIMIT = "context_limit"
    SIMULATOR_CRASH = "simulator_crash"


@dataclass(frozen=True, order=True)
class Task:
    """`id` is unique across environments; `kind` is the task type that parts are balanced over."""

    id: str
    kind: str


def task_of(id: str) -> str:
    """The task behind a task's or a trajectory's id, without a recording's `@budget` or `#take`."""
    return id.partition("#")[0].partition("@")[0]


def environment_of(domain: str) -> str:
    """A domain is an environment, or one of its task types as `ENV/KIND`."""
    return domain.partition("/")[0]


@dataclass(frozen=True)
class Outcome:
    """The environment's answer to an action. Scores run to 100 and may be negative."""

    observation: str
    score: float
    valid: bool = True
    ending: Ending | None = None


@dataclass(frozen=True)
class Opening:
    """What an agent knows before its first action, and the score that it starts with."""

    task: Task
    goal: str
    observation: str
    score: float = 0.0


@dataclass(frozen=True)
class Exchange:
    action: str
    outcome: Outcome
    thought: str = ""
    learned: bool = True


@dataclass(frozen=True)
class Trajectory:
    """An expert's play of one task, as the installed environment replayed it. `take` numbers a task's recordings."""

    domain: str
    opening: Opening
    exchanges: tuple[Exchange, ...]
    take: int = 1

    @property
    def id(self) -> str:
        return self.opening.task.id + (f"#{self.take}" if self.take > 1 else "")

    @property
    def won(self) -> bool:
        return bool(self.exchanges) and self.exchanges[-1].outcome.ending is Ending.SUCCESS


@dataclass(frozen=True)
class RecordedTurn:
    """`observation` answers the action; a recording usually lacks its last one. `learned` is its `loss` flag."""

    action: str
    thought: str = ""
    observation: str | None = None
    learned: bool = True


@dataclass(frozen=True)
class Recording:
    """One record of a user's trajectory file, without its rules or any `Observation:` and `Action:` labels.

    `labels` are the record's own plain fields, such as `id` or `game_file`. `opening` is all that the agent
    was shown of its task before the first action.
    """

    labels: tuple[tuple[str, str], ...]
    opening: str
    turns: tuple[RecordedTurn, ...]


@dataclass(frozen=True)
class Match:
    """The task that a recording plays. `held_out` names the evaluated split that training on it would leak."""

    task: Task
    held_out: Literal["dev", "test"] | None


@dataclass(frozen=True)
class Stage:
    """One step of a stream: the training tasks that it brings."""

    name: str
    domain: str
    tasks: tuple[Task, ...]


@dataclass(frozen=True)
class Message:
    """An assistant's message that is not `learned` stays in a training dialogue, but carries no loss."""

    role: Literal["system", "user", "assistant"]
    content: str
    learned: bool = True


Dialogue = tuple[Message, ...]


@dataclass(frozen=True)
class Segment:
    """Tokens that the model saw as one sequence. `mask` marks its own; `logprobs` is 0 elsewhere."""

    tokens: tuple[int, ...]
    mask: tuple[bool, ...]
    logprobs: tuple[float, ...] | None = None

    @classmethod
    def whole(cls, tokens: Sequence[int]) -> Segment:
        """Every token that has one before it is masked."""
        return cls(tuple(tokens), (False, *[True] * (len(tokens) - 1)))


@dataclass(frozen=True)
class Checkpoint:
    """A model on disk. `revision` is its commit, or a hash of a local folder's files."""

    name: str = field(metadata=UNKEYED)
    path: str = field(metadata=UNKEYED)
    revision: str


@dataclass(frozen=True)
class Backbone:
    """A language model and the precision that it runs in."""

    checkpoint: Checkpoint
    precision: Precision


@dataclass(frozen=True)
class Served:
    """A backbone on a kind of engine. The LoRA rank only sizes the engine's buffers."""

    backbone: Backbone
    engine: EngineKind
    context: int
    max_rank: int = field(metadata=UNKEYED, default=16)


@dataclass(frozen=True)
class Adapter:
    """A PEFT folder. Engines know it by the digest of its files, so a name is never reused."""

    digest: str
    path: str = field(metadata=UNKEYED)


@dataclass(frozen=True)
class Decoding:
    """Every sampling parameter. None is taken from the model's generation config."""

    temperature: float
    max_tokens: int
    top_p: float = 1.0
    top_k: int = 0  # 0 keeps every token
    schema: str | None = field(default=None, metadata=OPTIONAL)  # a JSON schema that the reply is held to


@dataclass(frozen=True)
class Request:
    prompt: tuple[int, ...]
    adapter: Adapter | None
    decoding: Decoding
    seed: int
    stop: tuple[int, ...]


@dataclass(frozen=True)
class Completion:
    """Sampled tokens, the stop token included, with log-probabilities from before temperature."""

    tokens: tuple[int, ...]
    logprobs: tuple[float, ...]
    cached: int  # prompt tokens that did not have to be encoded


@dataclass(frozen=True)
class Usage:
    """Prompt tokens that an engine had to encode, tokens that it generated, and prompt tokens that it had cached."""

    encoded: int = 0
    generated: int = 0
    cached: int = field(default=0, metadata=UNKEYED)

    @property
    def total(self) -> int:
        """Every call's prompt and reply. Unlike `encoded`, it does not depend on what else the engine has served."""
        return self.encoded + self.cached + self.generated

    def plus(self, request: Request, completion: Completion) -> Usage:
        encoded = len(request.prompt) - completion.cached
        return Usage(self.encoded + encoded, self.generated + len(completion.tokens), self.cached + completion.cached)


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool


@dataclass(frozen=True)
class Move:
    """What an agent did with a turn. Without an action, it spent the turn on itself.

    `unusable` counts the turn's replies that its harness could make nothing of. A `free` turn does not count
    towards the turn limit, so an agent must take only so many. `cards` names the memories that it had retrieved.
    """

    reply: Reply
    action: str | None
    unusable: int = field(default=0, metadata=OPTIONAL)
    free: bool = field(default=False, metadata=OPTIONAL)
    cards: tuple[str, ...] = field(default=(), metadata=OPTIONAL)


@dataclass(frozen=True)
class Turn:
    move: Move
    outcome: Outcome | None  # None where the environment gave no answer


@dataclass(frozen=True)
class Scores:
    """An episode's score under each rule, floored at zero."""

    best: float
    final: float
    last_nonnegative: float

    @classmethod
    def of(cls, history: list[float]) -> Scores:
        """`history` starts with the opening's score."""
        earned = [score for score in history if score >= 0] or [0.0]
        return cls(best=max(earned), final=max(history[-1], 0.0), last_nonnegative=earned[-1])

    def under(self, rule: ScoringRule) -> float:
        return float(getattr(self, rule))


@dataclass(frozen=True)
class Episode:
    task: Task
    ending: Ending
    scores: Scores
    turns: tuple[Turn, ...]
    cards: tuple[str, ...]
    usage: Usage
    segments: tuple[Segment, ...]
