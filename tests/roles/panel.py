"""A method that only puts its roles to work."""

from dataclasses import dataclass
from typing import Literal

from hamo.core.records import Message
from hamo.methods.baselines import Base
from hamo.methods.prompting import chat_agent

PANEL = ("method=panel", "parts=1", "data.eval_per_task=1")
ADVISERS = ("distiller", "optimizer", "judge", "controller")


@dataclass(frozen=True)
class Vote:
    choice: Literal["yes", "no"]


class Panel(Base):
    """Each stage, every adviser votes once and the teacher plays one task."""

    roles = (*ADVISERS, "teacher")

    async def learn(self, state, stage, steps):
        steps.notes["votes"] = votes = {}
        for role in ADVISERS:
            question = (Message("system", "Vote."), Message("user", f"As the {role}, is {stage.name} hard?"))
            vote = await steps.consult(role, question, Vote, steps.seed(role))
            votes[role] = vote and vote.choice
        play = stage.tasks[0], chat_agent(steps.settings, stage.domain), steps.seed("teach")
        [episode] = await steps.practise(stage.domain, [play], steps.settings.eval.decoding, role="teacher")
        steps.notes["taught"] = episode.ending.value, len(episode.turns)
        return state

    def forecast(self, work):
        for role in ADVISERS:
            work.consult(1, 100, 10, role=role)
        work.practise(1, role="teacher")
