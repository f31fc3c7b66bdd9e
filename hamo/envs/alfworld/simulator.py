"""ALFWorld as a simulator. TextWorld is not thread-safe, so each one plays in a child process of its own."""

import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hamo.core.errors import InputError, UnknownTask
from hamo.core.keys import UNKEYED, derive_seed
from hamo.core.records import Ending, Match, Opening, Outcome, Recording, Split, Task
from hamo.envs.alfworld.games import NAME, Game, find_games
from hamo.envs.alfworld.recognition import alike, labelled
from hamo.envs.alfworld.splits import Division, Splits, TestGames
from hamo.envs.alfworld.wording import REJECTION, goal_and_room, plain, translate
from hamo.envs.process import Limits, Process

ExpertKind = Literal["handcoded", "planner"]

_listing = threading.Lock()  # simulators that start together wait for one listing of the games


@dataclass(frozen=True)
class Alfworld:
    """`games` is a digest of every game's name and content, and `build` names the packages that play them."""

    games: str
    build: str
    splits: Splits
    test: TestGames
    expert: ExpertKind
    folder: str = field(metadata=UNKEYED)
    limits: Limits = field(metadata=UNKEYED, default=Limits())

    @property
    def name(self) -> str:
        return NAME

    def start(self) -> AlfworldSimulator:
        return AlfworldSimulator(self)


class AlfworldSimulator:
    def __init__(self, environment: Alfworld) -> None:
        with _listing:
            self._games = find_games(Path(environment.folder))
        if self._games.digest != environment.games:
            raise InputError(
                f"The games in {self._games.root} are not those that the run began with: some are missing, new or "
                "changed. Give every node the same games, and run again."
            )
        self._division = Division(self._games, environment.splits, environment.test)
        self._expert = environment.expert
        # Importing alfworld creates the folder that this variable names, or else one in the user's home.
        variables = {"ALFWORLD_DATA": environment.folder}
        self.process = Process("ALFWorld", "hamo.envs.alfworld.host:Host", environment.limits, variables)

    def tasks(self, kind: str, split: Split) -> list[Task]:
        return [task for game in self._division.games(split) if (task := game.task).kind == kind]

    def reset(self, task: Task) -> Opening:
        self.process.recycle()
        return Opening(task, *goal_and_room(self.process.call("reset", self._games.read(_name(task)))))

    def step(self, action: str) -> Outcome:
        observation, won = self.process.call("step", action.lower())
        return Outcome(observation, 100.0 * won, observation != REJECTION, Ending.SUCCESS if won else None)

    def expert(self, task: Task) -> list[str]:
        self.process.recycle()
        data = self._games.read(_name(task))
        if self._expert == "planner":
            return data.get("walkthrough") or self.process.call("plan", data)
        return self.process.call("search", data, task.id.split("/")[2], derive_seed("expert", task.id))

    def identify(self, recording: Recording) -> Match:
        found = labelled(self._games, recording)
        if not found:
            # Trials of a task share their first text, so even a lone candidate may be the wrong game.
            candidates = alike(self._games, recording)
            if not (found := [game for game in candidates if self._reproduces(game, recording)]):
                raise UnknownTask(f"its observations fit no game that opens like it, such as {candidates[0].name}")
        if len({game.content for game in found}) > 1:
            raise UnknownTask(f"it fits {len(found)} games, such as {found[0].name} and {found[-1].name}")
        side = self._division.side(found[0])
        return Match(found[0].task, None if side == "train" else side)

    def translate(self, action: str, answer: str | None = None) -> str:
        if answer is not None and self.agrees(answer, REJECTION):
            return action
        command = action.strip().lower()
        translated = translate(command, self._games.edition)
        return action if translated == command else translated

    def agrees(self, recorded: str, replayed: str) -> bool:
        return plain(recorded) == plain(replayed)

    def close(self) -> None:
        self.process.close()

    def _reproduces(self, game: Game, recording: Recording) -> bool:
        """Rejected actions are left out: they changed nothing, but their translation might."""
        self.reset(game.task)
        for turn in recording.turns:
            if turn.observation is None or not self.agrees(turn.observation, REJECTION):
                replayed = self.step(self.translate(turn.action)).observation
                if turn.observation is not None and not self.agrees(turn.observation, replayed):
                    return False
        return True


def _name(task: Task) -> str:
    return task.id.removeprefix(f"{NAME}/")
