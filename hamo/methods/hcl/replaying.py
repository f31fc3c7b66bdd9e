"""A stage under the replay gate."""

from collections.abc import Sequence
from dataclasses import replace

from hamo.core.errors import MethodError
from hamo.core.records import Task
from hamo.methods.hcl.attempts import Lived, live_through
from hamo.methods.hcl.harness import Harness, HclState, listing, title
from hamo.methods.hcl.prompts import SLOTS, flaw
from hamo.methods.hcl.proposals import add_anchors, generalise, raw_memory, rewrites, write_notes
from hamo.methods.hcl.replay_gate import ReplayGate, Ruling
from hamo.steps.steps import Steps


async def learn_by_replay(state: HclState, domain: str, tasks: Sequence[Task], steps: Steps) -> HclState:
    settings = steps.settings.hcl
    if not (held_out := min(settings.validation, len(tasks) // 2)):
        raise MethodError(f"Stage {steps.stage} has one task, and the replay gate needs two. Lower parts, or use more.")
    gate = ReplayGate(domain, tasks[:held_out], state.anchors, steps)
    training = tasks[held_out:][: settings.episodes]
    for number, start in enumerate(range(0, len(training), settings.batch), 1):
        batch = await live_through(state.harness, domain, training[start : start + settings.batch], steps)
        state = await _revise_memory(state, batch, number, gate, steps)
        anchors = await add_anchors(state.anchors, domain, batch, steps.seed(f"hcl anchors {number}"), steps)
        state = replace(state, anchors=anchors)
        for name, slot in SLOTS.items():
            idle = name == "selection" and not state.harness.memories and not state.harness.skills
            if settings.rewrites and slot.part not in settings.frozen and not idle:
                state = await _revise_prompt(state, name, number, gate, steps)
    steps.notes["hcl"] |= {"episodes": len(training), "gate_episodes": gate.episodes}
    if gate.unguarded:
        remark = "HCL's live harness won none of its anchors when a change was judged, so the budget guarded nothing."
        steps.journal.remark(remark)
    return state


async def _revise_memory(
    state: HclState, batch: Sequence[Lived], number: int, gate: ReplayGate, steps: Steps
) -> HclState:
    """Records, notes and skills stand or fall together. A frozen memory's notes go to the evidence, for skills."""
    settings, stage, live = steps.settings.hcl, steps.stage, state.harness
    changing = [part for part in ("memory", "capability") if part not in settings.frozen]
    if not changing:
        return state
    pool = live.memories if "memory" in changing else state.evidence
    earlier, own = [e for e in pool if e.stage < stage], [e for e in pool if e.stage == stage]
    notes = await write_notes([e for e in own if not e.task], batch, steps.seed(f"hcl notes {number}"), steps)
    if "memory" in changing:
        records = [lived.record(f"case{stage}-{number}-{n}", stage) for n, lived in enumerate(batch, 1)]
        raw = raw_memory([*(entry for entry in own if entry.task), *records], settings.records)
        candidate = replace(live, memories=(*earlier, *raw, *notes))
    else:
        candidate, state = live, replace(state, evidence=(*earlier, *notes))
    if "capability" in changing:
        sources = [entry for entry in (*earlier, *notes) if entry.sort in ("do", "avoid")]
        skills = await generalise(live.skills, sources, steps.seed(f"hcl skills {number}"), steps)
        candidate = replace(candidate, skills=skills)
    if candidate == live:
        return state
    [ruling] = await gate.rule(live, [candidate])
    new = [
        item for item in (*candidate.skills, *candidate.memories[::-1]) if item not in (*live.skills, *live.memories)
    ]
    part = changing[0] if candidate.skills == live.skills else " and ".join(changing)
    steps.journal.decided(part, listing(new), ruling.passed, ruling.reason)
    return _commit(state, candidate) if ruling.passed else state


async def _revise_prompt(state: HclState, name: str, number: int, gate: ReplayGate, steps: Steps) -> HclState:
    live = state.harness
    present = getattr(live.prompts, name)
    texts = await rewrites(name, present, await gate.standing(live), number, steps)
    rulings = {text: Ruling(False, f"invalid template: {problem}") for text in texts if (problem := flaw(name, text))}
    candidates = {t: replace(live, prompts=replace(live.prompts, **{name: t})) for t in texts if t not in rulings}
    rulings |= zip(candidates, await gate.rule(live, list(candidates.values())), strict=True)
    best = max((text for text in texts if rulings[text].passed), key=lambda text: rulings[text].rank, default=None)
    for text in texts:
        outdone = rulings[text].passed and text != best
        reason = f"outdone by another rewrite: {rulings[text].reason}" if outdone else rulings[text].reason
        steps.journal.decided(title(name), text, text == best, reason)
    return state if best is None else _commit(state, candidates[best])


def _commit(state: HclState, harness: Harness) -> HclState:
    return replace(state, harness=harness, version=state.version + 1)
