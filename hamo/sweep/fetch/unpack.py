"""Turns downloaded archives into items. Only plain files are written, below the draft and up to a limit."""

import gzip
import json
import shutil
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any

from rich.filesize import decimal

from hamo.envs.alfworld.games import GAME_FILE, ROOT, TASK_FILE
from hamo.sweep.fetch.items import FetchError

MAX_BYTES = 10_000_000_000  # per archive; ALFWorld's largest unpacks to under 2 GB
MAX_FILES = 200_000
MAX_LINE_BYTES = 10_000_000
ROLES = {"prompter": "user", "assistant": "assistant"}


def unzip(archive: Path, root: str, draft: Path, wanted: Callable[[Path], bool] = lambda _: True) -> None:
    """Write the wanted files below `root` into `draft`. One unsafe entry refuses the whole archive."""
    try:
        with zipfile.ZipFile(archive) as source:
            entries = source.infolist()
            # zipfile reads no more of an entry than its declared size, so this sum is a true bound.
            if len(entries) > MAX_FILES or sum(entry.file_size for entry in entries) > MAX_BYTES:
                raise FetchError(f"{archive.name} holds more than {decimal(MAX_BYTES)} or {MAX_FILES:,} files")
            for entry in entries:
                name, kind = PurePosixPath(entry.filename), stat.S_IFMT(entry.external_attr >> 16)
                if name.is_absolute() or ".." in name.parts or "\\" in str(name) or not str(name).isprintable():
                    raise FetchError(f"{archive.name} holds the unsafe path {entry.filename[:200]!r}")
                if kind not in (0, stat.S_IFREG, stat.S_IFDIR):
                    raise FetchError(f"{archive.name} holds {entry.filename[:200]!r}, which is a link or a device")
            for entry in entries:
                name = PurePosixPath(entry.filename)
                if entry.is_dir() or PurePosixPath(root) not in name.parents:
                    continue
                if wanted(file := draft / name.relative_to(root)):
                    file.parent.mkdir(parents=True, exist_ok=True)
                    with source.open(entry) as content, file.open("wb") as output:
                        shutil.copyfileobj(content, output)
    except zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError:
        raise FetchError(f"{archive.name} is not a whole zip file") from None


def games(archives: Sequence[Path], draft: Path) -> None:
    """The text games, then the task file of each. The trials that have no game serve only the visual simulator."""
    texts, tasks = archives
    unzip(texts, ROOT, draft, lambda file: file.name == GAME_FILE)
    unzip(tasks, ROOT, draft, lambda file: file.name == TASK_FILE and file.with_name(GAME_FILE).exists())


def wheel(root: str, archives: Sequence[Path], draft: Path) -> None:
    """A spaCy pipeline's data, without the package's code."""
    unzip(archives[0], root, draft)


def conversations(archives: Sequence[Path], draft: Path) -> None:
    """The best-ranked branch of each English OpenAssistant tree, as `messages` lines."""
    try:
        with draft.open("w", encoding="utf-8", newline="\n") as output:
            for tree in _trees(archives[0]):
                if messages := _best_branch(tree["prompt"]):
                    output.write(json.dumps({"messages": messages}) + "\n")
    except gzip.BadGzipFile, zlib.error, EOFError:
        raise FetchError(f"{archives[0].name} is not a whole gzip file") from None
    except ValueError, KeyError, TypeError, AttributeError, RecursionError:
        raise FetchError(f"{archives[0].name} does not hold OpenAssistant's message trees") from None


def _trees(archive: Path) -> Iterator[dict[str, Any]]:
    with gzip.open(archive) as lines:
        for number in count(1):
            line = lines.readline(MAX_LINE_BYTES)
            if not line:
                return
            if len(line) == MAX_LINE_BYTES or number > MAX_FILES or lines.tell() > MAX_BYTES:
                raise FetchError(f"{archive.name} expands far beyond the published data")
            if line.strip():
                yield json.loads(line)


def _best_branch(prompt: dict[str, Any]) -> list[dict[str, str]]:
    """Ends on the assistant's last answer. Rank 0 is best; among unranked messages, one that was answered."""
    messages: list[dict[str, str]] = []
    choices = _usable([prompt])
    while choices:
        best = min(choices, key=lambda it: (it.get("rank") is None, it.get("rank") or 0, not _replies(it)))
        messages.append({"role": ROLES[best["role"]], "content": best["text"]})
        choices = _replies(best)
    return messages[:-1] if messages and messages[-1]["role"] == "user" else messages


def _replies(message: dict[str, Any]) -> list[dict[str, Any]]:
    return _usable(message.get("replies") or [])


def _usable(messages: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        message
        for message in messages
        if message.get("lang") == "en"
        and message["text"].strip()
        and not message.get("deleted")
        and message.get("review_result") is not False
    ]
