"""The `hamo` command. Exit status: 0 complete, 1 incomplete or failed, 2 bad input.

Commands import what they need when they run, so that `--help` and bad input answer at once.
"""

import io
import os
import sys
from typing import TYPE_CHECKING

import click

from hamo.core.errors import HamoError, InputError, explained

if TYPE_CHECKING:
    from rich.console import Console


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hamo")
def hamo() -> None:
    """Continual-learning studies of LLM agents, on Ray."""


with_overrides = click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
with_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON, for scripts.")
with_out = click.option(
    "--out", default="runs", show_default=True, metavar="DIR", help="The folder or S3 URI of studies and their store."
)


def _console(stderr: bool = False) -> Console:
    from rich.console import Console

    # The stream is named now, since a run redirects both while Ray is up.
    return Console(file=sys.stderr if stderr else sys.stdout, highlight=False, markup=False, emoji=False)


@hamo.command()
@click.argument("sweep")
@with_overrides
@with_out
def run(sweep: str, overrides: tuple[str, ...], out: str) -> None:
    """Run, resume or extend a study.

    SWEEP is a YAML file or a shipped sweep, such as smoke or quick. KEY=VALUE overrides a setting by its
    dotted name, such as seeds=5 or eval.temperature=0.
    """
    from hamo.sweep.study import expand_study, make_ready

    ready = make_ready(study := expand_study(sweep, overrides))

    from hamo.sweep.run import run_study

    sys.exit(run_study(study, ready, out, _console(), _console(stderr=True)))


@hamo.command()
@click.argument("sweep")
@with_overrides
@with_out
@with_json
def plan(sweep: str, overrides: tuple[str, ...], out: str, as_json: bool) -> None:
    """Estimate a study's cost and what it can detect.

    It shows the arms, the work that they share or that is stored, and what is missing. It needs no weights, data or
    Ray, and starts and writes nothing.
    """
    from hamo.sweep.plan import show_plan

    show_plan(sweep, overrides, out, as_json, _console())


@hamo.command()
@click.argument("sweep")
@with_overrides
@with_out
@with_json
def status(sweep: str, overrides: tuple[str, ...], out: str, as_json: bool) -> None:
    """Show a study's progress, failures and time left.

    SWEEP is a sweep, or the name of a study under --out. It works from any machine that sees that folder.
    """
    from hamo.sweep.status import show_status

    sys.exit(show_status(sweep, overrides, out, as_json, _console()))


@hamo.command()
@click.argument("source", metavar="SWEEP_OR_SCORES")
@with_overrides
@with_out
@click.option("--reference", metavar="ARM", help="The arm of a score table that the others are compared with.")
def report(source: str, overrides: tuple[str, ...], out: str, reference: str | None) -> None:
    """Rebuild a study's outputs, or analyse a score table.

    A study keeps the settings of its latest run; add wandb.project=NAME to upload it. A .csv, .tsv or .txt table needs
    the columns arm, seed, stage, domain and score, and its outputs go straight into --out.
    """
    from hamo.sweep.report import report_on

    sys.exit(report_on(source, overrides, out, reference, _console(), _console(stderr=True)))


@hamo.command()
@click.argument("sweep")
@with_overrides
@with_out
@click.option("--arm", metavar="A", help="The default is the reference arm.")
@click.option("--seed", type=int, metavar="S", help="The default is the study's first.")
@click.option("--stage", type=int, metavar="N", help="The default is the last.")
@click.option("--to", metavar="DIR", help="A new or empty folder. The default is one under the study's exports/.")
def export(
    sweep: str,
    overrides: tuple[str, ...],
    out: str,
    arm: str | None,
    seed: int | None,
    stage: int | None,
    to: str | None,
) -> None:
    """Write a stage's PEFT adapter and memory, ready to serve.

    SWEEP is a sweep, or the name of a study under --out. The study keeps the settings of its latest run.
    """
    from hamo.sweep.export import export_stage

    _console().print(f"Exported: {export_stage(sweep, overrides, out, arm, seed, stage, to)}", soft_wrap=True)


@hamo.command()
@click.argument("sweep", required=False)
@with_overrides
@with_out
@click.option("--cluster", is_flag=True, help="Also try every node, then train, serve and play, and record the rates.")
def doctor(sweep: str | None, overrides: tuple[str, ...], out: str, cluster: bool) -> None:
    """Check Java, data, models, storage and devices.

    It says how to mend what SWEEP lacks, and downloads nothing. Without a sweep, missing data is only noted.
    """
    from hamo.sweep.doctor import examine

    sys.exit(examine(sweep, overrides, out, cluster, _console()))


@hamo.command("check")
@click.argument("env")
@with_overrides
@click.option("--tasks", default=12, show_default=True, type=click.IntRange(2), metavar="N", help="How many to play.")
def check_env(env: str, overrides: tuple[str, ...], tasks: int) -> None:
    """Check that an environment is fit for a study.

    ENV is a .py file or a built-in environment, as in `stream`. It must be deterministic, keep episodes apart, have
    disjoint splits and scores up to 100, and any expert must win. KEY=VALUE overrides one of its settings.
    """
    from hamo.sweep.conformance import check_environment

    found = check_environment(env, *overrides, tasks=tasks)
    _console().print(str(found), soft_wrap=True)
    sys.exit(int(bool(found.faults)))


@hamo.group()
def store() -> None:
    """Look after the store that the studies under --out share."""


@store.command()
@with_out
@click.option("--repair", is_flag=True, help="Remove what is damaged, so that the next run computes it again.")
def verify(out: str, repair: bool) -> None:
    """Check every stored step and adapter against its digest."""
    from hamo.sweep import upkeep

    sys.exit(upkeep.verify(out, repair, _console()))


@store.command()
@with_out
@click.option("--superseded", is_flag=True, help="Also drop the trials of a study's runs between its first and latest.")
@click.option("--dry-run", is_flag=True, help="Say how much it would free, and remove nothing.")
def clean(out: str, superseded: bool, dry_run: bool) -> None:
    """Remove the adapters and episodes that no study uses.

    To give a study up, delete its folder first.
    """
    from hamo.sweep import upkeep

    upkeep.clean(out, superseded, dry_run, _console())


@hamo.group()
def data() -> None:
    """Get the files that a sweep needs, and check trajectory files."""


@data.command()
@click.argument("target", metavar="ENV_OR_SWEEP")
@with_overrides
@click.option("--dry-run", is_flag=True, help="List what is missing, with sizes and addresses, and download nothing.")
@click.option(
    "--mirror", envvar="HAMO_MIRROR", show_envvar=True, metavar="URL", help="Get data files from URL/NAME alone."
)
@click.option("--accept-copies", is_flag=True, help="Take downloads that miss their pin, if their contents are sound.")
@click.option("--out", default="runs", show_default=True, metavar="DIR", help="Where the study's model pins are.")
def fetch(
    target: str, overrides: tuple[str, ...], dry_run: bool, mirror: str | None, accept_copies: bool, out: str
) -> None:
    """Download and verify all that a sweep needs, so that it runs without a network.

    ENV_OR_SWEEP is a sweep, as in `hamo run`, or scienceworld, alfworld or webshop for all of that environment's
    files. Files that are already there are verified and never changed. Run it again to finish an interrupted fetch.
    """
    from hamo.sweep.fetch.command import fetch_all

    sys.exit(fetch_all(target, overrides, out, mirror, accept_copies, dry_run))


@data.command()
@click.argument("file")
@with_overrides
@click.option("--env", required=True, metavar="ENV", help="scienceworld, alfworld, webshop or text; or ENV/KIND.")
@with_json
def check(file: str, overrides: tuple[str, ...], env: str, as_json: bool) -> None:
    """Replay a trajectory file in the real environment.

    FILE is JSON, JSONL or Parquet. With --env text it is a manifest, and all of its questions are read.
    KEY=VALUE overrides a setting by its dotted name, as in `hamo run`.
    """
    from hamo.sweep.check import check_file

    sys.exit(check_file(file, env, overrides, as_json))


def main() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a user's text may not fit the terminal's encoding
    try:
        hamo()
    except HamoError as error:
        click.echo(f"hamo: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        click.echo(f"hamo: {explained(error)}", err=True)
        sys.exit(1)
