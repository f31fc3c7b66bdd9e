"""Plays a recording's actions in the installed environment, and compares the answers with the recorded ones."""

from dataclasses import dataclass

from hamo.core.errors import SimulatorCrash
from hamo.core.records import Exchange, Recording, Task, Trajectory
from hamo.rollout.world import World

REWARD_LABELS = ("reward", "true_reward")
ROUNDING = 0.51  # points that a recorded reward may have gained by being rounded


@dataclass(frozen=True)
class Reenactment:
    """`differing` numbers the turns whose observation was not reproduced, and `rejected` is the first action
    of those that the environment refused. `translated` has each changed action, before and after.
    """

    trajectory: Trajectory
    compared: int
    differing: tuple[int, ...]
    rejected: str | None
    translated: tuple[tuple[str, str], ...]

    @property
    def score(self) -> float:
        exchanges = self.trajectory.exchanges
        return max(exchanges[-1].outcome.score if exchanges else self.trajectory.opening.score, 0.0)

    def fault(self, recording: Recording) -> str | None:
        """Why it must not be trained on. It has to earn the reward that the record states, or else win."""
        if self.rejected is not None:
            return f"the environment rejects {self.rejected[:120]!r}, which the recording's accepted"
        if not self.score:
            return "its replay scores 0"
        if self.score < (due := _stated_score(recording)) - ROUNDING:
            return f"its replay scores {self.score:.4g}, short of {due:.4g}"
        return None


async def reenact(world: World, domain: str, task: Task, recording: Recording) -> Reenactment:
    """Actions after the episode's ending, or after a crash that repeats, are not played."""
    opening = await world.reset(task)
    exchanges, differing, rejected, translated, compared = [], [], [], [], 0
    for number, turn in enumerate(recording.turns, 1):
        action = await world.translate(turn.action, turn.observation)
        if action.lower().split() != turn.action.lower().split():
            translated.append((turn.action, action))
        try:
            outcome = await world.step(action)
        except SimulatorCrash:
            break
        exchanges.append(Exchange(action, outcome))
        if turn.observation is not None:
            compared += 1
            if not await world.agrees(turn.observation, outcome.observation):
                differing.append(number)
                rejected += [] if outcome.valid else [action]
        if outcome.ending:
            break
    trajectory = Trajectory(domain, opening, tuple(exchanges))
    return Reenactment(trajectory, compared, tuple(differing), next(iter(rejected), None), tuple(translated))


def _stated_score(recording: Recording) -> float:
    """Rewards run to 1, or to 100 in files that hold scores. A stated 0 marks a failure, and excuses none."""
    stated = [100.0]
    for name, value in recording.labels:
        if name in REWARD_LABELS and value.replace(".", "", 1).isdecimal() and float(value):
            stated.append(float(value) * (100 if float(value) <= 1 else 1))
    return min(stated)
