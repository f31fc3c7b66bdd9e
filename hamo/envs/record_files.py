"""Reads the records of a user's file: JSON, JSONL or Parquet. Each comes back, read or with the reason why not."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from hamo.core.errors import InputError

MAX_BYTES = 2**30


class BadRecord(Exception):
    """Its message is a clause, such as "it has no action"."""


class TooMany(Exception):
    """The caller set the limit, and words the refusal."""


@dataclass(frozen=True)
class Contents[T]:
    """A file's records, and the reasons for its bad ones, by position. Positions count `unit`s from 1."""

    unit: Literal["line", "record"]
    records: dict[int, T]
    bad: dict[int, str]


def read_records[T](
    path: Path, convert: Callable[[Any], T], is_one: Callable[[Any], bool] = lambda _: False, most: int = MAX_BYTES
) -> Contents[T]:
    """`convert` may raise `BadRecord`. `is_one` tells a list that is one record from a list of records.

    Raises `InputError` if the file is unreadable or empty, and `TooMany` past `most` records.
    """
    unit, rows = _rows(path, is_one)
    if len(rows := list(islice(rows, most + 1))) > most:
        raise TooMany
    contents: Contents[T] = Contents(unit, {}, {})
    for position, row in rows:
        try:
            contents.records[position] = convert(decode(row) if unit == "line" else row)
        except BadRecord as error:
            contents.bad[position] = str(error)
    if not contents.records and not contents.bad:
        raise InputError(f"{path} holds no records.")
    return contents


def _rows(path: Path, is_one: Callable[[Any], bool]) -> tuple[Literal["line", "record"], Iterable[tuple[int, Any]]]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES // 2**30} GB. Split it into several files.")
        if path.suffix.lower() == ".parquet":
            return "record", enumerate(_parquet(path), 1)
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8, or name it .parquet if it is that.") from None
    # Either layout is often saved under the other's name, so the name only decides how a syntax error is told.
    try:
        whole = json.loads(text if text.strip() else "[]")
        return "record", enumerate(whole if isinstance(whole, list) and not is_one(whole) else [whole], 1)
    except json.JSONDecodeError as error:
        first_line_whole = error.msg == "Extra data" and "\n" not in text[: error.pos].strip()
        if not first_line_whole and path.suffix.lower() not in (".jsonl", ".ndjson"):
            raise InputError(f"{path} is not JSON: {error.msg} at line {error.lineno}, column {error.colno}.") from None
    except RecursionError, ValueError:
        raise InputError(f"{path} nests too deeply, or holds too long a number, to be a list of records.") from None
    return "line", ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def _parquet(path: Path) -> list[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with path.open("rb") as file:
            return pyarrow.parquet.ParquetFile(file).read().to_pylist()
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a Parquet file: {error}") from None


def decode(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadRecord(f"it is not JSON ({getattr(error, 'msg', 'too deep or too long')})") from None


def lowered(fields: Any) -> dict[str, Any]:
    """Parquet gives every row every column, so null stands for absent."""
    return {k.strip().lower(): v for k, v in fields.items() if v is not None} if isinstance(fields, dict) else {}


def check_characters(*texts: str) -> None:
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        raise BadRecord("its text holds half of an escaped character") from None
