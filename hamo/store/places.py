"""Files in a folder or on S3. Each appears whole or not at all, so a reader never sees half of one."""

import hashlib
import os
import random
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import IO, Any
from urllib.parse import parse_qsl, urlsplit

import pyarrow as pa
from pyarrow import fs

from hamo.core.errors import InputError

S3_OPTIONS = ("endpoint_override", "scheme", "region", "tls_ca_file_path")
STALE_CLAIM_S = 60


@dataclass(frozen=True)
class Remote:
    """A path on S3, with the few methods of `Path` that hamo uses. Each process finds its own credentials."""

    key: str  # from the bucket on
    options: str = ""

    def __truediv__(self, name: str) -> Remote:
        return replace(self, key=f"{self.key}/{name}")

    def __str__(self) -> str:
        return f"s3://{self.key}"

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> Remote:
        return replace(self, key=self.key.rpartition("/")[0])

    @property
    def system(self) -> Any:
        return _s3(self.key.partition("/")[0], self.options)

    def exists(self) -> bool:
        return bool(self.system.get_file_info(self.key).type != fs.FileType.NotFound)

    def read_bytes(self) -> bytes:
        with self.system.open_input_file(self.key) as stream:
            return bytes(stream.read())

    def write_bytes(self, content: bytes) -> None:
        with self.system.open_output_stream(self.key, compression=None) as stream:
            stream.write(content)

    def unlink(self, missing_ok: bool) -> None:
        with suppress(FileNotFoundError):
            self.system.delete_file(self.key)


Place = Path | Remote


@cache
def _s3(bucket: str, options: str) -> Any:
    return fs.FileSystem.from_uri(f"s3://{bucket}?allow_delayed_open=true&{options}".rstrip("&"))[0]


def place_of(out: str) -> Place:
    """No message repeats a URI, since it may hold a secret."""
    if "://" not in (path := out.removeprefix("file://")):
        return Path(path).expanduser().absolute()
    if "@" in out.partition("?")[0]:
        raise InputError("--out: logs would show a key in the URI. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    parts = urlsplit(out, allow_fragments=False)
    if parts.scheme != "s3" or not parts.netloc:
        raise InputError("--out: give a folder, or s3://BUCKET/PREFIX.")
    if any(name not in S3_OPTIONS or "@" in value for name, value in parse_qsl(parts.query, keep_blank_values=True)):
        raise InputError(f"--out: an S3 URI takes only the options {', '.join(S3_OPTIONS)}, and no key.")
    names = [parts.netloc, *filter(None, parts.path.split("/"))]
    if {".", ".."} & set(names):
        raise InputError("--out: an S3 prefix cannot have . or .. in it.")
    return Remote("/".join(names), parts.query)


@dataclass(frozen=True)
class Listed:
    place: Place
    size: int
    modified: float


def listing(folder: Place, recursive: bool = True) -> list[Listed]:
    """The files in a folder, which may be missing."""
    return [
        Listed(place, info.size, info.mtime_ns / 1e9) for place, info in _entries(folder, recursive) if info.is_file
    ]


def subfolders(folder: Place) -> list[Place]:
    return [place for place, info in _entries(folder, recursive=False) if info.type == fs.FileType.Directory]


def _entries(folder: Place, recursive: bool) -> Iterator[tuple[Place, Any]]:
    system, key = (folder.system, folder.key) if isinstance(folder, Remote) else (fs.LocalFileSystem(), str(folder))
    for info in system.get_file_info(fs.FileSelector(key, allow_not_found=True, recursive=recursive)):
        yield folder / info.path[len(key) + 1 :], info


def opened(file: Place) -> Any:
    """A pyarrow stream of the file as it is now, whatever replaces it later."""
    return pa.BufferReader(file.read_bytes()) if isinstance(file, Remote) else pa.memory_map(str(file))


def digest_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def drafting(path: Place, replace: bool = False) -> Iterator[IO[bytes]]:
    """Unless `replace` is set, a file that is already there wins."""
    if isinstance(path, Remote):
        with tempfile.TemporaryFile() as whole:  # pyarrow would complete an upload that an error cut short
            yield whole
            whole.seek(0)
            publish(path, whole.read(), replace)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as stream:  # pyarrow can neither sync nor link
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


def publish(path: Place, content: bytes, replace: bool = False) -> None:
    if isinstance(path, Path):
        with drafting(path, replace) as stream:
            stream.write(content)
    elif replace:
        path.write_bytes(content)
    else:
        _create(path, content)


def _create(file: Remote, content: bytes) -> None:
    """pyarrow has no conditional write. So a writer posts a claim, and goes ahead only if it then sees no other."""
    claims = file.parent / ".claims"
    while not file.exists():
        (own := claims / f"{file.name}.{uuid.uuid4().hex}").write_bytes(b"")
        try:
            times = [claim.modified for claim in listing(claims) if claim.place.name.startswith(f"{file.name}.")]
            if sum(posted > max(times) - STALE_CLAIM_S for posted in times) <= 1:
                if not file.exists():
                    file.write_bytes(content)
                return
        finally:
            own.unlink(missing_ok=True)
        time.sleep(random.random() / 2)
