"""A stage's work in round figures, for `hamo plan`."""

import math
from dataclasses import replace

from hamo.methods.evoharness.script import MOST
from hamo.methods.reinforcement import forecast_reinforcement
from hamo.steps.forecast import Forecast
from hamo.steps.sizes import size_of

KINDS = 12  # task types in a batch, at most

# In tokens.
RULES = 700
WORKSPACE = 250  # what a prompt repeats of recalls and plans
TAGS = 6
QUESTION, PER_EPISODE, LONGEST_QUESTION, EDITS = 1500, 250, 10_000, 300


def forecast_stage(work: Forecast) -> None:
    own, grpo = work.settings.evoharness, work.settings.grpo
    size, tasks = size_of(work.settings, work.domain, "train"), min(own.tasks, work.tasks)
    work.turn = (min(own.history, size.turns) * (size.action + 2) + WORKSPACE * bool(own.enabled), TAGS)
    agent = own.mode, own.enabled, own.history, own.recall
    collection = agent, own.tasks, own.window, own.temperature, own.capacity, own.evidence
    if own.variant != "base":
        _imitate(work, tasks, collection)
    elif "experience" in own.enabled:
        work.practise(tasks, collection)
        _consolidate(work, tasks, own.window, collection)
    if own.variant == "rl":
        coaching = replace(own, meta_actions="charged")
        forecast_reinforcement(work, coaching)
        if own.bank_in_rl == "evolving":
            _consolidate(work, grpo.updates * grpo.tasks, grpo.tasks, coaching, each=grpo.group)
    # No question is asked for testing, but these settings tell its evaluations from those of other agents.
    work.consult(0, 0, 0, agent, own.meta_actions, own.free_turns, testing=True)


def _imitate(work: Forecast, tasks: float, collection: object) -> None:
    """An example is one turn, whose prompt is whole but for the rules, which a batch shares."""
    settings, own, size = work.settings, work.settings.evoharness, size_of(work.settings, work.domain, "train")
    held_out = int(own.held_out * tasks)
    taught, teaching = tasks - held_out, (collection, own.held_out)
    if settings.roles.teacher:
        work.practise(taught, teaching, own.free_turns, role="teacher")
    _consolidate(work, taught, own.window, teaching)
    rows = taught * (size.turns + min(MOST, size.turns) * (own.mode == "inline" and bool(own.enabled)))
    work.train({work.domain: rows}, work.experts, teaching)
    job, batch = work.jobs[-1], settings.train.batch_size
    row = RULES / batch + size.opening + size.observation + size.action + sum(work.turn)
    work.jobs[-1] = replace(job, cost={**job.cost, "tokens_trained": job.cost["updates"] * min(batch, rows) * row})
    if held_out:
        work.practise(held_out)


def _consolidate(work: Forecast, tasks: float, batch: int, inputs: object, each: int = 1) -> None:
    """For so many tasks in batches, with `each` episodes on every one."""
    if "experience" in work.settings.evoharness.enabled and tasks:
        calls = math.ceil(tasks / batch) * min(tasks, batch, KINDS)
        question = min(QUESTION + PER_EPISODE * each * tasks / calls, LONGEST_QUESTION)
        work.consult(calls, question, EDITS, inputs, role="distiller")
