"""One stage of learning: episodes are played in batches, each against one frozen bank, and then consolidated."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from hamo.core.keys import derive_seed
from hamo.core.records import Adapter, Decoding, Dialogue, Episode, Opening, Task, Trajectory, task_of
from hamo.methods.evoharness.agent import WorkspaceAgent
from hamo.methods.evoharness.consolidation import Experience, consolidate
from hamo.methods.evoharness.replay import Replay
from hamo.methods.evoharness.replies import META, read
from hamo.methods.evoharness.reward import annealed, reward
from hamo.methods.evoharness.script import demonstrate
from hamo.steps.steps import Steps

SCRIPTED = (
    "EvoHarness had no teacher model, so it imitated the experts with meta-actions inserted by rule. "
    "Set roles.teacher to have a model choose them."
)
UNTAUGHT = "EvoHarness skipped imitation in a stage, since its teacher won no episode with a well-formed reply."


class Learner:
    """Also GRPO's `Coach`. `experience` is replaced after each batch, and never changed."""

    def __init__(self, steps: Steps, domain: str, experience: Experience) -> None:
        self.experience = experience
        self.max_turns = steps.settings.eval.max_turns
        self._steps, self._domain, self._own = steps, domain, steps.settings.evoharness
        self._blank = WorkspaceAgent.of(steps.settings, domain)
        self._notes: dict[str, Any] = steps.notes.setdefault("evoharness", {})

    async def practise(self, tasks: Sequence[Task]) -> None:
        """The untrained agent fills the bank, if there is one."""
        for number, window in enumerate(self._windows(tasks) if "experience" in self._blank.parts else ()):
            await self._absorb(await self._play(window, "agent"), "practice", number)

    async def imitate(self, tasks: Sequence[Task], adapter: Adapter | None) -> Adapter | None:
        """Train on every turn of the teacher's wins. Held-out tasks reach neither the teacher nor the bank."""
        cut = int(self._own.held_out * len(tasks))
        held_out, taught = tasks[:cut], tasks[cut:]
        experts = None if self._steps.settings.roles.teacher else await self._experts(taught)
        rows: list[Dialogue] = []
        for number, window in enumerate(self._windows(taught)):
            replays = await self._play(window, "teacher") if experts is None else self._script(window, experts)
            rows += [row for replay in replays if experts or replay.evidence().won for row in replay.rows]
            await self._absorb(replays, "teacher", number)
        if not rows:
            self._remark(UNTAUGHT)
            return adapter
        adapter = await self._steps.train(adapter, rows)
        if held_out:
            scores = [replay.evidence().score for replay in await self._play(held_out, "agent", adapter)]
            self._notes["held_out"] = {"episodes": len(scores), "score": fmean(scores)}
        return adapter

    def agent(self, opening: Opening, adapter: Adapter | None) -> WorkspaceAgent:
        return self._blank.equipped(self.experience.bank, opening.task, adapter)

    def reward(self, episode: Episode, update: int, updates: int) -> float:
        return reward(episode, self._blank.verbs, self.max_turns, annealed(update, updates), self._own)

    async def review(self, openings: Sequence[Opening], episodes: Sequence[Episode], update: int) -> None:
        curve = self._notes.setdefault("meta_actions_per_episode", {verb: [] for verb in META})
        replies = (turn.move.reply.text for episode in episodes for turn in episode.turns)
        counts = Counter(read(reply, self._blank.verbs).meta for reply in replies)
        for verb in META:
            curve[verb].append(counts[verb] / len(episodes))
        if self._own.bank_in_rl == "evolving":
            played = zip(openings, episodes, strict=True)
            await self._absorb([Replay(self.agent(o, None), o, e.turns) for o, e in played], "update", update)

    def _windows(self, tasks: Sequence[Task]) -> list[Sequence[Task]]:
        return [tasks[start : start + self._own.window] for start in range(0, len(tasks), self._own.window)]

    async def _play(self, tasks: Sequence[Task], role: str, adapter: Adapter | None = None) -> list[Replay]:
        steps, free = self._steps, self._own.allowance(self.max_turns) if role == "teacher" else 0
        agents = [self._blank.equipped(self.experience.bank, task, adapter, free) for task in tasks]
        seeds = [derive_seed(steps.seed("practise"), task.id) for task in tasks]
        decoding = Decoding(self._own.temperature, steps.settings.eval.max_tokens)
        plays = list(zip(tasks, agents, seeds, strict=True))
        episodes = await steps.practise(self._domain, plays, decoding, role=role)
        openings = await steps.openings(self._domain, tasks)
        return [Replay(a, o, e.turns) for a, o, e in zip(agents, openings, episodes, strict=True)]

    async def _experts(self, tasks: Sequence[Task]) -> dict[str, list[Trajectory]]:
        """By task, which may have several recordings."""
        if self._blank.offered:
            self._remark(SCRIPTED)
        experts: dict[str, list[Trajectory]] = {}
        for expert in await self._steps.experts(self._domain, tasks):
            experts.setdefault(task_of(expert.id), []).append(expert)
        return experts

    def _script(self, tasks: Sequence[Task], experts: dict[str, list[Trajectory]]) -> list[Replay]:
        chosen = (expert for task in tasks for expert in experts.get(task_of(task.id), ()))
        return [demonstrate(self.agent(expert.opening, None), expert, self.max_turns) for expert in chosen]

    async def _absorb(self, replays: Sequence[Replay], *batch: object) -> None:
        if replays and "experience" in self._blank.parts:
            evidence, seed = [r.evidence() for r in replays], derive_seed(self._steps.seed("consolidate"), *batch)
            self.experience = await consolidate(self.experience, self._blank.environment, evidence, self._steps, seed)

    def _remark(self, sentence: str) -> None:
        self._steps.journal.remark(sentence)
