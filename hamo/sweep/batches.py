"""What a Tune trial does: it walks a few of the study's trials side by side.

They only await steps, so a process for each would cost memory, and would read the same cards again.
"""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import ray

from hamo.analysis.archive import Archive
from hamo.analysis.results import Failure, TrialResult, training_losses
from hamo.core.errors import DamagedAdapter
from hamo.runtime.actors import answer
from hamo.steps.runner import Runner
from hamo.steps.step import Step
from hamo.store.store import Store
from hamo.sweep.trial import Trial, walk

SAVE_SECONDS = 10


def run_batch(config: dict[str, Any], store: Store, archive: Archive, coordinator: Any) -> dict[str, Any]:
    trials: Mapping[int, Trial] = ray.get(config["trials"])

    async def together() -> list[Failure | None]:
        shared = Runner(store)
        return await asyncio.gather(*(_run(n, trial, shared, archive, coordinator) for n, trial in trials.items()))

    failures = zip(trials, asyncio.run(together()), strict=True)
    return {"failures": [(number, asdict(failure)) for number, failure in failures if failure]}


async def _run(number: int, trial: Trial, shared: Runner, archive: Archive, coordinator: Any) -> Failure | None:
    learned, saving, damaged = -1, None, False

    async def provide(steps: Sequence[Step[Any]]) -> list[bytes]:
        nonlocal damaged
        try:
            return await answer(coordinator.provide.remote(number, steps))
        except DamagedAdapter:
            damaged = True
            raise

    def save(result: TrialResult) -> None:
        nonlocal saving
        if saving:
            saving.cancel()
        saving = None
        with suppress(OSError):  # the driver saves it again, and tells if it cannot
            trial.save(result, runner, archive)

    def on_change(result: TrialResult) -> None:
        """Keep the trial's file fresh, for a status or a report from elsewhere."""
        nonlocal learned, saving
        if learned != (learned := result.learned):
            ahead = sum(job.cost.get("tokens_trained", 0) for job in trial.jobs if job.stage > learned)
            coordinator.reached.remote(number, learned, training_losses(result.notes), ahead)
        saving = saving or asyncio.get_running_loop().call_later(SAVE_SECONDS, save, result)

    save(result := await walk(trial, runner := shared.fresh(provide), on_change))
    for _ in trial.jobs:  # each walk may find one more
        if not damaged:
            break
        damaged = False
        shared.forget()
        save(result := await walk(trial, runner := shared.fresh(provide), on_change))
    coordinator.ended.remote(number)
    return result.failure
