"""A stage's work in round figures, for `hamo plan`."""

import math
from dataclasses import replace

from hamo.methods.evoharness.script import MOST
from hamo.methods.reinforcement import forecast_reinforcement
from hamo.steps.forecast import Forecast
from hamo.steps.sizes import size_of

KINDS = 12  # task types in a batch, at most, as in a typical one of ScienceWorld

# In tokens.
RULES = 700
WORKSPACE = 250  # what a prompt repeats of recalls and plans
TAGS = 6
QUESTION, PER_EPISODE, LONGEST_QUESTION, EDITS = 1500, 250, 10_000, 300


def forecast_stage(work: Forecast) -> None:
    settings, own = work.settings, work.settings.evoharness
    size, tasks = size_of(settings, work.domain, "train"), min(own.tasks, work.tasks)
    changing = min(own.history, size.turns) * (size.action + 2) + WORKSPACE * bool(own.enabled)
    work.turn = (changing, TAGS)
    shown = own.mode, own.enabled, own.history, own.recall
    collection = shown, own.tasks, own.window, own.temperature, own.capacity, own.evidence

    def consolidate(batches: float, episodes: float, kinds: float, *inputs: object) -> None:
        if "experience" in own.enabled:
            calls = batches * kinds
            question = min(QUESTION + PER_EPISODE * episodes / max(calls, 1), LONGEST_QUESTION)
            work.consult(calls, question, EDITS, *inputs, role="distiller")

    if own.variant == "base":
        if "experience" in own.enabled:
            work.practise(tasks, collection)
        consolidate(math.ceil(tasks / own.window), tasks, min(tasks, own.window, KINDS), collection)
        return
    held_out = int(own.held_out * tasks)
    taught, teaching = tasks - held_out, (collection, own.held_out, own.free_turns, settings.roles.teacher)
    if settings.roles.teacher:
        work.practise(taught, teaching, role="teacher")
    consolidate(math.ceil(taught / own.window), taught, min(taught, own.window, KINDS), teaching)

    rows = taught * (size.turns + min(MOST, size.turns) * (own.mode == "inline" and bool(own.enabled)))
    work.train({work.domain: rows}, work.experts, teaching)
    job, train = work.jobs[-1], settings.train
    row = RULES / train.batch_size + size.opening + changing + size.observation + size.action + TAGS
    tokens = job.cost["updates"] * min(train.batch_size, rows) * row
    work.jobs[-1] = replace(job, cost={**job.cost, "tokens_trained": tokens})
    if held_out:
        work.practise(held_out)

    if own.variant == "rl":
        grpo, coaching = settings.grpo, replace(own, meta_actions="charged")
        forecast_reinforcement(work, coaching)
        if own.bank_in_rl == "evolving":
            consolidate(grpo.updates, grpo.updates * grpo.tasks * grpo.group, min(grpo.tasks, KINDS), coaching)
