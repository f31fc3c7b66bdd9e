"""States what is needed, gets each item whatever became of the others, and ends with what is left to do."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from huggingface_hub import constants
from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

from hamo.envs.folders import data_home, environment_folder
from hamo.sweep.checkpoints import ModelUnavailable, download
from hamo.sweep.fetch.install import install
from hamo.sweep.fetch.items import FetchError, Item
from hamo.sweep.fetch.needs import Model, Needs, find_needs
from hamo.sweep.fetch.transfer import Advance, Network

LOG_BYTES = 250_000_000  # between lines of progress in a log


def fetch_all(target: str, overrides: Sequence[str], out: str, mirror: str | None, copies: bool, dry_run: bool) -> int:
    """The exit status. The outcome goes to standard output, and progress to standard error."""
    console, log = (Console(stderr=stderr, highlight=False, markup=False, soft_wrap=True) for stderr in (False, True))
    network = Network(mirror, partial(_bar if log.is_interactive else _lines, log))
    needs = find_needs(target, overrides, out)
    _announce(needs, console, dry_run)
    if dry_run:
        return 0

    missing = [
        f"{file}\n  {setting} names it, and it is none of the published files. Put it there, or correct the name."
        for file, setting in needs.own.items()
    ]
    for item in needs.items:
        try:
            installed = install(item, network, copies, log.print)
        except FetchError as error:
            console.print(f"{item.path.name}: failed")
            missing.append("\n  ".join([str(item.path), str(error), *_by_hand(item)]))
        else:
            usable = f"usable, but not the published one: {installed.difference}"
            state = "fetched" if installed.fetched else "already here"
            console.print(f"{item.path.name}: {state}, {usable if installed.difference else 'verified'}")
    for model in needs.models:
        try:
            console.print(f"{model.name}: {download(model.setting, model.name, model.revision)}")
        except ModelUnavailable as error:
            console.print(f"{model.name}: failed")
            fix = f"Check the name and fetch again, or set {model.setting} to a folder that holds the model."
            missing.append(f"{model.name}\n  Cannot get it: {error.problem}.\n  {fix}")

    if missing:
        console.print("\nStill missing:", *missing, sep="\n")
    if variables := _variables(needs):
        console.print("\nFor nodes without a network, mount or copy these folders, and set:")
        console.print(*(f"  export {name}={shlex.quote(str(value))}" for name, value in variables.items()), sep="\n")
    console.print(f"\nIncomplete: {len(missing)} missing. Fetch again to finish." if missing else "\nComplete.")
    return 1 if missing else 0


def _announce(needs: Needs, console: Console, addresses: bool) -> None:
    items, models = [item for item in needs.items if not item.present], [m for m in needs.models if not m.present]
    if not items and not models:
        console.print("Nothing to download.")
    else:
        unsized = any(not item.size for item in items) or models
        total = sum(item.size for item in items)
        amount = f" {decimal(total)}{', plus the entries without a size' if unsized else ''}" if total else ""
        console.print(f"To download:{amount}")
        for item in items:
            console.print(f"  {decimal(item.size) if item.size else '':>9}  {item.path}")
            for file in item.downloads if addresses else ():
                console.print(*(f"{'':15}{file.name} from {address}" for address in file.addresses), sep="\n")
        for model in models:
            console.print(f"  {'':>9}  {_describe(model)}")
    for note in needs.notes:
        console.print(note)


def _describe(model: Model) -> str:
    return f"the model {model.name}" + (f", at this study's revision {model.revision}" if model.revision else "")


def _by_hand(item: Item) -> Iterator[str]:
    if not item.present:
        for file in item.downloads:
            yield f"By hand: save {' or '.join(file.addresses)} as {item.path.with_name(file.name)}"


def _variables(needs: Needs) -> dict[str, Path | str]:
    folders = {item.path.parent for item in needs.items}
    named = {f"{name.upper()}_DATA": environment_folder(name) for name in ("alfworld", "webshop")}
    variables: dict[str, Path | str] = {name: folder for name, folder in named.items() if folder in folders}
    if folders - set(named.values()):
        variables["HAMO_DATA"] = data_home()
    if needs.models:
        variables |= {"HF_HUB_CACHE": constants.HF_HUB_CACHE, "HF_HUB_OFFLINE": "1"}
    return variables


@contextmanager
def _bar(log: Console, name: str) -> Iterator[Advance]:
    columns = (BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
    with Progress(name, *columns, console=log, transient=True) as progress:
        task = progress.add_task(name, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)


@contextmanager
def _lines(log: Console, name: str) -> Iterator[Advance]:
    due = 0

    def advance(done: int, total: int | None) -> None:
        nonlocal due
        if done >= due:
            due = done + LOG_BYTES
            log.print(f"{name}: {decimal(done)}" + (f" of {decimal(total)}" if total else ""))

    yield advance
