"""A scripted model for every call that HCL makes."""

import json
from types import SimpleNamespace
from unittest import mock

from hamo.methods.hcl.method import Hcl
from tests.staged import Staged

BY_TYPE = ("stream=[scienceworld/boil, scienceworld/melt]", "parts=1")
SMALL = (
    *("method=hcl", "data.train_per_task=4", "data.eval_per_task=1", "eval.max_turns=4", "eval.ceiling=false"),
    *("hcl.batch=2", "hcl.rewrites=1", "hcl.max_tokens=200", "roles.max_tokens=200"),
)
DRAFT = {"title": "Walk", "steps": ["Go on."], "applies": "Always.", "limits": "None.", "replaces": None, "skills": []}


def between(text, start, end):
    return text.partition(start)[2].partition(end)[0].strip()


def listed(prompt, heading):
    """The ids on a list in a prompt."""
    return [line.split()[1] for line in between(prompt, heading, "\n\n").splitlines() if line.startswith("- ")]


def adding(*sentences, to="context"):
    """An optimizer that adds the sentences in turn to one prompt, and leaves the others as they are."""
    angles = ("Make it more direct", "Add one or two", "Reorder and reword")

    def rewrite(prompt):
        template = between(prompt, "<template>", "</template>")
        sentence = sentences[next(n for n, angle in enumerate(angles) if angle in prompt)]
        return {"template": f"{sentence}\n{template}" if f"the {to} prompt" in prompt else template}

    return rewrite


def verdict(decision="commit", broken=()):
    return {"reason": "It is so.", "broken": list(broken), "decision": decision}


class Cast:
    """Replies by the name of their shape: a value, or a function of the prompt. `act` is the policy's."""

    def __init__(self, **replies):
        self.prompts = {}
        self.replies = {
            "act": "go on",
            "Analysis": {"goal": "Finish.", "evidence": "", "constraints": []},
            "Selection": lambda p: {"memories": listed(p, "Memories:")[:3], "skills": listed(p, "Skills:")[:3]},
            "Workflow": {"steps": []},
            "Progress": {"done": 0},
            "Notes": {"do": "Take care.", "avoid": "Haste."},
            "GeneralSkills": {"skills": []},
            "Picks": {"episodes": [1]},
            "Rewrite": lambda prompt: {"template": between(prompt, "<template>", "</template>")},
            "Draft": DRAFT,
            "Verdict": verdict(),
        } | replies

    def __call__(self, prompt, request):
        return self.answer(prompt, request.decoding)

    def answer(self, prompt, decoding):
        name = json.loads(decoding.schema)["title"] if decoding and decoding.schema else "act"
        self.prompts.setdefault(name, []).append(prompt)
        reply = self.replies[name](prompt) if callable(self.replies[name]) else self.replies[name]
        return reply if isinstance(reply, str) else json.dumps(reply)


def run(lab, model, *overrides):
    """A trial, with the state after each stage and its mean scores by domain and stage."""
    states, learn = [], Hcl.learn

    async def watched(*arguments):
        states.append(await learn(*arguments))
        return states[-1]

    with mock.patch.object(Hcl, "learn", watched):
        trial = lab.trial(*SMALL, *overrides, compute=Staged(model) if isinstance(model, Cast) else model)
    scores = {}
    for evaluation in trial.evaluations:
        scores.setdefault(evaluation.domain, []).append(evaluation.score("best"))
    decisions = [d for notes in trial.notes.values() for d in notes.get("decisions", [])]
    return SimpleNamespace(trial=trial, notes=trial.notes, states=states, scores=scores, decisions=decisions)


def reasons(result, part=None):
    """The phrases that the report groups by."""
    return [d["reason"].partition(":")[0] for d in result.decisions if part in (None, d["part"])]
