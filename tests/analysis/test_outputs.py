"""A study's files, from `hamo run` and `hamo report` with a scripted model."""

import csv
import shutil
from dataclasses import replace
from statistics import fmean

import pyarrow.parquet as pq
import pytest

from hamo.analysis.findings import findings
from hamo.analysis.published import compare
from hamo.analysis.statistics import Estimate
from hamo.analysis.table import Table
from hamo.analysis.tables import tables
from hamo.core.errors import InfrastructureError
from tests.scripted import ScriptedCompute, hamo

BOTH = "vary.method=[base, hamo]"


def rows(lab, name="scores"):
    return list(csv.DictReader((lab.results / f"{name}.csv").open()))


class Outage(ScriptedCompute):
    async def train(self, job, store):
        if len(self.jobs) == 3:
            raise InfrastructureError("the trainer is gone")
        return await super().train(job, store)


def test_the_files_agree_and_are_rebuilt_without_the_store_or_the_sweep(lab):
    printed = lab.command("run", "seeds=3", "design=one_at_a_time", "vary={method: [base], replay.ratio: [0.5]}")
    table, episodes = rows(lab), pq.read_table(lab.results / "episodes.parquet").to_pylist()
    assert ",".join(table[0]) == "arm,method,seed,stage,trained,domain,score,replay.ratio,eval.score"
    assert len(table) == 3 * 3 * 3 and len(episodes) == 6 * len(table)
    assert [row["trained"] for row in table[:3]] == ["", "scienceworld-1", "scienceworld-2"]
    for row in table:
        own = [e for e in episodes if all(str(e[column]) == row[column] for column in ("arm", "seed", "stage"))]
        assert float(row["score"]) == pytest.approx(fmean(episode["score"] for episode in own))
    for e in episodes:
        assert e["turns"] == len(e["transcript"]) and (e["ending"] == "success") == (e["final"] == 100)
        assert bool(e["cards"]) == ("Strategy:" in e["experience"]) and e["task"].split("/")[-1] in e["goal"]

    final = Estimate.of([float(row["score"]) for row in table if (row["arm"], row["stage"]) == ("hamo", "2")])
    assert "{:.1f} [{:.1f}, {:.1f}]".format(final.mean, *final.interval) in " ".join(printed.split())
    assert printed.splitlines()[-1] == f"Report: {lab.results / 'report.html'}"
    assert lab.summary["complete"] and lab.summary["arms"]["hamo"]["scores"][-1]["low"] == pytest.approx(
        final.interval[0]
    )

    outputs = [
        lab.results / name
        for name in ("scores.csv", "contrasts.csv", "summary.json", "report.html", "episodes.parquet")
    ]
    outputs += [*lab.results.glob("tables/*"), *lab.results.glob("figures/*")]
    assert {"main.tex", "main.md", "curves.pdf", "ablations.svg", "anchors.svg"} <= {file.name for file in outputs}
    before = {file: file.read_bytes() for file in outputs}
    for file in (*outputs, lab.sweep):
        file.unlink()
    shutil.rmtree(lab.store.root)
    lab.command("report", sweep="lab")
    assert [file.name for file in outputs if file.read_bytes() != before[file]] == []

    hamo("report", lab.results / "scores.csv", "--reference", "hamo", "--out", lab.folder / "table")
    assert (lab.folder / "table" / "contrasts.csv").read_bytes() == before[lab.results / "contrasts.csv"]


def test_pitfall_5_every_table_names_its_scoring_rule(lab):
    printed = lab.command("run", "vary.eval.score=[best, final]", "eval.repeats=5")
    best, final = ([float(r["score"]) for r in rows(lab) if r["eval.score"] == rule] for rule in ("best", "final"))
    assert sum(best) > sum(final)
    assert set(pq.read_table(lab.results / "episodes.parquet")["eval.score"].to_pylist()) == {"best", "final"}
    assert "eval.score=best" in printed and "is not measured as the reference is (eval.score)" in printed
    assert "one seed" in printed and {row["p"] + row["low"] for row in rows(lab, "contrasts")} == {""}


def test_pitfall_7_the_table_reports_limits(lab):
    text = " ".join(lab.answer("eval.max_turns=3").remarks)
    assert "demonstrations longer than eval.max_turns" in text and "The expert scores" in text


def test_pitfall_15_every_sampling_parameter_is_recorded(lab):
    recorded = lab.answer("eval.top_p=0.9").study.arms["hamo"].settings["eval"]
    assert vars(lab.compute.rollouts[0].decoding).items() <= (recorded | {"schema": None}).items()


def test_pitfall_10_a_failed_trial_is_missing_and_said_to_be(lab):
    printed = lab.command("run", "seeds=2", compute=Outage(), status=1)
    assert sorted(row["stage"] for row in rows(lab)) == ["0", "0", "1", "1", "2"]
    assert "1 of 2" in printed and "INCOMPLETE, 1 of 2 trials: the trainer is gone" in printed
    assert not lab.summary["complete"] and lab.summary["arms"]["hamo"]["metrics"]["final"]["n"] == 1
    assert "the trainer is gone" in (lab.results / "report.html").read_text()
    assert ": the trainer is gone" in lab.command("status", status=1)
    lab.command("run", "seeds=2")
    assert not (lab.results / "tables" / "failures.md").exists()


def test_a_killed_run_reports_what_it_has_and_no_score_of_earlier_settings(lab):
    class Killed(ScriptedCompute):
        def __bool__(self):
            raise SystemExit(9)

    lab.answer(BOTH, "seeds=2", "eval.temperature=0")
    lab.answer(BOTH, "seeds=2")
    lab.command(
        "run", BOTH, "seeds=3", "replay.ratio=0", "claims=[{arm: hamo, reference: base}]", compute=Killed(), status=9
    )
    printed = lab.command("report", status=1)
    assert {(row["arm"], row["seed"], row["stage"]) for row in rows(lab)} == {
        (arm, seed, stage) for arm, stages in (("base", "012"), ("hamo", "01")) for seed in "01" for stage in stages
    }
    assert "Incomplete: 4 of 6 trials" in printed and "+" not in printed.partition("Undecided")[2].splitlines()[0]
    assert [(row["n"], row["difference"]) for row in rows(lab, "contrasts")] == [("0", "")] * 2


def test_a_study_without_any_score_still_gets_a_report(lab):
    printed = lab.command("run", "method=base", "context=200", "seeds=2", status=1)
    assert "fits the model's context" in printed and rows(lab) == []


def test_costs_are_shared_as_run_and_whole_alone(lab):
    alone = lab.answer().study.total_cost
    study = lab.answer("vary.eval.temperature=[0.7, 0]").study
    for cost in study.costs.values():
        assert cost.alone["tokens_trained"] == 2 * cost.as_run["tokens_trained"] == alone["tokens_trained"]
    assert study.costs["hamo"].alone == alone
    assert sum(cost.as_run["turns"] for cost in study.costs.values()) == study.total_cost["turns"]


def test_orders_are_pooled_only_with_arms_that_differ_in_nothing_else(lab):
    answer = lab.answer("seeds=3", "eval.repeats=2", "vary={order: all, eval.max_turns: [5, 3]}")
    assert [len(part.arms) for part in answer.variance] == [2, 2]
    for part in answer.variance:
        assert len({"max_turns=3" in name for name in part.arms}) == 1
        assert {"seed", "order", "task", "decoding"} <= {component.source for component in part.components}


def test_what_was_declared_first_stands_and_later_changes_are_exploratory(lab):
    def rulings(*overrides):
        answer = lab.answer(BOTH, *overrides)
        return [(r.standing, r.claim.margin, r.contrast.difference.n) for r in answer.rulings], " ".join(answer.changes)

    claim = "claims=[{arm: hamo, reference: base}]"
    assert rulings(claim, "seeds=2") == ([("declared", 3, 2)], "")
    assert rulings(claim, "seeds=3") == (
        [("declared", 3, 2), ("exploratory", 3, 3)],
        "The seeds were [0, 1] and are now [0, 1, 2].",
    )
    assert rulings(claim, "seeds=[2]")[0] == [("declared", 3, 2), ("exploratory", 3, 1)]
    assert rulings("method=hamo", "seeds=1")[0] == [("declared", 3, 2)]
    assert rulings(claim, "seeds=2", "margin=9")[0] == [("declared", 3, 2), ("exploratory", 9, 2)]
    assert rulings("seeds=2") == (
        [("declared", 3, 2)],
        "Withdrawn: hamo is higher than base in final score, with a margin of 3.",
    )
    assert rulings(claim, "seeds=2", "train.epochs=1") == (
        [("declared", 3, 2), ("exploratory", 3, 2)],
        "train.epochs was 3 and is now 1, in every arm.",
    )


def test_the_papers_scores_stand_beside_the_nearest_arm_with_its_differences(lab):
    answer = lab.answer(
        "paper=true", "parts=4", "vary={method: [base, hamo], replay.ratio: [0, 1]}", "eval.max_turns=1"
    )
    assert [(c.arm, c.stage, c.published) for c in answer.published] == [
        *(("hamo", "1", 38.13), ("hamo", "4", 60.49), ("hamo", "average", 52.22), ("base", "0", 37.55))
    ]
    assert answer.published[1].ours.mean == answer.scores.arms["hamo"].matrix[0, 4, 0]
    assert {"eval.max_turns=1", "scienceworld.splits=disjoint"} <= set(answer.published[0].differences)
    assert "(not Qwen3-8B)" in answer.published[0].differences[0]
    assert any("more than 10 points from the paper's" in line for line in findings(answer))
    assert "(far)" in tables(answer)["published"].rows[-1][5]


def test_users_text_stays_text_in_sheets_and_on_the_terminal(lab):
    printed = lab.command("run", 'arms={"=SUM(A1) [red] $x^$": {cards.rules: "@x, \\"y\\"\\nz"}}')
    name = "=SUM(A1) [red] $x^$"
    assert rows(lab)[-1]["cards.rules"] == '\'@x, "y"\nz'
    assert {rows(lab, sheet)[-1]["arm"] for sheet in ("scores", "contrasts", "metrics")} == {f"'{name}"}
    assert name in printed and name in (lab.results / "figures" / "curves.svg").read_text()


def test_users_text_stays_text_in_latex_and_markdown():
    table = Table("t", "5% of\\it", ["arm", "x"], [["[a]_b 50% & \\input{x}\n<b>|~^#$", "-1.0"]])
    assert table.latex().splitlines()[5] == (
        r"{[}a{]}\_b 50\% \& \textbackslash{}input\{x\} \textless{}b\textgreater{}\textbar{}"
        r"\textasciitilde{}\textasciicircum{}\#\$ & -1.0 \\"
    )
    assert table.markdown().splitlines()[-1] == r"| \[a\]\_b 50% \& \\input{x} \<b\>\|\~^\#\$ | -1.0 |"


def test_a_damaged_trial_file_is_named_and_a_run_rebuilds_it(lab):
    before = lab.answer().scores.arms["hamo"].matrix
    [file] = lab.results.glob("trials/*")
    file.write_bytes(file.read_bytes()[:100])
    assert f"{file} is damaged" in lab.command("report", status=1)
    assert (lab.answer().scores.arms["hamo"].matrix == before).all()


def test_a_launch_that_scored_nothing_fixes_nothing_and_stored_scores_are_disclosed(lab):
    class Broken(ScriptedCompute):
        async def train(self, job, store):
            raise InfrastructureError("out of memory")

    sweep = BOTH, "seeds=2", "claims=[{arm: hamo, reference: base}]"
    failed = lab.answer(*sweep, compute=Broken())
    assert [ruling.standing for ruling in failed.rulings] == ["provisional"]
    assert [row[2] for row in tables(failed)["cost"].rows] == ["2 of 2", "2 of 2", "0 of 2", "0 of 2"]
    mended = lab.answer(*sweep, "train.batch_size=1")
    assert ([ruling.standing for ruling in mended.rulings], mended.changes) == (["declared"], [])
    assert "declared with 4 trials already stored" in lab.command("run", *sweep, "train.batch_size=1", "name=later")


def test_joint_training_has_no_transfer(lab, sample_data):
    lab.sweep.write_text(lab.sweep.read_text().replace("parts: 2", "parts: 1"))
    arms = lab.answer(
        "vary.method=[joint, model_only]", "stream=[scienceworld, alfworld]", "alfworld.tasks=pick_and_place_simple"
    ).scores.arms
    assert ["forward_transfer" in arm.metrics for arm in arms.values()] == [False, True]
    assert [arm.unseen(1, "alfworld") for arm in arms.values()] == [False, True]


def test_a_backbone_is_compared_with_its_own_published_scores(lab):
    answer = lab.answer("parts=4")
    arm = answer.study.arms["hamo"]
    larger = {"hamo": replace(arm, settings=arm.settings | {"model": "Qwen/Qwen3-14B"})}
    assert [c.published for c in compare(larger, answer.scores)] == [38.61, 61.15, 53.09, 39.95]
