"""Walks one arm with one seed through its stages. It holds no device: it only awaits steps."""

import asyncio
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from hamo.analysis.results import Arm, Evaluation, Failure, TrialResult
from hamo.core.errors import HamoError, headline
from hamo.core.records import Scores
from hamo.methods import METHODS
from hamo.steps.recorded import recorded_experts
from hamo.steps.runner import Runner
from hamo.steps.steps import Models, Steps
from hamo.steps.stream import list_stages, list_tasks

# WebShop's oracle is a costly search for want of an expert, and its score bounds nothing.
WITHOUT_CEILING = ("webshop",)


@dataclass(frozen=True)
class Trial:
    arm: Arm
    seed: int
    models: Models


async def walk(trial: Trial, runner: Runner, on_stage: Callable[[int], object] = lambda stage: None) -> TrialResult:
    """Never raises: a failure leaves the result incomplete, with every evaluation that did finish."""
    settings = trial.arm.settings
    method = METHODS[settings.method]
    result = TrialResult(trial.arm, trial.seed)
    pending: list[asyncio.Task[None]] = []

    def steps_at(stage: int) -> Steps:
        return Steps(runner, settings, trial.models, trial.seed, stage, result.notes.setdefault(stage, {}))

    async def evaluate(state: Any, stage: int, trained: str, domain: str) -> None:
        steps = steps_at(stage)
        tasks = await list_tasks(runner, settings, domain, settings.eval.split)
        agents = await method.agents(state, domain, await steps.openings(domain, tasks), steps)
        result.evaluations.append(Evaluation(stage, trained, domain, await steps.evaluate(domain, tasks, agents)))

    async def ceiling(domain: str) -> None:
        plays = await steps_at(0).expert_plays(domain, await list_tasks(runner, settings, domain, settings.eval.split))
        histories = (
            [p.opening.score, *(e.outcome.score for e in p.exchanges[: settings.eval.max_turns])] for p in plays
        )
        result.ceilings[domain] = fmean(Scores.of(history).under(settings.eval.score) for history in histories)

    def reach(state: Any, stage: int, trained: str) -> None:
        """Evaluation runs beside the next stage, and never delays it."""
        pending.extend(asyncio.create_task(evaluate(state, stage, trained, domain)) for domain in settings.stream)
        on_stage(stage)

    async def learn() -> None:
        for domain in settings.stream:
            if settings.domain(domain).trajectories:
                result.recordings[domain] = (await recorded_experts(runner, settings, domain)).report
        stages = await list_stages(runner, settings, trial.seed)
        state = method.initial()
        reach(state, 0, "")
        for number, stage in enumerate(stages, 1):
            state = await method.learn(state, stage, steps_at(number))
            reach(state, number, stage.name)
        if settings.eval.ceiling:
            pending.extend(asyncio.create_task(ceiling(d)) for d in settings.stream if d not in WITHOUT_CEILING)

    errors = [*await asyncio.gather(learn(), return_exceptions=True)]
    errors += await asyncio.gather(*pending, return_exceptions=True)
    result.evaluations.sort(key=lambda evaluation: (evaluation.stage, settings.stream.index(evaluation.domain)))
    result.failure = next((describe(error) for error in errors if error is not None), None)
    return result


def describe(error: BaseException) -> Failure:
    return Failure(
        headline(error), None if isinstance(error, HamoError) else "".join(traceback.format_exception(error))
    )
