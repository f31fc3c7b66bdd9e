"""The `hamo` command. Exit status: 0 complete, 1 incomplete or failed, 2 bad input.

Commands import what they need when they run, so that `--help` and bad input answer at once.
"""

import os
import sys

import click

from hamo.core.errors import HamoError, InputError


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hamo")
def hamo() -> None:
    """Continual-learning studies of LLM agents, on Ray."""


@hamo.command()
@click.argument("sweep")
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--out", default="runs", show_default=True, metavar="DIR", help="Where studies and their store are kept.")
def run(sweep: str, overrides: tuple[str, ...], out: str) -> None:
    """Run, resume or extend a study.

    SWEEP is a YAML file or a shipped sweep, such as smoke or quick. KEY=VALUE overrides a setting by its
    dotted name, such as seeds=5 or eval.temperature=0.
    """
    from hamo.sweep.study import load_study

    study = load_study(sweep, overrides)

    from rich.console import Console

    from hamo.sweep.run import run_study

    results = run_study(study, out, Console(highlight=False), Console(file=sys.stderr, highlight=False))
    sys.exit(0 if results.complete else 1)


@hamo.group()
def data() -> None:
    """Get the files that a sweep needs, and check trajectory files."""


@data.command()
@click.argument("target", metavar="ENV_OR_SWEEP")
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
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
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--env", required=True, metavar="ENV", help="scienceworld, alfworld or webshop.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON, for scripts.")
def check(file: str, overrides: tuple[str, ...], env: str, as_json: bool) -> None:
    """Replay a trajectory file in the real environment.

    FILE is JSON, JSONL or Parquet. KEY=VALUE overrides a setting by its dotted name, as in `hamo run`.
    """
    from hamo.sweep.check import check_file

    sys.exit(check_file(file, env, overrides, as_json))


def main() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        hamo()
    except HamoError as error:
        click.echo(f"hamo: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
