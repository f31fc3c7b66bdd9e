"""The games in a folder: those that ALFWorld's own loader would play, each with a digest of its content."""

import hashlib
import json
import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from uuid import uuid4

from platformdirs import user_cache_path

from hamo.core.errors import InputError
from hamo.core.keys import fingerprint
from hamo.core.records import Task
from hamo.envs.alfworld.wording import TEMPLATES, Edition, goal_in

NAME = "alfworld"
KINDS = (
    "pick_and_place_simple",
    "look_at_obj_in_light",
    "pick_clean_then_place_in_recep",
    "pick_heat_then_place_in_recep",
    "pick_cool_then_place_in_recep",
    "pick_two_obj_and_place",
)
TRAIN, SEEN, UNSEEN = FOLDERS = ("train", "valid_seen", "valid_unseen")
ROOT, GAME_FILE = "json_2.1.1", "game.tw-pddl"
TASK_FILE = "traj_data.json"
MAX_GAME_MB = 16  # official games take about 0.1
INDEX_VERSION = 1
FETCH = "Run `hamo data fetch alfworld`, or set ALFWORLD_DATA to the folder that holds json_2.1.1."

_TEXTS = ("pddl_domain", "grammar", "pddl_problem")
_TASK_FOLDER = re.compile(rf"(?:{'|'.join(KINDS)})(?:-\w+){{4}}")  # then object, holder, target and scene
_PROBLEM_NAME = re.compile(r"\(problem [^)]*\)")


@dataclass(frozen=True)
class Game:
    """`name` is `split/task/trial`. `digest` covers all that is played; `content` only the room's state and aim."""

    name: str
    edition: Edition
    goal: str
    digest: str
    content: str

    @property
    def folder(self) -> str:
        return self.name.partition("/")[0]

    @property
    def task(self) -> Task:
        return Task(f"{NAME}/{self.name}", self.name.split("/")[1].partition("-")[0])


@dataclass(frozen=True)
class Games:
    """Games by name, in order, and how many others were skipped for each reason."""

    root: Path
    by_name: dict[str, Game]
    skipped: dict[str, int]

    @cached_property
    def digest(self) -> str:
        return fingerprint([(game.name, game.digest) for game in self.by_name.values()])

    @property
    def edition(self) -> Edition:
        return next(iter(self.by_name.values())).edition

    def read(self, name: str) -> dict[str, Any]:
        """A game file, which must still be what was listed."""
        path = self.root / name / GAME_FILE
        if name not in self.by_name:
            raise InputError(f"The ALFWorld game {path} is missing. {FETCH}")
        data = _read(path)
        if _digest(data) != self.by_name[name].digest:
            raise InputError(f"The ALFWorld game {path} changed during the run. Restore it, or run again.")
        return data


@cache
def find_games(folder: Path) -> Games:
    """Lists a folder once per process. Files are read only if they changed since any process last listed it."""
    root = folder / ROOT
    stamps, skipped = _survey(root)
    games = _indexed(root, stamps)
    if unsolvable := len(stamps) - len(games):
        skipped["not flagged solvable"] = unsolvable
    if not games:
        raise InputError(f"There is no playable ALFWorld game ({GAME_FILE} beside {TASK_FILE}) in {root}. {FETCH}")
    examples = {game.edition: game.name for game in games}
    if len(examples) > 1:
        raise InputError(
            f"{root} mixes two editions of ALFWorld, and no action list fits both: {examples['put']} takes "
            f"`put`, and {examples['move']} takes `move`. Keep one edition, or use an empty folder. {FETCH}"
        )
    return Games(root, {game.name: game for game in games}, dict(sorted(skipped.items())))


def _survey(root: Path) -> tuple[dict[str, tuple[int, ...]], Counter[str]]:
    """The size and times of each game file that is worth reading, and counts of the others."""
    stamps: dict[str, tuple[int, ...]] = {}
    skipped: Counter[str] = Counter()
    try:
        for name in (f"{f}/{t}/{trial}" for f in FOLDERS for t in _folders(root, f) for trial in _folders(root, f, t)):
            # Plain strings: pathlib would take most of the time here.
            files = os.listdir(f"{root}/{name}")  # noqa: PTH208
            if "movable" in name or "Sliced" in name or not _TASK_FOLDER.fullmatch(name.split("/")[1]):
                skipped["of an unsupported task type"] += 1
            elif missing := [file for file in (GAME_FILE, TASK_FILE) if file not in files]:
                skipped[f"without {missing[0]}"] += 1
            else:
                stat = os.stat(f"{root}/{name}/{GAME_FILE}")  # noqa: PTH116
                stamps[name] = (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. {FETCH}") from None
    return stamps, skipped


def _folders(root: Path, *parts: str) -> list[str]:
    with suppress(FileNotFoundError), os.scandir("/".join((str(root), *parts))) as entries:
        return sorted(entry.name for entry in entries if entry.is_dir() and not entry.name.startswith("."))
    return []


def _indexed(root: Path, stamps: dict[str, tuple[int, ...]]) -> list[Game]:
    """The solvable games. The index only saves time, so a damaged or unwritable one is no error."""
    index = user_cache_path("hamo") / "alfworld-index" / f"{fingerprint(str(root))[:16]}.json"
    state = fingerprint(INDEX_VERSION, stamps)
    with suppress(OSError, ValueError, LookupError, TypeError):
        return [Game(*row) for row in json.loads(index.read_bytes())[state]]
    games = [game for name in stamps if (game := _describe(name, root / name / GAME_FILE))]
    with suppress(OSError):
        index.parent.mkdir(parents=True, exist_ok=True)
        draft = index.with_suffix(f".{uuid4().hex}")
        draft.write_text(json.dumps({state: [astuple(game) for game in games]}))
        draft.replace(index)
    return games


def _describe(name: str, path: Path) -> Game | None:
    data = _read(path)
    if not data.get("solvable"):
        return None
    grammar = data["grammar"]
    editions = [edition for edition, template in TEMPLATES.items() if f'"{template}"' in grammar]
    if len(editions) != 1 or not goal_in(grammar):
        raise InputError(f"{path} is not in a known edition of ALFWorld. Restore it or remove it.")
    # The problem is named after its trial, and lists its facts in no fixed order.
    facts = sorted(filter(None, map(str.strip, _PROBLEM_NAME.sub("", data["pddl_problem"], count=1).splitlines())))
    return Game(name, editions[0], goal_in(grammar), _digest(data), _hash(*facts))


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_GAME_MB * 2**20:
            raise ValueError(f"it is larger than {MAX_GAME_MB} MB")
        data = json.loads(path.read_bytes())
        if not isinstance(data, dict) or (data.get("solvable") and not all(type(data.get(k)) is str for k in _TEXTS)):
            raise ValueError(f"it needs {', '.join(_TEXTS)}")
    except OSError as error:
        raise InputError(f"Cannot read the ALFWorld game {path}: {error.strerror}. {FETCH}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not an ALFWorld game: {error}. Restore it or remove it.") from None
    return data


def _digest(data: dict[str, Any]) -> str:
    return _hash(*(str(data.get(key)) for key in (*_TEXTS, "walkthrough")))


def _hash(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="replace")).hexdigest()
