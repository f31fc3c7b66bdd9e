"""The upper reference: no stream at all."""

from dataclasses import replace

from hamo.core.records import Adapter, Stage, Trajectory
from hamo.methods.baselines import ModelOnly
from hamo.methods.prompting import demonstrations
from hamo.steps.forecast import Forecast
from hamo.steps.settings import Settings
from hamo.steps.steps import Steps
from hamo.steps.stream import list_stages
from hamo.training.settings import TrainSettings


class Joint(ModelOnly):
    """Trains on all stages at once in stage 1, whatever their order, and keeps that adapter."""

    at_once = True

    async def learn(self, state: Adapter | None, stage: Stage, steps: Steps) -> Adapter | None:
        await steps.experts(stage.domain, stage.tasks)  # each stage still notes its own demonstrations
        if state is not None:
            return state
        settings = steps.settings
        stages = dict.fromkeys(await list_stages(steps.runner, settings, steps.replicate))  # one may come again
        experts: list[Trajectory] = []
        for number, taught in enumerate(stages, 1):
            experts += await replace(steps, stage=number, notes={}).experts(taught.domain, taught.tasks)
        experts.sort(key=lambda expert: expert.id)
        whole = replace(steps, settings=replace(settings, train=_training(settings)))
        return await whole.train(None, demonstrations(experts, settings))

    def forecast(self, work: Forecast) -> None:
        settings = work.settings
        if work.stage == 1:
            sections = {str(domain): settings.domain(domain) for domain in settings.stream}
            examples = {domain: work.training_tasks(domain) for domain in sections}
            work.train(examples, sections, settings.data, train=_training(settings))


def _training(settings: Settings) -> TrainSettings:
    """`train.steps` is a budget per stage, and this one training stands for all of them."""
    return replace(settings.train, steps=settings.train.steps and settings.train.steps * len(settings.order))
