"""Recall, the guards on edits, and consolidation."""

import asyncio
from dataclasses import replace

import pytest

from hamo.core.records import Served
from hamo.methods.evoharness.consolidation import NOTES, Experience, consolidate
from hamo.methods.evoharness.edits import Editor, Edits
from hamo.methods.evoharness.experience import Bank, Lesson, recall
from hamo.methods.evoharness.replay import Evidence
from hamo.rollout.shapes import read_json
from hamo.steps.journal import Journal
from hamo.steps.runner import Executor, Runner
from hamo.steps.settings import Settings
from hamo.steps.steps import Models, Steps
from tests.methods.evoharness.scenes import BANK, BOIL, edits, skill
from tests.staged import Staged


def edited(bank, capacity=80, **lists):
    """The bank afterwards, and the phrase of each decision."""
    notes = {}
    bank = Editor(bank, "scienceworld", "boil", capacity, Journal(notes)).apply(read_json(edits(**lists), Edits))
    return bank, [decision["reason"].partition(":")[0] for decision in notes["decisions"]]


def mistake(description, replaces=()):
    return {"replaces": list(replaces), "description": description, "cause": "haste", "remedy": "Wait."}


def evidence(goal="Boil.", won=True, kind="boil", actions=("go on",), found=(), uses=(), notes=()):
    return Evidence(kind, goal, won, 100 * won, actions, "Done.", found, uses, notes)


@pytest.fixture
def consolidating(lab, qwen):
    def run(experience, batch, reply):
        prompts, compute = [], Staged(lambda prompt, _: prompts.append(prompt) or reply)
        runner = Runner(lab.store, Executor(lab.store, compute).provide)
        steps = Steps(runner, Settings(), Models(Served(qwen, "transformers", 4096)), 0, 1)
        run.calls += 1
        return asyncio.run(consolidate(experience, "scienceworld", batch, steps, run.calls)), prompts, steps.notes

    run.calls = 0
    return run


@pytest.mark.parametrize(
    ("query", "lessons", "priors"),
    [
        ("Where are pots?", [], ["metal pot"]),
        ("how to boil", ["s1", "s2", "m3"], []),
        ("mistakes to avoid", ["s2", "m3"], []),
        ("pot", [], ["metal pot"]),
        ("how do I find a pot", ["s1", "s2", "m3"], ["metal pot"]),
        ("where is the axe", [], []),
    ],
)
def test_a_querys_words_choose_the_sections(query, lessons, priors):
    found = recall(BANK.about("scienceworld", "boil"), query, "boil", 3)
    assert ([lesson.id for lesson in found.lessons], [prior.thing for prior in found.priors]) == (lessons, priors)


def test_sections_are_ranked_by_shared_words_and_cut():
    titles = ["boil with fire", "fire", "sing", "boil"]
    bank = Bank(tuple(Lesson(f"s{n}", BOIL, title, "", "") for n, title in enumerate(titles)))
    assert [lesson.title for lesson in recall(bank, "how: fire", "boil", 3).lessons] == [titles[n] for n in (0, 3, 1)]


def test_task_types_and_priors_belong_to_their_environment():
    other = BANK.about("alfworld", "boil")
    assert ([lesson.id for lesson in other.lessons], other.priors) == (["s2", "m3"], ())


def test_no_category_exceeds_its_cap():
    skills = [skill("a"), skill("b"), skill("c", general=True)]
    bank, reasons = edited(BANK, 2, skills=skills, mistakes=[mistake("d"), mistake("e")])
    assert reasons == ["added", "category full", "added", "added", "category full"]
    assert [lesson.id for lesson in bank.lessons[4:]] == ["s5", "s6", "m7"]
    bank, reasons = edited(bank, 2, skills=[skill("f", replaces=["s1"], general=True), skill("b")], delete=["s5"])
    assert reasons == ["deleted", "updated", "added"]
    assert [(lesson.id, lesson.category) for lesson in bank.lessons[-2:]] == [("s1", BOIL), ("s8", BOIL)]


def test_an_entry_recalled_three_times_survives_a_delete_request():
    bank, reasons = edited(BANK.used(["s1"] * 3 + ["s2"] * 2 + ["m3"] * 3), delete=["s1", "s2", "m3"])
    assert reasons == ["protected by its uses", "deleted", "protected by its uses"]
    assert [lesson.id for lesson in bank.lessons] == ["s1", "m3", "s4"]


def test_a_blank_id_stands_for_none():
    assert edited(BANK, skills=[skill("New", replaces=[""])], delete=[" "])[1] == ["added"]


def test_a_merge_sums_uses_and_stays_general():
    bank, reasons = edited(BANK.used(["s1", "s1", "s2"]), skills=[skill("Use the stove", replaces=["s1", "s2", "s1"])])
    assert reasons == ["merged"] and len(bank.lessons) == 3
    assert bank.lessons[-1] == Lesson("s2", "general", "Use the stove", "Do it.", "always", uses=3)


@pytest.mark.parametrize(
    ("lists", "reason"),
    [
        ({"delete": ["s9"]}, "unknown id"),
        ({"delete": ["s4"]}, "unknown id"),  # another task type's
        ({"skills": [skill("a", replaces=["s1", "m3"])]}, "unknown id"),
        ({"mistakes": [mistake("a", replaces=["s1"])]}, "unknown id"),
        ({"skills": [skill(" read the  TASK")]}, "duplicate title"),
        ({"skills": [skill("Read the task", replaces=["s1"])]}, "duplicate title"),
        ({"skills": [skill(" ")]}, "empty"),
        ({"priors": [{"object": "Metal pot", "place": "kitchen"}]}, "already known"),
    ],
)
def test_a_refused_edit_changes_nothing(lists, reason):
    assert edited(BANK, **lists) == (BANK, [reason])


def test_priors_come_from_successes_alone_and_rank_places_by_count(consolidating):
    batch = [evidence(found=(("metal pot", "workshop"),))] * 2 + [evidence(won=False, found=(("axe", "outside"),))]
    after, *_ = consolidating(Experience(BANK), batch, edits(priors=[{"object": "ice", "place": "freezer"}]))
    assert list(map(str, after.bank.priors)) == ["ice: freezer", "metal pot: workshop, kitchen"]


def test_consolidation_ignores_the_order_in_which_episodes_ended(consolidating):
    batch = [
        evidence(f"Goal {n % 7}.", n % 3 > 0, ("boil", "melt")[n % 2], (f"go {n}",), (("pot", f"r{n % 4}"),), ("s1",))
        for n in range(90)
    ]
    batch = [replace(each, notes=(f"Note {n}",)) for n, each in enumerate(batch)]
    reply = edits(skills=[skill("New", general=True)])
    (one, asked, notes), (other, again, _) = (consolidating(Experience(BANK), b, reply) for b in (batch, batch[::-1]))
    assert (one, sorted(asked)) == (other, sorted(again)) and len(asked) == 2
    assert [decision["reason"] for decision in notes["decisions"]] == ["added", "duplicate title"]
    assert (one.bank.lessons[0].uses, one.pending) == (90, {})
    assert sum(prompt.count("- Note ") for prompt in asked) == NOTES


@pytest.mark.parametrize("reply", ["No.", "{}", edits(delete=["s1"] * 4), edits(delete=["s1"])[:-5]])
def test_an_unusable_reply_is_counted_changes_no_entry_and_keeps_the_evidence(consolidating, reply):
    first = evidence("First goal.", found=(("ice", "freezer"),), notes=("A note", "a  NOTE"))
    after, _, notes = consolidating(Experience(BANK), [first], reply)
    assert after.bank.lessons == BANK.lessons and notes == {"replies": {"distiller": {"asked": 1, "unusable": 1}}}
    later, [prompt], _ = consolidating(after, [evidence("Second goal.", notes=("A note",))], edits())
    assert "First goal." in prompt and "Second goal." in prompt and prompt.lower().count("note\n") == 1
    assert later == Experience(after.bank)


def test_evidence_that_waits_is_bounded_and_rotates_over_objectives(consolidating):
    batch = [evidence("Often.", actions=(str(n),)) for n in range(60)] + [evidence("Once."), evidence(won=False)]
    [pending] = consolidating(Experience(), batch, "No.")[0].pending.values()
    assert [each.won for each in pending.episodes] == [True] * 20 + [False]
    assert "Once." in [each.goal for each in pending.episodes[:2]]


@pytest.mark.parametrize("words", ["move metal pot 12 to stove 3", "鍋をコンロに移す"])
def test_a_question_fits_the_context_however_much_there_is_to_tell(consolidating, words):
    bank = Bank(tuple(Lesson(f"s{n}", BOIL, f"Title {n}", words * 10, words) for n in range(80)))
    actions = tuple(f"{words} {n}" for n in range(150))
    batch = [evidence(f"{n} {words}" * 99, n % 2 == 0, actions=actions, notes=(f"{n} {words}",)) for n in range(99)]
    _, [prompt], notes = consolidating(Experience(bank), batch, edits())
    assert notes["replies"]["distiller"]["unusable"] == 0
    assert all(part in prompt for part in ("Success", "Failure", "Notes:", "Entries:"))
