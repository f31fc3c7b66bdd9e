import csv
import json
import random

import numpy as np
import pytest
from scipy import stats

from hamo.analysis.score_file import read_scores
from hamo.core.errors import InputError
from hamo.sweep.report import PROTOCOL
from tests.scripted import hamo

HEADER = ["arm", "seed", "stage", "trained", "domain", "score"]
rng = random.Random(0)
ROWS = [
    [arm, seed, stage, trained, domain, round(rng.uniform(20, 80), 2)]
    for arm in ("base", "ours", "naïve 5%")
    for seed in range(3)
    for stage, trained in enumerate(["", "sci", "alf"])
    for domain in ("sci", "alf")
]


def text(rows=ROWS, header=HEADER, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [header, *rows])


@pytest.fixture
def read(tmp_path):
    def read(content, reference=None):
        (tmp_path / "s.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_scores(tmp_path / "s.csv", reference, PROTOCOL)

    return read


def essence(scores):
    return {
        name: {metric: values.tolist() for metric, values in arm.metrics.items()} for name, arm in scores.arms.items()
    }


SAVED = {
    "semicolons and decimal commas": text(separator=";").replace(".", ","),
    "quoted decimal commas": text([[*row[:-1], f'"{row[-1]}"'.replace(".", ",")] for row in ROWS]),
    "tabs": text(separator="\t"),
    "a byte-order mark": text().encode("utf-8-sig"),
    "UTF-16": text(separator="\t").encode("utf-16"),
    "Windows": text().replace("\n", "\r\n").encode(),
    "capitalised headers": text(header=[f" {name.title()} " for name in HEADER]),
    "empty rows": "\n\n" + text().replace("\n", "\n,,,,,\n\n", 5),
    "a title line": "Scores; by arm, seed and stage\n" + text(separator=";"),
    "two files joined": text(ROWS[:20]) + text(ROWS[20:]),
    "further columns": text([[n, *row, "x", ""] for n, row in enumerate(ROWS)], ["", *HEADER, "note", ""]),
    "whole numbers as floats, and percent": text([[a, f"{s}.0", f"{t}.0", *r, f"{v}%"] for a, s, t, *r, v in ROWS]),
    "mixed letter case": text([*ROWS[:-4], *([str(cell).upper() for cell in row] for row in ROWS[-4:])]),
    "a stray full stop": text([*ROWS[:-1], [f"{ROWS[-1][0]}.", *ROWS[-1][1:]]]),
    "other row order": text([*ROWS[:2], *rng.sample(ROWS[2:], len(ROWS) - 2)]),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_result(read, way):
    assert essence(read(SAVED[way])[0]) == essence(read(text())[0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text([*ROWS, ROWS[3]]), "duplicate rows: lines 5 and 56 are arm 'base', seed 0, stage 1, alf"),
        (text().replace(".", ",", 1), "line 2: it has more cells"),
        (text([[*ROWS[0][:-1], "good"]]), "line 2: the score 'good'"),
        (text([[*ROWS[0][:-1], 101]]), "from 0 to 100"),
        (text([["a", 0, "last", "", "sci", 1]]), "the stage 'last'"),
        (text([["a", "", 1, "", "sci", 1]]), "it has no seed"),
        (text([["a", 0, 1, "sci", "sci", 1], ["a", 0, 1, "alf", "alf", 1]]), "line 3: this stage trained 'alf'"),
        (text(header=[*HEADER[:-1], "reward"]), "no column score"),
        (text([], [*HEADER, "Score"]), "two columns named score"),
        (text([]), "no scores"),
        (b"", "no column arm"),
        (text().encode("cp1252"), "Save it as CSV UTF-8"),
        (text([["a", 0, 0, "sci", "sci", 1]]), "Count stages from 1"),
        (text([[*row, row[1] == 2] for row in ROWS], [*HEADER, "eval.split"]), "Different protocols are not pooled"),
        (text([[n, 0, 1, "", "sci", 1] for n in range(1001)]), "more than 1,000 arms"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_nothing_missing_becomes_a_zero_or_a_final_score(read):
    rows = [row for row in ROWS if row[:3:2] != ["ours", 2]]
    scores, remarks = read(text([*rows[:-1], [*rows[-1][:-1], "NA"]]), "OURS")
    assert scores.reference == "ours" and np.isnan(scores.arms["ours"].metrics["final"]).all()
    assert np.isnan(scores.arms["naïve 5%"].metrics["final"]).tolist() == [False, False, True]
    assert "count as missing: 1" in remarks[0] and "ours has no final score" in remarks[1]


def test_the_command_writes_scipys_contrasts_straight_into_its_folder(tmp_path):
    (table := tmp_path / "Mine.CSV").write_text(text([row[:3] + row[4:] for row in ROWS], HEADER[:3] + HEADER[4:]))
    assert "no forgetting or transfer" in hamo("report", table, "--out", tmp_path / "out", "--reference", "ours")
    rows = list(csv.DictReader((tmp_path / "out" / "contrasts.csv").open()))
    assert ",".join(rows[0]) == "metric,arm,reference,n,difference,low,high,p,p_holm"
    assert {row["metric"] for row in rows} == {"final", "final:sci", "final:alf", "average"}
    final = np.array([row[-1] for row in ROWS]).reshape(3, 3, 3, 2)[:, :, -1].mean(axis=2)
    tests = [stats.ttest_rel(final[arm], final[1]) for arm in (0, 2)]
    low = min(test.pvalue for test in tests)
    for row, test in zip(rows, tests, strict=False):
        expected = [*test.confidence_interval(), test.pvalue, min(1, max(2 * low, test.pvalue))]
        assert [float(row[key]) for key in ("low", "high", "p", "p_holm")] == pytest.approx(expected)
    assert json.loads((tmp_path / "out" / "summary.json").read_text())["reference"] == "ours"
    assert "no arm 'best'" in hamo("report", table, "--out", tmp_path / "no", "--reference", "best", status=2)
    assert "cannot write" in hamo("report", table, "--out", table, status=2)
    assert "did not write" in hamo("report", table.rename(tmp_path / "metrics.csv"), "--out", tmp_path, status=2)
    assert not (tmp_path / "no").exists()


def test_a_stage_that_names_no_domain_gives_no_transfer_from_the_other_domains_alone(read):
    scores, remarks = read(text().replace(",1,sci,", ",1,science,"))
    assert "learning" not in scores.metrics and "trained 'science', which names no domain" in remarks[1]


def test_short_utf_8_names_are_kept(read):
    assert list(read(text([[name, 0, 1, "", "d", 1] for name in ("λ=0.1", "Δw")]))[0].arms) == ["λ=0.1", "Δw"]


@pytest.mark.parametrize(("listed", "groups"), [(1, [["a1", "b1"], ["a2", "b2"]]), (0, [])])
def test_arms_that_differ_in_anything_else_are_not_pooled_as_orders(read, listed, groups):
    rows = [
        [f"{o}{rate}", s, 1, "", "d", 10 * rate + s, "m", o, rate * listed]
        for o in "ab"
        for rate in (1, 2)
        for s in (0, 1)
    ]
    scores, _ = read(text(rows, [*HEADER, "method", "order", "lr"]))
    assert [[arm.name for arm in group] for group in scores.along("order")] == groups


def test_a_users_files_are_neither_replaced_nor_deleted_and_the_headline_has_the_caveats(tmp_path):
    rows = [["base", 0, 1, "", "d", 40, "dev"], *(["ours", s, 1, "", "d", 38 + 8 * s, "test"] for s in range(3))]
    (table := tmp_path / "t.csv").write_text(text(rows, [*HEADER, "split"]))
    (mine := tmp_path / "figures" / "cost.pdf").parent.mkdir()
    mine.write_text("mine")
    for _ in range(2):
        printed = hamo("report", table, "--out", tmp_path)
    assert (
        "need not equal the gap" in printed and "-2.0 points from one seed. The two are not measured alike" in printed
    )
    table.write_text(text(rows[1:], [*HEADER, "split"]))
    hamo("report", table, "--out", tmp_path)
    assert mine.read_text() == "mine" and not mine.with_name("contrasts.pdf").exists()
    mine.rename(mine.with_name("contrasts.pdf"))
    table.write_text(text(rows, [*HEADER, "split"]))
    assert "did not write" in hamo("report", table, "--out", tmp_path, status=2)
