import csv
import io
import json
import struct
from statistics import fmean, stdev

import pyarrow.parquet as pq
import pytest
from rich.console import Console
from wandb.proto.wandb_internal_pb2 import Record

from hamo.analysis import tracking
from hamo.analysis.console import print_results
from hamo.analysis.outputs import write_outputs
from hamo.analysis.statistics import Estimate
from hamo.analysis.tracking import WandbSettings, log_trials
from hamo.core.errors import InfrastructureError
from tests.scripted import ScriptedCompute


def printed(results):
    stream = io.StringIO()
    print_results(results, Console(file=stream))
    return stream.getvalue()


def rows(folder):
    return list(csv.DictReader((folder / "scores.csv").open()))


def offline_runs(folder):
    """Each run's group and logged rows, read back from W&B's own log format."""
    for path in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        data, position, pending, records = path.read_bytes(), 7, b"", []
        while position + 7 <= len(data):
            if (left := 32768 - position % 32768) < 7:
                position += left
                continue
            _, length, kind = struct.unpack_from("<IHB", data, position)
            pending += data[position + 7 : position + 7 + length]
            position += 7 + length
            if kind in (1, 4):
                records.append(Record.FromString(pending))
                pending = b""
        history = [
            {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
            for record in records
            if record.HasField("history")
        ]
        yield next(record.run.run_group for record in records if record.HasField("run")), history


def test_the_interval_is_students_t():
    values = [40.0, 47.0, 51.0]
    estimate, half = Estimate.of(values), 4.302652729 * stdev(values) / 3**0.5
    assert (estimate.low, estimate.high) == pytest.approx((46 - half, 46 + half))
    assert Estimate.of([40.0]) == Estimate(1, 40.0)
    assert Estimate.of([40.0] * 3) == Estimate(3, 40.0)


def test_the_files_and_the_table_agree(lab, tmp_path):
    results = lab.run("seeds=3", "design=one_at_a_time", "vary={method: [base], replay.ratio: [0.5]}")
    write_outputs(results, tmp_path)
    table, episodes = rows(tmp_path), pq.read_table(tmp_path / "episodes.parquet").to_pylist()
    assert ",".join(table[0]) == "arm,method,seed,stage,trained,domain,score,replay.ratio,eval.score"
    assert len(table) == 3 * 3 * 3 and len(episodes) == 6 * len(table)
    assert [row["trained"] for row in table[:3]] == ["", "scienceworld-1", "scienceworld-2"]
    for row in table:
        own = [e for e in episodes if all(str(e[column]) == row[column] for column in ("arm", "seed", "stage"))]
        assert float(row["score"]) == pytest.approx(fmean(episode["score"] for episode in own))
    assert all(
        e["turns"] == len(e["transcript"]) and (e["ending"] == "success") == (e["final"] == 100) for e in episodes
    )

    final = Estimate.of([float(row["score"]) for row in table if (row["arm"], row["stage"]) == ("hamo", "2")])
    assert f"{final.mean:.1f} [{final.low:.1f}, {final.high:.1f}]" in " ".join(printed(results).split())
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["complete"] and summary["arms"]["hamo"]["scores"][-1]["low"] == pytest.approx(final.low)


def test_pitfall_5_every_table_names_its_scoring_rule(lab, tmp_path):
    results = lab.run("vary.eval.score=[best, final]", "eval.repeats=5")
    write_outputs(results, tmp_path)
    best, final = ([float(r["score"]) for r in rows(tmp_path) if r["eval.score"] == rule] for rule in ("best", "final"))
    assert sum(best) > sum(final)
    assert set(pq.read_table(tmp_path / "episodes.parquet")["eval.score"].to_pylist()) == {"best", "final"}
    assert "eval.score=best" in printed(results) and "eval.score=final" in printed(results)


def test_pitfall_7_the_table_reports_limits(lab):
    text = printed(lab.run("eval.max_turns=3"))
    assert "demonstrations exceed eval.max_turns" in text and "The expert scores" in text


def test_pitfall_15_every_sampling_parameter_is_recorded(lab, tmp_path):
    write_outputs(lab.run("eval.top_p=0.9"), tmp_path)
    recorded = json.loads((tmp_path / "summary.json").read_text())["arms"]["hamo"]["settings"]["eval"]
    assert vars(lab.compute.rollouts[0].decoding).items() <= recorded.items()


def test_pitfall_10_a_failed_trial_is_missing_and_said_to_be(lab, tmp_path):
    class Outage(ScriptedCompute):
        async def train(self, job, folder):
            if len(self.jobs) == 3:
                raise InfrastructureError("the trainer is gone")
            return await super().train(job, folder)

    results = lab.run("seeds=2", compute=Outage())
    write_outputs(results, tmp_path)
    assert sorted(row["stage"] for row in rows(tmp_path)) == ["0", "0", "1", "1", "2"]
    assert "1 of 2" in printed(results) and "INCOMPLETE, 1 of 2 trials: the trainer is gone" in printed(results)
    assert not json.loads((tmp_path / "summary.json").read_text())["complete"]


def test_users_text_stays_text(lab, tmp_path):
    results = lab.run('arms={"=SUM(A1) [red]": {cards.rules: "@x, \\"y\\"\\nz"}}')
    write_outputs(results, tmp_path)
    assert (rows(tmp_path)[-1]["arm"], rows(tmp_path)[-1]["cards.rules"]) == ("'=SUM(A1) [red]", '\'@x, "y"\nz')
    assert "=SUM(A1) [red]" in printed(results)


def test_wandb_has_one_offline_run_per_trial_grouped_by_arm(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "online")  # without a project, it stays offline all the same
    for overrides in (["seeds=1"], ["seeds=2"], ["seeds=2"], ["seeds=2", "eval.max_turns=3"], ["seeds=2"]):
        results = lab.run("vary.method=[base, hamo]", *overrides)
        assert log_trials(results, WandbSettings(), tmp_path) is None
        logged = [
            (group, [row["score/mean"] for row in history if "stage" in row], sum("train/loss" in r for r in history))
            for group, history in offline_runs(tmp_path)
        ]
        expected = [
            (t.arm.name, [e.score("best") for e in t.evaluations], 4 if t.arm.name == "hamo" else 0)
            for t in results.trials
        ]
        assert sorted(logged) == sorted(expected)


def test_a_wandb_outage_is_reported_and_made_up_later(lab, tmp_path, monkeypatch):
    results = lab.run()
    with monkeypatch.context() as patch:
        patch.setattr(tracking, "_log", lambda *_: 1 / 0)
        assert "W&B failed" in log_trials(results, WandbSettings(), tmp_path)
    assert log_trials(results, WandbSettings(), tmp_path) is None
    assert len(list(offline_runs(tmp_path))) == 1


def test_a_context_that_fits_no_opening_is_a_failure_and_not_a_score(lab):
    [trial] = lab.run("method=base", "context=200").trials
    assert (trial.evaluations, "fits the model's context" in trial.failure.message) == ([], True)
