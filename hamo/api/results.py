"""A study's results, as the API returns them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hamo.core.errors import HamoError

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False)
class Results:
    """The frames have the columns of the files with their names, and `summary` is `summary.json`."""

    name: str
    folder: str
    complete: bool
    scores: DataFrame = field(repr=False)
    contrasts: DataFrame = field(repr=False)
    metrics: DataFrame = field(repr=False)
    summary: dict[str, Any] = field(repr=False)
    _episodes: Callable[[Sequence[str] | None], DataFrame] = field(repr=False)

    def episodes(self, columns: Sequence[str] | None = None) -> DataFrame:
        """A row per evaluated episode. Only the given columns are read; transcripts are most of the size."""
        return self._episodes([columns] if isinstance(columns, str) else columns)


class IncompleteStudy(HamoError):
    """Some trial has failed or is unfinished. `results` has what there is."""

    results: Results
