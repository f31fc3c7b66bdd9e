"""What is put before the judge gate: the optimizer's draft after one episode, and its structural faults."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

from hamo.methods.hcl.attempts import Lived, question
from hamo.methods.hcl.harness import Entry, Harness, HclState, Skill, listing, nearest_memories, nearest_skills
from hamo.methods.hcl.replies import Draft, SkillEdit
from hamo.rollout.parsing import verbs_of
from hamo.steps.steps import Steps

TRACE = 5000  # bytes of an episode in one question


@dataclass(frozen=True)
class Edits:
    """Each item is new, or takes the place of the one with its id."""

    entries: tuple[Entry, ...] = ()
    skills: tuple[Skill, ...] = ()

    @property
    def items(self) -> tuple[Entry | Skill, ...]:
        return (*self.entries, *self.skills)

    def only(self, items: Collection[Entry | Skill]) -> Edits:
        return Edits(tuple(e for e in self.entries if e in items), tuple(s for s in self.skills if s in items))

    def applied(self, harness: Harness) -> Harness:
        return replace(
            harness, memories=_merged(harness.memories, self.entries), skills=_merged(harness.skills, self.skills)
        )


async def write_draft(state: HclState, lived: Lived, record: Entry, verbs: Sequence[str], steps: Steps) -> Draft | None:
    harness, opening = state.harness, lived.opening
    alike = [entry for entry in state.evidence if entry.kinds == record.kinds][-6:]
    nearest = nearest_memories(harness.memories, opening.goal, opening.task.kind, 6)
    wanted = "strategy that won this episode" if lived.attempt.won else "lesson of this failure, claiming no success"
    asked = question(
        "You keep the strategies and skills of an agent. Draft an update from its latest episode.",
        f"Episode {record.id}:\n{lived.trace(TRACE)}",
        f"Earlier episodes:\n{listing(alike, 300)}",
        f"Stored strategies and lessons:\n{listing(nearest)}",
        f"Stored skills:\n{listing(nearest_skills(harness.skills, opening.goal, 8), 400)}",
        f"The environment's commands, which cannot be edited: {', '.join(verbs)}" if verbs else "",
        f"State the {wanted}, in terms that fit other tasks of its type. You may also add or refine up to 3 skills, "
        "which are short procedures that many tasks share. Reply in JSON: "
        '{"title": a few words, "steps": [up to 6 short steps], "applies": when it applies, "limits": when not, '
        '"replaces": the id of a stored one that it refines or null, "skills": [{"id": a stored skill\'s id or a new '
        'name_like_this, "text": when to use it and what to do, "needs": [up to 3 skill ids or commands], '
        '"evidence": [up to 3 ids of episodes that show it]}]}.',
    )
    seed = steps.seed(f"hcl draft {record.id}")
    return await steps.consult("optimizer", asked, Draft, seed, sound=lambda draft: "".join(draft.steps).strip())


def fault(edits: Sequence[SkillEdit], harness: Harness, evidence: Sequence[Entry], verbs: Sequence[str]) -> str | None:
    """What makes a whole draft unfit, whatever a judge would say."""
    ids = [edit.id for edit in edits]
    needs = {skill.id: skill.needs for skill in harness.skills} | {edit.id: edit.needs for edit in edits}
    taken = {entry.id for entry in (*harness.memories, *evidence)}
    for edit in edits:
        if ids.count(edit.id) > 1 or edit.id in taken:
            return f"the id {edit.id!r} is used twice"
        if edit.id.strip().lower() in verbs:
            return f"it edits the command {edit.id!r}"
        if not edit.id.strip() or not edit.text.strip():
            return f"it leaves the skill {edit.id!r} blank"
        if unknown := _unmet(edit.needs, needs, verbs):
            return f"it depends on the unknown {min(unknown)!r}"
        if invented := set(edit.evidence) - {entry.id for entry in evidence}:
            return f"it cites the unknown episode {min(invented)!r}"
    return "its skills depend on each other in a cycle" if _cyclic(needs) else None


def entry_of(draft: Draft, harness: Harness, record: Entry) -> Entry:
    """A strategy after a success and a lesson after a failure. Neither ever takes the other's place."""
    new = Entry(
        record.id.replace("case", "note"), "strategy" if record.sort == "success" else "lesson", "", record.stage
    )
    text = f"{draft.title}. Steps: {'; '.join(draft.steps)}. Applies: {draft.applies} Limits: {draft.limits}"
    old = next((entry for entry in harness.memories if (entry.id, entry.sort) == (draft.replaces, new.sort)), new)
    kinds = tuple(sorted({*old.kinds, *record.kinds}))
    return replace(old, text=text, kinds=kinds, evidence=(*old.evidence, record.id))


def skill_of(edit: SkillEdit, harness: Harness, evidence: Sequence[Entry]) -> Skill:
    """It is credited with the latest episode, and with those that it cites."""
    old = next((skill for skill in harness.skills if skill.id == edit.id), Skill(edit.id, ""))
    cited = [record for record in evidence if record.id in edit.evidence]
    return credited(replace(old, text=edit.text, needs=edit.needs), [*cited, evidence[-1]])


def credited(skill: Skill, records: Sequence[Entry]) -> Skill:
    wins = (*skill.wins, *(record.id for record in records if record.sort == "success"))
    losses = (*skill.losses, *(record.id for record in records if record.sort != "success"))
    return replace(skill, wins=tuple(dict.fromkeys(wins)), losses=tuple(dict.fromkeys(losses)))


def self_contained(edits: Edits, harness: Harness, verbs: Sequence[str]) -> Edits:
    """Without the skills that only made sense beside an edit that was dropped."""
    needs = {skill.id: skill.needs for skill in edits.applied(harness).skills}
    if _cyclic(needs):
        return replace(edits, skills=())
    whole = tuple(skill for skill in edits.skills if not _unmet(skill.needs, needs, verbs))
    return edits if whole == edits.skills else self_contained(replace(edits, skills=whole), harness, verbs)


def _unmet(needs: Iterable[str], skills: Collection[str], verbs: Sequence[str]) -> list[str]:
    """A command counts however much of it is written, as in `go to`."""
    return [need for need in needs if need not in skills and verbs_of([need])[0] not in verbs]


def _cyclic(needs: Mapping[str, Iterable[str]]) -> bool:
    try:
        TopologicalSorter(needs).prepare()
    except CycleError:
        return True
    return False


def _merged[Item: Entry | Skill](items: Iterable[Item], edits: Iterable[Item]) -> tuple[Item, ...]:
    return tuple({item.id: item for item in (*items, *edits)}.values())
