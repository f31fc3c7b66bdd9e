"""The text streams' section of the sweep file."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Self

from hamo.core.errors import InputError
from hamo.core.keys import UNKEYED
from hamo.core.records import Split
from hamo.core.settings import setting
from hamo.envs.text.bank import NAME, open_bank
from hamo.envs.text.manifest import spelled
from hamo.envs.text.simulator import VERSION, Text

RULES = """\
Answer the question. If passages come with it, base the answer on them.

Your whole reply is compared with the right answer, so give that alone, on one line, without working or explanation: \
a bare number without its unit, the letter of an option, or the shortest phrase that answers."""
SHOWN = 10  # names of ignored fields


@dataclass(frozen=True)
class TextSettings:
    manifest: str | None = setting(
        None, "A JSON or JSONL file that lists the tasks and their files of questions.", min_length=1, **UNKEYED
    )
    tasks: tuple[str, ...] = setting((), "The manifest's tasks, by name. The default is all.")
    rules: str = setting(RULES, "The system message.", placeholders=())

    actions: ClassVar[tuple[str, ...]] = ()
    trajectories: ClassVar[tuple[str, ...]] = ()
    splits: ClassVar[str] = "disjoint"

    def pinned(self) -> PinnedText:
        """With the manifest as it is now, so that a study depends neither on its folder nor on later edits."""
        if not self.manifest:
            raise InputError("text.manifest: a text stream needs one. docs/streams.md shows how to write it.")
        given = os.path.expanduser(self.manifest)  # noqa: PTH111  Unlike pathlib, os.path raises on no odd name.
        bank = open_bank(path := Path(given).absolute())
        # Each node has its own copy of a Ray job's working folder, and its workers start there.
        found = Text(bank.digest, VERSION, tuple(dict.fromkeys([str(path), given])))
        return PinnedText(self.manifest, tuple(map(spelled, self.tasks)), self.rules, found=found, listed=bank.kinds)

    def written(self) -> TextSettings:
        """Without what was pinned."""
        return TextSettings(self.manifest, self.tasks, self.rules)

    def environment(self) -> Text:
        return self.pinned().found

    def briefing(self) -> tuple[str, tuple[str, ...]]:
        return self.rules, self.actions

    def kinds(self) -> tuple[str, ...]:
        pinned = self.pinned()
        return tuple(kind for kind in pinned.listed if not pinned.tasks or kind in pinned.tasks)

    def only(self, kinds: tuple[str, ...]) -> Self:
        return replace(self, tasks=kinds)

    def check(self) -> None:
        pinned = self.pinned()
        for kind in pinned.tasks:
            if kind not in pinned.listed:
                raise InputError(f"{self.manifest} has no task {kind!r}. Choose from {', '.join(pinned.listed)}.")
        bank = pinned.found.bank()
        for kind in self.kinds():
            if not bank.listed(kind, "train"):
                raise InputError(f"Every training question of {NAME}/{kind} is also evaluated. Give it others.")

    def check_split(self, split: Split) -> None:
        bank = self.environment().bank()
        for kind in self.kinds():
            if not bank.listed(kind, split):
                raise InputError(f"eval.split: {NAME}/{kind} has no {split} question. Give it a `validation` file.")

    def check_experts(self) -> None:
        """Each question has its answer."""

    def remarks(self) -> list[str]:
        bank, kinds = self.environment().bank(), self.kinds()
        remarks = [
            f"{NAME}/{kind}: {split} rows removed because they {why}: {count:,}."
            for (kind, split, why), count in sorted(bank.removed.items())
            if kind in kinds
        ]
        return remarks + [
            f"{NAME}/{kind}: these fields are ignored: {', '.join(name[:40] for name in sorted(names)[:SHOWN])}."
            for kind in kinds
            if (names := bank.unread[kind])
        ]


@dataclass(frozen=True, kw_only=True)
class PinnedText(TextSettings):
    """`listed` are the manifest's tasks, in its order."""

    found: Text
    listed: tuple[str, ...] = field(metadata=UNKEYED)

    def pinned(self) -> Self:
        return self
