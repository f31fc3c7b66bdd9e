"""Walks one arm with one seed through its stages. It holds no device: it only awaits steps."""

import asyncio
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from hamo.analysis.archive import Archive, ArmRecord
from hamo.analysis.results import Arm, Failure, Spending, TrialResult
from hamo.core.errors import HamoError, PluginError, headline
from hamo.core.records import Scores, environment_of
from hamo.envs.plugin import PluginSection
from hamo.methods import METHODS
from hamo.steps.forecast import Job
from hamo.steps.recorded import recorded_experts
from hamo.steps.runner import NotStored, Runner
from hamo.steps.settings import Settings
from hamo.steps.steps import Models, Steps
from hamo.steps.stream import list_stages, list_tasks
from hamo.sweep.evaluation import evaluate
from hamo.sweep.jobs import mark_done

# WebShop's oracle is a costly search for want of an expert, and its score bounds nothing. Answers score 100.
WITHOUT_CEILING = ("webshop", "text")


@dataclass(frozen=True)
class Trial:
    arm: Arm
    seed: int
    models: Models
    record: ArmRecord
    jobs: Sequence[Job]

    def save(self, result: TrialResult, runner: Runner, archive: Archive) -> None:
        runner.store.check_mounted()
        archive.save_trial(self.record, result, runner.used, runner.costs)
        mark_done(self.jobs, result, runner.store, archive.file(self.record, self.seed).name)


async def walk(
    trial: Trial, runner: Runner, on_change: Callable[[TrialResult], object] = lambda _: None
) -> TrialResult:
    """Never raises: a failure leaves the result incomplete, with every evaluation that did finish.

    A runner that only reads stops at what is not stored, which is no failure.
    """
    settings = trial.arm.settings
    method = METHODS[settings.method]
    result, taught = TrialResult(trial.arm, trial.seed), method.taught(settings)
    pending: list[asyncio.Task[None]] = []
    learning, final_test = set[str](), set[str]()  # the keys of their steps

    def steps_at(stage: int, keys: set[str] | None = None) -> Steps:
        own = runner if keys is None else runner.noting(keys)
        return Steps(own, settings, trial.models, trial.seed, stage, result.notes.setdefault(stage, {}))

    async def test(state: Any, stage: int, domain: str) -> None:
        trained = taught[stage - 1] if stage else ""
        steps = steps_at(stage, final_test if stage == len(taught) else None)
        result.evaluations.append(await evaluate(method, state, trained, domain, steps, steps_at(stage)))
        result.evaluations.sort(key=lambda evaluation: (evaluation.stage, settings.stream.index(evaluation.domain)))
        on_change(result)

    async def ceiling(domain: str) -> None:
        plays = await steps_at(0).expert_plays(domain, await list_tasks(runner, settings, domain, settings.eval.split))
        histories = (
            [p.opening.score, *(e.outcome.score for e in p.exchanges[: settings.eval.max_turns])] for p in plays
        )
        result.ceilings[domain] = fmean(Scores.of(history).under(settings.eval.score) for history in histories)

    def reach(state: Any, stage: int) -> None:
        """Evaluation runs beside the next stage, and never delays it."""
        pending.extend(asyncio.create_task(test(state, stage, domain)) for domain in settings.tested(taught[:stage]))
        result.learned = stage
        on_change(result)

    async def learn() -> None:
        for domain in settings.stream:
            if settings.domain(domain).trajectories:
                result.recordings[domain] = (await recorded_experts(runner, settings, domain)).report
        stages = await list_stages(runner, settings, trial.seed)
        state = method.initial()
        reach(state, 0)
        for number, stage in enumerate(stages, 1):
            state = await method.learn(state, stage, steps_at(number, learning))
            reach(state, number)
        if settings.eval.ceiling:
            pending.extend(asyncio.create_task(ceiling(each)) for each in settings.stream if _bounded(settings, each))

    errors = [*await asyncio.gather(learn(), return_exceptions=True)]
    errors += await asyncio.gather(*pending, return_exceptions=True)
    result.complete = all(error is None for error in errors)
    if result.complete:
        result.spending = Spending(runner.cost_of(learning), runner.cost_of(final_test - learning))
    result.failure = next((describe(e) for e in errors if e is not None and not isinstance(e, NotStored)), None)
    return result


def _bounded(settings: Settings, domain: str) -> bool:
    section = settings.domain(domain)
    return section.has_expert if isinstance(section, PluginSection) else environment_of(domain) not in WITHOUT_CEILING


def describe(error: BaseException) -> Failure:
    told = isinstance(error, HamoError) and not (isinstance(error, PluginError) and error.__cause__)
    return Failure(headline(error), None if told else "".join(traceback.format_exception(error)))
