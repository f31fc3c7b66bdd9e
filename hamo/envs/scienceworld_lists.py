"""ETO's published ScienceWorld lists, which use the task names of an older release."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from scienceworld.constants import ID2TASK

from hamo.core.errors import InputError
from hamo.core.keys import UNKEYED, fingerprint
from hamo.core.records import Split
from hamo.envs.folders import data_home

Variation = tuple[str, int]  # a task type and a number

SPLITS: tuple[Split, ...] = ("train", "dev", "test")
LIST_FILES = {split: f"eto_sciworld_{split}_indices.json" for split in SPLITS}
FETCH = "Run `hamo data fetch scienceworld`."


@dataclass(frozen=True)
class Lists:
    """Training has lost the variations in `removed`, which dev or test lists too."""

    digest: str
    listed: Mapping[Split, frozenset[Variation]] = field(metadata=UNKEYED, compare=False)
    removed: frozenset[Variation] = field(metadata=UNKEYED, compare=False)

    def variations(self, kind: str, split: Split) -> list[int]:
        return sorted(number for listed, number in self.listed[split] if listed == kind)


def current_name(name: str) -> str:
    """`task-6-lifespan-(longest-lived)` is now `lifespan-longest-lived`."""
    return re.sub(r"^task-\d+[a-z]?-|[()]", "", name.strip().lower()).replace("mendellian", "mendelian")


def eto_lists() -> Lists:
    listed = {split: _read(data_home() / "splits" / name) for split, name in LIST_FILES.items()}
    return _divide(listed["train"], listed["dev"], listed["test"])


@cache
def _divide(train: frozenset[Variation], dev: frozenset[Variation], test: frozenset[Variation]) -> Lists:
    digest = fingerprint(sorted(train), sorted(dev), sorted(test))
    return Lists(digest, {"train": train - dev - test, "dev": dev, "test": test}, train & (dev | test))


def _read(path: Path) -> frozenset[Variation]:
    try:
        variations = _parse(path.read_bytes())
    except OSError as error:
        raise InputError(f"scienceworld.splits=eto cannot read {path}: {error.strerror}. {FETCH}") from None
    except ValueError, TypeError, AttributeError:
        variations = frozenset()
    if not variations or not all(kind in ID2TASK.values() and number >= 0 for kind, number in variations):
        raise InputError(f"{path} is not a list of ScienceWorld's tasks and variations. Remove it. {FETCH}")
    return variations


@cache
def _parse(content: bytes) -> frozenset[Variation]:
    return frozenset((current_name(name), int(number)) for name, number in json.loads(content))
