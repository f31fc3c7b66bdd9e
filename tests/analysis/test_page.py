"""The report in real Chromium."""

import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.report import make_study
from hamo.analysis import viewer
from hamo.methods import METHODS
from hamo.rollout.renderer import load_renderer
from tests.scripted import ScriptedCompute, hamo, saying
from tests.tinkering import Tinkering

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
HOSTILE = '</script><script>alert(1)</script><img src="pixel.png">'


@pytest.fixture
def browse():
    """Opens a report at a width, and fails on any console error, dialog or request for another file."""
    problems = []

    def browse(file, width):
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith((file.as_uri(), "data:")) or problems.append(request))
        page.goto(file.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        yield browse
        browser.close()
    assert problems == []


@pytest.fixture
def hostile(lab):
    class Hostile(ScriptedCompute):
        async def generate(self, served, request):
            if request.seed % 3:
                return await super().generate(served, request)
            return saying(load_renderer(served.backbone.checkpoint.path), HOSTILE)

    lab.command(
        "run", "seeds=3", "vary.method=[base, hamo]", f"arms={{'{HOSTILE}': {{replay.ratio: 0}}}}", compute=Hostile()
    )
    return lab.results


@pytest.fixture
def tinkered(lab, monkeypatch):
    monkeypatch.setitem(METHODS, "base", Tinkering(HOSTILE))
    lab.command("run", "seeds=2", "vary.method=[base, hamo]")
    return lab.results


def test_a_harness_and_its_rejected_proposals_are_shown_as_text(tinkered, browse):
    page = browse(tinkered / "report.html", 375)
    page.get_by_text("What base learned").click()
    page.get_by_text("Its proposals").first.click()
    expect(page.locator(".history dd", has_text=HOSTILE).first).to_be_visible()
    expect(page.locator(".rejected + pre").first).to_have_text(HOSTILE)
    expect(page.locator(".rejected").first).to_have_text("rules, rejected: over budget: 1 anchors lost")


def test_three_arms_with_hostile_text_and_the_way_from_a_score_to_its_episodes(hostile, browse):
    browse(hostile / "report.html", 375)
    page = browse(hostile / "report.html", 1280)
    expect(page.locator("#findings li").first).to_be_in_viewport()
    expect(page.locator("#table-main")).to_be_in_viewport(ratio=1)
    expect(page.locator("#table-main td").get_by_text(HOSTILE)).to_be_visible()
    expect(page.locator("#pick-arm")).to_have_value("hamo")

    page.locator(".matrix", has_text=HOSTILE).locator("button").last.click()
    expect(page.locator("#pick-arm")).to_have_value(HOSTILE)
    page.select_option("#pick-seed", "1")
    episodes = [
        e for e in pq.read_table(hostile / "episodes.parquet").to_pylist() if (e["arm"], e["seed"]) == (HOSTILE, 1)
    ]
    replies = []
    for number in range(6):
        page.select_option("#pick-task", str(number))
        for side, stage in (("before", 1), ("after", 2)):
            episode = [e for e in episodes if e["stage"] == stage][number]
            replies += (shown := page.locator(f"#side-{side} .reply").all_text_contents())
            assert shown == [turn["reply"] for turn in episode["transcript"]]
            assert page.locator(f"#side-{side} .card").text_content() == episode["experience"].strip()
            assert f": {episode['score']:g}, " in page.locator(f"#side-{side} h3").text_content()
    assert HOSTILE in replies


@pytest.mark.slow
def test_forty_arms_whose_transcripts_do_not_all_fit(tmp_path, browse, monkeypatch):
    make_study(tmp_path / "large", arms=40, seeds=2, tasks=8, turns=3)
    monkeypatch.setattr(viewer, "PACKED_BYTES", 300_000)
    monkeypatch.setattr("hamo.sweep.report.Tracker.finish", lambda *_: None)
    hamo("report", "large", "--out", tmp_path)
    for width in (375, 1280):
        page = browse(tmp_path / "large" / "report.html", width)
        expect(page.locator("#table-main tbody tr")).to_have_count(40)
        expect(page.locator("#side-after .reply")).to_have_count(3)
    assert len(page.locator("#episode-data").text_content()) <= 300_000
    assert (page.input_value("#pick-before"), page.input_value("#pick-after")) == ("1", "3")
    page.select_option("#pick-seed", "1")
    expect(page.locator("#side-after")).to_contain_text("It is in episodes.parquet")


def test_a_score_table_has_a_page_too(tmp_path, browse):
    (tmp_path / "t.csv").write_text("arm,seed,stage,domain,score\na,0,1,<b>,5\n_b,0,1,<b>,7\n")
    hamo("report", tmp_path / "t.csv", "--out", tmp_path)
    expect(browse(tmp_path / "report.html", 375).locator("#findings")).to_contain_text("There is one seed")


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_a_million_episodes_fit_the_memory_and_the_page(tmp_path, browse):
    command = [sys.executable, Path(__file__).parents[2] / "benchmarks" / "report.py", tmp_path]
    words = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert float(words[words.index("GB,") - 1]) < 4
    assert (tmp_path / "large" / "report.html").stat().st_size < 20e6
    expect(browse(tmp_path / "large" / "report.html", 1280).locator("#side-after .reply")).to_have_count(
        20, timeout=60_000
    )
