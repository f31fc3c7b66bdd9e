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
    """Get the files that a sweep needs."""


@data.command()
@click.argument("sweep")
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
def fetch(sweep: str, overrides: tuple[str, ...]) -> None:
    """Download a sweep's models, so that it can run without a network."""
    from hamo.sweep.checkpoints import download
    from hamo.sweep.preflight import model_names
    from hamo.sweep.study import load_study

    arms = load_study(sweep, overrides).arms
    for name, setting in {name: key for arm in arms for key, name in model_names(arm.settings).items()}.items():
        click.echo(f"{name}: {download(setting, name)}")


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
