"""How a study's latest run differs from its first launch."""

from collections.abc import Iterator

from hamo.analysis.archive import ArmRecord, StudyRecord


def altered(before: ArmRecord, after: ArmRecord) -> list[str]:
    """A setting that only one of two releases knows is no change. Nor is testing untaught domains after all."""
    now = dict(after.essentials)
    if after.dotted.get("eval.untaught"):
        del now["eval.untaught"]
    return [
        f"{key} was {old} and is now {now[key]}" for key, old in before.essentials.items() if now.get(key, old) != old
    ]


def changes(first: StudyRecord, now: StudyRecord) -> Iterator[str]:
    if set(now.seeds) != set(first.seeds):
        yield f"The seeds were {list(first.seeds)} and are now {list(now.seeds)}."
    for verb, ours, theirs in (("Added", now, first), ("Withdrawn", first, now)):
        yield from (f"{verb}: {c}, with a margin of {c.margin:g}." for c in ours.claims if c not in theirs.claims)
    old, new = ({arm.name: arm for arm in study.arms} for study in (first, now))
    for verb, listed, other in (("added", new, old), ("removed", old, new)):
        if names := [name for name in listed if name not in other]:
            yield f"Arms {verb}: {', '.join(names)}."
    hit: dict[str, list[str]] = {}
    for name in (name for name in new if name in old):
        for change in altered(old[name], new[name]):
            hit.setdefault(change, []).append(name)
    for change, names in hit.items():
        yield f"{change}, in {'every arm' if len(names) == len(new) else ', '.join(names)}."
