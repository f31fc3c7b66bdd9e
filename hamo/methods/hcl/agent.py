"""An episode under a harness: restate the task, route memories and skills, plan, then act and track progress."""

from collections import deque
from dataclasses import dataclass, replace

from hamo.core.errors import PromptTooLong
from hamo.core.protocols import Model
from hamo.core.records import Adapter, Decoding, Message, Move, Opening, Outcome
from hamo.methods.clipping import clip
from hamo.methods.hcl.harness import Entry, Harness, Skill, listing, nearest_memories, nearest_skills
from hamo.methods.hcl.prompts import fill
from hamo.methods.hcl.replies import Analysis, Progress, Selection, Workflow
from hamo.methods.prompting import chat_agent
from hamo.rollout.agent import reply_within
from hamo.rollout.parsing import parse_action, verbs_of
from hamo.rollout.shapes import read_json, schema_of
from hamo.steps.settings import Settings

MEMORIES, SKILLS = 20, 12  # on the router's shortlist
WINDOW = 8  # transitions in which repeats are counted
CARRYING = {"take", "pick", "put", "move"}  # verbs that change the inventory
WAITING = {"wait", "wait1"}  # verbs that are meant to be repeated


@dataclass(frozen=True)
class Wording:
    """The fixed texts. They are a field of the agent, so that a change to one changes its episodes' keys."""

    analysis: str = (
        'Reply in JSON: {"goal": what must be achieved, "evidence": the given facts that matter, '
        '"constraints": [up to 4 conditions to respect]}. Be brief.'
    )
    selection: str = 'Reply in JSON: {"memories": [up to 3 ids], "skills": [up to 3 ids]}.'
    workflow: str = 'Reply in JSON: {"steps": [up to 6 short steps]}.'
    progress: str = (
        "How many of the plan's steps, counted from the first, do the environment's answers show to be done? "
        'Reply in JSON: {"done": a number}.'
    )
    experience: str = "Experience from other tasks, whose details may differ from yours:"
    next: str = "Next in the plan:"
    blocked: str = "That action has led nowhere twice, so it was not sent. Choose a different one."


@dataclass(frozen=True)
class HclAgent:
    """Raise `version` whenever the same fields could give another prompt or schema."""

    rules: str
    verbs: tuple[str, ...]
    harness: Harness
    max_tokens: int
    wording: Wording = Wording()
    adapter: Adapter | None = None
    cards: tuple[str, ...] = ()  # its moves name what the router chose
    experience: str = ""
    version: int = 1

    @classmethod
    def of(cls, harness: Harness, settings: Settings, domain: str) -> HclAgent:
        hcl = settings.hcl
        if (hcl.gate, hcl.mode) == ("judge", "plasticity"):
            harness = replace(harness, skills=tuple(s for s in harness.skills if s.status != "hypothesized"))
        plain = chat_agent(settings, domain)
        return cls(plain.rules, plain.verbs, harness, hcl.max_tokens)

    def start(self, opening: Opening) -> HclPlayer:
        return HclPlayer(self, opening)


class Transitions:
    """What the environment has answered lately. It never holds a score, which no agent may see."""

    def __init__(self) -> None:
        self.recent: deque[tuple[str, str]] = deque(maxlen=WINDOW)
        self._fruitless: deque[str] = deque(maxlen=WINDOW)  # the actions since anything new was seen

    def add(self, action: str, outcome: Outcome) -> None:
        transition = (action.lower(), outcome.observation)
        if outcome.valid and (transition not in self.recent or WAITING.intersection(verbs_of([action]))):
            self._fruitless.clear()
        else:
            self._fruitless.append(transition[0])
        self.recent.append(transition)

    @property
    def stalled(self) -> bool:
        return bool(self._fruitless)

    def fruitless(self, action: str) -> int:
        return self._fruitless.count(action.lower())


class HclPlayer:
    def __init__(self, agent: HclAgent, opening: Opening) -> None:
        self._agent, self._opening = agent, opening
        self._prompts, self._wording = agent.harness.prompts, agent.wording
        self._history: list[Message] = []
        self._task = clip(opening.goal, 3000)  # for the calls that recur in an episode
        # An anchor may be in raw memory too, and must not pass by reading its own record.
        self._memories = [entry for entry in agent.harness.memories if entry.task != opening.task.id]
        self._skills = agent.harness.skills
        self._transitions = Transitions()
        self._analysis = ""
        self._chosen: list[Entry | Skill] = []
        self._steps: tuple[str, ...] = ()
        self._done = self._unusable = self._since_routing = 0
        self._action = ""

    async def turn(self, model: Model, outcome: Outcome | None) -> Move:
        self._unusable = 0
        if not self._history:
            await self._begin(model)
        elif outcome:
            self._history.append(Message("user", await self._follow(model, outcome)))
        move = await self._act(model)
        if move.action is None:
            await self._route(model)
            move = await self._act(model)
        return replace(move, unusable=self._unusable, cards=tuple(item.id for item in self._chosen))

    async def _begin(self, model: Model) -> None:
        task = self._opening.goal
        prompt = fill(self._prompts.interface, task=task, observation=self._opening.observation)
        if found := await self._ask(model, prompt, self._wording.analysis, Analysis):
            lines = {"Goal": found.goal, "Evidence": found.evidence, "Constraints": "; ".join(found.constraints)}
            self._analysis = "\n".join(f"{label}: {text}" for label, text in lines.items() if text.strip())
        await self._route(model)
        prompt = fill(self._prompts.workflow, task=task, analysis=self._analysis, experience=self._experience())
        if planned := await self._ask(model, prompt, self._wording.workflow, Workflow, self._agent.rules):
            self._steps = tuple(step for step in planned.steps if step.strip())

    async def _follow(self, model: Model, outcome: Outcome) -> str:
        """Take in the last action's outcome, and return what the policy is shown of it."""
        action = self._action
        self._transitions.add(action, outcome)
        self._since_routing += 1
        before = self._done
        if outcome.valid and self._done < len(self._steps):
            assessed = await self._ask(model, self._situation(), self._wording.progress, Progress)
            self._done = min(assessed.done, len(self._steps)) if assessed else self._done
        carried = outcome.valid and CARRYING.intersection(verbs_of([action]))
        new_failure = not outcome.valid and self._transitions.fruitless(action) == 1
        if self._done > before or carried or new_failure or (self._transitions.stalled and self._since_routing >= 2):
            await self._route(model)
        if self._done == before or self._done == len(self._steps):
            return outcome.observation
        return f"{outcome.observation}\n\n{self._wording.next} {self._steps[self._done]}"

    async def _route(self, model: Model) -> None:
        self._since_routing = 0
        query = " ".join([self._task, self._analysis, *self._steps[self._done :][:1]])
        memories = nearest_memories(self._memories, query, self._opening.task.kind, MEMORIES)
        skills = nearest_skills(self._skills, query, SKILLS)
        if not memories and not skills:
            return
        candidates = f"Memories:\n{listing(memories, 300)}\n\nSkills:\n{listing(skills, 200)}"
        prompt = fill(self._prompts.selection, situation=self._situation(), candidates=candidates)
        if picked := await self._ask(model, prompt, self._wording.selection, Selection):
            wanted = {id for skill in skills if skill.id in picked.skills for id in (skill.id, *skill.needs)}
            self._chosen = [m for m in memories if m.id in picked.memories]
            self._chosen += [skill for skill in self._skills if skill.id in wanted]

    async def _act(self, model: Model) -> Move:
        """A move without an action if the third fruitless repeat of one was blocked."""
        context = fill(
            self._prompts.context,
            task=self._opening.goal,
            observation=self._opening.observation,
            analysis=self._analysis,
            experience=self._experience(),
            plan=self._plan(),
        )
        opening = Message("system", self._agent.rules), Message("user", context)
        try:
            reply = await reply_within(model, opening, self._history)
        except PromptTooLong:
            if not (self._analysis or self._chosen or self._steps):
                raise
            self._go_without()
            return await self._act(model)
        self._history.append(Message("assistant", reply.text))
        self._action = parse_action(reply.text, self._agent.verbs)
        if self._transitions.fruitless(self._action) < 2:
            return Move(reply, self._action)
        self._history.append(Message("user", self._wording.blocked))
        return Move(reply, None)

    def _go_without(self) -> None:
        """What the harness adds has left no room for the task, so the rest of the episode does without it."""
        self._memories, self._skills, self._chosen = [], (), []
        self._analysis, self._steps, self._done = "", (), 0
        self._unusable += 1

    async def _ask[T](self, model: Model, prompt: str, reply: str, shape: type[T], rules: str = "") -> T | None:
        decoding = Decoding(0, self._agent.max_tokens, schema=schema_of(shape))
        question = Message("user", "\n\n".join(filter(None, [rules and f"The agent is told:\n{rules}", prompt, reply])))
        try:
            value = read_json((await model.reply([question], decoding)).text, shape)
        except PromptTooLong:
            value = None
        self._unusable += value is None
        return value

    def _experience(self) -> str:
        return f"{self._wording.experience}\n{listing(self._chosen)}" if self._chosen else ""

    def _plan(self) -> str:
        return "\n".join(["Plan:", *(f"{n}. {step}" for n, step in enumerate(self._steps, 1))]) if self._steps else ""

    def _situation(self) -> str:
        recent = [f"> {clip(action, 100)}\n{clip(answer, 250)}" for action, answer in self._transitions.recent]
        done = f"Steps known to be done: {self._done}" if self._steps else ""
        return "\n".join(filter(None, [f"Task: {self._task}", self._analysis, self._plan(), done, *recent]))
