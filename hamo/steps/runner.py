"""Gets the outputs of steps: from the store if they are there, else from the study's one executor."""

import asyncio
import copy
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

from hamo.core.errors import HamoError, StorageOutage
from hamo.core.plugins.faults import blaming
from hamo.steps.step import Compute, Step
from hamo.store.store import Store

Provider = Callable[[Sequence[Step[Any]]], Awaitable[list[bytes]]]


class NotStored(HamoError):
    """A runner that may only read met a step that has not been computed."""


class Executor:
    """Computes and stores steps. Concurrent requests for a key wait on one computation."""

    def __init__(
        self, store: Store, compute: Compute, on_outage: Callable[[StorageOutage], object] = lambda _: None
    ) -> None:
        self._store = store
        self._on_outage = on_outage
        self._compute = compute
        self._running: dict[str, asyncio.Task[bytes]] = {}
        self.computed: dict[str, str] = {}  # key -> kind

    async def provide(self, steps: Sequence[Step[Any]]) -> list[bytes]:
        tasks = []
        for step in steps:
            if (key := step.key) not in self._running:
                self._running[key] = asyncio.create_task(self._produce(step, key))
            tasks.append(self._running[key])
        # Unlike gather, wait neither cancels steps that others share nor returns while some are unsaved.
        await asyncio.wait(tasks)
        return list(await asyncio.gather(*tasks))

    async def _produce(self, step: Step[Any], key: str) -> bytes:
        try:
            if (content := await asyncio.to_thread(self._store.get, step.kind, key)) is None:
                with blaming():
                    content = step.encode(await step.compute(self._compute, self._store))
                content = await asyncio.to_thread(self._store.put, step.kind, key, content)
                self.computed[key] = step.kind
            return content
        except StorageOutage as error:
            self._on_outage(error)
            raise
        finally:
            del self._running[key]


class Runner:
    """Without a provider it only reads. It remembers what it has seen, and what that cost."""

    def __init__(self, store: Store, provider: Provider | None = None) -> None:
        self.store = store
        self._provider = provider
        self._outputs: dict[str, Any] = {}
        self._bulky: dict[str, Any] = {}
        self._noted: set[str] = set()
        self.used: dict[str, str] = {}  # key -> kind
        self.costs: dict[str, Mapping[str, int]] = {}  # by key

    def fresh(self, provider: Provider | None = None) -> Runner:
        """A runner for another trial. It has its own accounts, and remembers all outputs but episodes."""
        runner = Runner(self.store, provider)
        runner._outputs = self._outputs
        return runner

    def noting(self, keys: set[str]) -> Runner:
        """The same runner, which also adds to `keys` those of the steps that it is asked for."""
        runner = copy.copy(self)
        runner._noted = keys
        return runner

    def cost_of(self, keys: Iterable[str]) -> dict[str, int]:
        total: Counter[str] = Counter()
        for key in sorted(keys):
            total.update(self.costs.get(key, {}))
        return dict(total)

    def forget(self) -> None:
        """A training that was damaged has been done again, and on a GPU its output may differ."""
        self._outputs = {}

    async def run[T](self, steps: Sequence[Step[T]]) -> list[T]:
        keys = [step.key for step in steps]
        self._noted.update(keys)
        passing: dict[str, Any] = {}

        def memory(step: Step[T]) -> dict[str, Any]:
            return passing if step.transient else self._bulky if step.bulky else self._outputs

        def accept(key: str, step: Step[T], content: bytes) -> None:
            if key not in (outputs := memory(step)):
                outputs[key] = step.decode(content)
            if key not in self.used:
                self.used[key] = step.kind
                if cost := step.cost(outputs[key]):
                    self.costs[key] = cost

        unseen = [(step.kind, key) for key, step in zip(keys, steps, strict=True) if key not in memory(step)]
        stored = dict(zip(unseen, await asyncio.to_thread(self.store.get_all, unseen), strict=True)) if unseen else {}
        missing: dict[str, Step[T]] = {}
        for key, step in zip(keys, steps, strict=True):
            if key in memory(step):
                accept(key, step, b"")
            elif (content := stored[step.kind, key]) is None:
                missing[key] = step
            else:
                accept(key, step, content)
        if missing:
            if self._provider is None:
                raise NotStored(f"A step of the kind {next(iter(missing.values())).kind!r} is not computed yet.")
            contents = await self._provider(list(missing.values()))
            for (key, step), content in zip(missing.items(), contents, strict=True):
                accept(key, step, content)
        return [memory(step)[key] for key, step in zip(keys, steps, strict=True)]
