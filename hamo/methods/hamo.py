"""HaMo: a memory of strategy cards, and one LoRA adapter that keeps training on anchors and replay."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from hamo.core.protocols import Agent
from hamo.core.records import Adapter, Opening, Stage, Trajectory
from hamo.memory.anchors import select_anchors
from hamo.memory.replay import sample_replay
from hamo.memory.retrieval import Memory
from hamo.methods.method import Method, Role
from hamo.methods.prompting import conditioned, informed_agents
from hamo.steps.forecast import KNEE, Forecast
from hamo.steps.steps import Steps


@dataclass(frozen=True)
class HamoState:
    memory: Memory = field(default_factory=Memory)
    pool: tuple[Sequence[Trajectory], ...] = ()
    adapter: Adapter | None = None


class Hamo(Method[HamoState]):
    roles: tuple[Role, ...] = ("cards", "embedder")

    def initial(self) -> HamoState:
        return HamoState()

    async def learn(self, state: HamoState, stage: Stage, steps: Steps) -> HamoState:
        settings = steps.settings
        trajectories = await steps.experts(stage.domain, stage.tasks)
        cards = await steps.cards(trajectories)
        memory = state.memory + cards

        selection = select_anchors(cards, settings.anchors, steps.seed("anchors"))
        chosen = set(selection.ids)
        anchors = [trajectory for trajectory in trajectories if trajectory.id in chosen]
        earlier = [taught for taught in state.pool if taught != trajectories]  # a stage may come again
        replay = sample_replay(earlier, len(anchors), settings.replay, steps.seed("replay"))
        steps.notes.update(anchors=asdict(selection), replay=[trajectory.id for trajectory in replay])

        adapter = await steps.train(state.adapter, await conditioned(anchors + replay, memory, steps))

        if settings.release:
            memory = memory.without(chosen)
        return HamoState(steps.keep(memory), (*earlier, trajectories), adapter)

    def memory(self, state: HamoState) -> Memory:
        return state.memory

    async def agents(self, state: HamoState, domain: str, openings: Sequence[Opening], steps: Steps) -> Sequence[Agent]:
        return await informed_agents(state.adapter, state.memory, domain, openings, steps)

    def forecast(self, work: Forecast) -> None:
        settings, select = work.settings, work.settings.anchors.select
        work.cards()
        anchors = (
            work.tasks if select == "all" else min(work.tasks, select if isinstance(select, int) else KNEE * work.tasks)
        )
        replayed = min(1, settings.replay.ratio * anchors / max(work.earlier.total(), 1))
        examples = {domain: replayed * tasks for domain, tasks in work.earlier.items()}
        examples[work.domain] = examples.get(work.domain, 0) + anchors
        choices = settings.anchors, settings.conditioning, (settings.replay, settings.release) if work.earlier else ()
        work.train(examples, work.memory, choices, cards=settings.conditioning != "none")
        work.keep()
