"""AgentTuning: the experts' trajectories, mixed with general chat."""

import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from hamo.core.errors import InputError
from hamo.core.keys import generator
from hamo.core.records import Adapter, Dialogue, Stage
from hamo.envs.recordings import Conversation, read_conversations
from hamo.methods.baselines import ModelOnly
from hamo.methods.prompting import demonstrations
from hamo.steps.settings import Settings
from hamo.steps.steps import Steps

NAMED = 3  # bad records in one message


class AgentTuning(ModelOnly):
    """`model_only`, with conversations drawn anew into each stage."""

    def check(self, settings: Settings) -> None:
        read_chat(settings.agent_tuning.chat_file())

    async def learn(self, state: Adapter | None, stage: Stage, steps: Steps) -> Adapter | None:
        mixture = steps.settings.agent_tuning
        own = demonstrations(await steps.experts(stage.domain, stage.tasks), steps.settings)
        pool = read_chat(mixture.chat_file())
        wanted = math.ceil(round(len(own) * (1 - mixture.agent_share) / mixture.agent_share, 9))
        steps.notes["chat"] = {"drawn": wanted, "distinct": min(wanted, len(pool))}
        return await steps.train(state, [*own, *draw(pool, wanted, steps.seed("chat"))])


def draw(pool: Sequence[Dialogue], count: int, seed: int) -> list[Dialogue]:
    """Without replacement. A pool that is too small is used again, so that the mixture keeps its shares."""
    passes, rest = divmod(count, len(pool))
    return [*pool] * passes + generator(seed).sample(pool, rest)


def read_chat(path: Path) -> tuple[Dialogue, ...]:
    """Every conversation, up to its last reply. Raises `InputError` unless all of them can be trained on."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        raise InputError(
            f"agent_tuning.chat: there is no file {path}. Run `hamo data fetch` on this sweep, "
            "or give the path of your own conversations, absolute or from the working folder."
        ) from None
    return _read(path, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=2)
def _read(path: Path, modified: int, size: int) -> tuple[Dialogue, ...]:
    contents = read_conversations(path)
    bad = contents.bad | {at: flaw for at, record in contents.records.items() if (flaw := _flaw(record))}
    if bad:
        named = "; ".join(f"{contents.unit} {at}: {bad[at]}" for at in sorted(bad)[:NAMED])
        more = f"; and {len(bad) - NAMED} more" if len(bad) > NAMED else ""
        raise InputError(f"agent_tuning.chat: {path}, {named}{more}. Mend or remove them.")
    dialogues = (record.messages for record in contents.records.values())
    return tuple(dialogue[:-1] if dialogue[-1].role == "user" else dialogue for dialogue in dialogues)


def _flaw(conversation: Conversation) -> str | None:
    start = int(conversation.messages[0].role == "system")
    for index, message in enumerate(conversation.messages[start:], start):
        expected = "assistant" if (index - start) % 2 else "user"
        if message.role != expected:
            return f"turn {index + 1} is the {message.role}'s, where the {expected}'s is due"
        if message.role == "assistant" and not message.content.strip():
            return f"turn {index + 1} is an empty reply"
        if message.role == "assistant" and index in conversation.unlearned:
            return f"turn {index + 1} is marked as not to be learned, but every reply here is"
    return None if len(conversation.messages) > start + 1 else "it has no reply"
