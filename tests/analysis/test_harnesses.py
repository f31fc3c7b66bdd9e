import csv

import pytest

from hamo.analysis import harnesses
from hamo.analysis.findings import findings
from hamo.analysis.tables import tables
from hamo.methods import METHODS
from hamo.steps.journal import LONGEST, Journal
from tests.methods.memoharness.cast import HALF, SMALL, WIN, Cast, by_round
from tests.tinkering import Tinkering
from tests.wandb_files import offline_runs


@pytest.fixture(autouse=True)
def tinkering(monkeypatch):
    monkeypatch.setitem(METHODS, "base", Tinkering("=1+1"))


def test_the_tables_count_proposals_reasons_and_unusable_replies(lab):
    answer = lab.answer("seeds=2", "vary.method=[base, model_only]")
    made = tables(answer)
    assert made["learned"].rows == [
        ["base", "1 scienceworld-1", "2", "1.0", "1.5"],
        ["base", "2 scienceworld-2", "2", "1.0", "2.5"],
    ]
    assert made["decisions"].rows == [
        ["base", "rules", "kept", "passed", "4"],
        ["base", "rules", "rejected", "over budget", "8"],
    ]
    assert made["replies"].rows == [["base", "optimizer", "20", "8", "40.0%"]]
    assert any("40% of the optimizer's replies were unusable" in line for line in findings(answer))
    assert answer.remarks.count("Its teacher is made up.") == 1


def test_a_trial_pays_for_all_its_tokens_whatever_it_shares(lab):
    alone = lab.answer("method=hamo").study
    shared = lab.answer("seeds=2", "vary.method=[harness_only, hamo]").study
    assert shared.spent["hamo"][0] == alone.spent["hamo"][0]
    assert alone.spent["hamo"][0].trained == alone.total_cost["tokens_trained"] > 0
    assert shared.spent["harness_only"][1].trained == 0


def test_an_arm_pays_for_learning_and_one_test_however_often_it_is_measured(lab):
    cast = Cast(edit=by_round(HALF, WIN), adapt=HALF)
    answer = lab.answer(*SMALL, "vary.method=[base, memoharness]", compute=cast)
    everything = sum(n for name, n in answer.study.total_cost.items() if "tokens" in name)
    base, memo = (answer.study.spent[name][0] for name in ("base", "memoharness"))
    assert base.learning == 0 < base.final_test and memo.total == memo.encoded + memo.generated
    assert tables(answer)["tokens"].rows[1][2:5] == [f"{n:,}" for n in (memo.total, memo.learning, memo.final_test)]

    [fixed] = lab.answer(*SMALL, "memoharness.adapt=false", compute=cast).study.spent["memoharness"].values()
    played = lab.trial(*SMALL, "memoharness.adapt=false", compute=cast).evaluations[-1].episodes
    assert (fixed.learning, fixed.final_test) == (memo.learning, sum(episode.usage.total for episode in played))

    # What is left is the adaptation and the test after stage 1, which only measure.
    adapted = lab.trial(*SMALL, compute=cast).evaluations[-1].episodes
    assert memo.final_test > sum(episode.usage.total for episode in adapted) and base.total + memo.total < everything


def test_a_history_keeps_the_proposals_of_an_empty_harness_and_names_what_was_removed(lab, monkeypatch):
    class Losing(Tinkering):
        async def learn(self, state, stage, steps):
            await super().learn(state, stage, steps)
            steps.journal.holds({"skills": "Look."} if steps.stage == 1 else {})
            return state

    monkeypatch.setitem(METHODS, "base", Losing("Jump."))
    chapters = harnesses.histories(lab.answer("method=base").study)["base"][0]
    assert [(c.changed, len(c.decisions)) for c in chapters] == [({"skills": "Look."}, 2), ({"skills": "(removed)"}, 3)]


@pytest.mark.parametrize("text", ["- One skill.\n", "先看"])
def test_a_long_proposal_keeps_its_start_as_it_was_written(text):
    (journal := Journal({})).decided("skills", text * LONGEST, True, "added")
    shown = journal.notes["decisions"][0]["proposal"]
    assert shown.startswith(text * 100) and shown.endswith("[...]") and len(shown) == LONGEST


def test_a_history_shows_what_changed_and_later_seeds_give_way(lab, monkeypatch):
    monkeypatch.setattr(harnesses, "ROOM", 200)
    [seeds] = harnesses.histories(lab.answer("seeds=2", "method=base").study).values()
    assert [(chapter.changed, chapter.unchanged) for chapter in seeds[0]] == [
        ({"rules": "=1+1", "tools": "None."}, []),
        ({"rules": "=1+1=1+1"}, ["tools"]),
    ]
    assert seeds[1] is None


@pytest.mark.wandb
def test_every_decision_is_in_a_sheet_as_text_and_rewards_reach_figures_and_wandb(lab):
    lab.command("run", "method=base")
    rows = list(csv.DictReader((lab.results / "decisions.csv").read_text().splitlines()))
    assert [(row["stage"], row["verdict"]) for row in rows] == [
        *(("1", "kept"), ("1", "rejected")),
        *(("2", "kept"), ("2", "rejected"), ("2", "rejected")),
    ]
    assert (rows[-1]["proposal"], rows[-1]["reason"]) == ("'=1+1", "over budget: 2 anchors lost")
    assert (lab.results / "figures" / "rewards.svg").exists()
    logged = [row for run in offline_runs(lab.results) for row in run.rows if "grpo/reward" in row]
    assert [(row["grpo_update"], row["grpo/reward"]) for row in logged] == [(1, 0.25), (2, 1), (3, 0.5), (4, 1)]
