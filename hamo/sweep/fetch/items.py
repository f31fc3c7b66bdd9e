"""What is downloaded, and what it becomes on disk."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hamo.core.errors import HamoError


class FetchError(HamoError):
    """One item cannot be had or is damaged. The other items go on."""


@dataclass(frozen=True)
class Download:
    name: str  # also its name on a mirror
    addresses: tuple[str, ...]  # tried in order
    size: int | None  # roughly, if it is known: to state it in advance, and to bound the transfer
    sha256: str | None = None


@dataclass(frozen=True)
class Item:
    """A file or a folder that a run reads.

    `inspect` raises a FetchError if the contents are unusable, and else says how they differ from the
    published ones, if they do. `build` makes the item from its downloads; without it, the one download is the item.
    """

    path: Path
    downloads: tuple[Download, ...]
    inspect: Callable[[Path], str | None]
    build: Callable[[Sequence[Path], Path], None] | None = None

    @property
    def size(self) -> int:
        return sum(download.size or 0 for download in self.downloads)

    @property
    def present(self) -> bool:
        """An empty folder is only a place for the item. A link to nothing is the user's, and is left alone."""
        with suppress(OSError):
            return self.path.is_symlink() or any(self.path.iterdir())
        return os.path.lexists(self.path)
