"""All the questions of a manifest. One that is evaluated in any task is trained on in none."""

import hashlib
import threading
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from urllib.parse import quote

from hamo.core.errors import InputError
from hamo.core.keys import fingerprint
from hamo.core.records import Split
from hamo.envs.record_files import TooMany, read_records
from hamo.envs.text.manifest import Source, read_manifest
from hamo.envs.text.questions import Question, read_question
from hamo.envs.text.scoring import folded

NAME = "text"
MAX_ROWS = 1_000_000
PRECEDENCE: tuple[Split, ...] = ("test", "dev", "train")  # a question stays in the first split that has it

_reading = threading.Lock()  # simulators that start together wait for one reading


@dataclass(frozen=True)
class Bank:
    """`kinds` are the manifest's tasks, in its order. `removed` counts rows by task, split and reason."""

    kinds: tuple[str, ...]
    splits: dict[tuple[str, Split], dict[str, Question]]  # by task id, in its order
    removed: Counter[tuple[str, Split, str]]
    unread: dict[str, set[str]]  # the names of ignored fields, by task

    def listed(self, kind: str, split: Split) -> dict[str, Question]:
        return self.splits.get((kind, split), {})

    @cached_property
    def questions(self) -> dict[str, Question]:
        return {id: question for listed in self.splits.values() for id, question in listed.items()}

    @cached_property
    def digest(self) -> str:
        """Of all that is asked and accepted, whatever the files' names, layout or order."""
        return fingerprint(sorted((id, q.text, q.shown, q.options, q.answers) for id, q in self.questions.items()))


def open_bank(manifest: Path) -> Bank:
    """This process's one copy, read again if a file has changed. Raises `InputError` on the first fault."""
    with _reading:
        return _gather(read_manifest(manifest))


@lru_cache(4)
def _gather(sources: tuple[Source, ...]) -> Bank:
    kinds = tuple(dict.fromkeys(source.kind for source in sources))
    bank = Bank(kinds, {}, Counter(), {kind: set() for kind in kinds})
    homes: dict[bytes, Split] = {}
    room = MAX_ROWS
    for source in sorted(sources, key=lambda source: PRECEDENCE.index(source.split)):
        rows = _read(source, room, bank.unread[source.kind])
        room -= len(rows)
        kept: dict[bytes, tuple[str, Question]] = {}
        for id, question in sorted(rows, key=lambda row: row[0]):
            asked = hashlib.sha256(folded(f"{question.text} {question.shown}").encode()).digest()
            if (home := homes.setdefault(asked, source.split)) != source.split:
                bank.removed[source.kind, source.split, f"are {home} questions"] += 1
            elif asked in kept:
                bank.removed[source.kind, source.split, "repeat another"] += 1
            else:
                kept[asked] = id, question
        bank.splits[source.kind, source.split] = dict(kept.values())
    return bank


def _read(source: Source, most: int, unread: set[str]) -> list[tuple[str, Question]]:
    """Each row with its task id. A row without an id of its own is numbered."""
    try:
        contents = read_records(source.path, partial(read_question, unread=unread), most=most)
    except TooMany:
        raise InputError(
            f"With {source.path}, the manifest has over {MAX_ROWS:,} rows. Use a sample of them."
        ) from None
    for position, reason in contents.bad.items():
        others = f" {len(contents.bad):,} of its rows cannot be read." * (len(contents.bad) > 1)
        raise InputError(f"{source.path}, {contents.unit} {position}: {reason}.{others}")
    rows, seen = [], dict[str, tuple[int, Question]]()
    for number, (position, (name, question)) in enumerate(contents.records.items(), 1):
        # Quoting keeps `#` and `@` for the ids of recordings, and `=` for these numbers.
        id = f"{NAME}/{source.kind}/{source.split}/{quote(name, safe='') or f'row={number}'}"
        if (first := seen.setdefault(id, (position, question)))[1] != question:
            places = f"{contents.unit}s {first[0]} and {position}"
            raise InputError(f"{source.path}, {places}: two questions have the id {name[:80]!r}. Give each its own.")
        rows.append((id, question))
    return rows
