"""Scripted roles, and records made to measure."""

import json
import re

import numpy as np

from hamo.core.records import Ending, Episode, Move, Outcome, Reply, Scores, Task, Turn, Usage
from hamo.methods.memoharness.bank import Bank, Candidate, Case
from hamo.methods.memoharness.harness import Harness
from tests.scripted import VARIATIONS
from tests.staged import OnLocation, Staged

SMALL = ("method=memoharness", "memoharness={rounds: 3, cases: 3}", "data.eval_per_task=1", "eval.ceiling=false")
ONE_STAGE = (*SMALL, "parts=1")
VERBS = ("go", "look")


def patch(**changes):
    return json.dumps({"analysis": "Because.", "changes": [{"setting": s, "value": v} for s, v in changes.items()]})


WIN, HALF, IDLE = (patch(playbook=f"Take {steps} steps.") for steps in (9, 1, 0))  # for `obeying`


def findings(*groups, text="Cause"):
    patterns = [
        {"description": f"{text} {n}.", "cases": cases, "dimension": "tools", "change": "Mend it.", "effect": "Wins."}
        for n, cases in enumerate(groups)
    ]
    return json.dumps({"patterns": patterns})


def by_round(*replies):
    """A controller that answers so for round 2, 3 and on, in every stage."""
    return lambda prompt: replies[int(re.search(r"Edit it for round (\d+)", prompt)[1]) - 2]


def obeying(prompt):
    """In the corridor it takes as many steps as its playbook says, and then stands still."""
    steps = re.search(r"Playbook:\nTake (\d+) steps", prompt)
    return "go on" if steps and prompt.count("You are at step") < int(steps[1]) else "look around"


class Cast(Staged):
    """Each part is a reply, or a function of the prompt. `prompts` has what each was shown."""

    def __init__(self, agent=obeying, edit="?", distil='{"patterns": []}', adapt='{"analysis": "", "changes": []}'):
        super().__init__(self._speak)
        self._parts = {"agent": agent, "edit": edit, "distil": distil, "adapt": adapt}
        self.prompts = {part: [] for part in self._parts}

    def _speak(self, prompt, request):
        marks = {"edit": "You improve the harness", "distil": "numbered cases", "adapt": "You tailor the harness"}
        part = next((part for part, mark in marks.items() if mark in prompt), "agent")
        self.prompts[part].append(prompt)
        return self._parts[part](prompt) if callable(self._parts[part]) else self._parts[part]


class CastOnLocation(Cast, OnLocation):
    pass


def scores(trial, domain="scienceworld"):
    return [each.score("best") for each in trial.evaluations if each.domain == domain]


def trained_on(rollouts):
    return {r.task for r in rollouts if int(r.task.id.rpartition("/")[2]) in VARIATIONS["train"]}


def turn(action, observation=None, valid=True, cut_off=False, unusable=0):
    return Turn(Move(Reply(action, cut_off), action, unusable), Outcome(observation or f"after {action}", 0, valid))


def episode(score, *turns, ending=None, usage=None):
    ending = ending or (Ending.SUCCESS if score == 100 else Ending.TURN_LIMIT)
    played = turns or (turn("go on"),)
    return Episode(Task("t", "k"), ending, Scores(score, score, score), played, (), usage or Usage(), ())


def case(name, vector=(1, 0), environment="scienceworld", kind="boil", goal=None):
    return Case(Task(name, kind), environment, goal or f"Goal of {name}.", "A room.", np.array(vector, np.float32))


def banked(*rounds, harnesses=()):
    """A bank from rounds of cases with their scores."""
    bank = Bank()
    for number, scores in enumerate(rounds, 1):
        episodes = [episode(score, turn(f"go {each.task.id}")) for each, score in scores]
        played = Candidate.of(1, number, harnesses[number - 1] if harnesses else Harness(), episodes, "best")
        pairs = zip(scores, episodes, strict=True)
        bank = bank.with_round([bank.entry(c, played, e, "best", VERBS) for (c, _), e in pairs], played)
    return bank
