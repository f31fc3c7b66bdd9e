"""A stage under the judge gate: a model reviews the draft that follows each episode, and nothing is played again."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from hamo.core.records import Task
from hamo.methods.clipping import clip
from hamo.methods.hcl.attempts import Lived, live_through, question
from hamo.methods.hcl.drafts import TRACE, Edits, credited, entry_of, fault, self_contained, skill_of, write_draft
from hamo.methods.hcl.harness import Anchor, Entry, Harness, HclState, Skill, listing
from hamo.methods.hcl.replies import Verdict
from hamo.methods.prompting import chat_agent
from hamo.steps.steps import Steps

EVIDENCE = 500  # the latest episodes
ANCHORS = 5  # per task type
PAGE = 16  # anchors in one question
RELIES = 6  # ids shown with each, those under review first
DECISIONS = ("reject", "merge", "commit")

Rulings = dict[Entry | Skill, str | None]  # why each edit is dropped, or None if it is kept


async def learn_by_judge(state: HclState, domain: str, tasks: Sequence[Task], steps: Steps) -> HclState:
    settings = steps.settings
    training, verbs = tasks[: settings.hcl.episodes], chat_agent(settings, domain).verbs
    for number, task in enumerate(training, 1):
        [lived] = await live_through(state.harness, domain, [task], steps)
        record = lived.record(f"case{steps.stage}-{number}", steps.stage)
        state = await _learn_from(state, domain, lived, record, verbs, steps)
    steps.notes["hcl"]["episodes"] = len(training)
    return state


async def _learn_from(
    state: HclState, domain: str, lived: Lived, record: Entry, verbs: Sequence[str], steps: Steps
) -> HclState:
    settings, used = steps.settings.hcl, lived.attempt.episode.cards
    if (draft := await write_draft(state, lived, record, verbs, steps)) is None:
        return state
    evidence = (*state.evidence, record)[-EVIDENCE:]
    counted = _counted(state.harness, used, record, settings.frozen)
    skills = () if "capability" in settings.frozen else draft.skills
    entries = () if "memory" in settings.frozen else (entry_of(draft, counted, record),)
    edits = Edits(entries, tuple(skill_of(edit, counted, evidence) for edit in skills))

    rulings: Rulings
    if problem := fault(skills, counted, evidence, verbs):
        rulings, discarded = dict.fromkeys(edits.items, f"structural fault: {problem}"), True
    elif settings.mode == "stability":
        rulings, discarded = await _as_a_whole(edits, state, lived, steps)
    else:
        rulings, discarded = await _edit_by_edit(edits, state, lived, verbs, steps), False
    for item, reason in rulings.items():
        part = "memory" if isinstance(item, Entry) else "capability"
        steps.journal.decided(part, str(item), reason is None, reason or "approved")
    if discarded:
        return state

    kept = edits.only([item for item, reason in rulings.items() if reason is None])
    anchors, task = state.anchors, lived.opening.task
    alike = [anchor.task for anchor in anchors if anchor.task.kind == task.kind]
    room = len(alike) < ANCHORS and task not in alike  # a stage may come again
    if lived.attempt.won and room and kept.entries == edits.entries and (kept.items or not edits.items):
        relies = tuple(dict.fromkeys([*used, *(item.id for item in kept.items)]))
        anchors += (Anchor(steps.stage, domain, task, lived.opening.goal, relies),)
    return HclState(kept.applied(counted), state.version + 1, anchors, evidence)


def _counted(harness: Harness, used: Sequence[str], record: Entry, frozen: Sequence[str]) -> Harness:
    """With the episode's result added to the counts of what the router chose in it."""
    validated = used if record.sort == "success" and "memory" not in frozen else ()
    return Edits(
        tuple(replace(e, validations=e.validations + 1) for e in harness.memories if e.id in validated),
        tuple(credited(s, [record]) for s in harness.skills if s.id in used and "capability" not in frozen),
    ).applied(harness)


async def _as_a_whole(edits: Edits, state: HclState, lived: Lived, steps: Steps) -> tuple[Rulings, bool]:
    """Also whether even the evidence is discarded. A partial merge keeps it, and a failure's lesson."""
    if not edits.items:
        return {}, False
    verdict = await _review(edits.items, state.anchors, state.harness, lived, steps)
    rulings: Rulings = {item: _objection(verdict, item) for item in edits.items}
    discarded = verdict is None or verdict.decision == "reject"
    if not discarded and not lived.attempt.won:
        rulings |= dict.fromkeys(edits.skills, "the episode failed")
    return rulings, discarded


async def _edit_by_edit(edits: Edits, state: HclState, lived: Lived, verbs: Sequence[str], steps: Steps) -> Rulings:
    async def review(item: Entry | Skill) -> str | None:
        citing = [anchor for anchor in state.anchors if item.id in anchor.relies]
        return _objection(await _review([item], citing, state.harness, lived, steps), item)

    reasons = dict(zip(edits.items, await asyncio.gather(*map(review, edits.items)), strict=True))
    kept = self_contained(edits.only([item for item in reasons if not reasons[item]]), state.harness, verbs).items
    return {item: None if item in kept else why or "needs a dropped edit" for item, why in reasons.items()}


def _objection(verdict: Verdict | None, item: Entry | Skill) -> str | None:
    if verdict is None:
        return "unusable verdict"
    if verdict.broken:
        return f"breaks an anchor: {verdict.reason}"
    merged = verdict.decision == "merge" and isinstance(item, Entry) and item.sort == "lesson"
    return None if merged or verdict.decision == "commit" else f"not approved: {verdict.reason}"


async def _review(
    items: Sequence[Entry | Skill], anchors: Sequence[Anchor], live: Harness, lived: Lived, steps: Steps
) -> Verdict | None:
    """The sternest verdict over all pages of anchors, or None if one is unusable."""
    ids = {item.id for item in items}
    replaced = [item for item in Edits(live.memories, live.skills).items if item.id in ids]

    def relied_on(anchor: Anchor) -> str:
        return ", ".join(sorted(anchor.relies, key=lambda id: id not in ids)[:RELIES])

    async def page(shown: Sequence[Anchor]) -> Verdict | None:
        cases = (f"{n}. {clip(a.goal, 200)} Relies on: {relied_on(a)}" for n, a in enumerate(shown, 1))
        asked = question(
            "You review an update to an agent's strategies and skills. It was drafted from this episode.",
            lived.trace(TRACE),
            f"The update:\n{listing(items)}",
            f"It replaces:\n{listing(replaced)}",
            "Anchors, which are tasks that the agent has won and must still win:\n" + ("\n".join(cases) or "(none)"),
            "Commit the update if the episode supports it and it would help with other tasks. Merge it if only the "
            "episode's record, or the lesson of its failure, is worth keeping. Reject it if it would mislead. "
            'Reply in JSON: {"reason": one sentence, "broken": [the numbers of the anchors that it would break], '
            '"decision": "commit", "merge" or "reject"}.',
        )
        seed = steps.seed(f"hcl review {lived.opening.task.id}")
        return await steps.consult(
            "judge", asked, Verdict, seed, sound=lambda v: max(v.broken, default=0) <= len(shown)
        )

    pages = await asyncio.gather(*(page(anchors[at : at + PAGE]) for at in range(0, len(anchors) or 1, PAGE)))
    verdicts = [verdict for verdict in pages if verdict]
    if len(verdicts) < len(pages):
        return None
    return min(
        verdicts,
        key=lambda verdict: (verdict.decision != "reject", not verdict.broken, DECISIONS.index(verdict.decision)),
    )
