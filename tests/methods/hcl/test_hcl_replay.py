"""The replay gate, in the corridor. Numbers in the names are those of the method's invariants."""

import copy
import re
from dataclasses import replace

import pytest

from hamo.core.records import Ending, Episode, Move, Opening, Reply, Scores, Task, Turn, Usage
from hamo.envs.text.scoring import LONGEST_ANSWER
from hamo.methods.hcl.attempts import Attempt, Lived
from hamo.methods.hcl.harness import Entry, Harness
from hamo.methods.hcl.method import Hcl
from hamo.methods.hcl.proposals import raw_memory
from hamo.methods.hcl.replay_gate import Standing, shortfall
from hamo.methods.hcl.words import clusters_first
from hamo.steps.sections.hcl import HclSettings
from tests.methods.hcl.cast import BY_TYPE, Cast, adding, between, reasons, run
from tests.scripted import VARIATIONS

START = Harness.starting(HclSettings())
PROMPTS_ONLY = "hcl.frozen=[memory, capability, interface]"


def winning_if(word):
    return lambda prompt: "go on" if word in prompt else "jump"


def door(prompt):
    number, kind = re.findall(r"Task: Reach door (\d+) of (\w+)", prompt)[-1]
    return f"scienceworld/{kind}/{number}"


def test_invariant_1_no_weights_change_and_evaluation_leaves_the_state_alone(lab, monkeypatch):
    seen, agents = [], Hcl.agents

    async def watched(self, state, *arguments):
        seen.append((state, copy.deepcopy(state)))
        return await agents(self, state, *arguments)

    monkeypatch.setattr(Hcl, "agents", watched)
    result = run(lab, Cast(act=winning_if("Take care."), Selection={"memories": ["do1"], "skills": []}))
    assert result.scores == {"scienceworld": [0, 100, 100]}
    assert result.trial.evaluations[-1].repeats[0][0].cards == ("do1",)
    assert len(seen) == 3 and all(hash(state) == hash(before) and state == before for state, before in seen)
    assert not lab.compute.jobs and not any(request.adapter for request in lab.compute.requests)
    assert not {"train", "expert"} & set(lab.computed)
    learning = [r for r in lab.compute.rollouts if int(r.task.id.rpartition("/")[2]) in VARIATIONS["train"]]
    assert {rollout.decoding.temperature for rollout in learning} == {0}
    assert len({(r.task, r.seed) for r in learning}) == len({r.task for r in learning})


def test_invariant_2_a_rejected_candidate_leaves_all_but_the_log_and_the_anchors_as_they_were(lab):
    harmful = Cast(act=lambda p: "jump" if "Leap" in p or "Experience" in p else "go on", Rewrite=adding("Leap."))
    result = run(lab, harmful)
    assert [(s.harness, s.version, len(s.anchors)) for s in result.states] == [(START, 0, 2), (START, 0, 4)]
    assert reasons(result, "memory") == reasons(result, "router: context") == ["no gain"] * 2
    assert reasons(result, "interface") == ["changed no action"] * 2


def trading(lab, lost, recovered, budget):
    """In stage 2 a rewrite wins that stage's tasks, loses some of stage 1's four anchors, and recovers others."""
    sizes = (*BY_TYPE, PROMPTS_ONLY, "data.train_per_task=5", "hcl.validation=1", "hcl.batch=4", "eval.max_turns=4")
    sizes += ("hcl.anchors_per_batch=4",)
    anchors = run(lab, Cast(), *sizes, "hcl.max_tokens=199").notes[1]["hcl"]["anchors"]

    def act(prompt):
        task, rewritten = door(prompt), "Trade." in prompt
        if "melt" in task or task in anchors[lost : lost + recovered]:
            return "go on" if rewritten else "jump"
        return "jump" if rewritten and task in anchors[:lost] else "go on"

    return run(lab, Cast(act=act, Rewrite=adding("Trade.")), *sizes, f"hcl.budget={budget}")


@pytest.mark.parametrize(("lost", "recovered"), [(0, 1), (1, 3), (2, 2)])
def test_invariant_3_a_candidate_may_lose_b_anchors_however_many_it_recovers(lab, lost, recovered):
    for budget in range(max(lost - 1, 0), lost + 1):
        last = trading(lab, lost, recovered, budget).decisions[-1]
        assert last["kept"] is (lost <= budget)
        assert last["reason"].endswith(f"from 0.0 to 100.0, losing {lost} of {4 - recovered} anchors")
        assert last["reason"].startswith("gained" if last["kept"] else "over the budget")


def test_invariant_4_an_infinite_budget_still_needs_a_gain_and_a_valid_template(lab):
    def act(prompt):
        return "go on" if "Win" in prompt else "sing" if "Sing" in prompt else "jump"

    cast = Cast(act=act, Rewrite=adding("Sing.", "Win {prize}.", "Win {task}."))
    result = run(lab, cast, "parts=1", PROMPTS_ONLY, "hcl.budget=inf", "hcl.rewrites=3", "hcl.episodes=2")
    assert [d["reason"] for d in result.decisions if d["part"] == "router: context"] == [
        "no gain: from 0.0 to 0.0",
        "invalid template: {prize} is not a placeholder",
        "invalid template: it must contain {task} exactly once",
    ]
    assert result.states[0].harness == START


def test_invariant_5_the_gate_plays_no_test_task_and_no_anchor_of_its_own_stage_even_after_a_resume(lab):
    def cast():
        def act(prompt):
            return "go on" if prompt.count("Better.") > ("melt" in door(prompt)) else "jump"

        return Cast(act=act, Rewrite=adding("Better."))

    sizes = (*BY_TYPE, PROMPTS_ONLY, "hcl.episodes=2")
    whole = run(lab, shown := cast(), *sizes)
    first, second = (set(whole.notes[stage]["hcl"]["anchors"]) for stage in (1, 2))

    def check(rollouts):
        tried = {
            r.task.id for r in rollouts if r.agent.harness == whole.states[1].harness and not r.decoding.temperature
        }
        assert first <= tried and len(tried) == 4 and not tried & (second - first)
        assert all(int(task.rpartition("/")[2]) in VARIATIONS["train"] for task in tried)

    assert whole.scores == {"scienceworld/boil": [0, 100, 100], "scienceworld/melt": [0, 0, 100]}
    check(lab.compute.rollouts)
    assert not any("Reach door" in prompt for prompt in shown.prompts["Rewrite"])

    def cut_off(prompt):
        if "Better." in prompt:
            raise RuntimeError("The power failed.")
        return adding("Better.")(prompt)

    again = (*sizes, "hcl.max_tokens=199", "roles.max_tokens=199")
    with pytest.raises(AssertionError, match="The power failed"):
        run(lab, Cast(act=cast().replies["act"], Rewrite=cut_off), *again)
    resumed = run(lab, cast(), *again)
    check(lab.compute.rollouts)
    assert (resumed.states, resumed.decisions) == (whole.states, whole.decisions)


@pytest.mark.parametrize("part", ["interface", "memory", "capability", "router"])
def test_invariant_7_a_frozen_part_is_used_but_not_updated(lab, part):
    """Every update gains a little, so the three other parts all change."""

    def act(prompt):
        earned = sum(word in prompt for word in ("NOTED", "SKILLED", "ANALYSED", "ROUTED"))
        return "go on" if prompt.count("You are at step") < earned else "jump"

    def rewrite(prompt):
        wanted = "interface" if "the interface prompt" in prompt else "context"
        return adding({"interface": "ANALYSED", "context": "ROUTED"}[wanted], to=wanted)(prompt)

    cast = Cast(
        act=act,
        Analysis=lambda p: {"goal": "ANALYSED" if "ANALYSED" in p else "Plainly.", "evidence": "", "constraints": []},
        Selection={"memories": ["given1", "do1"], "skills": ["skill1"]},
        Notes={"do": "NOTED", "avoid": ""},
        GeneralSkills={"skills": [{"text": "SKILLED", "sources": [1, 2]}, {"text": "Unfounded.", "sources": [2, 9]}]},
        Rewrite=rewrite,
    )
    given = ("hcl.notes=[A given note.]", "hcl.skills=[A given skill.]", "data.train_per_task=12", "hcl.episodes=1")
    result = run(lab, cast, f"hcl.frozen={part}", *given, "hcl.validation=4")
    harness = result.states[-1].harness
    assert {
        "interface": harness.prompts.interface != START.prompts.interface,
        "memory": [entry.text for entry in harness.memories] != ["A given note."],
        "capability": [skill.text for skill in harness.skills] == ["SKILLED"],
        "router": harness.prompts.context != START.prompts.context,
    } == {each: each != part for each in ("interface", "memory", "capability", "router")}
    assert not any(part in decision["part"] for decision in result.decisions)
    trace = {
        "interface": "Goal: Plainly.",
        "memory": "A given note.",
        "capability": "A given skill.",
        "router": "Task:",
    }
    assert all(trace[part] in prompt for prompt in cast.prompts["act"])


def test_the_best_passing_rewrite_is_committed_and_the_next_prompt_meets_the_updated_harness(lab):
    def act(prompt):
        return "go on" if prompt.count("You are at step") < int(between(prompt, "Goal: Walk", ".") or 0) else "jump"

    cast = Cast(
        act=act,
        Analysis=lambda p: {"goal": f"Walk {between(p, 'Walk', '.')}.", "evidence": "", "constraints": []},
        Rewrite=adding("Walk 1.", "Walk 4.", "Walk 0.", to="interface"),
    )
    result = run(lab, cast, "parts=1", "hcl.frozen=[memory, capability]", "hcl.rewrites=3", "hcl.episodes=1")
    assert reasons(result, "interface") == ["outdone by another rewrite", "gained", "changed no action"]
    assert result.notes[1]["harness"]["interface"].startswith("Walk 4.") and result.notes[1]["hcl"]["version"] == 1
    assert [between(p, "mean score is", "of") for p in cast.prompts["Rewrite"]] == ["0.0"] * 3 + ["100.0"] * 6


def test_an_unusable_reply_changes_nothing_and_is_counted(lab):
    garbled = dict.fromkeys(("Notes", "Picks", "Rewrite"), "Gladly! {")
    result = run(lab, Cast(**garbled), "parts=1", "hcl.records=0", "hcl.episodes=2", "hcl.anchors_per_batch=1")
    assert (result.states[0].harness, result.decisions, len(result.states[0].anchors)) == (START, [], 1)
    replies = result.notes[1]["replies"]
    assert (replies["distiller"], replies["optimizer"]) == ({"asked": 1, "unusable": 1}, {"asked": 4, "unusable": 4})


def test_the_distiller_reads_the_notes_that_it_rewrites_whole(lab):
    cast = Cast(act=winning_if("Experience"), Notes={"do": (note := "先读问题。" * 120), "avoid": ""})
    run(lab, cast, "parts=1", "hcl.batch=1", "hcl.episodes=2", "hcl.rewrites=0", "roles.max_tokens=2000")
    assert [note in prompt for prompt in cast.prompts["Notes"]] == [False, True]


def test_a_record_holds_the_right_answer_whole():
    lived = Lived(Opening(Task("", ""), "Which?", ""), standing(0).played[0], gold := "答" * LONGEST_ANSWER)
    assert lived.record("case", 1).text.endswith(gold) and lived.trace(3000).endswith(gold)


def test_the_optimizer_picks_anchors_and_the_report_hears_when_they_guard_nothing(lab):
    def act(prompt):
        return "go on" if "melt" in door(prompt) and "Better." in prompt else "jump"

    cast = Cast(act=act, Rewrite=adding("Better."), Picks={"episodes": [2]})
    result = run(lab, cast, *BY_TYPE, PROMPTS_ONLY, "hcl.anchors_per_batch=1")
    assert f"2. failure: {result.states[0].anchors[0].goal}" in cast.prompts["Picks"][0]
    assert "remarks" not in result.notes[1] and "the budget guarded nothing" in result.notes[2]["remarks"][0]


def standing(*scores, malformed=0):
    """Of ten turns for each score."""

    def attempt(score):
        turns = (Turn(Move(Reply("", False), f"earn {score}"), None),) * 10
        ending = Ending.SUCCESS if score == 100 else Ending.FAILURE
        return Attempt(Episode(Task("", ""), ending, Scores.of([score]), turns, (), Usage(), ()), score, malformed)

    return Standing([attempt(score) for score in scores])


@pytest.mark.parametrize(
    ("live", "candidate", "settings", "reason"),
    [
        (standing(0, 50), standing(50, 0), {}, "no gain"),
        (standing(0, 10, 0), standing(30, 10, 0), {"min_gain": 10}, ""),
        (standing(0, 10, 0), standing(29, 10, 0), {"min_gain": 10}, "no gain"),
        (standing(100, 0), standing(90, 90), {}, "too few wins"),
        (standing(0, 0), standing(100, 90), {"min_wins": 2}, "too few wins"),
        (standing(0, 0), standing(100, 100), {"min_wins": 2}, ""),
        (standing(0), standing(100, malformed=1), {}, ""),
        (standing(0), standing(100, malformed=2), {}, "malformed replies"),
        (standing(0, malformed=5), standing(100, malformed=5), {}, ""),
        (standing(0, malformed=5), standing(100, malformed=6), {}, "malformed replies"),
    ],
)
def test_a_candidate_needs_the_gain_the_wins_and_the_format(live, candidate, settings, reason):
    assert (shortfall(live, candidate, replace(HclSettings(), **settings)) or "").partition(":")[0] == reason


def test_raw_memory_shares_its_slots_and_prefers_unlike_records():
    def kept(slots, **counts):
        records = [Entry("", sort, f"{sort} {n}") for sort, count in counts.items() for n in range(count)]
        return [[record.sort for record in raw_memory(records, slots)].count(sort) for sort in counts]

    assert kept(20, malformed=30, failure=30, success=30) == [4, 7, 9]
    assert kept(20, malformed=0, failure=30, success=2) == [0, 18, 2]
    records = [Entry("", "success", text) for text in ("a b c", "a b d", "x y z")]
    assert [record.text for record in raw_memory(records, 2)] == ["a b c", "x y z"]


def test_anchors_cover_distinct_questions_first():
    ten = "a b c d e f g h i j"
    assert clusters_first([ten, f"{ten} k l", f"{ten} x y z"], str) == [ten, f"{ten} x y z", f"{ten} k l"]
