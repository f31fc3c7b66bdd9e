"""The judge gate, in the corridor."""

import json

import pytest
from llguidance import LLMatcher
from llguidance.hf import from_tokenizer
from transformers import PreTrainedTokenizerFast

from hamo.methods.hcl.harness import Harness, HclState, Skill
from hamo.methods.hcl.replies import Draft
from hamo.rollout.schemas import guided
from hamo.rollout.shapes import schema_of
from hamo.steps.sections.hcl import HclSettings
from tests.methods.hcl.cast import DRAFT, Cast, between, listed, reasons, run, verdict

UNTOUCHED = HclState(Harness.starting(HclSettings()))
MODES = pytest.mark.parametrize("mode", ["stability", "plasticity"])


def skill(id, text="Keep going.", needs=(), evidence=()):
    return {"id": id, "text": text, "needs": needs, "evidence": evidence}


def drafts(*changes):
    """The draft for each episode in turn."""
    return lambda prompt: DRAFT | changes[int(between(prompt, "Episode case1-", ":")) - 1]


def judged(lab, cast, mode, episodes, *overrides):
    result = run(lab, cast, "parts=1", "hcl.gate=judge", f"hcl.mode={mode}", f"hcl.episodes={episodes}", *overrides)
    return result, result.states[0]


@MODES
def test_a_won_episode_commits_a_strategy_skills_and_an_anchor_and_nothing_is_played_again(lab, mode):
    cast = Cast(Draft=drafts({"skills": [skill("walk", needs=["go to"])]}, {"replaces": "note1-1", "title": "Stride"}))
    result, state = judged(lab, cast, mode, 2)
    [entry], [walk] = state.harness.memories, state.harness.skills
    assert (entry.id, entry.sort, entry.validations, entry.evidence) == (
        "note1-1",
        "strategy",
        1,
        ("case1-1", "case1-2"),
    )
    assert entry.text.startswith("Stride") and "Stride" in result.notes[1]["harness"]["memory: abstract"]
    assert walk.status == {"stability": "provisional", "plasticity": "hypothesized"}[mode]  # routed, or not yet
    assert (state.anchors[0].relies, len(state.anchors), state.version) == (("note1-1", "walk"), 2, 2)
    assert lab.computed["practise"] == 2 and reasons(result) == ["approved"] * 3
    assert not any("case1-" in prompt for name in ("Selection", "act") for prompt in cast.prompts[name])


@MODES
def test_invariant_6_a_failed_episode_adds_no_strategy_and_no_anchor_and_overwrites_none(lab, mode):
    cast = Cast(act="jump", Draft=DRAFT | {"replaces": "given1", "skills": [skill("leap")]})
    _, state = judged(lab, cast, mode, 1, "hcl.notes=[It works.]")
    given, lesson = state.harness.memories
    assert (given.text, given.validations, lesson.sort, state.anchors) == ("It works.", 0, "lesson", ())
    assert [(s.wins, s.losses) for s in state.harness.skills] == {"stability": [], "plasticity": [((), ("case1-1",))]}[
        mode
    ]
    assert [record.id for record in state.evidence] == ["case1-1"]


FAULTS = {
    "used twice": [skill("a"), skill("a", "Other.")],
    "edits the command": [skill("Go")],
    "blank": [skill("a", " ")],
    "the unknown 'fly'": [skill("a", needs=["fly"])],
    "the unknown episode": [skill("a", evidence=["case7-7"])],
    "cycle": [skill("a", needs=["b"]), skill("b", needs=["a"])],
}


@MODES
def test_a_structural_fault_discards_the_whole_draft_unreviewed(lab, mode):
    cast = Cast(Draft=drafts(*({"skills": skills} for skills in FAULTS.values())))
    result, state = judged(lab, cast, mode, len(FAULTS))
    assert state == UNTOUCHED and "Verdict" not in cast.prompts
    for fault, decision in zip(FAULTS, (d for d in result.decisions if d["part"] == "memory"), strict=True):
        assert decision["reason"].startswith("structural fault: ") and fault in decision["reason"]


@pytest.mark.parametrize(
    ("second", "reason", "evidence"),
    [
        (verdict("commit", [1]), "breaks an anchor", 2),
        (verdict("merge"), "not approved", 2),
        (verdict("reject"), "not approved", 1),
        (verdict("commit", [2]), "unusable verdict", 1),
    ],
)
def test_stability_commits_a_draft_whole_or_keeps_at_most_its_evidence(lab, second, reason, evidence):
    cast = Cast(
        Draft=drafts({}, {"title": "Second", "skills": [skill("walk")]}),
        Verdict=lambda prompt: second if "Second" in prompt else verdict(),
    )
    result, state = judged(lab, cast, "stability", 2)
    assert reasons(result) == ["approved", reason, reason]
    assert [(entry.id, entry.validations) for entry in state.harness.memories] == [("note1-1", evidence - 1)]
    assert (state.harness.skills, len(state.anchors), len(state.evidence)) == ((), 1, evidence)


def test_plasticity_drops_only_the_offending_edits_and_shows_only_the_anchors_that_cite_them(lab):
    def judge(prompt):
        cited = "Relies on" in prompt
        return (
            verdict("commit", [1]) if cited else verdict("reject" if "bad" in listed(prompt, "update:") else "commit")
        )

    second = {
        "replaces": "note1-1",
        "title": "Second",
        "skills": [skill("good"), skill("bad"), skill("c", needs=["bad"])],
    }
    result, state = judged(lab, Cast(Draft=drafts({}, second), Verdict=judge), "plasticity", 2)
    assert reasons(result)[1:] == ["breaks an anchor", "approved", "not approved", "needs a dropped edit"]
    assert [entry.text[:4] for entry in state.harness.memories] == ["Walk"]
    assert ([skill.id for skill in state.harness.skills], len(state.evidence), len(state.anchors)) == (["good"], 2, 1)


@MODES
@pytest.mark.parametrize(
    ("said", "reason"),
    [
        (verdict("merge"), "approved"),
        (verdict("reject"), "not approved"),
        (verdict("commit", [1]), "breaks an anchor"),
        (verdict("merge", [1]), "breaks an anchor"),
    ],
)
def test_a_merge_keeps_a_lesson_unless_it_breaks_an_anchor(lab, mode, said, reason):
    """The first episode fails, the second wins with its lesson, and the third fails and would refine that."""
    cast = Cast(
        act=lambda prompt: "go on" if "(lesson)" in prompt and "(strategy)" not in prompt else "jump",
        Draft=drafts({}, {}, {"title": "Third", "replaces": "note1-1"}),
        Verdict=lambda prompt: said if "Third" in prompt else verdict(),
    )
    result, state = judged(lab, cast, mode, 3)
    assert reasons(result) == ["approved", "approved", reason]
    assert state.harness.memories[0].text.startswith("Third") is (reason == "approved")


def test_the_judge_reads_an_edit_whole_and_sees_which_anchors_rely_on_it(lab):
    steps = [f"{n}{'步' * 119}" for n in range(6)]
    names = [letter * 40 for letter in "abc"]
    first = {"steps": steps, "skills": [skill(name) for name in names]}
    cast = Cast(Draft=drafts(first, {"replaces": "note1-1", "skills": [skill(names[1])]}))
    judged(lab, cast, "stability", 2, "hcl.notes=[A., B., C.]")
    assert [all(step in prompt for step in steps) for prompt in cast.prompts["Verdict"]] == [True, True]
    assert names[1] in between(cast.prompts["Verdict"][1], "Relies on:", "\n")


def test_constrained_decoding_cannot_leave_a_draft_empty(qwen):
    tokenizer = from_tokenizer(PreTrainedTokenizerFast.from_pretrained(qwen.checkpoint.path))

    def allowed(change):
        matcher = LLMatcher(tokenizer, LLMatcher.grammar_from_json_schema(guided(schema_of(Draft))), log_level=0)
        return matcher.consume_tokens(tokenizer.tokenize_str(json.dumps(DRAFT | change))) and matcher.is_accepting()

    edits = [skill(""), skill("a", ""), skill("a", needs=[""]), skill("a", evidence=[""])]
    empty = [{"steps": []}, {"steps": [""]}, *({"skills": [edit]} for edit in edits)]
    assert allowed({"skills": [skill("a")]}) and [change for change in empty if allowed(change)] == []


def test_stability_has_every_anchor_judged_and_keeps_five_of_a_type(lab, monkeypatch):
    monkeypatch.setattr("hamo.methods.hcl.judging.PAGE", 4)

    def judge(prompt):
        last_page = prompt.count("Relies on") == 1 and "note1-7" in listed(prompt, "update:")
        return verdict("commit", [1] * last_page)

    result, state = judged(lab, Cast(Verdict=judge), "stability", 7, "scienceworld.tasks=boil", "data.train_per_task=7")
    assert (reasons(result), len(state.anchors)) == (["approved"] * 6 + ["breaks an anchor"], 5)


@MODES
def test_an_unusable_draft_changes_nothing_and_is_counted(lab, mode):
    result, state = judged(lab, Cast(Draft=lambda p: "Sure!" if "case1-1:" in p else DRAFT | {"steps": [" "]}), mode, 2)
    assert (state, result.notes[1]["replies"]["optimizer"]) == (UNTOUCHED, {"asked": 2, "unusable": 2})


@MODES
def test_an_unusable_verdict_lets_no_edit_through_and_is_counted(lab, mode):
    result, state = judged(lab, Cast(Verdict="Looks fine."), mode, 1)
    assert (state.harness, state.anchors) == (UNTOUCHED.harness, ())
    assert result.notes[1]["replies"]["judge"] == {"asked": 1, "unusable": 1}


@pytest.mark.parametrize("part", ["memory", "capability"])
def test_invariant_7_a_frozen_part_is_routed_but_neither_edited_nor_counted(lab, part):
    cast = Cast(Draft=DRAFT | {"replaces": "given1", "skills": [skill("skill1")]})
    _, state = judged(lab, cast, "stability", 2, f"hcl.frozen={part}", "hcl.notes=[A note.]", "hcl.skills=[A skill.]")
    start = Harness.starting(HclSettings(notes=("A note.",), skills=("A skill.",)))
    unchanged = {"memory": state.harness.memories == start.memories, "capability": state.harness.skills == start.skills}
    assert unchanged == {each: each == part for each in unchanged}
    assert all({"memory": "A note.", "capability": "A skill."}[part] in prompt for prompt in cast.prompts["act"])


@pytest.mark.parametrize(
    ("wins", "losses", "status"),
    [(1, 0, "hypothesized"), (2, 0, "provisional"), (3, 1, "validated"), (4, 2, "provisional")],
)
def test_a_skills_status_follows_its_evidence(wins, losses, status):
    assert Skill("", "", wins=tuple("abcd"[:wins]), losses=tuple("xy"[:losses])).status == status
