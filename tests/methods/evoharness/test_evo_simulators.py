"""Belief, the scripted teacher and a planted flaw, in the real simulators."""

import csv
import re
from dataclasses import replace

import pytest

from hamo.core.records import Ending, Task
from hamo.methods.evoharness.beliefs import BELIEFS
from hamo.methods.evoharness.consolidation import Experience
from hamo.methods.evoharness.experience import Bank, Lesson
from hamo.methods.evoharness.method import EvoHarness, EvoState
from hamo.methods.evoharness.replay import Replay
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


@pytest.mark.slow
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


@pytest.mark.slow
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
        self.taught = await super().expert(environment, task)
        return self.taught


ONE_TASK = {
    "scienceworld": ["scienceworld.tasks=find-plant"],
    "alfworld": ["alfworld.tasks=pick_heat_then_place_in_recep", "alfworld.expert=planner"],
    "webshop": ["webshop.catalogue=small", "webshop.oracle=true"],
}

# What Belief holds just before the expert's last action.
BELIEVED = {
    "scienceworld": r": in your inventory\n(?s:.*)Your focus is on ",
    "alfworld": r"^[a-z]+ \d: in your inventory, hot\n(?s:.*)Visited: .*microwave 1",
    "webshop": r"^Price limit: \$\d.*\nWanted: .+\nOpen: \w{10}: .+, \$\d",
}


@pytest.mark.slow
@pytest.mark.parametrize("domain", ONE_TASK)
def test_the_scripted_teachers_examples_are_what_the_agent_sees_when_it_wins_with_them(lab, qwen, sample_data, domain):
    def script(prompt, request):
        return edits(skills=[skill("Be quick", general=True)]) if request.decoding.schema else act("recall[how to]")

    one = ("data={train_per_task: 1, eval_per_task: 1}", "evoharness={variant: sft, tasks: 1}", "eval.max_turns=30")
    with Taught(script) as compute:
        trial = lab.trial(*EVO, f"stream={domain}", *ONE_TASK[domain], *one, compute=compute)
        untrained = next(rollout for rollout in compute.rollouts if not rollout.agent.adapter)
        episode = assert_taught_as_played(qwen, compute, replace(untrained, task=compute.taught.opening.task))
    assert episode.ending is Ending.SUCCESS and not any(turn.move.unusable for turn in episode.turns)
    used = {re.match(r"<action>(\w+)", reply)[1] for _, reply in texts(qwen, compute.jobs[0].examples)}
    assert {"recall", "commit", "note"} <= used
    belief = Replay(untrained.agent, compute.taught.opening, episode.turns[:-1]).workspace.belief
    assert re.search(BELIEVED[domain], belief.summary())
    assert {episode.cards for episode in trial.evaluations[-1].episodes} == {("s1",)}


@pytest.mark.slow
def test_the_ablation_of_parts_runs_when_scaled_down_and_each_arm_is_another_agent(lab, qwen, sample_data):
    def script(prompt, request):
        return edits(skills=[skill("Look first")]) if request.decoding.schema else act("look")

    small = (f"model={qwen.checkpoint.path}", "seeds=1", "alfworld={splits: disjoint, tasks: [pick_and_place_simple]}")
    small += ("data={train_per_task: 1, eval_per_task: 1}", "eval={max_turns: 2, ceiling: false}")
    with OnLocation(script) as compute:
        lab.command("run", *small, sweep="evoharness_parts", compute=compute)
    assert len({(rollout.agent.mode, rollout.agent.parts) for rollout in compute.rollouts}) == 6
    with (lab.folder / "runs/evoharness_parts/decisions.csv").open() as file:
        learners = {row["arm"] for row in csv.DictReader(file)}
    assert learners == {"evoharness", "no_belief", "no_progress", "always_on"}
