"""Results that are written once and never changed.

Content is written first, under its digest, and the small record that points to it last, so any number of jobs can
share a store. A result that is damaged counts as missing, and is the only kind that is ever replaced.

A working adapter is one between two updates of GRPO. It is removed once a stored step has spent it.
"""

import hashlib
import json
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from hamo.core.errors import DamagedAdapter, InfrastructureError, StoreError, outage
from hamo.core.keys import fingerprint
from hamo.store.places import Place, listing, publish

FORMAT = 1
TRAIN = "train"  # the kind of step whose output names a folder
# Anything else in an adapter's folder is a user's, and is left alone.
ADAPTER_FILES = {"adapter_config.json", "adapter_model.safetensors", "probe.json"}
FOLDER_FILES = {*ADAPTER_FILES, "optimiser.safetensors"}  # a working adapter's
READERS = 16  # requests at once to S3


class Folders(NamedTuple):
    """Those that a step's output names: a lasting adapter, a working one, and the working one that it replaces."""

    digest: str | None = None
    working: str | None = None
    spent: str | None = None

    @classmethod
    def of(cls, kind: str, content: bytes) -> Folders:
        output = json.loads(content) if kind == TRAIN else None
        return cls(output["digest"], output.get("working"), output.get("spent")) if output else cls()


def _digest(files: Mapping[str, bytes]) -> str:
    return fingerprint({name: hashlib.sha256(content).hexdigest() for name, content in files.items()})


class Store:
    """Storage that fails is tried again for `patience` seconds, and then raises `StorageOutage`."""

    def __init__(self, root: Place, patience: float = 0) -> None:
        self.root = root
        self.damaged: set[str] = set()  # records that this process has found so
        self._patience = patience
        self._failing: dict[str, float] = {}  # since when, for reading and for writing
        self._prepared = False

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_failing": {}, "damaged": set()}  # another machine has another clock

    def prepare(self) -> None:
        """Create the store, or make sure that this release can use the one that is there."""
        marker, ours = self.root / "format.json", json.dumps({"format": FORMAT}).encode()
        if not marker.exists():
            publish(marker, ours, replace=True)
        self.check_format()

    def check_format(self) -> None:
        try:
            found = json.loads((marker := self.root / "format.json").read_bytes())["format"]
        except ValueError, LookupError, TypeError:
            raise StoreError(
                f'{marker} is damaged. If this release wrote it, restore {{"format": {FORMAT}}}.'
            ) from None
        if found != FORMAT:
            raise StoreError(f"{self.root} has format {found}, but this release reads {FORMAT}. Upgrade hamo.")
        self._prepared = True

    def check_mounted(self) -> None:
        """A folder that is no longer mounted looks empty, and would take writes that nobody finds again."""
        if self._prepared and isinstance(self.root, Path) and not (self.root / "format.json").exists():
            raise OSError("the store is gone, or is not mounted")

    def get(self, kind: str, key: str) -> bytes | None:
        return self._patiently("read", lambda: self._get(kind, key))

    def get_all(self, steps: Sequence[tuple[str, str]]) -> list[bytes | None]:
        """By kind and key."""
        if isinstance(self.root, Path):
            return [self.get(*step) for step in steps]
        with ThreadPoolExecutor(READERS) as readers:
            return list(readers.map(lambda step: self.get(*step), steps))

    def put(self, kind: str, key: str, content: bytes) -> bytes:
        """Store a result and return the one that counts, which is another job's if that came first."""
        digest = hashlib.sha256(content).hexdigest()
        record, pointer = self.record(kind, key), json.dumps({"content": digest}).encode()

        def write() -> bytes:
            self.check_mounted()
            publish(self.content(digest), content, replace=True)  # the same bytes, or a repair
            publish(record, pointer)
            if (first := self._get(kind, key)) is None:
                publish(record, pointer, replace=True)
            if kind == TRAIN:
                self.snapshot(key).unlink(missing_ok=True)
                if (named := Folders.of(kind, first or content)).spent and named.spent != named.digest:
                    self.remove_folder(named.spent)
            return first or content

        return self._patiently("write", write)

    def discard(self, kind: str, keys: Sequence[str]) -> None:
        """Have these steps computed again."""
        self._patiently("write", lambda: [self.record(kind, key).unlink(missing_ok=True) for key in keys])

    def keep_folder(self, local: Path) -> str:
        """Copy a folder into the store, and return the digest of its files."""
        return self._keep({file.name: file.read_bytes() for file in local.iterdir()})

    def keep_lasting(self, working: str) -> str:
        """Copy a working adapter without its optimiser's state, and return the copy's digest."""
        files = self._read(working) or self._give_up(working)
        return self._keep({name: content for name, content in files.items() if name in ADAPTER_FILES})

    def is_whole(self, digest: str) -> bool:
        return self._read(digest) is not None

    def fetch_folder(self, digest: str, scratch: Path, names: Collection[str] = ADAPTER_FILES) -> Path | None:
        """The folder on this machine, as a copy of `names` under `scratch` if it is on S3. None if it is damaged."""
        if (files := self._read(digest)) is None:
            return None
        if isinstance(stored := self.folder(digest), Path):
            return stored
        try:
            for name in files.keys() & names:
                publish(scratch / digest / name, files[name], replace=True)
        except OSError as error:
            raise InfrastructureError(f"An adapter could not be copied to {scratch}: {error.strerror}.") from None
        return scratch / digest

    def adapter(self, digest: str, scratch: Path, names: Collection[str] = ADAPTER_FILES) -> Path:
        """As `fetch_folder`, but a damaged one is removed, so that its training counts as missing."""
        return self.fetch_folder(digest, scratch, names) or self._give_up(digest)

    def remove_folder(self, digest: str) -> None:
        with suppress(OSError):
            for file in self._files(digest):
                file.unlink(missing_ok=True)
            if isinstance(folder := self.folder(digest), Path):
                folder.rmdir()

    def folder(self, digest: str) -> Place:
        return self.root / "folders" / digest

    def snapshot(self, key: str) -> Place:
        return self.root / "snapshots" / key

    def record(self, kind: str, key: str) -> Place:
        return self.root / "steps" / kind / key[:2] / f"{key}.json"

    def content(self, digest: str) -> Place:
        return self.root / "content" / digest[:2] / f"{digest}.json"

    def _files(self, digest: str) -> list[Place]:
        return [f.place for f in listing(self.folder(digest), recursive=False) if f.place.name in FOLDER_FILES]

    def _keep(self, files: Mapping[str, bytes]) -> str:
        assert files.keys() <= FOLDER_FILES
        digest = _digest(files)

        def write() -> None:
            self.check_mounted()
            for name, content in files.items():
                publish(self.folder(digest) / name, content, replace=True)

        self._patiently("write", write)
        return digest

    def _read(self, digest: str) -> dict[str, bytes] | None:
        def read() -> dict[str, bytes]:
            self.check_mounted()
            return {file.name: file.read_bytes() for file in self._files(digest)}

        return files if _digest(files := self._patiently("read", read)) == digest else None

    def _give_up(self, digest: str) -> NoReturn:
        self.remove_folder(digest)
        raise DamagedAdapter(f"The stored adapter {digest[:12]} is damaged. The next run trains it again.")

    def _get(self, kind: str, key: str) -> bytes | None:
        try:
            pointer = (record := self.record(kind, key)).read_bytes()
        except FileNotFoundError:
            self.check_mounted()
            return None
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            content = self.content(digest := json.loads(pointer)["content"]).read_bytes()
            whole = hashlib.sha256(content).hexdigest() == digest
            if whole and (not (folder := Folders.of(kind, content).digest) or self._files(folder)):
                return content
        self.check_mounted()
        self.damaged.add(str(record))
        return None

    def _patiently[T](self, doing: str, operation: Callable[[], T]) -> T:
        since = None
        while True:
            try:
                result = operation()
            except OSError as error:
                # Callers that come later in an outage do not each wait it out again.
                since = since or self._failing.setdefault(doing, time.monotonic())
                if time.monotonic() - since >= self._patience:
                    raise outage(error, self.root) from None
                time.sleep(min(1, self._patience))
            else:
                self._failing.pop(doing, None)
                return result
