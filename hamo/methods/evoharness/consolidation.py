"""Turns a batch's episodes and notes into edits of the bank, with one question to the distiller per task type."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby, zip_longest

from hamo.core.keys import derive_seed, fingerprint
from hamo.core.records import Dialogue, Message
from hamo.methods.clipping import clip_line, size
from hamo.methods.evoharness.edits import PROTECTED, Editor, Edits
from hamo.methods.evoharness.experience import Bank, listed, ranked_lessons
from hamo.methods.evoharness.replay import Evidence
from hamo.methods.evoharness.texts import plain
from hamo.steps.steps import Steps

NOTES = 50  # that wait at most
LEAST_ROOM = 1200  # tokens, for the rules and an episode
MOST_BYTES = 40_000  # of what a question shows, however long the context
BYTES_PER_TOKEN = 3.5  # a first guess
EPISODE_BYTES = 700  # below which fewer episodes are shown, rather than less of each

RULES = f"""\
You keep the bank of experience that an agent consults while it does tasks. You are shown its entries, the agent's \
notes, and recent episodes of one task type. Work out what made the successes succeed and the failures fail, and \
edit the bank so that the agent does better on new tasks of that type.

Write advice that carries over: name actions exactly as they were accepted, but not one task's objects or answer. \
Notes may be wrong, so trust the episodes. Improve or merge entries rather than adding their like, delete those that \
the episodes contradict, and leave a list empty if it needs no change. An entry used {PROTECTED} times or more can be \
rewritten but not deleted.

Reply with one JSON object that has these four lists:
"skills": up to 3 of {{"replaces": [ids], "general": true or false, "title": ..., "principle": what to do, \
"trigger": when}}. With no id it is added, with one it updates that skill, and with two or three it merges them. \
A general skill is offered in every kind of task.
"mistakes": up to 2 of {{"replaces": [no id, or one], "description": ..., "cause": ..., "remedy": ...}}
"delete": up to 3 ids
"priors": up to 3 of {{"object": ..., "place": where to search for it}}, each in a word or two
A principle has at most 40 words, and any other text at most 12."""


@dataclass(frozen=True)
class Pending:
    """What the distiller has not yet made use of, for one task type. No agent sees it."""

    episodes: tuple[Evidence, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Experience:
    """`pending` is by environment and task type."""

    bank: Bank = field(default_factory=Bank)
    pending: dict[tuple[str, str], Pending] = field(default_factory=dict)


async def consolidate(
    experience: Experience, environment: str, batch: Sequence[Evidence], steps: Steps, seed: int
) -> Experience:
    """The batch's order does not matter. Evidence that gets an unusable reply waits for the next batch.

    Task types are asked at once about the same bank, and their edits are then applied in sorted order.
    """
    own, batch = steps.settings.evoharness, sorted(batch, key=fingerprint)
    bank = experience.bank.used(id for each in batch for id in each.uses)
    bank = bank.with_priors(environment, (pair for each in batch if each.won for pair in each.found))
    pending = _gathered(experience.pending, environment, batch, own.evidence)
    kinds = sorted(kind for where, kind in pending if where == environment)
    questions = [_fitted(bank.about(environment, kind), kind, pending[environment, kind], steps) for kind in kinds]
    asked = zip(kinds, questions, strict=True)
    replies = await asyncio.gather(*(steps.consult("distiller", q, Edits, derive_seed(seed, k)) for k, q in asked))
    for kind, edits in zip(kinds, replies, strict=True):
        if edits:
            bank = Editor(bank, environment, kind, own.capacity, steps.journal).apply(edits)
            del pending[environment, kind]
    return Experience(bank, pending)


def _fitted(bank: Bank, kind: str, pending: Pending, steps: Steps) -> Dialogue:
    """Tokens are counted, since a question that never fits would hold its evidence back for good."""
    renderer, tokens = steps.renderer("distiller"), steps.room("distiller")
    room = min(int(BYTES_PER_TOKEN * tokens) - size(RULES), MOST_BYTES)
    while len(renderer.prompt(question := _question(bank, kind, pending, room))) > tokens and room > EPISODE_BYTES:
        room = room * 3 // 4
    return question


def _question(bank: Bank, kind: str, pending: Pending, room: int) -> Dialogue:
    """Within `room` bytes: up to three tenths for the most relevant entries, one for notes, the rest for episodes."""
    goals = " ".join(each.goal for each in pending.episodes)
    lessons = _in_turn(ranked_lessons(bank, goals, kind, len(bank.lessons)))
    entries = [f"{each.id} ({each.category}, used {each.uses}x): {each}" for each in lessons]
    sections = [
        f"Task type: {kind}",
        listed("Entries:", _within(entries, 0.3 * room)) or "There are no entries yet.",
        listed("Notes:", _within(pending.notes, 0.1 * room)),
    ]
    left = room - sum(map(size, sections))
    episodes = _rotated(pending.episodes, lambda each: each.won)[: max(left // EPISODE_BYTES, 1)]
    sections += [_told(each, left // len(episodes)) for each in sorted(episodes, key=lambda each: not each.won)]
    return Message("system", RULES), Message("user", "\n\n".join(filter(None, sections)))


def _gathered(
    earlier: dict[tuple[str, str], Pending], environment: str, batch: Sequence[Evidence], most: int
) -> dict[tuple[str, str], Pending]:
    """Episodes rotate over objectives, the batch's first. Notes rotate over task types, while there is space."""
    known = {(kind, plain(n)) for (where, kind), each in earlier.items() if where == environment for n in each.notes}
    written = {(each.kind, plain(note)): (each.kind, note) for each in batch for note in each.notes}
    notes = _rotated([note for key, note in written.items() if key not in known], lambda note: note[0])
    notes = notes[: max(NOTES - len(known), 0)]
    pending = dict(earlier)
    for kind in sorted({each.kind for each in batch}):
        before = pending.get((environment, kind), Pending())
        episodes = [*(each for each in batch if each.kind == kind), *before.episodes]
        sides = (_rotated([e for e in episodes if e.won is won], lambda e: e.goal)[:most] for won in (True, False))
        own_notes = tuple(note for of, note in notes if of == kind)
        pending[environment, kind] = Pending(tuple(e for side in sides for e in side), before.notes + own_notes)
    return pending


def _told(episode: Evidence, room: int) -> str:
    runs = ((clip_line(action, 200), len(list(run))) for action, run in groupby(episode.actions))
    actions = "; ".join(action + f" ({count} times)" * (count > 1) for action, count in runs)
    result = f"{'Success' if episode.won else 'Failure'}, score {episode.score:g}"
    head = f"{result}. Task: {clip_line(episode.goal, room // 3)}"
    tail = f"Last observation: {clip_line(episode.last_observation, min(room // 8, 300))}"
    return f"{head}\nActions: {clip_line(actions, room - size(head + tail) - 20) or 'none'}\n{tail}"


def _within(lines: Sequence[str], room: float) -> Sequence[str]:
    return lines[: sum(total <= room for total in accumulate(size(line) + 3 for line in lines))]


def _rotated[T](items: Iterable[T], key: Callable[[T], object]) -> list[T]:
    groups: dict[object, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return _in_turn(groups.values())


def _in_turn[T](groups: Iterable[Sequence[T]]) -> list[T]:
    """The first of each group, then the second of each, and so on."""
    return [item for row in zip_longest(*groups) for item in row if item is not None]
