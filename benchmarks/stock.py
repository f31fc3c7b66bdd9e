"""ScienceWorld through its stock Python wrapper, and episodes in lock-step: how most agent code plays."""

import asyncio
import os
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from scienceworld import ScienceWorldEnv

from hamo.core.records import Completion, Ending, Episode, Opening, Outcome, Request, Split, Task
from hamo.envs.scienceworld import NAME, REJECTIONS, REPRODUCIBLE, find_java
from hamo.rollout.episode import Rollout, play
from hamo.rollout.transcript import Generate
from hamo.rollout.world import World

# The calls that make the simulator work. Reading its score or its task's text does not.
WORKING = ("load", "reset", "step", "look", "inventory", "get_valid_action_object_combinations")


@dataclass
class Stock:
    """An `Environment` that counts its simulators' calls."""

    simplifications: str
    name: str = NAME
    calls: Counter[str] = field(default_factory=Counter)

    def start(self) -> StockSimulator:
        return StockSimulator(self)


class StockSimulator:
    def __init__(self, stock: Stock) -> None:
        os.environ["JAVA_TOOL_OPTIONS"] = " ".join(REPRODUCIBLE)  # or no two ways would see the same text
        os.environ["PATH"] = os.pathsep.join(dict.fromkeys([str(Path(find_java()).parent), *os.get_exec_path()]))
        self._simplifications = stock.simplifications
        self._env = ScienceWorldEnv(envStepLimit=10**6)
        self.process = self._env._gateway.java_process
        for name in WORKING:

            def counted(*arguments, name=name, call=getattr(self._env, name), **options):  # noqa: B008
                stock.calls[name] += 1
                return call(*arguments, **options)

            setattr(self._env, name, counted)

    def tasks(self, kind: str, split: Split) -> list[Task]:
        self._env.load(kind, 0, self._simplifications)
        return [Task(f"{NAME}/{kind}/{number}", kind) for number in getattr(self._env, f"get_variations_{split}")()]

    def reset(self, task: Task) -> Opening:
        self._load(task, gold=False)
        observation, info = self._env.reset()
        return Opening(task, self._env.get_task_description(), observation, float(info["score"]))

    def step(self, action: str) -> Outcome:
        observation, _, done, info = self._env.step(action)
        ending = Ending.SUCCESS if info["score"] >= 100 else Ending.FAILURE if done else None
        return Outcome(observation, float(info["score"]), not observation.startswith(REJECTIONS), ending)

    def expert(self, task: Task) -> list[str]:
        self._load(task, gold=True)
        return self._env.get_gold_action_sequence()

    def close(self) -> None:
        self._env.close()
        self.process.wait()

    def _load(self, task: Task, gold: bool) -> None:
        self._env.load(task.kind, int(task.id.rpartition("/")[2]), self._simplifications, gold)


class Free:
    """The worlds that nobody is using."""

    def __init__(self, worlds: Sequence[World]) -> None:
        self._queue: asyncio.Queue[World] = asyncio.Queue(len(worlds))
        for world in worlds:
            self._queue.put_nowait(world)

    @asynccontextmanager
    async def lease(self) -> AsyncIterator[World]:
        yield (world := await self._queue.get())
        self._queue.put_nowait(world)

    @asynccontextmanager
    async def lease_all(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as leases:
            for _ in range(self._queue.maxsize):
                await leases.enter_async_context(self.lease())
            yield


async def independently(rollouts: Sequence[Rollout], worlds: Sequence[World], generate: Generate) -> list[Episode]:
    """Each episode starts as soon as a world is free."""
    free = Free(worlds)

    async def one(rollout: Rollout) -> Episode:
        async with free.lease() as world:
            return await play(rollout, world, generate)

    return await asyncio.gather(*map(one, rollouts))


async def in_lock_step(rollouts: Sequence[Rollout], worlds: Sequence[World], generate: Generate) -> list[Episode]:
    """A batch has an episode per world. All its prompts are answered, and then all its worlds step side by side."""
    asked: list[tuple[Request, asyncio.Future[Completion]]] = []
    changed, episodes = asyncio.Event(), []

    async def wait_for_all(request: Request) -> Completion:
        asked.append((request, answer := asyncio.get_running_loop().create_future()))
        changed.set()
        return await answer

    for first in range(0, len(rollouts), len(worlds)):
        batch = [asyncio.create_task(play(*pair, wait_for_all)) for pair in zip(rollouts[first:], worlds, strict=False)]
        for task in batch:
            task.add_done_callback(lambda _: changed.set())
        while live := sum(not task.done() for task in batch):
            if len(asked) == live:
                completions = await asyncio.gather(*(generate(request) for request, _ in asked))
                for (_, answer), completion in zip(asked, completions, strict=True):
                    answer.set_result(completion)
                asked.clear()
            await changed.wait()
            changed.clear()
        episodes += [task.result() for task in batch]
    return episodes
