"""A stored step is reused for as long as its key stays the same. These fail if a step's output changes under it.

When one fails on purpose, raise that step's `version`, then record the new version and output here.
"""

import asyncio
import base64
from dataclasses import replace

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

from hamo.core.keys import fingerprint
from hamo.core.records import Adapter, Checkpoint, Decoding, Message, RecordedTurn, Recording, Segment, Served, Task
from hamo.rollout.agent import ChatAgent
from hamo.rollout.engines.transformers import TransformersEngine
from hamo.rollout.episode import Rollout, play
from hamo.rollout.reenactment import reenact
from hamo.rollout.world import World
from hamo.runtime.embedders import EmbedderActor
from hamo.runtime.scratch import scratch_folder
from hamo.steps import builtin
from hamo.steps.exploration import Comparison, Explore, Prefer
from hamo.steps.recorded import Identify, Reenact
from hamo.steps.reinforcement import Keep, Sample, Update
from hamo.steps.sections.grpo import GrpoSettings
from hamo.steps.step import Step
from hamo.store.store import Store
from hamo.sweep.checkpoints import download
from hamo.training.loop import Trainer
from hamo.training.settings import LoraSettings, Play, Reinforcement, TrainSettings
from hamo.training.tokens import compress

TASK = Task("scienceworld/find-plant/5", "find-plant")
DIALOGUE = (Message("system", "Be brief."), Message("user", "Name a room."), Message("assistant", "go to kitchen"))

# kind: (version, the start of the key, what the output comes to)
GOLDEN = {
    "tasks": (1, "952825e55f84", "8c36a3efb89f"),
    "opening": (1, "3c637a4803c8", "7e850456ca9a"),
    "expert": (1, "190c65270af1", "28915453be56"),
    "ask": (1, "5d0b649ec00f", "484bec031725"),
    "embed": (1, "2c13f9839bbc", [-0.04927, -0.01025, -0.02066]),
    "train": (1, "f494f309d0c9", [21.32, 9.561, 4.675]),
    "identify": (1, "ba5897df0111", "cc97cc95426f"),
    "reenact": (1, "288df1c67d1f", "5e3eb3a36548"),
    "explore": (1, "aab9da995625", "3e6af371dd13"),
    "prefer": (1, "9982618c9bc8", [0.6931, 0.6822, 0.674]),
    "evaluate": (1, "5123329ff0a9", "a4fe66d473b6"),
    "loss": (1, "da59ba3d424c", [21.32, 4]),
    "practise": (1, "06e7b5818352", "546bb852061c"),
    "sample": (1, "f6942b6b63b0", "018d68815879"),
    "update": (1, "8af8d5501fa8", [-0.5076, -0.08247, -0.06921]),
    "keep": (1, "1faeb76c99b3", "eed497aba12a"),
}


class InProcess:
    """The real simulator, engine, embedder and trainer, without Ray."""

    def __init__(self, environment, served):
        self.world, self.served, self.engine = World(environment), served, TransformersEngine(served)

    async def tasks(self, environment, kind, split):
        return await self.world.tasks(kind, split)

    async def opening(self, environment, task):
        return await self.world.reset(task)

    async def expert(self, environment, task):
        return await self.world.expert(task)

    async def identify(self, environment, recording):
        return await self.world.identify(recording)

    async def reenact(self, environment, task, recording):
        return await reenact(self.world, environment.name, task, recording)

    async def generate(self, served, request):
        return await self.engine.generate(request)

    async def score(self, served, segment, adapter):
        return await self.engine.score(segment, adapter)

    async def embed(self, embedder, text):
        actor = EmbedderActor()
        actor._model = SentenceTransformer(embedder.path, device="cpu")
        return await actor.embed(text)

    async def train(self, job, store):
        with scratch_folder() as folder:
            log = Trainer(job.backbone).train(job, folder)
            return store.keep_folder(folder), log

    async def play(self, rollout, urgent=False):
        return await play(rollout, self.world, self.engine.generate)


@pytest.fixture(scope="module")
def steps(scienceworld, smollm, tmp_path_factory):
    backbone = replace(smollm, checkpoint=replace(smollm.checkpoint, revision="golden"))
    served = Served(backbone, "transformers", 2048)
    embedder = Checkpoint("", str(download("embedder", "sentence-transformers/all-MiniLM-L6-v2")), "golden")
    agent = ChatAgent("Reply with: look around", ("look",), "{experience}{task}")
    training = TrainSettings(steps=3, learning_rate=1e-3)
    rollouts = (Rollout(scienceworld, TASK, agent, served, Decoding(0.7, 5), 2, 0),)
    made = [
        builtin.ListTasks(scienceworld, "boil", "test"),
        builtin.Open(scienceworld, TASK),
        builtin.Expert(scienceworld, TASK),
        builtin.Ask(served, DIALOGUE[:2], Decoding(0, 6), 0),
        builtin.Embed(embedder, "boil water"),
        builtin.Train(backbone, None, (DIALOGUE,), LoraSettings(dropout=0), training, 0),
        builtin.Evaluate(rollouts),
        builtin.Loss(served, ((None, DIALOGUE),)),
        builtin.Practise(rollouts[0]),
        Explore(rollouts),
        Sample(rollouts[0], 1, 2048),  # there is one simulator
    ]
    compute, store = InProcess(scienceworld, served), Store(tmp_path_factory.mktemp("store"))
    steps = {step.kind: step for step in made}
    kinds = ("opening", "train", "explore")
    opening, trained, [attempt] = (asyncio.run(steps[kind].compute(compute, store)) for kind in kinds)
    turns = (RecordedTurn("look around", observation=opening.observation), RecordedTurn("inventory"))
    recording = Recording((("id", "4-3_5"),), opening.goal, turns)
    parent, pairs = Adapter("golden", str(store.folder(trained.digest))), (Comparison(DIALOGUE, attempt, True),)
    steps["identify"] = Identify(scienceworld, (recording,))
    steps["reenact"] = Reenact(scienceworld, TASK, recording)
    steps["prefer"] = Prefer(backbone, parent, pairs, 0.01, LoraSettings(), replace(training, learning_rate=1e-4), 0)
    plays = tuple(Play(compress([Segment((1, 2, 3, 9 + gain), (False, False, True, True))]), gain) for gain in (2, -1))
    lesson = Reinforcement(plays, None, GrpoSettings().loss, "golden", continues=False)
    steps["update"] = Update(backbone, None, lesson, LoraSettings(), replace(training, learning_rate=1e-4), 0)
    (working := tmp_path_factory.mktemp("working") / "probe.json").write_text("{}")
    working.with_name("optimiser.safetensors").write_text("moments")
    steps["keep"] = Keep(store.keep_folder(working.parent))
    yield steps, compute, store
    compute.world.close()


def test_every_built_in_step_has_a_golden_output(steps):
    assert {type(steps[0][name]) for name in GOLDEN} == {
        s for s in Step.__subclasses__() if s.__module__[:5] == "hamo."
    }


@pytest.mark.parametrize("kind", GOLDEN)
def test_a_step_gives_its_golden_output(steps, kind):
    step, compute, store = steps[0][kind], *steps[1:]
    compute.engine = TransformersEngine(compute.served)  # a warm cache would change the counts of encoded tokens
    output = asyncio.run(step.compute(compute, store))
    assert step.decode(step.encode(output)) == output
    if kind == "embed":
        essence = np.frombuffer(base64.b64decode(output), "<f4")[:3].tolist()
    elif kind == "loss":
        essence = [output.nats, output.tokens]
    elif kind in ("train", "prefer", "update"):
        essence = list(output.log.losses)
    else:
        essence = fingerprint(output)[:12]
    version, key, expected = GOLDEN[kind]
    expected = pytest.approx(expected, rel=5e-3) if isinstance(expected, list) else expected
    assert (step.version, step.key[:12], essence) == (version, key, expected)
