"""HCL as a method."""

import math
from collections.abc import Sequence
from dataclasses import replace

from hamo.core.errors import InputError
from hamo.core.keys import generator
from hamo.core.protocols import Agent
from hamo.core.records import Opening, Stage
from hamo.methods.hcl.agent import HclAgent
from hamo.methods.hcl.harness import Harness, HclState
from hamo.methods.hcl.judging import learn_by_judge
from hamo.methods.hcl.prompts import SLOTS, flaw, placeholders
from hamo.methods.hcl.replaying import learn_by_replay
from hamo.methods.method import Method, Role
from hamo.steps.forecast import Forecast
from hamo.steps.settings import Settings
from hamo.steps.steps import Steps

GIVEN = 1000  # starting notes, and as many skills
LONGEST = 1000  # characters of each
GAINING = 0.25  # of the candidates, in a forecast. Only those are tried on the anchors
TURN = (900, 25)  # tokens that the harness's own calls encode and generate in a typical turn


class Hcl(Method[HclState | None]):
    """Its state is None until the first stage has been learned."""

    roles: tuple[Role, ...] = ("optimizer", "judge", "distiller")
    sections: tuple[str, ...] = ("hcl",)

    def trains(self, settings: Settings) -> bool:
        return False

    def imitates(self, settings: Settings) -> bool:
        return False

    def check(self, settings: Settings) -> None:
        hcl = settings.hcl
        for name in SLOTS:
            if problem := flaw(name, getattr(hcl, name)):
                raise InputError(f"hcl.{name}: {problem}. Its placeholders are {placeholders(name)}.")
        for name, texts in (("notes", hcl.notes), ("skills", hcl.skills)):
            if len(texts) > GIVEN or not all(text.strip() and len(text) <= LONGEST for text in texts):
                raise InputError(f"hcl.{name}: give up to {GIVEN:,} texts, each of 1 to {LONGEST:,} characters.")
        if hcl.max_tokens >= settings.context:
            raise InputError(f"hcl.max_tokens leaves no room for a prompt in a context of {settings.context} tokens.")
        if hcl.gate == "judge" or not hcl.learns:
            return
        if hcl.min_wins > hcl.validation:
            raise InputError("hcl.min_wins is above hcl.validation, so no change could pass. Lower it.")
        fewest = 2 * max(hcl.min_wins, 1)  # at most half of a stage is held out
        for domain in settings.stream:
            most = len(settings.domain(domain).kinds()) * (settings.data.train_per_task or math.inf)
            if most < fewest * settings.parts:
                raise InputError(
                    f"HCL's replay gate needs {fewest} tasks in every stage, and {domain} has at most {most} for "
                    f"{settings.parts}. Lower parts{' or hcl.min_wins' * (fewest > 2)}, or raise data.train_per_task."
                )

    def initial(self) -> HclState | None:
        return None

    async def learn(self, state: HclState | None, stage: Stage, steps: Steps) -> HclState:
        settings = steps.settings.hcl
        state = state or HclState(Harness.starting(settings))
        steps.notes["hcl"] = {"episodes": 0, "gate_episodes": 0}
        if settings.learns:
            tasks = generator(steps.seed("hcl tasks")).sample(stage.tasks, len(stage.tasks))
            learn = learn_by_replay if settings.gate == "replay" else learn_by_judge
            state = await learn(state, stage.domain, tasks, steps)
        steps.notes["hcl"] |= {"version": state.version, "anchors": [anchor.task.id for anchor in state.anchors]}
        steps.journal.holds(state.harness.in_words())
        return state

    async def agents(
        self, state: HclState | None, domain: str, openings: Sequence[Opening], steps: Steps
    ) -> Sequence[Agent]:
        harness = state.harness if state else Harness.starting(steps.settings.hcl)
        if steps.settings.eval.cards == "none":
            harness = replace(harness, memories=(), skills=())
        return [HclAgent.of(harness, steps.settings, domain)] * len(openings)

    def forecast(self, work: Forecast) -> None:
        hcl = work.settings.hcl
        work.turn = TURN
        if not hcl.learns:
            return
        (_forecast_replay if hcl.gate == "replay" else _forecast_judge)(work)
        if work.settings.eval.cards == "none":
            work.consult(0, 0, 0, "without memories and skills", testing=True)


def _forecast_judge(work: Forecast) -> None:
    hcl = work.settings.hcl
    episodes = min(work.tasks, hcl.episodes)
    work.practise(episodes, hcl)
    work.consult(episodes, 2500, 300, hcl, role="optimizer")
    work.consult(episodes * (1 if hcl.mode == "stability" else 2), 2000, 50, hcl, role="judge")


def _forecast_replay(work: Forecast) -> None:
    hcl = work.settings.hcl
    validation = min(hcl.validation, work.tasks // 2)
    episodes = min(work.tasks - validation, hcl.episodes)
    batches = math.ceil(episodes / hcl.batch)
    rewrites = hcl.rewrites * sum(slot.part not in hcl.frozen for slot in SLOTS.values())
    anchors = (work.stage - 1) * min(hcl.anchors, batches * hcl.anchors_per_batch)
    candidates = batches * (hcl.remembers + rewrites)
    work.practise(episodes + validation + candidates * (validation + GAINING * anchors), hcl)
    work.consult(batches * hcl.remembers * min(work.stage, 2), 2500, 250, hcl, role="distiller")
    work.consult(batches * (1 + rewrites), 400, 150, hcl, role="optimizer")
