"""A stage's work in round figures, for `hamo plan`."""

import math

from hamo.methods.evoharness.script import MOST
from hamo.methods.reinforcement import forecast_reinforcement, restate_training
from hamo.steps.forecast import FRAME, Forecast
from hamo.steps.sizes import size_of

KINDS = 12  # task types in a batch, at most

# In tokens.
RULES = 600
WORKSPACE = 450  # of a prompt
CHANGED = {"inline": 25, "always_on": 130}  # how much of that is new in a turn. Engines have the rest cached
REPACKED = 80  # a turn's share of the opening, which each of GRPO's packs computes again
TAGS = 6
REASONING = 40  # the scripted teacher teaches none
QUESTION, PER_EPISODE, LONGEST_QUESTION, EDITS = 1500, 250, 10_000, 300


def forecast_stage(work: Forecast) -> None:
    own, grpo = work.settings.evoharness, work.settings.grpo
    tasks, teacher = min(own.tasks, work.tasks), bool(work.settings.roles.teacher)
    reply = TAGS + REASONING * (teacher or own.variant == "base")
    work.turn = (_history(work) + (CHANGED[own.mode] if own.enabled else 0), reply)
    agent = own.mode, own.enabled, own.history, own.recall
    collection = agent, own.tasks, own.window, own.temperature, own.capacity, own.evidence
    if own.variant != "base":
        _imitate(work, tasks, collection)
    elif "experience" in own.enabled:
        work.practise(tasks, collection)
        _consolidate(work, tasks, own.window, collection)
    if own.variant == "rl":
        coaching = own.in_learning(teacher)
        _reinforce(work, coaching)
        if own.bank_in_rl == "evolving":
            _consolidate(work, grpo.updates * grpo.tasks, grpo.tasks, coaching, each=grpo.group)
    # No question is asked for testing, but these settings tell its evaluations from those of other agents.
    tested = work.settings.eval
    left_out = {"bank": tested.cards == "none", "adapter": tested.adapter == "none" and own.variant != "base"}
    work.consult(0, 0, 0, agent, own.meta_actions, own.free_turns, *filter(left_out.get, left_out), testing=True)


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
    batch = settings.train.batch_size
    prompt = RULES / batch + size.opening + WORKSPACE * bool(own.enabled) + _history(work) + size.observation
    restate_training(work, work.jobs[-1].cost["updates"] * min(batch, rows) * (prompt + size.action + work.turn[1]))
    if held_out:
        work.practise(held_out)


def _reinforce(work: Forecast, coaching: object) -> None:
    forecast_reinforcement(work, coaching)
    if (size := size_of(work.settings, work.domain, "train")).most_turns > 1:
        turn = size.observation + 2 * FRAME + size.action + sum(work.turn)
        restate_training(work, work.jobs[-1].cost["tokens_trained"] * (1 + REPACKED / turn))


def _history(work: Forecast) -> float:
    """The list of actions loses its first on every turn, so all of it is encoded again."""
    settings, size = work.settings, size_of(work.settings, work.domain, "train")
    return min(settings.evoharness.history, settings.eval.max_turns - 1, size.most_turns - 1) * (size.action + 2)


def _consolidate(work: Forecast, tasks: float, batch: int, inputs: object, each: int = 1) -> None:
    """For so many tasks in batches, with `each` episodes on every one."""
    if "experience" in work.settings.evoharness.enabled and tasks:
        calls = math.ceil(tasks / batch) * min(tasks, batch, KINDS)
        question = min(QUESTION + PER_EPISODE * each * tasks / calls, LONGEST_QUESTION)
        work.consult(calls, question, EDITS, inputs, role="distiller")
