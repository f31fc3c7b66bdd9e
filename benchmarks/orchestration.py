"""The CPU time that hamo and Ray spend on a turn, with an engine and a simulator that compute nothing.

python benchmarks/orchestration.py [--episodes 256] [--step-ms 20]

The scheduler, the actors, the episode loop and the tokenizer are real. An episode opens with 800 tokens, and gains 50
in each of 50 turns. As on a GPU, 64 run at once, and a reply takes 4 to 12 decoding steps of 20 ms.
"""

import argparse
import asyncio
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import psutil

from hamo.core.records import Backbone, Checkpoint, Completion, Decoding, Opening, Outcome, Request, Served, Task
from hamo.rollout.agent import ChatAgent
from hamo.rollout.episode import Rollout
from hamo.rollout.renderer import load_renderer
from hamo.runtime.cluster import Cluster
from hamo.runtime.resources import ResourceSettings, Terms
from hamo.store.store import Store
from hamo.sweep.checkpoints import download

TURNS = 50
SENTENCE = "You see a table, a chair and a door. "


@dataclass(frozen=True)
class Echo:
    """An environment, and its own simulator."""

    name: str = "echo"

    def start(self) -> Echo:
        return self

    def reset(self, task: Task) -> Opening:
        return Opening(task, "Look around.", SENTENCE * 70)

    def step(self, action: str) -> Outcome:
        return Outcome(SENTENCE * 3, 0)

    def close(self) -> None:
        pass


class Paced:
    def __init__(self, served: Served, step: float) -> None:
        self._step = step
        renderer = load_renderer(served.backbone.checkpoint.path)
        self._reply = (*renderer.encode("go to the living room"), renderer.end_of_turn)

    async def generate(self, request: Request) -> Completion:
        if self._step:
            await asyncio.sleep(self._step * (4 + request.seed % 9) - time.monotonic() % self._step)
        return Completion(self._reply, (-0.5,) * len(self._reply), len(request.prompt) - 1)


def cpu_seconds() -> float:
    return sum(sum(each.cpu_times()[:2]) for each in (psutil.Process(), *psutil.Process().children(recursive=True)))


async def measure(cluster: Cluster, folder: Path, episodes: int, step: float) -> str:
    import ray

    from hamo.runtime import engines
    from hamo.runtime.compute import RayCompute

    class PacedActor(engines.EngineActor):
        async def load(self, served: Served, threads: int, gpus: int) -> int:
            self._engine = Paced(served, step)
            return 10**9

    path = str(download("model", "HuggingFaceTB/SmolLM2-135M-Instruct"))
    served = Served(Backbone(Checkpoint("", path, ""), "float32"), "transformers", 8192)
    agent = ChatAgent("Play.", ("go", "look"), "{task}{observation}")
    compute = RayCompute(Store(folder), Terms(cluster.hardware, ResourceSettings(episodes=64), None, id))
    compute.scheduler.offer({ray.get_runtime_context().get_node_id(): 1}, 1)
    with mock.patch.object(engines, "EngineActor", PacedActor):
        for count in (64, episodes):  # the first round starts the workers
            rollouts = [
                Rollout(Echo(), Task(f"{n}", ""), agent, served, Decoding(1, 8), TURNS, n) for n in range(count)
            ]
            cpu, clock = cpu_seconds(), time.perf_counter()
            turns = sum(len(episode.turns) for episode in await asyncio.gather(*map(compute.play, rollouts)))
    cpu, clock = cpu_seconds() - cpu, time.perf_counter() - clock
    await compute.scheduler.close()
    return f"{turns} turns: {1e3 * cpu / turns:.2f} ms of CPU each in all processes, {turns / clock:.0f} a second"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--episodes", type=int, default=256)
    parser.add_argument("--step-ms", type=float, default=20, help="with 0, only the orchestration limits the rate")
    arguments, cluster = parser.parse_args(), Cluster()
    with tempfile.TemporaryDirectory() as folder, cluster.running(Path(folder, "ray.log")):
        found = asyncio.run(measure(cluster, Path(folder), arguments.episodes, arguments.step_ms / 1e3))
    print(found)


if __name__ == "__main__":
    main()
