"""A simulator that can be awaited, and that is replaced when it fails."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from hamo.core.errors import InfrastructureError, SimulatorCrash, UnknownTask
from hamo.core.protocols import Environment, Simulator
from hamo.core.records import Exchange, Match, Opening, Outcome, Recording, Split, Task, Trajectory

SLOWER = 5  # than a move, what any other call may be


class World:
    """Holds one episode at a time, on a thread of its own, so that no episode waits for another.

    A simulator that takes over `patience` seconds for a move counts as lost.
    """

    def __init__(self, environment: Environment, patience: float = 120) -> None:
        self._environment = environment
        self._patience = patience
        self._simulator: Simulator | None = None
        self._thread = ThreadPoolExecutor(1)
        self._exchanges: list[Exchange] = []
        self._opening: Opening

    async def tasks(self, kind: str, split: Split) -> list[Task]:
        return await self._call(lambda simulator: simulator.tasks(kind, split))

    async def reset(self, task: Task) -> Opening:
        self._opening = await self._call(lambda simulator: simulator.reset(task), move=True)
        self._exchanges = []
        return self._opening

    async def step(self, action: str) -> Outcome:
        """Raises `SimulatorCrash` only if a fresh process, given the same actions, crashes on this one too."""
        try:
            outcome = await self._call(lambda simulator: simulator.step(action), move=True)
        except SimulatorCrash:
            await self._replay()
            outcome = await self._call(lambda simulator: simulator.step(action), move=True)
        self._exchanges.append(Exchange(action, outcome))
        return outcome

    async def expert(self, task: Task) -> Trajectory:
        """Replay the expert up to the episode's ending. If it crashes the simulator, it has not won."""
        try:
            actions = await self._call(lambda simulator: simulator.expert(task))
        except SimulatorCrash:
            try:
                actions = await self._call(lambda simulator: simulator.expert(task))
            except SimulatorCrash:
                actions = []
        await self.reset(task)
        for action in actions:
            try:
                if (await self.step(action)).ending:
                    break
            except SimulatorCrash:
                break
        return Trajectory(self._environment.name, self._opening, tuple(self._exchanges))

    async def identify(self, recording: Recording) -> Match | str:
        """The recording's task, or the reason why it has none."""
        for _ in range(2):
            try:
                return await self._call(lambda simulator: simulator.identify(recording))
            except UnknownTask as error:
                return f"its task is unknown: {str(error).rstrip('.')}"
            except SimulatorCrash as error:
                crash = str(error)
        return f"its task is unknown: {crash}"

    async def translate(self, action: str, answer: str | None) -> str:
        return await self._call(lambda simulator: simulator.translate(action, answer))

    async def agrees(self, recorded: str, replayed: str) -> bool:
        return await self._call(lambda simulator: simulator.agrees(recorded, replayed))

    def close(self) -> None:
        if self._simulator is not None:
            self._simulator.close()
            self._simulator = None

    async def _replay(self) -> None:
        def repeats(simulator: Simulator) -> bool:
            return simulator.reset(self._opening.task) == self._opening and all(
                simulator.step(exchange.action) == exchange.outcome for exchange in self._exchanges
            )

        try:
            if await self._call(repeats):
                return
        except SimulatorCrash:
            pass
        raise InfrastructureError(f"{self._opening.task.id} crashed, and then did not replay as before.")

    async def _call[T](self, use: Callable[[Simulator], T], move: bool = False) -> T:
        if self._simulator is None:
            self._simulator = await self._within(SLOWER * self._patience, self._environment.start, lambda s: s.close())
        try:
            return await self._within(self._patience * (1 if move else SLOWER), partial(use, self._simulator))
        except InfrastructureError:
            self.close()
            raise

    async def _within[T](self, seconds: float, call: Callable[[], T], if_late: Callable[[T], object] = id) -> T:
        running = asyncio.wrap_future(calling := self._thread.submit(call))
        if not (await asyncio.wait([running], timeout=seconds))[0]:
            running.cancel()
            calling.add_done_callback(lambda late: late.cancelled() or late.exception() or if_late(late.result()))
            self._thread = ThreadPoolExecutor(1)  # the old one ends when its simulator is closed
            raise InfrastructureError(f"A simulator of {self._environment.name} gave no answer in {seconds:g} s.")
        return running.result()
