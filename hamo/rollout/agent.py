"""The plain chat agent: rules, one opening message, then actions and observations in turn."""

from collections.abc import Sequence
from dataclasses import dataclass

from hamo.core.errors import PromptTooLong
from hamo.core.protocols import Model
from hamo.core.records import Adapter, Dialogue, Message, Move, Opening, Outcome, Trajectory
from hamo.rollout.parsing import parse_action


@dataclass(frozen=True)
class ChatAgent:
    """Plays a task, and writes the dialogue that teaches it, so the two cannot differ in layout."""

    rules: str
    verbs: tuple[str, ...]
    opening_template: str
    experience: str = ""
    cards: tuple[str, ...] = ()
    adapter: Adapter | None = None

    def start(self, opening: Opening) -> "ChatPlayer":
        return ChatPlayer(self._open(opening), self.verbs)

    def demonstration(self, trajectory: Trajectory) -> Dialogue:
        """The dialogue that this agent would have if it replied with the expert's actions."""
        messages = self._open(trajectory.opening)
        label = "Action: " if any(exchange.thought for exchange in trajectory.exchanges) else ""
        for exchange in trajectory.exchanges:
            reply = (exchange.thought and f"Thought: {exchange.thought}\n") + label + exchange.action
            messages += [Message("assistant", reply, exchange.learned), Message("user", exchange.outcome.observation)]
        return tuple(messages[:-1])

    def _open(self, opening: Opening) -> list[Message]:
        text = self.opening_template.format(
            experience=self.experience, task=opening.goal, observation=opening.observation
        )
        return [Message("system", self.rules), Message("user", text)]


class ChatPlayer:
    def __init__(self, opening: list[Message], verbs: Sequence[str]) -> None:
        self._opening = opening
        self._history: list[Message] = []
        self._verbs = verbs

    async def turn(self, model: Model, outcome: Outcome | None) -> Move:
        if outcome is not None:
            self._history.append(Message("user", outcome.observation))
        while True:
            try:
                reply = await model.reply(self._opening + self._history)
                break
            except PromptTooLong:
                if len(self._history) <= 2:
                    raise
                # Dropping a quarter of the turns at once saves encoding the history again on every turn.
                del self._history[: 2 * max(1, len(self._history) // 8)]
        self._history.append(Message("assistant", reply.text))
        return Move(reply, parse_action(reply.text, self._verbs))
