"""Puts an item in place, or verifies the one that is there.

All work happens in a hidden folder beside the item, under a lock, and one rename ends it. So an item that
exists is whole, and nothing outside that hidden folder is ever overwritten or deleted.
"""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from hamo.core.keys import fingerprint
from hamo.store.places import digest_of, publish
from hamo.sweep.fetch.items import Download, FetchError, Item
from hamo.sweep.fetch.transfer import Network, host

HIDDEN = ".fetch"
QUIET_BYTES = 100_000_000  # less is verified in a moment
OTHER_BYTES = "its SHA-256 is not the pinned one"


@dataclass(frozen=True)
class Installed:
    fetched: bool
    difference: str | None  # from the published item


def record_of(item: Item) -> Path:
    """The digests first seen of a fetched item's files, as `sha256sum -c` reads them."""
    return item.path.parent / HIDDEN / f"{item.path.name}.sha256"


def install(item: Item, network: Network, accept_copies: bool, say: Callable[[str], None]) -> Installed:
    try:
        if not item.present:
            work = item.path.parent / HIDDEN / item.path.name
            work.parent.mkdir(parents=True, exist_ok=True)
            lock = FileLock(f"{work}.lock")
            try:
                held = lock.acquire(blocking=False)
            except Timeout:
                say(f"{item.path.name}: waiting for another fetch")
                held = lock.acquire()
            with held:
                if not item.present:
                    return Installed(True, _obtain(item, work, network, accept_copies, say))
        if item.size > QUIET_BYTES:
            say(f"{item.path.name}: verifying")
        return Installed(False, _verify(item))
    except OSError as error:
        cause = f"{error.strerror or error}: {error.filename or item.path.parent}"
        raise FetchError(f"{cause}. Mend that, or set the folder's variable to another place.") from None


def _verify(item: Item) -> str | None:
    pin = None if item.build else item.downloads[0].sha256
    try:
        if not item.path.exists():
            raise FetchError("it is a link to nothing")
        if pin and item.path.is_file() and digest_of(item.path) == pin:
            return None
        difference = item.inspect(item.path)
    except FetchError as error:
        raise FetchError(f"It is there but unusable: {error}. Move it away and fetch again.") from None
    record = record_of(item)
    for line in record.read_text(encoding="utf-8", errors="replace").splitlines() if record.exists() else ():
        digest, _, name = line.partition("  ")
        if not (file := item.path.parent / name).is_file() or digest_of(file) != digest:
            raise FetchError(
                f"{name} has {'changed' if file.exists() else 'gone'} since it was fetched. "
                f"Move {item.path.name} away and fetch again, or delete {record} if you meant the change."
            )
    return difference or (OTHER_BYTES if pin else None)


def _obtain(item: Item, work: Path, network: Network, accept_copies: bool, say: Callable[[str], None]) -> str | None:
    record_of(item).unlink(missing_ok=True)
    got = [_get(item, download, work, network, accept_copies) for download in item.downloads]
    draft, difference = got[0][0], next((difference for _, difference in got if difference), None)
    if item.build:
        say(f"{item.path.name}: unpacking")
        scratch = work / "draft"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        draft = scratch / item.path.name
        try:
            item.build([file for file, _ in got], draft)
            difference = item.inspect(draft) or difference
        except FetchError as error:
            shutil.rmtree(work)
            raise FetchError(f"It cannot be unpacked: {error}. Get a sound copy.") from None
    else:
        # gdown makes files that only their owner can read, and clusters share data. A new folder shows the umask.
        draft.chmod(draft.parent.stat().st_mode & 0o666)

    files = sorted(file for file in draft.rglob("*") if file.is_file()) if draft.is_dir() else [draft]
    record = "".join(f"{_settle(file)}  {file.relative_to(draft.parent).as_posix()}\n" for file in files)
    if item.present:
        raise FetchError("Something else put it there meanwhile. Fetch again to verify it.")
    draft.rename(item.path)
    publish(record_of(item), record.encode())
    shutil.rmtree(work, ignore_errors=True)
    return difference


def _get(item: Item, download: Download, work: Path, network: Network, accept_copies: bool) -> tuple[Path, str | None]:
    """A download, with how it differs from the published one. An archive that the user put there comes first."""
    if item.build and (own := item.path.with_name(download.name)).is_file():
        return own, None if digest_of(own) == download.sha256 else f"{own.name} is not the pinned archive"
    problems = []
    for address in network.addresses(download):
        folder = work / fingerprint(address)[:16]
        try:
            file = network.get(download, address, folder)
            try:
                return file, _judge(item, download, file, accept_copies)
            except FetchError:
                file.unlink()
                raise
        except FetchError as error:
            problems.append(f"{host(address)} {error}")
    raise FetchError(f"Cannot get {download.name}: {'; '.join(problems)}.")


def _judge(item: Item, download: Download, file: Path, accept_copies: bool) -> str | None:
    if download.sha256 and digest_of(file) == download.sha256:
        return None
    try:
        difference = None if item.build else item.inspect(file)
    except FetchError as error:
        raise FetchError(f"sent a damaged file: {error}") from None
    difference = difference or (OTHER_BYTES if download.sha256 else None)
    if difference and not accept_copies:
        raise FetchError(f"sent another file: {difference} (--accept-copies takes it if its contents are sound)")
    return difference


def _settle(file: Path) -> str:
    """The file's digest, once it is on the disk: a power cut must not leave a name without its content."""
    with file.open("rb") as stream:
        os.fsync(stream.fileno())
    return digest_of(file)
