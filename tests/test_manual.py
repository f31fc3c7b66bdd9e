"""The manual's examples, taken out of its pages, so that the two cannot drift apart."""

import io
import json
import re
import shlex
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import click
import pytest
from ruamel.yaml import YAML

from hamo import cli
from hamo.analysis.score_file import SUFFIXES
from hamo.sweep.fetch.needs import find_needs
from hamo.sweep.file import SECTIONS, shipped, sweep_of
from hamo.sweep.schema import SPECS
from hamo.sweep.study import expand_study
from tests.own import copy_examples
from tests.scripted import Lab, hamo
from tests.texts import write_stream

ROOT = Path(__file__).parents[1]
FIRST = "docs/first-study.md"
FILES = (*ROOT.glob("*.md"), *ROOT.glob("cluster/*.md"), *ROOT.glob("docs/**/*.md"))
PAGES = {str(file.relative_to(ROOT)): file.read_text() for file in sorted(FILES)}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
SCORES = "arm,seed,stage,domain,score\nbaseline,0,1,maps,10\nbaseline,1,1,maps,20\nmine,0,1,maps,40\nmine,1,1,maps,45\n"

each_page = pytest.mark.parametrize("page", PAGES)


@dataclass(frozen=True)
class Command:
    """A command line, as the real parser reads it."""

    words: tuple[str, ...]
    name: str
    values: dict

    @classmethod
    def parse(cls, words):
        name, command, rest = resolve(words)
        return cls(tuple(words), name, command.make_context(name, rest).params)

    @property
    def sweep(self):
        source = self.values.get("sweep") or self.values.get("source")
        return None if source is None or Path(source).suffix in SUFFIXES else source


def resolve(words):
    """The subcommand's name, the subcommand and its arguments."""
    command, depth = cli.hamo, 0
    while isinstance(command, click.Group) and words[depth:] and not words[depth].startswith("-"):
        command, depth = command.commands[words[depth]], depth + 1
    return " ".join(words[:depth]), command, list(words[depth:])


def blocks(page, *languages):
    return [text for language, text in FENCE.findall(PAGES[page]) if language in languages]


def prose(page):
    return FENCE.sub("", PAGES[page])


def quoted(page):
    return [" ".join(text.split()) for text in re.findall(r"`([^`]+)`", prose(page))]


def commands(page):
    """Those of its code blocks: bare, through `scripts/hamo`, as a Ray job or as a Slurm job."""
    for line in "".join(blocks(page, "sh", "bash")).replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        for at, word in enumerate(words):
            if word in ("hamo", "scripts/hamo", "cluster/slurm.sh"):
                yield Command.parse(["run"] * word.endswith(".sh") + words[at + 1 :])
                break


def sweeps(page):
    """The first study's edits a copy of `quick`. Claims without arms of their own belong to the example before."""
    yaml, document = YAML(typ="safe"), {}
    for own in map(yaml.load, blocks(page, "yaml")):
        continued = "claims" in own and not own.keys() & {"vary", "arms"}
        document = (yaml.load(shipped()["quick"]) if page == FIRST else document if continued else {}) | own
        yaml.dump(document, text := io.StringIO())
        yield text.getvalue()


def anchors(text):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def folder(tmp_path):
    """A clone, with the files that the pages suppose their reader to have."""
    for name in ("sweeps", "docs"):
        (tmp_path / name).symlink_to(ROOT / name)
    for place in (tmp_path, tmp_path / "examples"):
        copy_examples(place)
    for place in (tmp_path, tmp_path / "questions"):
        write_stream(place)
    (tmp_path / "theirs.csv").write_text(SCORES)
    with chdir(tmp_path):
        yield tmp_path


def run_scripted(lab, command):
    """Without the report, which takes longer than the trials."""
    with mock.patch("hamo.sweep.report.report_study", lambda *_: 0):
        lab.command("run", *command.values["overrides"], sweep=command.sweep)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml", "sh", "bash")])
def test_sweeps_and_commands_expand(page, folder):
    for sweep in sweeps(page):
        Path("replay.yaml").write_text(sweep)
        assert not expand_study("replay.yaml").remarks
    for command in commands(page):
        overrides = command.values.get("overrides", ())
        if command.name == "data fetch":
            find_needs(command.values["target"], overrides, "runs")
        elif command.sweep:
            assert expand_study(command.sweep, overrides).arms
        else:
            sweep_of({}, overrides, Path("none"), plugins=False)


def needs_nothing(command):
    """Whether it works without a model, third-party data or an earlier run."""
    if command.name == "data check":
        return command.values["env"] == "text"
    return command.name in ("plan", "check", "store verify", "store clean") or (
        command.name == "report" and not command.sweep
    )


def distinct(wanted):
    found = (command for page in PAGES if page != FIRST for command in commands(page) if wanted(command))
    return pytest.mark.parametrize("command", {c.words: c for c in found}.values(), ids=lambda c: " ".join(c.words))


@distinct(needs_nothing)
def test_a_command_that_needs_nothing_runs(command, folder):
    Lab(folder, "unused")  # for its store
    assert hamo(*command.words, *["--out", "runs"] * ("out" in command.values))


def is_scriptable(command):
    """The corridor stands in for ScienceWorld alone, and the scripted model takes no reinforcement."""
    beyond = re.search("stream=|@|grpo|evoharness", " ".join(command.words))
    return command.name == "run" and command.sweep == "smoke" and not beyond


@distinct(is_scriptable)
def test_a_small_run_completes(command, folder):
    run_scripted(lab := Lab(folder, "unused"), command)
    assert "smoke is complete" in lab.command("status", sweep="smoke")


def test_the_first_study_goes_as_its_page_says(folder):
    [sweep], lab = sweeps(FIRST), Lab(folder, "unused")
    Path("replay.yaml").write_text(sweep)
    trained, printed = [], {}
    for command in commands(FIRST):
        if command.name == "run":
            run_scripted(lab, command)
            trained.append(lab.computed["train"])
        else:
            printed[command.name] = hamo(*command.words)
    assert trained[1:] == [3, 0, 3]
    assert re.search(r"trainings\W+12\W+3\W+6\W+3\b", printed["plan"]), printed["plan"]
    assert "replay is complete" in printed["status"]
    assert "hamo is higher than hamo replay.ratio=0" in printed["report"]
    assert json.loads(Path("runs/replay/summary.json").read_bytes())["claims"]
    assert all(Path(name).exists() for name in quoted(FIRST) if name.startswith("runs/replay/"))


@each_page
def test_quoted_settings_exist_and_take_their_values(page):
    for text in quoted(page):
        if not (found := re.fullmatch(r"'?(?:vary\.)?([a-z_]+(?:\.[a-z_]+)?)(?:(=|: )(.+?))?'?", text)):
            continue
        name, sign, value = found.groups()
        if name.endswith((".py", ".yaml", ".json", ".jsonl", ".csv")):
            continue
        if "." in name and (name.partition(".")[0] in SECTIONS or sign == "="):
            assert name in SPECS, text
        if name in SPECS and value and not value.isupper():  # capitals stand for any value
            varied = "vary." * (name == "order" or "vary." in text)
            sweep_of({}, [f"{varied}{name}={value}"], Path("none"), plugins=False)


@each_page
def test_quoted_commands_and_their_options_exist(page):
    for text in quoted(page):
        if re.match(r"hamo [a-z]+( |$)", text):
            _, command, rest = resolve(text.split()[1:])
            options = {option for parameter in command.params for option in parameter.opts}
            assert {word for word in rest if word.startswith("--")} <= options, text


@each_page
def test_links_and_anchors_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        file = (ROOT / page).parent / path if path else ROOT / page
        assert file.exists(), link
        assert not anchor or anchor in anchors(file.read_text()), link


def test_the_readme_leads_to_every_page_and_one_page_to_every_sweep():
    assert [page for page in PAGES if page.startswith("docs/") and f"]({page})" not in PAGES["README.md"]] == []
    assert set(shipped()) <= set(quoted("docs/sweeps.md"))
