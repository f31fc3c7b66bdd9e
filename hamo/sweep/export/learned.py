"""What a trial had learned after a stage.

A trial's notes name its adapter and hold its harness, so those need only the store. A memory, and all of a plug-in's
state, is found by walking the stages again with a runner that only reads. That needs the data files too, whose hashes
are in the steps' keys.
"""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hamo.analysis.results import Arm
from hamo.core.errors import InputError, StoreError
from hamo.core.keys import fingerprint
from hamo.core.records import Adapter, Backbone, Checkpoint, Opening, Served
from hamo.memory.retrieval import Memory
from hamo.methods import METHODS
from hamo.methods.method import Method
from hamo.methods.prompting import chat_agent, informed_agents
from hamo.rollout.agent import ChatAgent
from hamo.steps.recorded import locate
from hamo.steps.runner import NotStored, Runner
from hamo.steps.settings import Settings
from hamo.steps.steps import Models, Steps
from hamo.steps.stream import list_stages, list_tasks
from hamo.store.store import Store
from hamo.sweep.casting import CARDS, EMBEDDER, endpoints, model_names
from hamo.sweep.domains import with_domains
from hamo.sweep.export.choice import Choice
from hamo.sweep.export.manifest import FILES, moved, settings_of
from hamo.sweep.records import sources_of

MODELS_HASH = "the models' hash"
NEEDS_DATA = "This export needs the data that the study ran with"
LONGEST_CONTEXT = 2**18


@dataclass(frozen=True)
class Learned:
    """`adapter` is a digest. If it `chats`, evaluation's agent is the plain one, with cards from its memory."""

    adapter: str | None
    memory: Memory | None = None
    harness: Mapping[str, str] = field(default_factory=dict)
    chats: bool = True


def find_learned(choice: Choice, store: Store, files: Mapping[str, Any]) -> Learned:
    """`files` says where data files are now, by their settings."""
    built_in, notes = METHODS.get(choice.arm.settings["method"]), choice.notes
    adapter, harness = next(filter(None, _adapters(notes)), None), notes[-1].get("harness")
    noted = Learned(adapter, None, harness or {}, chats=harness is None)
    if built_in and "cards" not in built_in.roles:
        return noted
    try:
        settings = _with_files(choice, files)
        models = _models(choice, settings)
        found = sources_of(Arm(choice.arm.name, settings, {}), models)
    except InputError as error:
        raise InputError(f"{NEEDS_DATA}. {error}") from None
    if changed := [name for name, digest in choice.arm.sources.items() if found.get(name) != digest]:
        raise InputError(
            f"{NEEDS_DATA}, and {changed[0]} differs here. "
            "Export it where the study ran, or with the same files and package versions."
        )
    steps = Steps(Runner(store), settings, models, choice.seed, choice.stage)
    try:
        return asyncio.run(_walk(METHODS[settings.method], steps, noted))
    except NotStored as error:
        raise StoreError(f"{store.root} lacks part of stage {choice.stage}. {error} Run the study again.") from None


def _adapters(notes: list[dict[str, Any]]) -> Iterator[str | None]:
    """From the latest. Within a stage, preferences and reinforcement follow imitation."""
    for noted in reversed(notes):
        trainings = noted.get("training", {}), *noted.get("preferences", ()), noted.get("reinforcement", {})
        yield from (training.get("adapter") for training in reversed(trainings))


def _with_files(choice: Choice, files: Mapping[str, Any]) -> Settings:
    values = choice.arm.dotted | {name: moved(choice.arm.dotted.get(name)) for name in FILES} | dict(files)
    settings = with_domains(settings_of(values, choice.plugins))
    sections: dict[str, Any] = {name: settings.domain(name) for name in settings.environments()}
    located: dict[str, Any] = {
        name: replace(section, trajectories=tuple(map(locate, section.trajectories)))
        for name, section in sections.items()
        if section.trajectories
    }
    return replace(settings, **located)


def _models(choice: Choice, settings: Settings) -> Models:
    """As the run settled them, and without their files.

    Only the backbone's context is on record. Another model's is the one that gives the hash on record.
    """
    engine, precision = settings.running(on_gpu=False)  # the record has no `auto`
    found = {setting: Checkpoint(name, name, choice.revision(name)) for setting, name in model_names(settings).items()}
    embedder = found.pop(EMBEDDER, None)

    def with_context(context: int) -> Models:
        models: dict[str, Any] = {
            setting: Served(Backbone(each, precision), engine, settings.context if each == found["model"] else context)
            for setting, each in found.items()
        }
        models |= endpoints(settings)
        backbone, distiller = models.pop("model"), models.pop(CARDS, None)
        return Models(backbone, distiller, embedder, tuple((n.removeprefix("roles."), m) for n, m in models.items()))

    contexts = [settings.context]
    if len(set(found.values())) > 1:
        contexts += sorted(range(1, LONGEST_CONTEXT + 1), key=lambda tokens: -(tokens & -tokens))  # the roundest first
    recorded = choice.arm.sources[MODELS_HASH]
    fitting = (models for models in map(with_context, contexts) if fingerprint(models).startswith(recorded))
    return next(fitting, with_context(settings.context))


async def _walk[State](method: Method[State], steps: Steps, noted: Learned) -> Learned:
    """Only its agents can tell which adapter a plug-in plays with, and whether they are the plain ones."""
    settings, state = steps.settings, method.initial()
    stages = await list_stages(steps.runner, settings, steps.replicate)
    for number, stage in enumerate(stages[: steps.stage], 1):
        state = await method.learn(state, stage, replace(steps, stage=number, notes={}))
    memory = method.memory(state)
    if settings.method in METHODS:
        return replace(noted, memory=memory)
    adapters, chats = set[Adapter | None](), True
    for domain in settings.stream:
        openings = await steps.openings(domain, await list_tasks(steps.runner, settings, domain, settings.eval.split))
        agents = await method.agents(state, domain, openings, steps)
        adapters |= {agent.adapter for agent in agents}
        chats = chats and list(agents) == await _plain_agents(agents[0].adapter, memory, domain, openings, steps)
    if len(adapters) > 1:
        raise InputError(f"--arm: {settings.method} plays with several adapters, and an export holds one.")
    adapter = adapters.pop()
    return Learned(adapter.digest if adapter else None, memory, noted.harness, chats)


async def _plain_agents(
    adapter: Adapter | None, memory: Memory | None, domain: str, openings: Sequence[Opening], steps: Steps
) -> list[ChatAgent] | None:
    if not memory or not memory.cards:
        return [chat_agent(steps.settings, domain, adapter)] * len(openings)
    try:
        return await informed_agents(adapter, memory, domain, openings, steps) if steps.models.embedder else None
    except NotStored:  # it retrieves in some other way
        return None
