"""An export's own files: `agent.json` and the memory. Nothing in them names the machine that they came from."""

import io
import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from hamo.core.endpoints import is_endpoint
from hamo.core.errors import InputError
from hamo.memory.cards import Card
from hamo.memory.retrieval import Memory
from hamo.steps.settings import Settings
from hamo.steps.step import codec
from hamo.sweep.plugins import restored, with_recorded
from hamo.sweep.schema import build

FORMAT = 1
MANIFEST, CARDS, VECTORS = "agent.json", "memory/cards.jsonl", "memory/vectors.npy"
FILES = ("scienceworld.trajectories", "alfworld.trajectories", "webshop.trajectories", "text.manifest")
SERVED = "agent"  # the adapter's name on a server
COMMIT = 40  # characters. A local folder's hash has more


@dataclass(frozen=True)
class Manifest:
    """`settings` are by dotted name. `revisions` has the commit of each Hugging Face model, by its setting.

    `environments` are the records of those plug-ins, with their source, that an agent which `chats` needs to play.
    """

    seed: int
    stage: int
    adapter: bool
    memory: bool
    chats: bool
    revisions: dict[str, str]
    settings: dict[str, Any]
    environments: dict[str, Any]
    format: int = FORMAT

    def encode(self) -> bytes:
        return codec(Manifest).dump_json(self, indent=1)

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        try:
            manifest: Manifest = codec(cls).validate_json((folder / MANIFEST).read_bytes())
        except OSError, ValueError:
            raise InputError(f"{folder} has no readable {MANIFEST}. Give a folder that `hamo export` wrote.") from None
        if manifest.format != FORMAT:
            raise InputError(f"{folder} has format {manifest.format}, but this release reads {FORMAT}. Upgrade hamo.")
        return manifest


def settings_of(stored: Mapping[str, Any], plugins: Mapping[str, Any]) -> Settings:
    """They were checked before they were stored, and a second check could turn a key's 1 into 1.0."""
    return with_recorded(build(Settings, restored(stored)), plugins, stored)


def moved(files: Any) -> Any:
    """A file that is not where the study had it is looked for by its name."""
    if isinstance(files, list):
        return [moved(file) for file in files]
    return files if not files or os.path.exists(os.path.expanduser(files)) else PurePath(files).name  # noqa: PTH110, PTH111


def portable(stored: Mapping[str, Any], revisions: Mapping[str, str]) -> dict[str, Any]:
    """The settings without the folders of files and models, or the addresses of endpoints."""

    def plain(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [plain(name, item) for item in value]
        if not isinstance(value, str):
            return value
        if name in (*FILES, "agent_tuning.chat"):
            return PurePath(value).name
        if name in ("model", "cards.model", "retrieval.embedder") or name.startswith("roles."):
            if is_endpoint(value):
                value = value.rpartition("@")[0].strip()  # a server may name a model by its folder
            if len(revisions.get(value, "")) > COMMIT or value.startswith(("/", "~", ".")):
                return f"./{PurePath(value).name}"  # which no library takes for a name on Hugging Face
        return value

    return {name: plain(name, value) for name, value in stored.items()}


def portable_name(arm: str) -> str:
    """The same for the values in an arm's name."""
    return re.sub(r"(?<=[=,])[/~.][^\s,]*/|@https?:\S*", "", arm)


def memory_files(memory: Memory) -> dict[str, bytes]:
    np.save(vectors := io.BytesIO(), memory.vectors, allow_pickle=False)
    return {CARDS: "".join(f"{json.dumps(asdict(c))}\n" for c in memory.cards).encode(), VECTORS: vectors.getvalue()}


def read_memory(folder: Path) -> Memory:
    try:
        cards = tuple(Card(**json.loads(line)) for line in (folder / CARDS).read_bytes().splitlines())
        if len(vectors := np.load(folder / VECTORS, allow_pickle=False)) != len(cards):
            raise ValueError("cards and vectors differ in number")
    except (OSError, ValueError, TypeError, EOFError) as error:
        raise InputError(f"The memory in {folder} cannot be read: {error}. Export it again.") from None
    return Memory(cards, vectors)
