"""`hamo store verify` and `hamo store clean`."""

import hashlib
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from rich.console import Console
from rich.filesize import decimal

from hamo.analysis.archive import LEDGER_KEY, SILENT_S, STARTED, Archive, TrialFile, TrialRecord
from hamo.analysis.wording import counted
from hamo.core.errors import InputError, StoreError
from hamo.steps.builtin import Evaluate, Practise
from hamo.steps.exploration import Explore
from hamo.steps.reinforcement import Sample
from hamo.store.places import Listed, Place, listing, place_of, subfolders
from hamo.store.store import FOLDER_FILES, READERS, TRAIN, Folders, Store
from hamo.sweep.folders import STORE
from hamo.sweep.jobs import MARKS

# These fill a store, and trials' files list them. Experts, cards and embeddings are small, and are always kept.
BULKY = (TRAIN, Evaluate.kind, Explore.kind, Practise.kind, Sample.kind)
IN_FLIGHT_S = 3600  # a file that nothing points to yet may be that of a result which is being written


@dataclass(frozen=True)
class Stored:
    """A step's record. Without `content`, it is damaged."""

    file: Listed
    kind: str
    key: str
    content: str | None
    folders: Folders


def verify(out: str, repair: bool, console: Console) -> int:
    """The exit status."""
    store = _existing(out)
    steps = _read_steps(store)
    adapters = _adapters(steps)
    if broken := {digest for digest in adapters if not store.is_whole(digest)}:
        steps = _read_steps(store)  # a running study may have spent a working adapter since
        broken &= _adapters(steps)
    damaged = [step for step in steps if step.content is None or _made(step) in broken]
    updates = {step.folders.working: step for step in steps if step.folders.working}
    for step in damaged:
        console.out(f"Damaged: {store.folder(str(_made(step))) if _made(step) in broken else step.file.place}")
        if step.folders.spent in updates:  # only the updates that led to it can make it again
            damaged.append(updates.pop(step.folders.spent))
        if repair:
            step.file.place.unlink(missing_ok=True)
    console.out(f"{counted(len(steps), 'step')} and {counted(len(adapters), 'adapter')}; {len(damaged)} damaged.")
    if damaged:
        console.out("The next run computes them again." if repair else "Add --repair to have them computed again.")
    return int(bool(damaged) and not repair)


def clean(out: str, superseded: bool, dry_run: bool, console: Console) -> None:
    store = _existing(out)
    settled = time.time() - IN_FLIGHT_S
    steps = _read_steps(store)
    needs = _needs(store.root.parent, superseded)  # last, so that it is fresh

    def unused(step: Stored) -> bool:
        listed = step.kind in BULKY and (step.kind != TRAIN or _made(step))  # a round of DPO may train nothing
        return bool(listed) and step.key[:LEDGER_KEY] not in needs.steps and step.file.modified < needs.since

    dropped, kept = [step for step in steps if unused(step)], [step for step in steps if not unused(step)]
    used, freed = ({*(step.content for step in group), *_adapters(group)} for group in (kept, dropped))

    def spare(file: Listed, digest: str) -> bool:
        return digest not in used and (digest in freed or file.modified < settled)

    # Records go before what they point to, so an interruption leaves the store whole.
    files = [*needs.superseded, *(step.file for step in dropped)]
    files += [file for file in listing(store.root / "content") if spare(file, file.place.name.partition(".")[0])]
    files += [file for file in listing(store.root / "folders") if _ours(file) and spare(file, file.place.parent.name)]
    files += listing(store.root / "snapshots") if needs.since == math.inf else []
    files += [file for file in listing(store.root / "drafts") if file.modified < settled]
    if dropped:
        files += [mark for mark in listing(store.root / MARKS) if mark.place.read_bytes().decode() not in needs.files]
    for file in () if dry_run else files:
        file.place.unlink(missing_ok=True)
        if isinstance(folder := file.place.parent, Path) and folder.parent.name == "folders":
            with suppress(OSError):
                folder.rmdir()
    size = decimal(sum(file.size for file in files))
    verb = "Would free" if dry_run else "Freed"
    console.out(f"{verb} {size}, with {counted(len(dropped), 'step')} that no study uses. {len(kept):,} stay.")


@dataclass
class Needs:
    """What the studies use: the `steps` in their trials' `files`, and all that was stored `since` some time."""

    since: float = math.inf
    steps: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    superseded: list[Listed] = field(default_factory=list)


def _needs(out: Place, superseded: bool) -> Needs:
    needs = Needs()
    for archive in (Archive(folder) for folder in subfolders(out) if folder.name != STORE):
        if archive.pulse().alive:
            raise InputError(f"{archive.folder.name} is running, or was {SILENT_S} s ago. Clean once it has ended.")
        files = [file for file in listing(archive.folder / "trials") if file.place.name.endswith(".parquet")]
        if (archive.folder / "study.json").exists():
            study = archive.study()
            current = [archive.file(arm, seed) for arm in study.arms for seed in study.seeds]
            if not all(_open(file).record.complete for file in current):
                # A killed run's files lag behind its steps. The margin is for clocks that differ.
                launch = datetime.strptime(study.provenance["started"], STARTED).replace(tzinfo=UTC)
                needs.since = min(needs.since, launch.timestamp() - IN_FLIGHT_S)
            if superseded:
                first = archive.declared()  # the verdicts on its claims come from these
                wanted = {*current, *(archive.file(arm, seed) for arm in first.arms for seed in first.seeds)}
                needs.superseded += [file for file in files if file.place not in wanted]
                files = [file for file in files if file.place in wanted]
        for file in files:
            needs.files.add(file.place.name)
            needs.steps.update(_open(file.place).steps())
    return needs


def _made(step: Stored) -> str | None:
    return step.folders.digest or step.folders.working


def _adapters(steps: list[Stored]) -> set[str]:
    """Those that the store should hold for these steps: all lasting ones, and the working ones that none has spent."""
    working = {step.folders.working for step in steps} - {step.folders.spent for step in steps}
    return {digest for digest in (*working, *(step.folders.digest for step in steps)) if digest}


def _ours(file: Listed) -> bool:
    return file.place.name in FOLDER_FILES or file.place.name.endswith(".draft")


def _open(file: Place) -> TrialFile:
    return TrialFile(file, TrialRecord("", 0))


def _existing(out: str) -> Store:
    if not ((store := Store(place_of(out) / STORE)).root / "format.json").exists():
        raise InputError(f"There is no store in {store.root.parent}. Give the --out that the studies ran with.")
    try:
        store.check_format()
    except StoreError as error:
        raise InputError(str(error)) from None
    return store


def _read_steps(store: Store) -> list[Stored]:
    def read(file: Listed) -> Stored:
        kind, key = file.place.parent.parent.name, file.place.name.removesuffix(".json")
        if (content := store.get(kind, key)) is None:
            return Stored(file, kind, key, None, Folders())
        return Stored(file, kind, key, hashlib.sha256(content).hexdigest(), Folders.of(kind, content))

    with ThreadPoolExecutor(READERS) as readers:
        return list(readers.map(read, (f for f in listing(store.root / "steps") if f.place.name.endswith(".json"))))
