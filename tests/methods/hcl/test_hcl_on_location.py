"""HCL with a scripted model in the real environments."""

import re

import pytest

from hamo.steps.sections.hcl import CONTEXT
from tests.methods.hcl.cast import Cast, adding, between, reasons, run
from tests.staged import OnLocation
from tests.texts import write_stream

LONG, SHORT = "scienceworld/lifespan-longest-lived", "scienceworld/lifespan-shortest-lived"
LONG_LIVED = "crocodile|elephant|giant tortoise|parrot|brown bear"
SHORT_LIVED = "ant|chameleon|dragonfly|hedgehog|mouse"
FLAW, REGRESSION = "Stay in the room that you start in.", "Always choose the shortest-lived animal."
FEW = ("parts=1", "data.train_per_task=2", "hcl.frozen=[memory, capability, interface]")


def naturalist(prompt):
    """It obeys its context. Unless that says otherwise, it takes every task to ask for the longest-lived animal."""
    if FLAW in prompt:
        return "inventory"
    if "You teleport" not in prompt:
        return "teleport to outside"
    if "called the outside" not in (seen := prompt.rpartition("You teleport")[2]):
        return "look around"
    kinds = SHORT_LIVED if REGRESSION in prompt else LONG_LIVED
    return "focus on " + re.search(rf"\b(?:baby )?(?:{kinds})\b(?: egg)?", seen)[0]


def test_it_mends_a_planted_flaw_in_scienceworld(lab):
    cast = Cast(
        act=naturalist, Rewrite=lambda p: {"template": between(p, "<template>", "</template>").replace(FLAW, "")}
    )
    with OnLocation(cast) as compute:
        result = run(
            lab,
            compute,
            *FEW,
            f"stream=[{LONG}]",
            "scienceworld.tasks=lifespan-longest-lived",
            f"hcl.context={FLAW}\n{CONTEXT}",
        )
    before, after = result.scores[LONG]
    assert before <= 50 and after == 100
    assert (
        reasons(result, "router: context") == ["gained"] and FLAW not in result.notes[1]["harness"]["router: context"]
    )


def test_a_budget_of_0_rejects_a_planted_regression_that_infinity_accepts(lab):
    stream = (f"stream=[{LONG}, {SHORT}]", "scienceworld.tasks=[lifespan-longest-lived, lifespan-shortest-lived]")
    with OnLocation(Cast(act=naturalist, Rewrite=adding(REGRESSION))) as compute:
        stable, plastic = (run(lab, compute, *FEW, *stream, f"hcl.budget={b}") for b in ("0", ".inf"))
    assert reasons(stable, "router: context") == ["no gain", "over the budget"]
    assert reasons(plastic, "router: context") == ["no gain", "gained"]
    won = [{domain: [score == 100 for score in curve] for domain, curve in r.scores.items()} for r in (stable, plastic)]
    assert won[0] == {LONG: [True, True, True], SHORT: [False, False, False]}
    assert won[1] == {LONG: [True, True, False], SHORT: [False, False, True]}


def explorer(prompt):
    """It does something that counts only once it has been given experience."""
    if "WebShop" not in prompt:
        return "go to " + re.search(r"you see an? (\w+ \d)", prompt)[1] if "Experience" in prompt else "look"
    page = prompt.rpartition("\nuser\n")[2]
    if "Buy Now" in page:
        return "click[Buy Now]" if "Experience" in prompt else "click[Back to Search]"
    product = re.search(r"\[SEP\] (B\w{9}) \[SEP\]", page)
    return f"click[{product[1]}]" if product else f"search[{between(prompt, 'Task:', chr(10))}]"


@pytest.mark.slow
@pytest.mark.parametrize("gate", ["replay", "judge"])
def test_it_runs_on_alfworld_and_webshop_without_experts(lab, sample_data, gate):
    stream = ("stream=[alfworld, webshop]", "alfworld.tasks=pick_and_place_simple", "webshop.catalogue=small")
    cast = Cast(act=explorer, Workflow={"steps": ["Begin."]})
    with OnLocation(cast) as compute:
        result = run(lab, compute, *stream, "parts=1", "data.train_per_task=2", "hcl.episodes=2", f"hcl.gate={gate}")
    firsts = [episode.turns[0] for each in result.trial.evaluations for episode in each.episodes]
    assert all(turn.outcome.valid and not turn.move.unusable for turn in firsts)
    household = [next(each.episodes).turns[0] for each in result.trial.evaluations if each.domain == "alfworld"]
    assert (household[0].move.action, household[-1].move.action[:6]) == ("look", "go to ")
    assert result.scores["webshop"][0] == 0 < result.scores["webshop"][-1]
    assert reasons(result, "memory")[0] == {"replay": "no gain", "judge": "approved"}[gate]
    assert "expert" not in lab.computed


def test_it_learns_from_the_labels_of_a_text_streams_training_rows(lab, tmp_path):
    def act(prompt):
        sum_ = re.findall(r"\d+", between(prompt, "\nTask:", "\n"))
        return str(sum(map(int, sum_))) if "Add them." in prompt else "I would say that it is hard to know."

    def notes(prompt):
        return {"do": "Add them." if "The right answer: " in prompt else "Guess.", "avoid": ""}

    cast = Cast(act=act, Notes=notes, Selection={"memories": ["do1"], "skills": []})
    with OnLocation(cast) as compute:
        result = run(lab, compute, "stream=[text/sums]", f"text.manifest={write_stream(tmp_path)}", "parts=1")
    assert result.scores == {"text/sums": [0, 100]}
    assert "(malformed)" in result.notes[1]["harness"]["memory: raw"]
    assert not any("sums" in prompt for each in cast.prompts.values() for prompt in each)
