"""What is put before the replay gate: new memory and skills, and rewritten prompts. Also its anchors."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from itertools import cycle, islice
from typing import get_args

from hamo.methods.clipping import clip
from hamo.methods.hcl.attempts import Lived, question
from hamo.methods.hcl.harness import Anchor, Entry, Result, Skill, listing
from hamo.methods.hcl.prompts import SLOTS, placeholders
from hamo.methods.hcl.replay_gate import Standing
from hamo.methods.hcl.replies import GeneralSkill, GeneralSkills, Notes, Picks, Rewrite
from hamo.methods.hcl.words import clusters_first, diverse
from hamo.steps.steps import Steps

SHOWN = 12_000  # bytes of a batch's episodes in one question
SOURCES = 10  # the latest stages, whose notes skills are drawn from
ANGLES = (
    "Make it more direct, and drop whatever could mislead.",
    "Add one or two general instructions against the likeliest cause of lost points.",
    "Reorder and reword it, so that what matters most is hardest to miss.",
)


def raw_memory(records: Sequence[Entry], slots: int) -> list[Entry]:
    """A fifth of the slots go to malformed episodes, 35% to other failures. A group's spare slots go to the others."""
    quotas = {"malformed": round(0.2 * slots), "failure": round(0.35 * slots)}
    quotas = {"success": slots - sum(quotas.values()), **quotas}
    groups = {sort: diverse([r for r in records if r.sort == sort], lambda record: record.text) for sort in quotas}
    due = [record for sort, quota in quotas.items() for record in groups[sort][:quota]]
    spare = [record for sort, quota in quotas.items() for record in groups[sort][quota:]]
    return (due + spare)[:slots]


async def write_notes(present: Sequence[Entry], batch: Sequence[Lived], seed: int, steps: Steps) -> list[Entry]:
    """The stage's two notes."""
    asked = question(
        "You keep two notes for an agent that meets many tasks like these. Here are its latest episodes.",
        *(lived.trace(min(3000, SHOWN // len(batch))) for lived in batch),
        f"The present notes:\n{listing(note.text for note in present)}",
        "Write both notes anew, keeping what still holds. Say only what the episodes support, in terms that fit "
        "other tasks of this kind: no particular answers. "
        'Reply in JSON: {"do": what works, in up to 4 sentences, "avoid": what fails, in up to 4 sentences}.',
    )
    notes = await steps.consult("distiller", asked, Notes, seed, sound=lambda notes: (notes.do + notes.avoid).strip())
    if notes is None:
        return list(present)
    stage = steps.stage
    kinds = tuple(sorted({lived.opening.task.kind for lived in batch}.union(*(note.kinds for note in present))))
    written = (
        Entry(f"do{stage}", "do", notes.do, stage, kinds),
        Entry(f"avoid{stage}", "avoid", notes.avoid, stage, kinds),
    )
    return [note for note in written if note.text.strip()]


async def generalise(present: tuple[Skill, ...], notes: Sequence[Entry], seed: int, steps: Steps) -> tuple[Skill, ...]:
    """Skills that the notes of at least two stages support. With notes from fewer, nothing is asked."""
    stages = sorted({note.stage for note in notes})[-SOURCES:]
    if len(stages) < 2:
        return present
    asked = question(
        "An agent has kept notes on several groups of tasks.",
        *(f"Group {stage}:\n{listing((note for note in notes if note.stage == stage), 450)}" for stage in stages),
        f"Its present skills:\n{listing((skill.text for skill in present[:12]), 300)}",
        "Write its skills anew, keeping those that still hold: up to 6 short procedures, each of which the notes of "
        'at least two groups support. Reply in JSON: {"skills": [{"text": when to use it and what to do, '
        '"sources": [the numbers of those groups]}]}.',
    )

    def supported(reply: GeneralSkills) -> list[GeneralSkill]:
        return [skill for skill in reply.skills if skill.text.strip() and len(set(skill.sources) & set(stages)) >= 2]

    reply = await steps.consult("distiller", asked, GeneralSkills, seed, sound=lambda r: supported(r) or not r.skills)
    if reply is None or not reply.skills:
        return present
    return tuple(Skill(f"skill{n}", skill.text, trusted=True) for n, skill in enumerate(supported(reply), 1))


async def add_anchors(
    anchors: Sequence[Anchor], domain: str, batch: Sequence[Lived], seed: int, steps: Steps
) -> tuple[Anchor, ...]:
    """The optimizer's picks come first. Beyond them, malformed episodes come before failures and successes."""
    settings = steps.settings.hcl
    ranked = sorted(batch, key=lambda lived: get_args(Result).index(lived.attempt.result))
    numbered = dict(enumerate(ranked, 1))
    if settings.anchors and 0 < settings.anchors_per_batch < len(batch):
        each = SHOWN // len(batch)
        asked = question(
            "Some of these episodes' tasks will be kept as regression tests for an agent.",
            "\n".join(f"{n}. {x.attempt.result}: {clip(x.record('', 0).text, each)}" for n, x in numbered.items()),
            f"Choose {settings.anchors_per_batch} that differ from each other. Prefer malformed episodes, then "
            'failures. Reply in JSON: {"episodes": [their numbers]}.',
        )
        picks = await steps.consult("optimizer", asked, Picks, seed, sound=lambda p: max(p.episodes) <= len(batch))
        ranked = [numbered[n] for n in dict.fromkeys([*(picks.episodes if picks else ()), *numbered])]
    anchored = {anchor.task for anchor in anchors}  # a stage may come again, and one loss must not count twice
    ranked = [lived for lived in ranked if lived.opening.task not in anchored]
    own = [anchor for anchor in anchors if anchor.stage == steps.stage]
    own += [Anchor(steps.stage, domain, x.opening.task, x.opening.goal) for x in ranked[: settings.anchors_per_batch]]
    earlier = (anchor for anchor in anchors if anchor.stage < steps.stage)
    return (*earlier, *clusters_first(own, lambda anchor: anchor.goal)[: settings.anchors])


async def rewrites(name: str, template: str, standing: Standing, batch: int, steps: Steps) -> list[str]:
    """The distinct new texts. The optimizer sees totals and no episode, so that none can leak into a prompt."""
    settings, turns = steps.settings.hcl, [turn for attempt in standing.played for turn in attempt.episode.turns]
    refused = sum(not turn.outcome.valid for turn in turns if turn.outcome)
    endings = Counter(attempt.episode.ending.value.replace("_", " ") for attempt in standing.played)
    totals = (
        f"On {len(standing.played)} tasks the agent's mean score is {standing.score:.1f} of 100. They ended so: "
        f"{', '.join(f'{count} {ending}' for ending, count in sorted(endings.items()))}. Of {len(turns)} turns, "
        f"{standing.format_rate:.0%} were well formed, and the environment refused {refused}."
    )

    async def rewrite(number: int, angle: str) -> Rewrite | None:
        asked = question(
            f"You improve the {name} prompt of an agent's harness. It {SLOTS[name].purpose}.",
            f"<template>\n{template}\n</template>",
            totals,
            f"Rewrite the template. {angle} It serves other kinds of task too, so keep it general and short. Use each "
            f"of {placeholders(name)} exactly once, and no other placeholder. Leave out the format of the reply, "
            'which is asked for separately. Reply in JSON: {"template": the new text}.',
        )
        seed = steps.seed(f"hcl rewrite {batch} {name} {number}")
        return await steps.consult("optimizer", asked, Rewrite, seed, settings.temperature)

    replies = await asyncio.gather(*(rewrite(*each) for each in enumerate(islice(cycle(ANGLES), settings.rewrites))))
    return list(dict.fromkeys(reply.template for reply in replies if reply))
