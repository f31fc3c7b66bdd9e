"""Results that are written once and never changed.

Content is written first, under its digest, and the small record that points to it last. Every file appears
whole or not at all, so a reader never sees half a result and any number of jobs can share a store.
"""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from hamo.core.errors import StoreError
from hamo.core.keys import fingerprint

FORMAT = 1


def digest_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def drafting(path: Path, replace: bool = False) -> Iterator[BinaryIO]:
    """Make a file appear whole. Unless `replace` is set, a file that is already there wins."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if replace:
            draft.replace(path)
        else:
            with suppress(FileExistsError):
                path.hardlink_to(draft)  # unlike a rename, a link never replaces
    finally:
        draft.unlink(missing_ok=True)


def publish(path: Path, content: bytes, replace: bool = False) -> None:
    with drafting(path, replace) as stream:
        stream.write(content)


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()

    def prepare(self) -> None:
        """Create the store, or make sure that this release can use the one that is there."""
        marker = self.root / "format.json"
        publish(marker, json.dumps({"format": FORMAT}).encode())
        if (found := json.loads(marker.read_bytes())["format"]) != FORMAT:
            raise StoreError(f"{self.root} has format {found}, but this release reads {FORMAT}. Upgrade hamo.")

    def get(self, kind: str, key: str) -> bytes | None:
        record = self._record(kind, key)
        if not record.exists():
            return None
        try:
            digest = json.loads(record.read_bytes())["content"]
            content = self._content(digest).read_bytes()
        except (OSError, ValueError, KeyError):
            digest, content = None, b""
        if hashlib.sha256(content).hexdigest() != digest:
            raise StoreError(f"A stored {kind} step is damaged. Delete {record} to have it computed again.")
        return content

    def put(self, kind: str, key: str, content: bytes) -> bytes:
        """Store a result and return the one that counts, which is another job's if that came first."""
        digest = hashlib.sha256(content).hexdigest()
        publish(self._content(digest), content, replace=True)  # the same bytes, or a repair
        publish(self._record(kind, key), json.dumps({"content": digest}).encode())
        return self.get(kind, key) or content

    @contextmanager
    def draft_folder(self) -> Iterator[Path]:
        """An empty folder that is deleted afterwards, unless `keep_folder` took it."""
        folder = self.root / "drafts" / uuid.uuid4().hex
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def keep_folder(self, draft: Path) -> str:
        """Move a draft folder into the store, and return the digest of its files."""
        digest = fingerprint({file.name: digest_of(file) for file in draft.iterdir()})
        for file in draft.iterdir():
            with file.open("rb") as stream:
                os.fsync(stream.fileno())
        target = self.folder(digest)
        target.parent.mkdir(exist_ok=True)
        try:
            draft.rename(target)
        except OSError:
            if not target.is_dir():
                raise
        return digest

    def folder(self, digest: str) -> Path:
        return self.root / "folders" / digest

    def _record(self, kind: str, key: str) -> Path:
        return self.root / "steps" / kind / key[:2] / f"{key}.json"

    def _content(self, digest: str) -> Path:
        return self.root / "content" / digest[:2] / f"{digest}.json"
