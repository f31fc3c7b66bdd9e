"""ETO: imitate the experts, try their tasks, and learn to prefer whichever play earned more."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from hamo.core.keys import derive_seed
from hamo.core.records import Adapter, Decoding, Scores, Stage, Task, Trajectory, environment_of
from hamo.methods.baselines import ModelOnly
from hamo.methods.prompting import chat_agent, demonstrations
from hamo.rollout.episode import Rollout
from hamo.steps.exploration import Attempt, Comparison, Explore, Prefer
from hamo.steps.forecast import Forecast
from hamo.steps.settings import Settings
from hamo.steps.steps import CHUNK, Steps


class Eto(ModelOnly):
    """`model_only`, with rounds of exploration and DPO after each stage's training."""

    async def learn(self, state: Adapter | None, stage: Stage, steps: Steps) -> Adapter | None:
        experts = await steps.experts(stage.domain, stage.tasks)
        adapter = await steps.train(state, demonstrations(experts, steps.settings))
        tasks = sorted({expert.opening.task for expert in experts})
        rounds = steps.notes["preferences"] = []
        for number in range(steps.settings.eto.rounds):
            attempts = await _explore(adapter, stage.domain, tasks, number, steps)
            comparisons = compare(experts, attempts, steps.settings)
            adapter, training = await _prefer(adapter, comparisons, number, steps)
            rounds.append(
                {
                    "explored": len(attempts),
                    "reward": fmean(attempt.reward for attempt in attempts.values()),
                    "expert_won": sum(comparison.expert_won for comparison in comparisons),
                    "agent_won": sum(not comparison.expert_won for comparison in comparisons),
                    "ties": len(experts) - len(comparisons),
                    "adapter": adapter.digest,
                    **training,
                }
            )
        return adapter

    def forecast(self, work: Forecast) -> None:
        super().forecast(work)
        eto = work.settings.eto
        for _ in range(eto.rounds):
            work.explore(eto.temperature)
            # At most, every task gives a pair, which is two examples.
            train = replace(eto.training(work.settings.train), batch_size=2 * eto.batch_size)
            work.train({work.domain: 2 * work.tasks}, replace(eto, rounds=1), train=train)


def compare(experts: Sequence[Trajectory], attempts: dict[Task, Attempt], settings: Settings) -> list[Comparison]:
    """Ties are dropped, and a losing attempt may run only a few turns past the expert's length."""
    comparisons = []
    for expert, dialogue in zip(experts, demonstrations(experts, settings), strict=True):
        attempt = attempts[expert.opening.task]
        reward = Scores.of([expert.opening.score, *(exchange.outcome.score for exchange in expert.exchanges)]).best
        if reward > attempt.reward and environment_of(expert.domain) in settings.eto.cut:
            attempt = replace(attempt, replies=attempt.replies[: len(expert.exchanges) + settings.eto.extra_turns])
        if reward != attempt.reward:
            comparisons.append(Comparison(dialogue, attempt, expert_won=reward > attempt.reward))
    return comparisons


async def _explore(
    adapter: Adapter, domain: str, tasks: Sequence[Task], number: int, steps: Steps
) -> dict[Task, Attempt]:
    """One episode per task. It has the evaluation's length limits, but none of its sampling settings."""
    settings = steps.settings
    environment, agent = settings.domain(domain).environment(), chat_agent(settings, domain, adapter)
    decoding = Decoding(settings.eto.temperature, settings.eval.max_tokens)
    seeds = [derive_seed(steps.seed("explore"), number, task.id) for task in tasks]
    rollouts = [
        Rollout(environment, task, agent, steps.models.backbone, decoding, settings.eval.max_turns, seed)
        for task, seed in zip(tasks, seeds, strict=True)
    ]
    chunks = await steps.runner.run([Explore(tuple(rollouts[i : i + CHUNK])) for i in range(0, len(tasks), CHUNK)])
    return dict(zip(tasks, (attempt for chunk in chunks for attempt in chunk), strict=True))


async def _prefer(
    adapter: Adapter, comparisons: Sequence[Comparison], number: int, steps: Steps
) -> tuple[Adapter, dict[str, object]]:
    """The adapter after a round of DPO, and notes on it. Without a pair, the adapter stays as it is."""
    settings, trained = steps.settings, None
    if comparisons:
        backbone, train = steps.models.backbone.backbone, settings.eto.training(settings.train)
        seed = derive_seed(steps.seed("prefer"), number)
        step = Prefer(backbone, adapter, tuple(comparisons), settings.eto.beta, settings.lora, train, seed)
        [trained] = await steps.runner.run([step])
    if trained is None:
        return adapter, {"pairs": 0, "shortened": 0, "skipped": len(comparisons), "tokens": 0, "losses": ()}
    return steps.adapter(trained.digest), {
        "pairs": len(comparisons) - trained.skipped,
        "shortened": trained.shortened,
        "skipped": trained.skipped,
        "tokens": trained.log.tokens,
        "losses": trained.log.losses,
    }
