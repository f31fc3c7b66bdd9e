"""Belief, the scripted teacher and a planted flaw, in the real simulators."""

import re
from dataclasses import replace

import pytest

from hamo.core.records import Ending, Task
from hamo.methods.evoharness.beliefs import BELIEFS
from hamo.methods.evoharness.consolidation import Experience
from hamo.methods.evoharness.experience import Bank, Lesson
from hamo.methods.evoharness.method import EvoHarness, EvoState
from tests.methods.evoharness.scenes import act, assert_taught_as_played, edits, skill, texts
from tests.staged import OnLocation

EVO = ("method=evoharness", "parts=1", "eval.ceiling=false")
LIFESPAN = "lifespan-longest-lived"


def zoologist(prompt, request):
    """The agent searches where its skill says. The distiller mends that skill from the failures that it is shown."""
    if request.decoding.schema:
        entry, told = re.search(r"- (s\d+) \(", prompt), re.search(r"Failure.*are in the '(\w+)'", prompt)
        return edits(skills=[skill("Find the animals", f"Search the {told[1]}.", [entry[1]])] if told else [])
    if not (place := re.search(r"Search the (\w+)", prompt)):
        return act("recall[how to find the animals]")
    for action in (f"teleport to {place[1]}", "look around"):
        if f"\n- {action}\n" not in prompt:
            return act(action)
    animal = re.search(
        r"\ta (.*(?:tortoise|parrot|elephant|crocodile|bear).*)", prompt.partition("Latest observation")[2]
    )
    return act(f"focus on {animal[1]}" if animal else "wait1")


def test_a_planted_wrong_skill_is_mended_in_scienceworld(lab, monkeypatch):
    flaw = Lesson("s1", f"scienceworld/{LIFESPAN}", "Find the animals", "Search the kitchen.", "always")
    monkeypatch.setattr(EvoHarness, "initial", lambda _: EvoState(Experience(Bank((flaw,), issued=1))))
    small = (f"scienceworld.tasks={LIFESPAN}", "data={train_per_task: 2, eval_per_task: 2}", "evoharness.window=1")
    with OnLocation(zoologist) as compute:
        trial = lab.trial(*EVO, *small, "evoharness.variant=base", compute=compute)
    before, after = ([episode.ending for episode in each.episodes] for each in trial.evaluations)
    assert (before, after) == ([Ending.TURN_LIMIT] * 2, [Ending.SUCCESS] * 2)
    assert [(each["kept"], each["reason"]) for each in trial.notes[1]["decisions"]] == [(True, "updated")]
    assert trial.notes[1]["harness"]["search priors: scienceworld"].endswith(": outside")


def test_belief_follows_scienceworld(scienceworld):
    simulator = scienceworld.start()
    belief = BELIEFS["scienceworld"](simulator.reset(Task("scienceworld/boil/0", "boil")))
    actions = (
        "teleport to kitchen; look around; pick up thermometer; open cupboard; look in cupboard; pick up metal pot; "
        "move metal pot to sink; activate sink; focus on water; use thermometer on water; inventory; go to hallway"
    )
    for action in actions.split("; "):
        belief.observe(action, simulator.step(action).observation)
    simulator.close()
    tracked = {query: belief.track(query).splitlines()[0] for query in ("metal pot", "sink", "cupboard", "stove")}
    assert tracked == {
        "metal pot": "metal pot: at sink in kitchen",
        "sink": "sink: at kitchen, on",
        "cupboard": "cupboard: at kitchen, open",
        "stove": "stove: at kitchen, off",
    }
    assert belief.track("inventory").startswith("orange: in your inventory\nthermometer: in your inventory\n")
    assert belief.track("water").startswith("water: measured at 10 degrees celsius")
    assert belief.track("axe") == (
        "You have not seen axe.\nYou are at hallway. Visited: hallway, kitchen. Your focus is on water."
    )
    assert belief.found == [("thermometer", "kitchen"), ("metal pot", "kitchen"), ("water", "kitchen")]


class Taught(OnLocation):
    async def expert(self, environment, task):
        self.taught = task
        return await super().expert(environment, task)


ONE_TASK = {
    "scienceworld": ["scienceworld.tasks=find-plant"],
    "alfworld": ["alfworld.tasks=pick_heat_then_place_in_recep", "alfworld.expert=planner"],
    "webshop": ["webshop.catalogue=small", "webshop.oracle=true"],
}


@pytest.mark.parametrize("domain", ONE_TASK)
def test_the_scripted_teachers_examples_are_what_the_agent_sees_when_it_wins_with_them(lab, qwen, sample_data, domain):
    def script(prompt, request):
        return edits(skills=[skill("Be quick", general=True)]) if request.decoding.schema else act("recall[how to]")

    one = ("data={train_per_task: 1, eval_per_task: 1}", "evoharness={variant: sft, tasks: 1}", "eval.max_turns=30")
    with Taught(script) as compute:
        trial = lab.trial(*EVO, f"stream={domain}", *ONE_TASK[domain], *one, compute=compute)
        untrained = next(rollout for rollout in compute.rollouts if not rollout.agent.adapter)
        episode = assert_taught_as_played(qwen, compute, replace(untrained, task=compute.taught))
    assert episode.ending is Ending.SUCCESS and not any(turn.move.unusable for turn in episode.turns)
    used = {re.match(r"<action>(\w+)", reply)[1] for _, reply in texts(qwen, compute.jobs[0].examples)}
    assert {"recall", "commit", "note"} <= used
    assert {episode.cards for episode in trial.evaluations[-1].episodes} == {("s1",)}
