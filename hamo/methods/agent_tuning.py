"""AgentTuning: the experts' trajectories, mixed with general chat."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from hamo.core.errors import InputError
from hamo.core.keys import generator
from hamo.core.records import Adapter, Dialogue, Stage
from hamo.envs.recordings import Conversation, read_conversations
from hamo.methods.baselines import ModelOnly
from hamo.methods.prompting import demonstrations
from hamo.steps.forecast import Forecast
from hamo.steps.settings import Settings
from hamo.steps.steps import Steps


class AgentTuning(ModelOnly):
    """`model_only`, with conversations drawn anew into each stage."""

    def check(self, settings: Settings) -> None:
        read_chat(settings.agent_tuning.chat_file())

    async def learn(self, state: Adapter | None, stage: Stage, steps: Steps) -> Adapter | None:
        mixture = steps.settings.agent_tuning
        own = demonstrations(await steps.experts(stage.domain, stage.tasks), steps.settings)
        pool, bad = read_chat(mixture.chat_file())
        wanted = math.ceil(round(len(own) * (1 - mixture.agent_share) / mixture.agent_share, 9))
        steps.notes["chat"] = {"drawn": wanted, "distinct": min(wanted, len(pool)), "left_out": bad}
        return await steps.train(state, [*own, *draw(pool, wanted, steps.seed("chat"))])

    def forecast(self, work: Forecast) -> None:
        """A conversation is taken to be as long as a trajectory."""
        mixture = work.settings.agent_tuning
        work.train({work.domain: work.tasks / mixture.agent_share}, work.experts, mixture)


def draw(pool: Sequence[Dialogue], count: int, seed: int) -> list[Dialogue]:
    """Without replacement. A pool that is too small is used again, so that the mixture keeps its shares."""
    passes, rest = divmod(count, len(pool))
    return [*pool] * passes + generator(seed).sample(pool, rest)


def read_chat(path: Path) -> tuple[tuple[Dialogue, ...], tuple[str, ...]]:
    """The good conversations, each up to its last reply, and what is wrong with the others."""
    try:
        status = path.stat()
    except OSError, ValueError:
        raise InputError(
            f"agent_tuning.chat: there is no file {path}. Run `hamo data fetch` on this sweep, "
            "or give the path of your own conversations, absolute or from the working folder."
        ) from None
    return _read(path, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=2)
def _read(path: Path, modified: int, size: int) -> tuple[tuple[Dialogue, ...], tuple[str, ...]]:
    contents = read_conversations(path)
    flaws = contents.bad | {at: flaw for at, record in contents.records.items() if (flaw := _flaw(record))}
    bad = tuple(f"{path}, {contents.unit} {at}: {flaws[at]}" for at in sorted(flaws))
    dialogues = [
        tuple(replace(message, learned=index not in record.unlearned) for index, message in enumerate(record.messages))
        for at, record in contents.records.items()
        if at not in flaws
    ]
    if not dialogues:
        raise InputError(f"agent_tuning.chat: no conversation can be trained on. The first is {bad[0]}.")
    return tuple(dialogue[:-1] if dialogue[-1].role == "user" else dialogue for dialogue in dialogues), bad


def _flaw(conversation: Conversation) -> str | None:
    start = int(conversation.messages[0].role == "system")
    for index, message in enumerate(conversation.messages[start:], start):
        expected = "assistant" if (index - start) % 2 else "user"
        if message.role != expected:
            return f"turn {index + 1} is the {message.role}'s, where the {expected}'s is due"
        if message.role == "assistant" and not message.content.strip():
            return f"turn {index + 1} is an empty reply"
    replies = set(range(start + 1, len(conversation.messages), 2))
    return None if replies - conversation.unlearned else "it has no reply to learn"
