"""What a training is given and what it reports. Nothing here imports torch."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

from hamo.core.keys import OPTIONAL, UNKEYED
from hamo.core.records import Adapter, Backbone, Segment
from hamo.core.settings import setting

Schedule = Literal["cosine", "linear", "constant"]
Estimator = Literal["k3", "log_ratio"]
Projection = Literal["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
PROJECTIONS: tuple[Projection, ...] = (
    "q_proj",
    "k_proj",
    "v_proj",
    "o_proj",
    "gate_proj",
    "up_proj",
    "down_proj",
)


@dataclass(frozen=True)
class LoraSettings:
    rank: int = setting(16, "LoRA rank.", ge=1, le=256)
    alpha: int = setting(32, "LoRA alpha.", ge=1)
    dropout: float = setting(0.05, "Dropout on the adapter's input.", ge=0, lt=1)
    targets: tuple[Projection, ...] = setting(PROJECTIONS, "The projections that get an adapter.", min_length=1)


@dataclass(frozen=True)
class TrainSettings:
    epochs: int = setting(3, "Passes over a stage's examples.", ge=1, le=10_000)
    steps: int | None = setting(None, "A fixed number of updates per stage, in place of `epochs`.", ge=1, le=10**6)
    batch_size: int = setting(8, "Trajectories per update.", ge=1)
    learning_rate: float = setting(2e-4, "AdamW's peak rate. The optimiser restarts at each stage.", gt=0, le=1)
    weight_decay: float = setting(0.0, "AdamW's weight decay.", ge=0, le=1)
    schedule: Schedule = setting("cosine", "The rate after the warm-up.")
    warmup: float = setting(0.03, "The share of updates over which the rate rises.", ge=0, lt=1)
    clip: float = setting(1.0, "The largest gradient norm.", gt=0)
    loss: Literal["trajectory", "token"] = setting(
        "trajectory", "Average the summed loss over trajectories, as the paper does, or over action tokens."
    )
    max_tokens: int = setting(8192, "Longer examples lose whole final turns, and are counted.", ge=16)
    pack_tokens: int = setting(
        8192, "Most tokens per forward pass; large models take fewer. It changes dropout's draws, not the loss.", ge=1
    )


@dataclass(frozen=True)
class Preferences:
    """A rejected example for each of a job's examples, and DPO's beta."""

    rejected: tuple[Segment, ...]
    beta: float


@dataclass(frozen=True)
class PolicyLoss:
    """The constants of GRPO's loss. `temperature` is the one that the tokens were sampled at."""

    temperature: float
    clip: float
    dual_clip: float
    kl: float
    estimator: Estimator
    entropy: float


@dataclass(frozen=True)
class Play:
    """An episode's segments, as `hamo.training.tokens` stores them, and the advantage of all its replies."""

    tokens: str
    advantage: float


@dataclass(frozen=True)
class Reinforcement:
    """One update of GRPO. Without a `reference`, the KL term holds the policy to the bare backbone.

    If it `continues`, the optimiser goes on from the state that was kept with the job's parent.
    """

    plays: tuple[Play, ...]
    reference: Adapter | None
    loss: PolicyLoss
    lineage: str
    continues: bool


@dataclass(frozen=True)
class TrainJob:
    """Continue `parent`, or start a new adapter if there is none.

    With `preferences`, the loss is DPO's. With `reinforcement` it is GRPO's, and the plays stand in for `examples`.
    """

    backbone: Backbone
    parent: Adapter | None
    examples: tuple[Segment, ...]
    lora: LoraSettings
    train: TrainSettings
    seed: int
    preferences: Preferences | None = None
    name: str = field(default="", metadata=UNKEYED)  # by which its losses are followed and it resumes
    reinforcement: Reinforcement | None = field(default=None, metadata=OPTIONAL)

    @property
    def size(self) -> int:
        """How many things its batches are drawn from."""
        return len(self.reinforcement.plays if self.reinforcement else self.examples)


@dataclass(frozen=True)
class TrainLog:
    losses: tuple[float, ...]  # one per update
    tokens: int  # tokens that went through the model


class Snapshots(Protocol):
    """Keeps the latest state of one training."""

    @property
    def due(self) -> bool: ...

    def save(self, state: bytes) -> None: ...

    def load(self) -> bytes | None: ...
