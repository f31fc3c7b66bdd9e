"""Which tasks each stage teaches, and which are evaluated."""

from collections.abc import Sequence
from itertools import groupby

from hamo.core.errors import MethodError
from hamo.core.keys import generator
from hamo.core.records import Split, Stage, Task, environment_of
from hamo.steps.builtin import ListTasks
from hamo.steps.recorded import recorded_experts
from hamo.steps.runner import Runner
from hamo.steps.settings import Settings


async def list_tasks(runner: Runner, settings: Settings, domain: str, split: Split) -> list[Task]:
    """A split's tasks. A larger sample contains every smaller one, so extending a study reuses its work."""
    section, data = settings.domain(domain), settings.data
    limit = data.train_per_task if split == "train" else data.eval_per_task
    listed = await runner.run([ListTasks(section.environment(), kind, split) for kind in section.kinds()])
    if not any(listed):
        raise MethodError(f"{domain} has no {split} task. Change its splits, its task types or eval.split.")
    shuffled = (generator(data.seed, "sample", tasks).sample(tasks, len(tasks)) for tasks in listed)
    return sorted(task for tasks in shuffled for task in tasks[:limit])


async def training_tasks(runner: Runner, settings: Settings, domain: str) -> list[Task]:
    """With trajectory files, the tasks that have a recording fit to train on."""
    if not settings.domain(domain).trajectories:
        return await list_tasks(runner, settings, domain, "train")
    if tasks := sorted((await recorded_experts(runner, settings, domain)).experts):
        return tasks
    files = f"{environment_of(domain)}.trajectories"
    raise MethodError(f"No record in {files} is fit to train on for {domain}. `hamo data check` tells more.")


def deal(tasks: Sequence[Task], parts: int, seed: int) -> list[tuple[Task, ...]]:
    """Shuffle within each task type and deal round-robin: parts differ by at most one task, per type and in all."""
    rng = generator(seed, "parts")
    deck: list[Task] = []
    for _, group in groupby(sorted(tasks, key=lambda task: (task.kind, task.id)), lambda task: task.kind):
        members = list(group)
        deck += rng.sample(members, len(members))
    return [tuple(sorted(deck[part::parts])) for part in range(parts)]


async def list_stages(runner: Runner, settings: Settings, seed: int) -> list[Stage]:
    """The stages in the order taught. The replicate's seed draws the parts; the order does not."""
    dealt: dict[str, list[tuple[Task, ...]]] = {}
    for domain in settings.stream:
        tasks = await training_tasks(runner, settings, domain)
        if len(tasks) < settings.parts:
            raise MethodError(f"{domain} has {len(tasks)} training tasks for {settings.parts} parts. Lower parts.")
        dealt[domain] = deal(tasks, settings.parts, seed)
    stages = {name: Stage(name, domain, dealt[domain][part]) for name, (domain, part) in settings.stages().items()}
    return [stages[str(name)] for name in settings.order or stages]
