"""ScienceWorld, with its Scala simulator called directly.

The stock wrapper lists valid actions, looks around and reads the inventory on every step, and loads twice
per episode. None of that is done here. Its one effect on play is that the listing uses up random numbers,
so freed bees take other random turns.
"""

import hashlib
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Literal, Self

from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway
from py4j.protocol import Py4JError, Py4JJavaError
from scienceworld.constants import BASEPATH, ID2TASK, JAR_PATH

from hamo.core.errors import InfrastructureError, InputError, SimulatorCrash
from hamo.core.records import Ending, Match, Opening, Outcome, Recording, Split, Task
from hamo.core.settings import setting
from hamo.envs.scienceworld_lists import SPLITS, Lists, eto_lists
from hamo.envs.scienceworld_recognition import Recogniser, respell, same_words

NAME = "scienceworld"
KINDS: tuple[str, ...] = tuple(ID2TASK.values())

# The simulator iterates over sets in identity-hash order, so replays agree only if that hash is constant.
REPRODUCIBLE = ("-XX:+UnlockExperimentalVMOptions", "-XX:hashCode=2")
LEAN = ("-Xms32m", "-Xmx256m", "-XX:+UseSerialGC", "-XX:-UsePerfData")
# Each of many JVMs would spend seconds on optimising code that is only warm. These wait for code that is hot.
PATIENT = (
    "-XX:Tier4InvocationThreshold=150000",
    "-XX:Tier4MinInvocationThreshold=20000",
    "-XX:Tier4CompileThreshold=500000",
    "-XX:Tier4BackEdgeThreshold=1000000",
)
CALL_DEADLINE_S = 600  # the slowest call, a Mendelian gold path, takes under 30 s on an idle core
REJECTIONS = ("No known action matches that input", "Unknown action.")

Simplification = Literal["easy", "teleportAction", "openDoors", "openContainers", "selfWateringFlowerPots"]
EASY = ("openDoors", "selfWateringFlowerPots", "teleportAction")
CLOSED_CONTAINERS = (
    "ETO recorded ScienceWorld with containers open, which this release's `easy` leaves closed. "
    "To match it, set scienceworld.simplifications=[easy,openContainers]."
)

RULES = """\
You are an agent in ScienceWorld, a text game. You carry out a science task in a house with a hallway, \
kitchen, bathroom, bedroom, living room, workshop, art studio, greenhouse, foundry and an outside.

Each turn, reply with exactly one action and nothing else. The game answers with what happens. Actions:
{actions}

Name objects as the game does. Pick a thing up before you take it to another room. \
"focus on" gives your answer: use it only on what the task asks for, since focusing on anything else \
fails the task at once. If the game offers numbered options, reply with the number. \
If an action is not understood, word it differently or look around."""

ACTIONS = (
    "look around: describe the room",
    "look at OBJ: describe an object",
    "look in OBJ: list what a container holds",
    "read OBJ: read a note or a book",
    "inventory: list what you carry",
    "go to LOC: walk through an open door to the next room",
    "teleport to LOC: go straight to any room",
    "open OBJ: open a door or a container",
    "close OBJ: close a door or a container",
    "pick up OBJ: put an object in your inventory",
    "put down OBJ: drop an object that you carry",
    "move OBJ to OBJ: put an object in or on another",
    "pour OBJ in OBJ: pour a liquid into a container",
    "dunk OBJ in OBJ: fill a container from a liquid",
    "mix OBJ: mix what a container holds",
    "activate OBJ: switch a device on",
    "deactivate OBJ: switch a device off",
    "use OBJ on OBJ: use a tool, such as a thermometer, on an object",
    "connect OBJ to OBJ: join electrical parts, such as battery anode to red wire terminal 1",
    "disconnect OBJ: take an electrical part out of its circuit",
    "eat OBJ: eat a food",
    "flush OBJ: flush a toilet",
    "focus on OBJ: choose the object that the task asks for",
    "wait: let ten time steps pass",
    "wait1: let one time step pass",
)


@dataclass(frozen=True)
class ScienceWorldSettings:
    tasks: tuple[str, ...] = setting(KINDS, "Task types, by name. The default is all 30.", min_length=1)
    simplifications: tuple[Simplification, ...] = setting(("easy",), "The simulator's simplifications.")
    splits: Literal["disjoint", "eto"] = setting(
        "disjoint", "The simulator's own splits, or ETO's lists, which cover 24 task types."
    )
    trajectories: tuple[str, ...] = setting((), "Trajectory files whose recordings replace the simulator's expert.")
    rules: str = setting(RULES, "The system message.", placeholders=("actions",))
    actions: tuple[str, ...] = setting(
        ACTIONS,
        "The action list, one line each. Its first words also help to find the action in a reply.",
        min_length=1,
    )

    def environment(self) -> ScienceWorld:
        chosen: set[str] = set(self.simplifications)
        if "easy" in chosen and len(chosen) > 1:  # the simulator takes "easy" only on its own
            chosen = chosen - {"easy"} | set(EASY)
        return ScienceWorld(tuple(sorted(chosen)), _build(), eto_lists() if self.splits == "eto" else None)

    def briefing(self) -> tuple[str, tuple[str, ...]]:
        """The rules and the action list, without teleporting where the simulator would refuse it."""
        teleports = {"easy", "teleportAction"} & set(self.simplifications)
        return self.rules, tuple(a for a in self.actions if teleports or not a.startswith("teleport"))

    def kinds(self) -> tuple[str, ...]:
        return tuple(kind for kind in KINDS if kind in self.tasks)

    def only(self, kinds: tuple[str, ...]) -> Self:
        return replace(self, tasks=kinds)

    def check(self) -> None:
        for kind in self.tasks:
            if kind not in KINDS:
                raise InputError(f"scienceworld.tasks: there is no task {kind!r}. Choose from {', '.join(KINDS)}.")
        find_java()
        for split in SPLITS if self.splits == "eto" else ():
            if not self._listed(split):
                raise InputError(f"ETO's {split} list has none of scienceworld.tasks. Choose other tasks or splits.")

    def check_split(self, split: Split) -> None:
        """Every task type has all three."""

    def check_experts(self) -> None:
        """The simulator has its own."""

    def remarks(self) -> list[str]:
        advice = [CLOSED_CONTAINERS] if self.trajectories and "openContainers" not in self.simplifications else []
        if self.splits != "eto":
            return advice
        removed = sum(kind in self.tasks for kind, _ in eto_lists().removed)
        train, dev, test = (len(self._listed(split)) for split in SPLITS)
        types = len(set(self._listed("test")))
        return [
            f"ScienceWorld uses ETO's lists: {train} training, {dev} dev and {test} test variations of {types} task "
            f"types. {removed} more were removed from training because dev or test lists them too.",
            *advice,
        ]

    def _listed(self, split: Split) -> list[str]:
        return [kind for kind, _ in eto_lists().listed[split] if kind in self.tasks]


@cache
def _build() -> str:
    return hashlib.sha256(Path(JAR_PATH).read_bytes()).hexdigest()


def find_java() -> str:
    """The Java of JAVA_HOME, else of PATH, else the one that the set-up script put beside this Python."""
    home = os.environ.get("JAVA_HOME")
    folders = [*([f"{home}/bin"] if home else []), *os.get_exec_path(), f"{sys.prefix}/java/bin"]
    if java := shutil.which("java", path=os.pathsep.join(folders)):
        return java
    raise InputError(
        "ScienceWorld needs Java, and none is on PATH or in JAVA_HOME. Install it with "
        "`apt-get install default-jre-headless` or `conda install -c conda-forge openjdk`."
    )


@dataclass(frozen=True)
class ScienceWorld:
    simplifications: tuple[str, ...]
    build: str
    lists: Lists | None = None

    @property
    def name(self) -> str:
        return NAME

    def start(self) -> ScienceWorldSimulator:
        return ScienceWorldSimulator(",".join(self.simplifications), self.lists)


class ScienceWorldSimulator:
    """One JVM. Its random state and object ids are global, so it never holds two episodes."""

    def __init__(self, simplifications: str, lists: Lists | None = None) -> None:
        self._simplifications = simplifications
        self._lists = lists
        self._held_out: dict[str, dict[Task, Literal["dev", "test"]]] = {}
        try:
            # The JVM exits when its owner's pipe closes, and the token keeps other users of the node out.
            port, token, self.process = launch_gateway(
                classpath=JAR_PATH,
                cwd=BASEPATH,
                java_path=find_java(),
                javaopts=[*REPRODUCIBLE, *LEAN, *PATIENT],
                die_on_exit=True,
                enable_auth=True,
                return_proc=True,
            )
        except (OSError, ValueError) as error:
            raise InfrastructureError(f"Java did not start; check that `{find_java()} -version` works.") from error
        # Py4J's finalizers would call the port after this JVM is gone. The few lists that they free are small.
        parameters = GatewayParameters(
            port=port, auth_token=token.decode(), read_timeout=CALL_DEADLINE_S, enable_memory_management=False
        )
        self._gateway = JavaGateway(gateway_parameters=parameters)
        with _failures():
            self._server = self._gateway.jvm.scienceworld.runtime.pythonapi.PythonInterface()

    def tasks(self, kind: str, split: Split) -> list[Task]:
        if self._lists:
            return [_task(kind, variation) for variation in self._lists.variations(kind, split)]
        with _failures():
            self._server.load(kind, 0, self._simplifications, False)
            variations = getattr(self._server, f"getVariations{split.title()}")()
            return [_task(kind, variation) for variation in variations]

    def reset(self, task: Task) -> Opening:
        with _failures():
            self._load(task, gold=False)
            first = self.step("look around")
            return Opening(task, self._server.getTaskDescription(), first.observation, first.score)

    def step(self, action: str) -> Outcome:
        with _failures():
            observation = self._server.step(action)
            score = float(round(100 * self._server.getScore()))
            completed = self._server.getCompleted()
        # The simulator also says "completed" after a fatal mistake, so only the score tells success.
        ending = Ending.SUCCESS if score >= 100 else Ending.FAILURE if completed or score < 0 else None
        return Outcome(observation, score, not observation.startswith(REJECTIONS), ending)

    def expert(self, task: Task) -> list[str]:
        with _failures():
            self._load(task, gold=True)
            return list(self._server.getGoldActionSequence())

    def identify(self, recording: Recording) -> Match:
        with _failures():
            task = _task(*self._recogniser.find(recording))
        if task.kind not in self._held_out:
            splits: tuple[Literal["dev", "test"], ...] = ("dev", "test")
            self._held_out[task.kind] = {held: split for split in splits for held in self.tasks(task.kind, split)}
        return Match(task, self._held_out[task.kind].get(task))

    def translate(self, action: str, answer: str | None = None) -> str:
        return respell(action.strip())

    def agrees(self, recorded: str, replayed: str) -> bool:
        return same_words(recorded, replayed)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._gateway.close()

    @cached_property
    def _recogniser(self) -> Recogniser:
        # Loading a variation builds a whole house. Its task text alone is far cheaper.
        maker = self._gateway.jvm.scienceworld.tasks.TaskMaker1()
        return Recogniser(
            {kind: maker.getMaxVariations(kind) for kind in KINDS},
            lambda variation: maker.getTask(variation[0]).get().setupGoals(variation[1]).description(),
            lambda variation: self.reset(_task(*variation)),
            self.step,
        )

    def _load(self, task: Task, gold: bool) -> None:
        variation = int(task.id.rpartition("/")[2])
        if error := self._server.load(task.kind, variation, self._simplifications, gold):
            raise InfrastructureError(f"ScienceWorld could not load {task.id}: {error}")


def _task(kind: str, variation: int) -> Task:
    return Task(f"{NAME}/{kind}/{variation}", kind)


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except Py4JJavaError as error:
        cause = error.java_exception.toString()
        kind = InfrastructureError if "OutOfMemoryError" in cause else SimulatorCrash
        raise kind(f"ScienceWorld raised {cause}") from None
    except Py4JError:
        raise InfrastructureError("ScienceWorld's Java process died or stopped answering.") from None
