"""A method: HaMo's memory and agents, but each stage trains on the tasks that the agent plays worst."""

import math

from hamo.plugins import Hamo, HamoState, Stage, Steps, conditioned, generator, informed_agents, setting


class Weakest(Hamo):
    share: float = setting(0.5, "The share of a stage's tasks that are trained on.", gt=0, le=1)
    replayed: int = setting(1, "Earlier trajectories that are replayed for each of them.", ge=0)

    async def learn(self, state: HamoState, stage: Stage, steps: Steps) -> HamoState:
        experts = await steps.experts(stage.domain, stage.tasks)
        memory = state.memory + await steps.cards(experts)

        # The agent tries each training task as it would be tested. No task is shown its own card.
        openings = [expert.opening for expert in experts]
        agents = await informed_agents(state.adapter, memory, stage.domain, openings, steps)
        plays = [(o.task, agent, steps.seed(o.task.id)) for o, agent in zip(openings, agents, strict=True)]
        episodes = await steps.practise(stage.domain, plays, steps.settings.eval.decoding)

        draw = generator(steps.seed("weakest"))
        ranked = sorted(zip(experts, episodes, strict=True), key=lambda pair: (pair[1].scores.best, draw.random()))
        weakest = [expert for expert, _ in ranked[: math.ceil(self.share * len(ranked))]]
        earlier = [expert for taught in state.pool for expert in taught]
        replay = draw.sample(earlier, min(len(earlier), self.replayed * len(weakest)))
        steps.notes["weakest"] = [expert.id for expert in weakest]

        adapter = await steps.train(state.adapter, await conditioned(weakest + replay, memory, steps))
        return HamoState(steps.keep(memory), (*state.pool, experts), adapter)
