"""A manifest lists a stream's tasks in order, each with a file of questions for each split."""

import os
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hamo.core.errors import InputError
from hamo.core.records import Split
from hamo.envs.record_files import MAX_BYTES, BadRecord, lowered, read_records

MAX_TASKS = 100
MAX_MANIFEST_BYTES = 2**20
SPLITS: dict[str, Split | None] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev", "eval"), "dev"),
    "test": "test",
    "anchor": None,  # anchors are drawn from training
}
EXAMPLE = '{"tasks": [{"task_name": "sums", "splits": {"train": "train.jsonl", "test": "test.jsonl"}}]}'

_NAME = re.compile(r"\w[\w.+-]{0,59}")


@dataclass(frozen=True)
class Source:
    """The file of one task's split. `state` changes whenever the file does."""

    kind: str
    split: Split
    path: Path
    size: int
    state: tuple[int, ...]


def spelled(name: str) -> str:
    """A task type's name as a stream has it."""
    return "_".join(unicodedata.normalize("NFC", name).lower().split())


def read_manifest(path: Path) -> tuple[Source, ...]:
    """It may be an object with `tasks`, a list of tasks, or JSONL with a task on each line."""
    if not os.path.isfile(path):  # noqa: PTH113  Unlike pathlib, os.path raises on no odd name.
        raise InputError(f"text.manifest: there is no file {path}. Give a path, absolute or from the working folder.")
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise InputError(f"text.manifest: {path} is over 1 MB. It should only name the files, as in {EXAMPLE}.")
    contents = read_records(path, lambda record: lowered(record).get("tasks", [record]))
    for position, reason in contents.bad.items():
        raise InputError(f"{path}, {contents.unit} {position}: {reason}.")
    tasks = [
        task for listed in contents.records.values() for task in (listed if isinstance(listed, list) else [listed])
    ]
    if not 0 < len(tasks) <= MAX_TASKS:
        raise InputError(f"{path} lists {len(tasks)} tasks. A manifest takes from 1 to {MAX_TASKS}, as in {EXAMPLE}.")
    sources: list[Source] = []
    for number, task in enumerate(tasks, 1):
        try:
            sources += _sources(lowered(task), path.parent, {source.kind for source in sources})
        except BadRecord as error:
            raise InputError(f"{path}, task {number}: {error}.") from None
    if sum(source.size for source in sources) > MAX_BYTES:
        raise InputError(f"The files that {path} names exceed {MAX_BYTES // 2**30} GB in all. Use a sample of them.")
    return tuple(sources)


def _sources(task: dict[str, Any], folder: Path, taken: set[str]) -> list[Source]:
    name, files = task.get("task_name", task.get("name")), lowered(task.get("splits"))
    if not isinstance(name, str | int) or not files:
        raise BadRecord(f"it needs a `task_name` and `splits`, as in {EXAMPLE}")
    if not _NAME.fullmatch(kind := spelled(str(name))):
        raise BadRecord(f"the name {kind[:80]!r} must be up to 60 letters, digits and . + - or _")
    if kind in taken:
        raise BadRecord(f"an earlier task is also named {kind}")
    modality = task.get("modality") or "text"
    if {str(each).strip().lower() for each in (modality if isinstance(modality, list) else [modality])} != {"text"}:
        raise BadRecord(f"the modality of {kind} is not text alone, and nothing else can be shown. Take it out")
    sources: dict[Split, Source] = {}
    for key, file in files.items():
        if key not in SPLITS:
            raise BadRecord(f"there is no split {key[:80]!r}. Use train, validation and test")
        if (split := SPLITS[key]) and file != "":
            if split in sources:
                raise BadRecord(f"{kind} has two files for its {split} split. Remove one")
            path = _find(file, folder, f"the {key} file of {kind}")
            status = path.stat()
            state = status.st_mtime_ns, status.st_ctime_ns, status.st_ino
            sources[split] = Source(kind, split, path, status.st_size, state)
    if not {"train", "test"} <= sources.keys():
        raise BadRecord(f"{kind} needs a `train` and a `test` file under `splits`")
    return list(sources.values())


def _find(file: Any, folder: Path, what: str) -> Path:
    """From the manifest's folder. HCL's own manifests lie in `configs`, and count from the folder above."""
    if not isinstance(file, str):
        raise BadRecord(f"{what} must be one path")
    name = os.path.expanduser(file.strip().replace("\\", "/"))  # noqa: PTH111
    for start in (folder, folder.parent) if folder.name == "configs" else (folder,):
        if os.path.isfile(start / name):  # noqa: PTH113
            return start / name
    raise BadRecord(f"{what}, {folder / name}, is missing. Paths count from the manifest's folder")
