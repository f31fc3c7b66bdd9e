"""Reads the official JSON files in bounded memory, and digests them once."""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TextIO

from platformdirs import user_cache_path

from hamo.core.errors import InputError
from hamo.core.keys import fingerprint

FETCH = "Run `hamo data fetch webshop`"
CHUNK = 1 << 22  # characters; also the limit on one entry, where a real product has a few thousand
_SPACE = re.compile(r"\s*")


@contextmanager
def cache_folder() -> Iterator[Path]:
    """This node's folder for indexes and digests. Data folders may be read-only, so it is none of them."""
    folder = user_cache_path("hamo") / "webshop-index"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
    except OSError as error:
        raise InputError(
            f"WebShop could not prepare its index in {folder}: {error}. "
            "Check that it is writable and has room, or set XDG_CACHE_HOME to another place."
        ) from None


def digest(path: Path) -> str:
    """The file's SHA-256. It is read again only when its size, times or inode change."""
    if not path.is_file() or not os.access(path, os.R_OK):
        raise InputError(f"WebShop needs {path}, which is missing or unreadable. {FETCH}.")
    stat = path.stat()
    with cache_folder() as cache:
        state = fingerprint(str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
        note = cache / f"{state[:32]}.sha256"
        if note.exists() and (known := note.read_text()):
            return known
        with path.open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
        with tempfile.NamedTemporaryFile("w", dir=cache, delete=False) as draft:
            draft.write(found)
        Path(draft.name).replace(note)
        return found


@contextmanager
def reading(path: Path, where: Callable[[], str] = str) -> Iterator[None]:
    """Turns the failures that a damaged or foreign file causes into one message."""
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"the field {error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is not in WebShop's format{where()}: {cause}. Move it away. {FETCH}.") from None


def entries(path: Path, brackets: Literal["[]", "{}"], seen: Callable[[int], object] = int) -> Iterator[Any]:
    """The items of a JSON list, or the (key, value) pairs of an object. `seen` is told the bytes read so far.

    The standard parser does the work, because the official loader uses it and it alone accepts `NaN`.
    """
    with path.open(encoding="utf-8-sig") as file:
        window = _Window(file, seen)
        window.take(brackets[0])
        more = window.peek() != brackets[1] or not window.take(brackets[1])
        while more:
            value = window.value()
            if brackets == "{}":
                window.take(":")
                value = (value, window.value())
            yield value
            more = window.take("," + brackets[1]) == ","
        if window.peek():
            raise ValueError(f"there is more after the closing {brackets[1]}")


class _Window:
    """Keeps at least `CHUNK` characters ahead of the position, until the file ends."""

    def __init__(self, file: TextIO, seen: Callable[[int], object]) -> None:
        self._file, self._seen = file, seen
        self._text, self._at, self._ended = "", 0, False
        self._decode = json.JSONDecoder().raw_decode

    def peek(self) -> str:
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._ended or len(self._text) - self._at >= CHUNK:
                return self._text[self._at : self._at + 1]
            more = self._file.read(2 * CHUNK)
            self._text, self._at, self._ended = self._text[self._at :] + more, 0, not more
            self._seen(self._file.buffer.tell())

    def take(self, marks: str) -> str:
        if not (mark := self.peek()) or mark not in marks:
            raise ValueError(f"expected {' or '.join(map(repr, marks))}, found {repr(mark) if mark else 'the end'}")
        self._at += 1
        return mark

    def value(self) -> Any:
        self.peek()
        try:
            value, self._at = self._decode(self._text, self._at)
        except json.JSONDecodeError:
            raise ValueError(f"an entry is cut short, is not JSON, or is over {CHUNK:,} characters") from None
        return value
