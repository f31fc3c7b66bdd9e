"""Where an export goes. It appears whole, and replaces nothing."""

import re
import shutil
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from hamo.core.errors import InputError
from hamo.core.keys import fingerprint
from hamo.store.places import Place, place_of
from hamo.sweep.export.choice import Choice
from hamo.sweep.folders import out_place

LONGEST = 60  # characters of an arm's name in a folder's


def destination(to: str | None, study: Place, choice: Choice) -> Path:
    """Libraries load from a disk, so a study on S3 has its exports in the working folder."""
    if to is None:
        name = choice.arm.name
        if (safe := re.sub(r"[^a-z0-9_]+", "-", name).strip("-")[:LONGEST]) != name:
            safe = f"{safe}-{fingerprint(name)[:6]}".lstrip("-")
        exports = study / "exports" if isinstance(study, Path) else Path("exports", study.name)
        to = str(exports.absolute() / f"{safe}-seed{choice.seed}-stage{choice.stage}")
    if not to.strip() or "://" in to.removeprefix("file://"):
        raise InputError("--to: give a folder on this machine.")
    try:
        out_place(to)
    except InputError:
        raise InputError(f"--to: {place_of(to)} vanishes with this Ray job. Give a shared folder.") from None
    return Path(str(place_of(to)))


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """A folder that holds these files already is left as it is."""
    try:
        if folder.is_dir() and all((folder / n).is_file() and (folder / n).read_bytes() == c for n, c in files.items()):
            return
        if folder.exists(follow_symlinks=False) and not (folder.is_dir() and not any(folder.iterdir())):
            raise InputError(f"--to: {folder} holds something else. Remove it, or give a new or empty folder.")
        _write(folder, files)
    except OSError as error:
        raise InputError(f"--to: cannot write {folder}: {error.strerror or error}. Give another folder.") from None


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    """An empty folder is filled and not replaced, since it may be a mount or a shell's working folder."""
    filling = folder.exists()
    draft = (folder if filling else folder.parent) / f".{uuid.uuid4().hex}.draft"
    try:
        for name, content in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(content)
        with ExitStack() as undoing:
            moves = {each: folder / each.name for each in draft.iterdir()} if filling else {draft: folder}
            for source, target in moves.items():
                undoing.callback(source.rename(target).rename, source)
            undoing.pop_all()
    finally:
        shutil.rmtree(draft, ignore_errors=True)
