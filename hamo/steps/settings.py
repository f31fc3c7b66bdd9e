"""The settings of one arm. Each has a default, and each can be varied by its dotted name."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from hamo.core.endpoints import vet_local_model
from hamo.core.keys import OPTIONAL
from hamo.core.plugins.plugin import Plugin
from hamo.core.protocols import EnvironmentSettings
from hamo.core.records import Decoding, EngineKind, Precision, ScoringRule, environment_of
from hamo.core.settings import setting
from hamo.envs.alfworld.settings import AlfworldSettings
from hamo.envs.folders import named_file
from hamo.envs.plugin import PluginSection
from hamo.envs.scienceworld import ScienceWorldSettings
from hamo.envs.text.settings import TextSettings
from hamo.envs.webshop.settings import WebShopSettings
from hamo.memory.anchors import AnchorSettings
from hamo.memory.capacity import MemorySettings
from hamo.memory.cards import CardSettings
from hamo.memory.replay import ReplaySettings
from hamo.memory.retrieval import RetrievalSettings
from hamo.steps.sections.evoharness import EvoHarnessSettings
from hamo.steps.sections.grpo import GrpoSettings
from hamo.steps.sections.hcl import HclSettings
from hamo.steps.sections.memoharness import MemoHarnessSettings
from hamo.steps.sections.roles import RoleSettings
from hamo.training.settings import LoraSettings, Schedule, TrainSettings

EnvironmentName = Literal["scienceworld", "alfworld", "webshop", "text"]
ENVIRONMENTS: tuple[str, ...] = get_args(EnvironmentName)


@dataclass(frozen=True)
class DataSettings:
    train_per_task: int | None = setting(None, "Training variations per task type. The default is all.", ge=1)
    eval_per_task: int | None = setting(None, "Evaluated variations per task type. The default is all.", ge=1)
    seed: int = setting(0, "Draws those variations. All replicates share them.", ge=0)
    thoughts: bool = setting(False, "Train on the thoughts in trajectory files too, and not on actions alone.")


@dataclass(frozen=True)
class PromptSettings:
    opening: str = setting(
        "{experience}Task: {task}\n\n{observation}",
        "The first user message. `{experience}` is empty without cards.",
        placeholders=("experience", "task", "observation"),
        needs=("experience", "task"),
    )
    experience: str = setting(
        "For reference, here is how another task was solved. Its objects and rooms may differ from yours.\n\n"
        "{cards}\n\nNow your own task.\n\n",
        "What surrounds the retrieved cards.",
        placeholders=("cards",),
        needs=("cards",),
    )


@dataclass(frozen=True)
class EvalSettings:
    split: Literal["test", "dev"] = setting("test", "The evaluated split. Tune settings on dev.")
    untaught: bool = setting(
        True, "Also test domains that no stage has taught yet. The untrained model meets all in any case.", **OPTIONAL
    )
    cards: Literal["retrieved", "none", "random", "other_domain"] = setting(
        "retrieved",
        "The cards in testing: the nearest, none, random ones of the task's domain, or the nearest of other domains.",
    )
    adapter: Literal["trained", "none"] = setting("trained", "Test with the adapter, or without it.", **OPTIONAL)
    stall: int | None = setting(
        None, "Retrieve other cards after so many turns in a row without progress.", ge=1, le=10_000, **OPTIONAL
    )
    stall_limit: int = setting(2, "How often an episode may do so.", ge=1, le=100, **OPTIONAL)
    loss: bool = setting(False, "Also measure the loss of the expert's actions on the evaluated tasks.", **OPTIONAL)
    temperature: float = setting(0.7, "The sampling temperature; 0 is greedy.", ge=0, le=2)
    top_p: float = setting(1.0, "Nucleus sampling; 1 keeps every token.", gt=0, le=1)
    top_k: int = setting(0, "Top-k sampling; 0 keeps every token.", ge=0)
    max_tokens: int = setting(128, "The longest reply.", ge=1)
    max_turns: int = setting(50, "Turns per episode. An invalid reply costs one.", ge=1, le=10_000)
    repeats: int = setting(1, "Episodes per task.", ge=1, le=1000)
    score: ScoringRule = setting("best", "Which of an episode's scores the tables show. All are stored.")
    ceiling: bool = setting(
        True, "Also play the expert on the evaluated tasks, under the turn limit. Not on WebShop or text."
    )

    @property
    def retrieves_again(self) -> bool:
        return bool(self.stall) and self.cards == "retrieved"

    @property
    def decoding(self) -> Decoding:
        return Decoding(self.temperature, self.max_tokens, self.top_p, self.top_k)


@dataclass(frozen=True)
class AgentTuningSettings:
    chat: str = setting(
        "general_chat.jsonl",
        "A file of general conversations, in the working folder or fetched. Too few are repeated.",
        min_length=1,
    )
    agent_share: float = setting(0.2, "The share of a stage's examples that are expert trajectories.", ge=0.01, lt=1)

    def chat_file(self) -> Path:
        """The file in the working folder, or else among the fetched trajectories. It may be missing."""
        return self._found

    @cached_property
    def _found(self) -> Path:
        # The check before work fills this in, and it travels to Ray's workers, whose working folder differs.
        return named_file(self.chat)


@dataclass(frozen=True)
class EtoSettings:
    rounds: int = setting(1, "Rounds of exploration and DPO after each stage's training.", ge=1, le=100)
    temperature: float = setting(0.7, "The sampling temperature of exploration.", ge=0, le=2)
    cut: tuple[EnvironmentName, ...] = setting(("scienceworld", "webshop"), "Where a losing episode is cut.")
    extra_turns: int = setting(5, "The turns that such an episode keeps beyond the expert's length.", ge=0)
    beta: float = setting(0.1, "DPO's beta. The reference is the adapter that enters the round.", gt=0, le=100)
    learning_rate: float = setting(1e-5, "DPO's peak rate.", gt=0, le=1)
    schedule: Schedule = setting("constant", "DPO's rate after the warm-up.")
    warmup: float = setting(0.1, "The share of DPO's updates over which the rate rises.", ge=0, lt=1)
    epochs: int = setting(3, "Passes over a round's pairs.", ge=1, le=10_000)
    steps: int | None = setting(None, "A fixed number of updates per round, in place of `epochs`.", ge=1, le=10**6)
    batch_size: int = setting(32, "Pairs per update.", ge=1)

    def training(self, train: TrainSettings) -> TrainSettings:
        """DPO's settings. Weight decay, clipping and the token cap are those of all training."""
        return replace(
            train,
            learning_rate=self.learning_rate,
            schedule=self.schedule,
            warmup=self.warmup,
            epochs=self.epochs,
            steps=self.steps,
            batch_size=self.batch_size,
        )


@dataclass(frozen=True)
class Settings:
    method: str = setting(
        "hamo",
        "`hamo`, `base`, `harness_only`, `model_only`, `agent_tuning`, `eto`, `joint`, `grpo`, `hcl`, "
        "`evoharness`, `memoharness`, or [a file of your own](extending.md).",
    )
    model: str = setting(
        "Qwen/Qwen3-8B", "The backbone: a Hugging Face name or a folder.", min_length=1, vet=vet_local_model
    )
    engine: Literal["auto"] | EngineKind = setting("auto", "`auto` is vLLM on GPUs and transformers without.")
    precision: Literal["auto"] | Precision = setting("auto", "`auto` is bfloat16 on GPUs and float32 without.")
    context: int = setting(
        16_384,
        "Tokens per prompt and reply, capped at the model's limit. Beyond it the oldest turns go.",
        ge=32,
    )
    stream: tuple[str, ...] = setting(
        ("scienceworld",),
        "The domains to learn: `scienceworld`, `alfworld`, `webshop`, `text`, or [a file of your own](extending.md). "
        "`ENV/KIND` is one task type, and `ENV/*` each of them in turn.",
        min_length=1,
    )
    parts: int = setting(4, "Stages per domain: equal, disjoint parts of its training tasks.", ge=1, le=100)
    order: tuple[int | str, ...] = setting(
        (),
        "The stages in the order taught, by name or position. One may come again. `interleaved` takes a part of each "
        "domain in turn. Under `vary`, `all`, `williams` or `{sample: N}` gives many orders.",
    )
    conditioning: Literal["leave_one_out", "self", "none"] = setting(
        "leave_one_out", "Cards in training: the nearest others, the example's own first, or none."
    )
    release: bool = setting(False, "Delete a stage's anchor cards after training on them.")
    data: DataSettings = field(default_factory=DataSettings)
    scienceworld: ScienceWorldSettings = field(default_factory=ScienceWorldSettings)
    alfworld: AlfworldSettings = field(default_factory=AlfworldSettings)
    webshop: WebShopSettings = field(default_factory=WebShopSettings)
    text: TextSettings = field(default_factory=TextSettings)
    prompts: PromptSettings = field(default_factory=PromptSettings)
    cards: CardSettings = field(default_factory=CardSettings)
    retrieval: RetrievalSettings = field(default_factory=RetrievalSettings)
    memory: MemorySettings = field(default_factory=MemorySettings)
    anchors: AnchorSettings = field(default_factory=AnchorSettings)
    replay: ReplaySettings = field(default_factory=ReplaySettings)
    lora: LoraSettings = field(default_factory=LoraSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    agent_tuning: AgentTuningSettings = field(default_factory=AgentTuningSettings)
    eto: EtoSettings = field(default_factory=EtoSettings)
    roles: RoleSettings = field(default_factory=RoleSettings)
    hcl: HclSettings = field(default_factory=HclSettings)
    evoharness: EvoHarnessSettings = field(default_factory=EvoHarnessSettings)
    grpo: GrpoSettings = field(default_factory=GrpoSettings)
    memoharness: MemoHarnessSettings = field(default_factory=MemoHarnessSettings)
    eval: EvalSettings = field(default_factory=EvalSettings)
    plugins: tuple[Plugin, ...] = field(default=(), metadata=OPTIONAL)  # those that `method` and `stream` name

    if not TYPE_CHECKING:  # which would otherwise accept any misspelt section

        def __getattr__(self, name: str) -> Plugin:
            """A plug-in is a section, under its own name."""
            if plugin := self.plugin(name):
                return plugin
            raise AttributeError(f"There is no setting or section {name!r}.")

    def plugin(self, name: str) -> Plugin | None:
        return next((plugin for plugin in self.plugins if plugin.name == name), None)

    def domain(self, name: str) -> EnvironmentSettings:
        """An environment's section, narrowed to one task type if the name is `ENV/KIND`."""
        environment, _, kind = name.partition("/")
        plugin = self.plugin(environment)
        section: EnvironmentSettings = PluginSection(plugin) if plugin else getattr(self, environment)
        return section.only((kind,)) if kind else section

    def environments(self) -> dict[str, EnvironmentSettings]:
        """Those in the stream, each with all the task types that the stream has of it."""
        kinds: dict[str, list[str]] = {}
        for domain in self.stream:
            kinds.setdefault(environment_of(domain), []).append(domain.partition("/")[2])
        return {
            name: self.domain(name).only(tuple(own)) if all(own) else self.domain(name) for name, own in kinds.items()
        }

    def running(self, on_gpu: bool) -> tuple[EngineKind, Precision]:
        """The engine and the precision, with `auto` settled."""
        engine: EngineKind = "vllm" if on_gpu else "transformers"
        precision: Precision = "bfloat16" if on_gpu else "float32"
        return (
            engine if self.engine == "auto" else self.engine,
            precision if self.precision == "auto" else self.precision,
        )

    def tested(self, taught: Sequence[object]) -> list[str]:
        """The domains that are tested after these stages. One that the stream does not name teaches all of it."""
        stages = self.stages()
        known = {stages[name][0] if name in stages else None for name in map(str, taught)}
        return [domain for domain in self.stream if self.eval.untaught or not known or known & {domain, None}]

    def stages(self) -> dict[str, tuple[str, int]]:
        """Each stage's name, with its domain and part, in the stream's own order."""
        return {
            domain if self.parts == 1 else f"{domain}-{part + 1}": (domain, part)
            for domain in self.stream
            for part in range(self.parts)
        }
