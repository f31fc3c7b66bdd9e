"""Runs the agent again over stored turns, which gives its exact prompts and what its workspace gathered."""

from collections.abc import Sequence
from dataclasses import dataclass

from hamo.core.records import Dialogue, Ending, Message, Opening, Outcome, Reply, Scores, Turn
from hamo.methods.evoharness.agent import WorkspaceAgent
from hamo.methods.evoharness.replies import read


@dataclass(frozen=True)
class Evidence:
    """What an episode hands to the bank. `actions` are those that went to the environment."""

    kind: str
    goal: str
    won: bool
    score: float
    actions: tuple[str, ...]
    last_observation: str
    found: tuple[tuple[str, str], ...]
    uses: tuple[str, ...]
    notes: tuple[str, ...]


class Replay:
    """`rows` has a dialogue to train on for each well-formed reply."""

    def __init__(self, agent: WorkspaceAgent, opening: Opening, turns: Sequence[Turn] = ()) -> None:
        self.agent, self.opening = agent, opening
        self.rows: list[Dialogue] = []
        self._player = agent.start(opening)
        self.workspace = self._player.workspace
        self._exchanges: list[tuple[str, Outcome]] = []
        for turn in turns:
            self.say(turn.move.reply.text, turn.outcome)

    def say(self, reply: str, outcome: Outcome | None = None, learned: bool = True) -> None:
        if learned and read(reply, self.agent.verbs).well_formed:
            self.rows.append((*self._player.prompt(), Message("assistant", reply)))
        move = self._player.act(Reply(reply, cut_off=False))
        self._player.hear(outcome)
        if outcome:
            self._exchanges.append((move.action or "", outcome))

    def evidence(self) -> Evidence:
        opening, workspace = self.opening, self.workspace
        last = self._exchanges[-1][1] if self._exchanges else Outcome("", opening.score)
        return Evidence(
            opening.task.kind,
            opening.goal,
            won=last.ending is Ending.SUCCESS,
            score=Scores.of([last.score]).final,
            actions=tuple(action + " (rejected)" * (not outcome.valid) for action, outcome in self._exchanges),
            last_observation=last.observation,
            found=tuple(workspace.belief.found if workspace.belief else ()),
            uses=tuple(workspace.uses),
            notes=tuple(workspace.notes),
        )
