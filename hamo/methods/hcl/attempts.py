"""Plays tasks for learning, greedily and with a fixed seed for each, so that only the harness makes a difference."""

from collections.abc import Sequence
from dataclasses import dataclass

from hamo.core.keys import derive_seed
from hamo.core.records import Decoding, Dialogue, Ending, Episode, Message, Opening, Task
from hamo.methods.clipping import clip
from hamo.methods.hcl.agent import HclAgent
from hamo.methods.hcl.harness import Entry, Harness, Result
from hamo.methods.prompting import chat_agent
from hamo.rollout.parsing import verbs_of
from hamo.steps.steps import Steps


@dataclass(frozen=True)
class Attempt:
    """`malformed` counts the turns with a reply that neither the harness nor the environment could read."""

    episode: Episode
    score: float
    malformed: int

    @property
    def won(self) -> bool:
        return self.episode.ending is Ending.SUCCESS

    @property
    def result(self) -> Result:
        return "success" if self.won else "malformed" if self.malformed else "failure"

    @property
    def actions(self) -> list[str]:
        return [turn.move.action for turn in self.episode.turns if turn.move.action is not None]


@dataclass(frozen=True)
class Lived:
    """A training episode, of which a role may be shown more than its score. `gold` is a single-answer task's label."""

    opening: Opening
    attempt: Attempt
    gold: str = ""

    @property
    def _correction(self) -> str:
        return f" The right answer: {clip(self.gold, 400)}" if self.gold and not self.attempt.won else ""

    def record(self, id: str, stage: int) -> Entry:
        attempt, task = self.attempt, self.opening.task
        answers = [turn.outcome.observation for turn in attempt.episode.turns if turn.outcome]
        text = (
            f"{clip(self.opening.goal, 300)} Tried: {clip('; '.join(attempt.actions), 400)}. "
            f"Last answer: {clip(''.join(answers[-1:]), 150)} Score: {attempt.score:.0f} of 100.{self._correction}"
        )
        return Entry(id, attempt.result, " ".join(text.split()), stage, (task.kind,), task.id)

    def trace(self, length: int) -> str:
        attempt = self.attempt
        lines = [f"Task: {clip(self.opening.goal, length // 4)}", clip(self.opening.observation, length // 6)]
        turns = [(turn.move.action, turn.outcome.observation) for turn in attempt.episode.turns if turn.outcome]
        each = max(40, length // (2 * len(turns) or 1))
        lines += [f"> {clip(action or '', each)}\n{clip(' '.join(answer.split()), each)}" for action, answer in turns]
        lines.append(f"Result: {attempt.result}, with {attempt.score:.0f} of 100 points.{self._correction}")
        return clip("\n".join(lines), length)


async def attempts(harness: Harness, domain: str, tasks: Sequence[Task], steps: Steps) -> list[Attempt]:
    settings = steps.settings
    agent = HclAgent.of(harness, settings, domain)
    plays = [(task, agent, derive_seed(steps.replicate, "hcl", task.id)) for task in tasks]
    episodes = await steps.practise(domain, plays, Decoding(0, settings.eval.max_tokens))
    return [Attempt(e, e.scores.under(settings.hcl.score), _malformed(e, agent.verbs)) for e in episodes]


async def live_through(harness: Harness, domain: str, tasks: Sequence[Task], steps: Steps) -> list[Lived]:
    openings, played = await steps.openings(domain, tasks), await attempts(harness, domain, tasks, steps)
    golds = [""] * len(tasks)
    if not chat_agent(steps.settings, domain).verbs:
        golds = [play.exchanges[-1].action for play in await steps.expert_plays(domain, tasks)]
    return [Lived(*each) for each in zip(openings, played, golds, strict=True)]


def question(*paragraphs: str) -> Dialogue:
    return (Message("user", "\n\n".join(filter(None, paragraphs))),)


def _malformed(episode: Episode, verbs: Sequence[str]) -> int:
    """A command that the environment refuses is still well formed if it starts with one of its verbs."""
    return sum(
        turn.move.unusable > 0
        or bool(turn.outcome and not turn.outcome.valid and verbs_of([turn.move.action or ""])[0] not in verbs)
        for turn in episode.turns
    )
