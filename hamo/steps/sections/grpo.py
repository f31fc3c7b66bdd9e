"""The `grpo` section. EvoHarness's reinforcement stage reads it too."""

from dataclasses import dataclass
from typing import Literal

from hamo.core.settings import setting
from hamo.training.settings import Estimator, PolicyLoss, TrainSettings


@dataclass(frozen=True)
class GrpoSettings:
    updates: int = setting(150, "Rounds of sampling and training per stage.", ge=1, le=100_000)
    tasks: int = setting(16, "Tasks per update.", ge=1, le=10_000)
    group: int = setting(8, "Episodes per task, whose rewards are compared.", ge=2, le=1000)
    temperature: float = setting(1.0, "The sampling temperature of those episodes.", ge=0.01, le=2)
    max_tokens: int | None = setting(None, "Their longest reply. The default is `eval.max_tokens`.", ge=1)
    reward: Literal["won", "score"] = setting(
        "won", "What the method `grpo` pays for: a win alone, or an episode's best score."
    )
    mini_batch: int = setting(128, "Turns per optimiser step, roughly: episodes stay whole.", ge=1)
    epochs: int = setting(1, "Passes over an update's episodes.", ge=1, le=100)
    learning_rate: float = setting(1e-5, "AdamW's constant rate.", gt=0, le=1)
    weight_decay: float = setting(0.01, "AdamW's weight decay.", ge=0, le=1)
    clip: float = setting(0.2, "How far from 1 a token's probability ratio still earns anything.", gt=0, lt=1)
    dual_clip: float = setting(3.0, "The largest ratio that counts under a negative advantage.", gt=1, le=1e6)
    kl: float = setting(0.01, "The weight of the KL term. The reference is the adapter that enters GRPO.", ge=0, le=100)
    kl_estimator: Estimator = setting("k3", "The low-variance estimator, or the plain log-ratio.")
    entropy: float = setting(0.001, "The weight of the entropy bonus.", ge=0, le=100)

    @property
    def loss(self) -> PolicyLoss:
        return PolicyLoss(self.temperature, self.clip, self.dual_clip, self.kl, self.kl_estimator, self.entropy)

    def training(self, train: TrainSettings, episodes: int, turns: float) -> TrainSettings:
        """For a batch of that size. Gradient clipping and the token limits are those of all training."""
        return TrainSettings(
            epochs=self.epochs,
            batch_size=min(episodes, max(1, round(self.mini_batch * episodes / turns))),
            learning_rate=self.learning_rate,
            weight_decay=self.weight_decay,
            schedule="constant",
            warmup=0,
            clip=train.clip,
            loss="token",
            max_tokens=train.max_tokens,
            pack_tokens=train.pack_tokens,
        )
