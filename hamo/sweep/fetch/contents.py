"""Checks by counts and contents, for whatever a pinned digest does not vouch for.

Each raises a FetchError that says why a file is unusable, or returns how it differs from the published one.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from hamo.core.errors import InputError
from hamo.envs.alfworld.games import find_games
from hamo.envs.alfworld.splits import PUBLISHED, check_published
from hamo.envs.recordings import read_conversations
from hamo.envs.webshop.files import entries
from hamo.sweep.fetch.items import FetchError

PIPELINE_FILES = ("config.cfg", "meta.json", "tokenizer", "tok2vec/model", "tagger/model", "vocab/strings.json")


def listing(sound: Callable[[Any], bool], count: int | None, file: Path) -> str | None:
    """A JSON list whose items are all `sound`. It is streamed, since a catalogue can outgrow memory."""
    return _counted(entries(file, "[]"), sound, count)


def mapping(sound: Callable[[Any], bool], count: int | None, file: Path) -> str | None:
    return _counted((value for _, value in entries(file, "{}")), sound, count)


def _counted(values: Iterable[Any], sound: Callable[[Any], bool], count: int | None) -> str | None:
    found = 0
    try:
        for found, value in enumerate(values, 1):
            if not sound(value):
                raise FetchError(f"entry {found:,} is not of the kind that this file holds")
    except UnicodeError:
        raise FetchError("it is not UTF-8 text") from None
    except (ValueError, RecursionError) as error:
        raise FetchError(f"it is not the JSON that it should be ({error})") from None
    if not found:
        raise FetchError("it has no entries")
    return _fewer_or_more(found, count, "entries")


def conversations(count: int | None, file: Path) -> str | None:
    """A few bad records leave a file usable: a run names them."""
    try:
        contents = read_conversations(file)
    except InputError as error:
        raise FetchError(str(error).replace(str(file), "it").rstrip(".")) from None
    for position, reason in contents.bad.items():
        if not contents.records:
            raise FetchError(f"{contents.unit} {position}: {reason}")
        return f"{len(contents.bad):,} bad records, first {contents.unit} {position}: {reason}"
    return _fewer_or_more(len(contents.records), count, "records")


def games(root: Path, published: bool = False) -> str | None:
    """Either edition will do. So will a part of the games, except for the `published` splits."""
    try:
        listed = find_games(root.parent)
        if published:
            check_published(listed)
    except InputError as error:
        # Only the first sentence: the others advise a fetch.
        raise FetchError(str(error).replace(f"{root}/", "").replace(str(root), root.name).split(". ")[0]) from None
    found = Counter(game.folder for game in listed.by_name.values())
    short = [f"{found[split]:,} of {count:,} {split}" for split, count in PUBLISHED.items() if found[split] < count]
    return f"it has {', '.join(short)} games" if short else None


def pipeline(version: str, folder: Path) -> str | None:
    for name in PIPELINE_FILES:
        if not (folder / name).is_file() or not (folder / name).stat().st_size:
            raise FetchError(f"it lacks {name}")
    try:
        found = json.loads((folder / "meta.json").read_bytes())["version"]
    except ValueError, LookupError, TypeError:
        raise FetchError("its meta.json states no version") from None
    return None if found == version else f"it is version {found}, not {version}"


def _fewer_or_more(found: int, count: int | None, unit: str) -> str | None:
    return None if count in (None, found) else f"it has {found:,} {unit}, not {count:,}"
