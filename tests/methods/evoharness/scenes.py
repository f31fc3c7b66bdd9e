"""What EvoHarness's tests share."""

import asyncio
import json
from dataclasses import replace

from hamo.core.records import Decoding, Served, Task
from hamo.methods.evoharness.agent import WorkspaceAgent
from hamo.methods.evoharness.experience import Bank, Lesson
from hamo.rollout.episode import Rollout
from hamo.rollout.renderer import load_renderer
from hamo.steps.sections.evoharness import EvoHarnessSettings
from hamo.steps.settings import Settings
from tests.staged import Staged

TASK = Task("scienceworld/boil/2", "boil")  # four steps long
BOIL = "scienceworld/boil"
BANK = Bank(
    (
        Lesson("s1", BOIL, "Use the stove", "Put the pot on the stove.", "heating"),
        Lesson("s2", "general", "Read the task", "Do what it says.", "always"),
        Lesson("m3", "mistakes", "Early focus", "Focus last.", "haste"),
        Lesson("s4", "scienceworld/melt", "Use the oven", "Put the ice in the oven.", "melting"),
    ),
    issued=4,
).with_priors("scienceworld", [("metal pot", "kitchen")])


def agent_with(bank=BANK, free=0, **own):
    settings = replace(Settings(), evoharness=EvoHarnessSettings(**own))
    return WorkspaceAgent.of(settings, "scienceworld").equipped(bank, TASK, None, free)


def act(action):
    return f"<action>{action}</action>"


def edits(**lists):
    return json.dumps({"skills": [], "mistakes": [], "delete": [], "priors": []} | lists)


def skill(title, principle="Do it.", replaces=(), general=False):
    return {"replaces": list(replaces), "general": general, "title": title, "principle": principle, "trigger": "always"}


def played(model, agent, replies, max_turns=None):
    """An episode in the corridor, and its prompts. The last reply is repeated."""
    prompts = []

    def script(prompt, request):
        prompts.append(prompt)
        return replies[min(len(prompts), len(replies)) - 1]

    served = Served(model, "transformers", 4096)
    rollout = Rollout(None, TASK, agent, served, Decoding(0, 64), max_turns or len(replies), 0)
    return asyncio.run(Staged(script).play(rollout)), prompts


def texts(model, examples):
    """Each example's prompt and what it is trained to reply."""
    renderer = load_renderer(model.checkpoint.path)
    starts = [example.mask.index(True) for example in examples]
    cuts = ((e.tokens[:start], e.tokens[start:]) for e, start in zip(examples, starts, strict=True))
    return [(prompt, renderer.decode(reply)) for prompt, reply in cuts]


def assert_taught_as_played(model, compute, play):
    """Replies with a training's targets in a second run of its episode, whose prompts must be the examples' own."""
    rows = texts(model, compute.jobs[0].examples)
    replies, compute.requests = (reply for _, reply in rows), []
    compute.script = lambda prompt, request: next(replies)
    episode = asyncio.run(compute.play(play))
    assert [request.prompt for request in compute.requests] == [prompt for prompt, _ in rows]
    return episode
