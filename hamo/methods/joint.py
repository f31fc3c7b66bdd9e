"""The upper reference: no stream at all."""

from dataclasses import replace

from hamo.core.records import Adapter, Stage, Trajectory
from hamo.methods.baselines import ModelOnly
from hamo.methods.prompting import demonstrations
from hamo.steps.steps import Steps
from hamo.steps.stream import list_stages


class Joint(ModelOnly):
    """Trains on all stages at once in stage 1, whatever their order, and keeps that adapter."""

    async def learn(self, state: Adapter | None, stage: Stage, steps: Steps) -> Adapter | None:
        await steps.experts(stage.domain, stage.tasks)  # each stage still notes its own demonstrations
        if state is not None:
            return state
        settings = steps.settings
        stages = await list_stages(steps.runner, settings, steps.replicate)
        experts: list[Trajectory] = []
        for number, taught in enumerate(stages, 1):
            experts += await replace(steps, stage=number, notes={}).experts(taught.domain, taught.tasks)
        experts.sort(key=lambda expert: expert.id)
        # `train.steps` is a budget per stage, and this one training stands for all of them.
        train = replace(settings.train, steps=settings.train.steps and settings.train.steps * len(stages))
        whole = replace(steps, settings=replace(settings, train=train))
        return await whole.train(None, demonstrations(experts, settings))
