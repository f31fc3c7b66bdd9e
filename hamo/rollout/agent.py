"""The plain chat agent: rules, one opening message, then actions and observations in turn."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hamo.core.errors import PromptTooLong
from hamo.core.keys import OPTIONAL
from hamo.core.protocols import Model
from hamo.core.records import Adapter, Decoding, Dialogue, Message, Move, Opening, Outcome, Reply, Trajectory
from hamo.rollout.parsing import parse_action


@dataclass(frozen=True)
class ChatAgent:
    """Plays a task, and writes the dialogue that teaches it, so the two cannot differ in layout.

    With a `past`, it resumes an episode: it makes those moves again without the model.
    """

    rules: str
    verbs: tuple[str, ...]
    opening_template: str
    experience: str = ""
    cards: tuple[str, ...] = ()
    adapter: Adapter | None = None
    past: tuple[Move, ...] = field(default=(), metadata=OPTIONAL)

    def start(self, opening: Opening) -> ChatPlayer:
        return ChatPlayer(self.opening_messages(opening), self.verbs, self.past)

    def demonstration(self, trajectory: Trajectory) -> Dialogue:
        """The dialogue that this agent would have if it replied with the expert's actions."""
        messages = self.opening_messages(trajectory.opening)
        label = "Action: " if any(exchange.thought for exchange in trajectory.exchanges) else ""
        for exchange in trajectory.exchanges:
            reply = (exchange.thought and f"Thought: {exchange.thought}\n") + label + exchange.action
            messages += [Message("assistant", reply, exchange.learned), Message("user", exchange.outcome.observation)]
        return tuple(messages[:-1])

    def opening_messages(self, opening: Opening) -> list[Message]:
        text = self.opening_template.format(
            experience=self.experience, task=opening.goal, observation=opening.observation
        )
        return [Message("system", self.rules), Message("user", text)]


class ChatPlayer:
    def __init__(self, opening: list[Message], verbs: Sequence[str], past: Sequence[Move] = ()) -> None:
        self._opening = opening
        self._history: list[Message] = []
        self._verbs = verbs
        self._past = iter(past)

    async def turn(self, model: Model, outcome: Outcome | None) -> Move:
        if outcome is not None:
            self._history.append(Message("user", outcome.observation))
        if (move := next(self._past, None)) is None:
            reply = await reply_within(model, self._opening, self._history)
            move = Move(reply, parse_action(reply.text, self._verbs))
        self._history.append(Message("assistant", move.reply.text))
        return move


async def reply_within(
    model: Model, opening: Sequence[Message], history: list[Message], decoding: Decoding | None = None
) -> Reply:
    """`history` holds replies and their answers in turn. Its oldest are deleted until the prompt fits."""
    while True:
        try:
            return await model.reply([*opening, *history], decoding)
        except PromptTooLong:
            if len(history) <= 2:
                raise
            # Dropping a quarter of the turns at once saves encoding the history again on every turn.
            del history[: 2 * max(1, len(history) // 8)]
