"""The agent. Each turn it builds a self-contained prompt, and either acts or uses its workspace."""

from dataclasses import dataclass, field, replace

from hamo.core.protocols import Model
from hamo.core.records import Adapter, Dialogue, Message, Move, Opening, Outcome, Reply, Task, environment_of
from hamo.methods.clipping import clip_line
from hamo.methods.evoharness.beliefs import BELIEFS
from hamo.methods.evoharness.experience import Bank, listed
from hamo.methods.evoharness.replies import META, Attempt, read
from hamo.methods.evoharness.workspace import Workspace
from hamo.methods.prompting import chat_agent
from hamo.steps.sections.evoharness import Mode, Part
from hamo.steps.settings import Settings

LONGEST = 300  # bytes of a meta-action's argument, and of an action in the history

FORMAT = (
    "Whatever is said above of replies, write your one action or answer between <action> and </action>. "
    "Before it, you may reason in a sentence or two between <think> and </think>."
)
OFFER = "You also have a workspace. Its actions are written like any other, but do not advance the task:"
USAGE = {
    "track": "track[NAME]: show {tracks}",
    "commit": "commit[SUBGOAL]: mark your current subgoal complete, and set the next",
    "recall": "recall[QUESTION]: ask what earlier tasks taught, as in recall[how to ...], recall[where is ...] "
    "or recall[mistakes to avoid ...]",
    "note": "note[INSIGHT]: write down something that would help in later tasks",
}


@dataclass(frozen=True)
class WorkspaceAgent:
    """`parts` are the enabled ones, and `bank` is what its task can recall. `free` meta-actions cost no turn.

    Raise `version` whenever the same fields could give another prompt.
    """

    rules: str
    verbs: tuple[str, ...]
    environment: str
    mode: Mode
    parts: tuple[Part, ...]
    history: int
    k: int
    bank: Bank = field(default_factory=Bank)
    free: int = 0
    adapter: Adapter | None = None
    version: int = 1

    @classmethod
    def of(cls, settings: Settings, domain: str) -> WorkspaceAgent:
        """With an empty bank and no adapter."""
        own, chat = settings.evoharness, chat_agent(settings, domain)
        environment = environment_of(domain)
        belief = BELIEFS.get(environment)
        parts = tuple(part for part in own.enabled if belief or part != "belief")
        usage = [USAGE[verb].format(tracks=belief and belief.tracks) for verb in _offered(own.mode, parts)]
        rules = "\n\n".join(filter(None, [chat.rules, "\n".join([OFFER, *usage]) if usage else "", FORMAT]))
        return cls(rules, chat.verbs, environment, own.mode, parts, own.history, own.recall)

    def equipped(self, bank: Bank, task: Task, adapter: Adapter | None, free: int = 0) -> WorkspaceAgent:
        return replace(self, bank=bank.about(self.environment, task.kind), adapter=adapter, free=free)

    @property
    def offered(self) -> tuple[str, ...]:
        return _offered(self.mode, self.parts)

    @property
    def cards(self) -> tuple[str, ...]:
        """It is given none. Its moves name those that it recalls."""
        return ()

    @property
    def experience(self) -> str:
        return ""

    def start(self, opening: Opening) -> WorkspacePlayer:
        return WorkspacePlayer(self, opening)


class WorkspacePlayer:
    """A turn is `hear`, `prompt` and `act`. A replay calls the same three, so it sees what play saw."""

    def __init__(self, agent: WorkspaceAgent, opening: Opening) -> None:
        self.workspace = Workspace(agent.environment, opening, agent.bank, agent.k)
        self._agent, self._opening = agent, opening
        self._observation: str | None = None
        self._history: list[str] = []
        self._action = self._answer = ""
        self._own_turns = self._named = 0
        if agent.mode == "always_on" and "experience" in agent.parts:
            self.workspace.recall_all()

    async def turn(self, model: Model, outcome: Outcome | None) -> Move:
        self.hear(outcome)
        return self.act(await model.reply(self.prompt()))

    def hear(self, outcome: Outcome | None) -> None:
        if outcome is None:
            return
        self._observation = outcome.observation
        if outcome.valid:
            self.workspace.observe(self._action, outcome.observation)
        else:
            self._history[-1] += " (rejected)"

    def prompt(self) -> Dialogue:
        """What changes least comes first, since engines reuse a common prefix."""
        agent, opening, workspace = self._agent, self._opening, self.workspace
        sections = [
            f"Task: {opening.goal}",
            opening.observation and f"At the start:\n{opening.observation}",
            *(text for text in workspace.obtained.values() if text not in self._answer),
            *(workspace.display(agent.parts) if agent.mode == "always_on" else ()),
            listed("Your latest actions:", self._history[-agent.history :]),
            self._observation is not None and f"Latest observation:\n{self._observation}",
            self._answer and f"Workspace:\n{self._answer}",
        ]
        return Message("system", agent.rules), Message("user", "\n\n".join(text for text in sections if text))

    def act(self, reply: Reply) -> Move:
        attempt = read(reply.text, self._agent.verbs)
        self._answer = refusal = self._refusal(attempt)
        self._history.append(clip_line(str(attempt), LONGEST) + " (rejected)" * bool(refusal))
        if attempt.meta and not refusal:
            self._answer = self.workspace.answer(attempt.meta, clip_line(attempt.text, LONGEST))
        cards, self._named = tuple(self.workspace.uses[self._named :]), len(self.workspace.uses)
        if attempt.meta or refusal:
            self._own_turns += 1
            return Move(reply, None, int(bool(refusal)), free=self._own_turns <= self._agent.free, cards=cards)
        self._action = attempt.text
        return Move(reply, attempt.text, cards=cards)

    def _refusal(self, attempt: Attempt) -> str:
        """Empty if the attempt can be carried out."""
        if attempt.meta and attempt.meta not in self._agent.offered:
            return f"There is no action {attempt.meta}."
        if attempt.text:
            return ""
        return f"Write {attempt.meta}[...], with words between the brackets." if attempt.meta else "You gave no action."


def _offered(mode: Mode, parts: tuple[Part, ...]) -> tuple[str, ...]:
    return tuple(verb for verb, part in META.items() if part in parts and mode == "inline")
