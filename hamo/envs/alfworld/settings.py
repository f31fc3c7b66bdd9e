"""ALFWorld's section of the sweep file."""

from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Self

from hamo.core.errors import InputError
from hamo.core.records import Split
from hamo.core.settings import setting
from hamo.envs.alfworld.games import FETCH, KINDS, NAME, SEEN, TRAIN, UNSEEN, Games, find_games
from hamo.envs.alfworld.simulator import Alfworld, ExpertKind
from hamo.envs.alfworld.splits import TESTED, Division, Splits, TestGames, check_published
from hamo.envs.alfworld.wording import TEMPLATES, translate
from hamo.envs.folders import environment_folder

PACKAGES = ("alfworld", "textworld", "fast-downward-textworld")

RULES = """\
You are an agent in ALFWorld, a text game. You carry out a household task in one room. Its furniture and \
appliances are the receptacles, and the objects are on or in them.

Each turn, reply with exactly one action and nothing else. The game answers with what happens. Actions:
{actions}

Name things as the game does, with their number and without "the" or "a", as in "take mug 1 from shelf 2". \
You see and reach only the receptacle that you last went to, so search them one by one, the likeliest first, \
and open those that are closed. You can hold one object at a time: to place two, deliver one and then fetch the other. \
To heat, cool or clean an object, hold it, go to the microwave, fridge or sinkbasin, and use that one action; \
do not put the object inside. To look at or examine an object with a desklamp, hold the object, go to the \
receptacle that the lamp is on, and use the lamp. "Nothing happens." means that the action was worded wrongly \
or is not possible where you are: do not repeat it. The game ends by itself when the task is done."""

ACTIONS = (
    "go to RECEPTACLE: walk to it and see what it holds",
    "open RECEPTACLE: open the one that you are at",
    "close RECEPTACLE: close the one that you are at",
    "take OBJECT from RECEPTACLE: pick an object up",
    "move OBJECT to RECEPTACLE: place the object that you hold in or on the receptacle that you are at",
    "heat OBJECT with RECEPTACLE: heat the object that you hold, at a microwave",
    "cool OBJECT with RECEPTACLE: cool the object that you hold, at a fridge",
    "clean OBJECT with RECEPTACLE: clean the object that you hold, at a sinkbasin",
    "use OBJECT: switch a desklamp on",
    "examine RECEPTACLE: see again what it holds",
    "inventory: see what you hold",
    "look: see where you are",
)


@dataclass(frozen=True)
class AlfworldSettings:
    tasks: tuple[str, ...] = setting(KINDS, "Task types, by name. The default is all six.", min_length=1)
    splits: Splits = setting(
        "disjoint",
        "`disjoint` uses the games at hand and keeps one training game in 20 for dev. "
        "`published` needs every official game, and has no dev split.",
    )
    test: TestGames = setting("both", "The test games: in rooms `seen` in training, in `unseen` rooms, or `both`.")
    expert: ExpertKind = setting(
        "handcoded", "`handcoded` searches the room as an agent must. `planner` goes straight to hidden objects."
    )
    trajectories: tuple[str, ...] = setting((), "Trajectory files whose recordings replace the simulator's expert.")
    rules: str = setting(RULES, "The system message.", placeholders=("actions",))
    actions: tuple[str, ...] = setting(
        ACTIONS,
        "The action list, one line each. The `move` or `put` line is reworded to suit the games' edition.",
        min_length=1,
    )

    def environment(self) -> Alfworld:
        games = _games()
        return Alfworld(games.digest, _build(), self.splits, self.test, self.expert, str(games.root.parent))

    def briefing(self) -> tuple[str, tuple[str, ...]]:
        edition = _games().edition
        lines = (line.partition(":") for line in self.actions)
        return self.rules, tuple(translate(action, edition) + colon + meaning for action, colon, meaning in lines)

    def kinds(self) -> tuple[str, ...]:
        return tuple(kind for kind in KINDS if kind in self.tasks)

    def only(self, kinds: tuple[str, ...]) -> Self:
        return replace(self, tasks=kinds)

    def check(self) -> None:
        for kind in self.tasks:
            if kind not in KINDS:
                raise InputError(f"alfworld.tasks: there is no task {kind!r}. Choose from {', '.join(KINDS)}.")
        _build()
        games = _games()
        if self.splits == "published":
            check_published(games)
        division = Division(games, self.splits, self.test)
        needed: dict[Split, str] = {"train": TRAIN, "test": " or ".join(TESTED[self.test])}
        for split, folders in needed.items():
            if not any(game.task.kind in self.tasks for game in division.games(split)):
                raise InputError(f"{games.root} has no game of the chosen task types in {folders}. {FETCH}")

    def check_split(self, split: Split) -> None:
        games = Division(_games(), self.splits, self.test).games(split)
        if not any(game.task.kind in self.tasks for game in games):
            raise InputError(f"eval.split: ALFWorld has no {split} game of the chosen task types. Choose more types.")

    def check_experts(self) -> None:
        """The simulator always has one."""

    def remarks(self) -> list[str]:
        games = _games()
        division = Division(games, self.splits, self.test)
        tested = [game.folder for game in division.games("test") if game.task.kind in self.tasks]
        remarks = [
            f"ALFWorld's test split has {tested.count(SEEN)} seen and {tested.count(UNSEEN)} unseen games, "
            f"of the edition that takes `{TEMPLATES[games.edition].format(o='X', r='Y')}`."
        ]
        if repeats := division.repeats():
            remarks.append(f"ALFWorld training games removed because they repeat a seen or unseen game: {repeats}.")
        if games.skipped:
            reasons = ", ".join(f"{count} {reason}" for reason, count in games.skipped.items())
            remarks.append(f"ALFWorld games skipped, as by its own loader: {reasons}.")
        return remarks


def _games() -> Games:
    return find_games(environment_folder(NAME))


@cache
def _build() -> str:
    try:
        return " ".join(f"{package}=={version(package)}" for package in PACKAGES)
    except PackageNotFoundError as error:
        raise InputError(f"ALFWorld needs the package {error.name}. Install hamo with its `alfworld` extra.") from None
