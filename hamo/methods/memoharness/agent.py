"""Plays an episode as a harness says. Plans, summaries, votes and retries are calls within a turn, never turns."""

from collections import Counter
from dataclasses import dataclass, field, replace

from hamo.core.keys import UNKEYED
from hamo.core.protocols import Model
from hamo.core.records import Decoding, Message, Move, Opening, Outcome, Reply
from hamo.methods.memoharness.harness import Harness
from hamo.methods.memoharness.repair import harmless, is_action, last_answer, snap, words_of
from hamo.rollout.agent import ChatAgent, reply_within
from hamo.rollout.parsing import parse_action, without_thoughts

NOTE_TOKENS = 200  # of a plan or a summary
VOTING = 0.7  # the lowest temperature of further candidates, which would otherwise repeat the first
STALL = 3  # turns in a row that were rejected or had happened before

REASON = (
    'One change to the rules above: think first. Write "Thought:" and a sentence or two on what to do next and why. '
    'Then, on a new line, write "Action:" and the one action.'
)
REASON_TO_ANSWER = (
    'One change to the rules above: think first. Write "Thought:" and your reasoning, briefly. '
    'Then, on a new line, write "Answer:" and only the answer, in the form that is asked for.'
)
ASIDE = "Do not act or answer in this one reply. "
PLAN = ASIDE + "Write a numbered plan for the task, in at most eight short steps."
REPLAN = ASIDE + "You are stuck. Say in one sentence what is not working, then write a new, short numbered plan."
SUMMARISE = ASIDE + (
    "Earlier turns are about to be hidden. Write a short summary of the whole episode so far: what is done, "
    "where things are, what you hold, what failed, and what is left to do."
)
RETRY = "That reply held no action. Reply with exactly one action, in a form that the rules allow."


@dataclass(frozen=True)
class HarnessAgent:
    """`chat` has the rules and the recalled entries. `forms` are the actions without their meanings.

    `account` tells a reader how the harness came about, and is never shown to the model.
    """

    chat: ChatAgent
    harness: Harness
    forms: tuple[str, ...]
    decoding: Decoding
    account: str = field(default="", metadata=UNKEYED)

    @property
    def adapter(self) -> None:
        return None

    @property
    def cards(self) -> tuple[str, ...]:
        return self.chat.cards

    @property
    def experience(self) -> str:
        return _joined(self.account, _titled("Playbook", self.harness.playbook), self.chat.experience)

    def start(self, opening: Opening) -> HarnessPlayer:
        return HarnessPlayer(self, opening)


class HarnessPlayer:
    def __init__(self, agent: HarnessAgent, opening: Opening) -> None:
        self._harness, self._verbs, self._forms = agent.harness, agent.chat.verbs, agent.forms
        temperature, tokens = agent.harness.temperature, agent.harness.reply_tokens
        self._decoding = replace(
            agent.decoding,
            temperature=agent.decoding.temperature if temperature is None else temperature,
            max_tokens=tokens or agent.decoding.max_tokens,
        )
        rules, self._task = (message.content for message in agent.chat.opening_messages(opening))
        reason = (REASON if self._verbs else REASON_TO_ANSWER) if agent.harness.workflow == "reason" else ""
        self._rules = _joined(rules, _titled("Playbook", agent.harness.playbook), reason)
        self._history: list[Message] = []
        self._plan = self._summary = self._action = ""
        self._page = opening.observation
        self._seen = words_of(" ".join([rules, *self._forms, opening.goal, opening.observation]))
        self._happened: set[tuple[str, str]] = set()
        self._stalled = self._unusable = 0

    async def turn(self, model: Model, outcome: Outcome | None) -> Move:
        self._unusable = 0
        if outcome is not None:
            self._observe(outcome)
        await self._forget(model)
        await self._make_plan(model)
        reply, action = await self._repair(model, *await self._vote(model))
        # After a repair the history shows what was really done, so that the answer to it makes sense.
        as_said = action == parse_action(reply.text, self._verbs)
        self._history.append(Message("assistant", reply.text if as_said else action))
        self._action = action
        return Move(reply, action, self._unusable)

    def _opening(self) -> list[Message]:
        task = _joined(self._task, _titled("Your plan", self._plan), _titled("What has happened since", self._summary))
        return [Message("system", self._rules), Message("user", task)]

    def _observe(self, outcome: Outcome) -> None:
        reminder = "; ".join(self._forms) if self._harness.action_list == "always" else ""
        self._history.append(Message("user", _joined(outcome.observation, _titled("Actions", reminder))))
        self._page = outcome.observation
        self._seen |= words_of(outcome.observation)
        exchange = self._action, outcome.observation
        self._stalled = self._stalled + 1 if exchange in self._happened or not outcome.valid else 0
        self._happened.add(exchange)

    async def _forget(self, model: Model) -> None:
        kept = 2 * self._harness.window
        if self._harness.history == "window":
            del self._history[:-kept]
        elif self._harness.history == "summary" and len(self._history) >= 2 * kept:
            self._summary = await self._note(model, SUMMARISE) or self._summary
            del self._history[:-kept]

    async def _make_plan(self, model: Model) -> None:
        if self._harness.workflow in ("plan", "replan") and not self._history:
            self._plan = await self._note(model, PLAN)
        elif self._harness.workflow == "replan" and self._stalled >= STALL:
            self._stalled = 0
            if plan := await self._note(model, REPLAN):
                self._plan = plan
                # At the top alone, it would lose to the loop that fills the history.
                _extend(self._history, _titled("Your new plan", plan))

    async def _note(self, model: Model, request: str) -> str:
        opening, history = self._opening(), list(self._history)
        _extend(history or opening, request)
        reply = await reply_within(model, opening, history, replace(self._decoding, max_tokens=NOTE_TOKENS))
        note = without_thoughts(reply.text).strip()
        self._unusable += not note
        return note

    async def _vote(self, model: Model) -> tuple[Reply, str]:
        """The commonest action among the candidates that have one, and of equals the earliest."""
        varied = replace(self._decoding, temperature=max(self._decoding.temperature, VOTING))
        decodings = [self._decoding, *[varied] * (self._harness.candidates - 1)]
        candidates = [await self._ask(model, self._history, decoding) for decoding in decodings]
        votes = Counter(action.lower() for _, action in candidates if is_action(action, self._verbs))
        return max(candidates, key=lambda candidate: votes[candidate[1].lower()])

    async def _repair(self, model: Model, reply: Reply, action: str) -> tuple[Reply, str]:
        remedy = self._harness.unparsable
        if remedy in ("retry", "retry_then_fallback") and not is_action(action, self._verbs):
            self._unusable += 1
            again = [*self._history, Message("assistant", reply.text), Message("user", RETRY)]
            reply, action = await self._ask(model, again, self._decoding)
        if remedy in ("fallback", "retry_then_fallback") and not is_action(action, self._verbs):
            self._unusable += 1
            action = harmless(self._forms) or action
        return reply, action

    async def _ask(self, model: Model, history: list[Message], decoding: Decoding) -> tuple[Reply, str]:
        reply = await reply_within(model, self._opening(), history, decoding)
        if self._harness.snap:
            return reply, snap(reply.text, self._verbs, self._seen, self._page)
        action = parse_action(reply.text, self._verbs)
        return reply, last_answer(action) if self._harness.workflow == "reason" and not self._verbs else action


def _extend(messages: list[Message], text: str) -> None:
    messages[-1] = Message("user", _joined(messages[-1].content, text))


def _titled(title: str, text: str) -> str:
    return text and f"{title}:\n{text}"


def _joined(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))
