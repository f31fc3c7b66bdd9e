"""A stored step is reused for as long as its key stays the same. These fail if a step's output changes under it.

When one fails on purpose, raise that step's `version`, then record the new version and output here.
"""

import asyncio
import base64
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

from hamo.core.keys import fingerprint
from hamo.core.records import Checkpoint, Decoding, Message, Served, Task
from hamo.rollout.agent import ChatAgent
from hamo.rollout.engines.transformers import TransformersEngine
from hamo.rollout.episode import Rollout, play
from hamo.rollout.world import World
from hamo.runtime.embedders import EmbedderActor
from hamo.steps import builtin
from hamo.steps.step import Step
from hamo.store.store import Store
from hamo.sweep.checkpoints import download
from hamo.training.loop import Trainer
from hamo.training.settings import LoraSettings, TrainSettings

TASK = Task("scienceworld/find-plant/5", "find-plant")
DIALOGUE = (Message("system", "Be brief."), Message("user", "Name a room."), Message("assistant", "go to kitchen"))

# kind: (version, the start of the key, what the output comes to)
GOLDEN = {
    "tasks": (1, "1f01c7c4cdec", "8c36a3efb89f"),
    "opening": (1, "06a06828aec4", "7e850456ca9a"),
    "expert": (1, "1fc905e46476", "d381eff65135"),
    "ask": (1, "b37e1270e8ae", "484bec031725"),
    "embed": (1, "2c13f9839bbc", [-0.04927, -0.01025, -0.02066]),
    "train": (1, "76a16a1ca7d5", [21.32, 9.561, 4.675]),
    "evaluate": (1, "b4f1d1980b47", "653fd6958f2c"),
}


class InProcess:
    """The real simulator, engine, embedder and trainer, without Ray."""

    def __init__(self, environment, served):
        self.world, self.engine = World(environment), TransformersEngine(served)

    async def tasks(self, environment, kind, split):
        return await self.world.tasks(kind, split)

    async def opening(self, environment, task):
        return await self.world.reset(task)

    async def expert(self, environment, task):
        return await self.world.expert(task)

    async def generate(self, served, request):
        return await self.engine.generate(request)

    async def embed(self, embedder, text):
        actor = EmbedderActor()
        actor._model = SentenceTransformer(embedder.path, device="cpu")
        return await actor.embed(text)

    async def train(self, job, folder):
        return Trainer(job.backbone).train(job, Path(folder))

    async def play(self, rollout):
        return await play(rollout, self.world, self.engine.generate)


@pytest.fixture(scope="module")
def steps(scienceworld, smollm):
    backbone = replace(smollm, checkpoint=replace(smollm.checkpoint, revision="golden"))
    served = Served(backbone, "transformers", 2048)
    embedder = Checkpoint("", str(download("embedder", "sentence-transformers/all-MiniLM-L6-v2")), "golden")
    agent = ChatAgent("Reply with: look around", ("look",), "{experience}{task}")
    training = TrainSettings(steps=3, learning_rate=1e-3)
    made = [
        builtin.ListTasks(scienceworld, "boil", "test"),
        builtin.Open(scienceworld, TASK),
        builtin.Expert(scienceworld, TASK),
        builtin.Ask(served, DIALOGUE[:2], Decoding(0, 6), 0),
        builtin.Embed(embedder, "boil water"),
        builtin.Train(backbone, None, (DIALOGUE,), LoraSettings(dropout=0), training, 0),
        builtin.Evaluate((Rollout(scienceworld, TASK, agent, served, Decoding(0.7, 5), 2, 0),)),
    ]
    compute = InProcess(scienceworld, served)
    yield {step.kind: step for step in made}, compute
    compute.world.close()


def test_every_built_in_step_has_a_golden_output():
    assert {step.kind for step in Step.__subclasses__()} == set(GOLDEN)


@pytest.mark.parametrize("kind", GOLDEN)
def test_a_step_gives_its_golden_output(steps, kind, tmp_path):
    step, compute = steps[0][kind], steps[1]
    output = asyncio.run(step.compute(compute, Store(tmp_path)))
    assert step.decode(step.encode(output)) == output
    if kind == "embed":
        essence = np.frombuffer(base64.b64decode(output), "<f4")[:3].tolist()
    elif kind == "train":
        essence = list(output.log.losses)
    else:
        essence = fingerprint(output)[:12]
    version, key, expected = GOLDEN[kind]
    expected = pytest.approx(expected, rel=5e-3) if isinstance(expected, list) else expected
    assert (step.version, step.key[:12], essence) == (version, key, expected)
