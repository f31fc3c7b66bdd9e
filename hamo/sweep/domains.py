"""A stream's entries: whole environments, single task types, and `ENV/*` for a domain per task type."""

import reprlib
from collections.abc import Sequence
from dataclasses import replace

from hamo.core.errors import InputError
from hamo.core.records import environment_of
from hamo.envs.text.manifest import spelled
from hamo.steps.settings import ENVIRONMENTS, Settings
from hamo.steps.sizes import known_kinds
from hamo.sweep.schema import suggestion

EVERY_KIND = "*"


def read_domain(entry: str, setting: str, plugins: Sequence[str] = ()) -> str:
    """An entry in its one spelling. Only its environment is checked."""
    domain = "/".join(map(spelled, entry.split("/", 1)))
    if (name := environment_of(domain)) not in (known := [*ENVIRONMENTS, *plugins]):
        raise InputError(
            f"{setting}: there is no {reprlib.repr(entry)}.{suggestion(name, known)} "
            f"Choose from {', '.join(known)}. Add /KIND for one task type, or /* for each."
        )
    return domain


def check_kind(settings: Settings, domain: str, setting: str) -> None:
    name, narrowed, kind = domain.partition("/")
    if narrowed and kind not in (kinds := known_kinds(settings, name)):
        near = [known for known in kinds if kind in known.replace("-", "_").split("_")]
        hint = f" Did you mean {near[0]}?" if len(near) == 1 else suggestion(kind, kinds)
        raise InputError(f"{setting}: {name} has no task type {reprlib.repr(kind)}.{hint} It has {', '.join(kinds)}.")


def with_domains(settings: Settings) -> Settings:
    """The settings with their stream written out, and their manifest pinned. No other data is needed."""
    plugins = [plugin.name for plugin in settings.plugins if plugin.purpose == "stream"]
    entries = [read_domain(entry, "stream", plugins) for entry in settings.stream]
    if "text" in map(environment_of, entries):
        settings = replace(settings, text=settings.text.pinned())
    settings = replace(settings, stream=tuple(domain for entry in entries for domain in _expand(settings, entry)))
    stream = set(settings.stream)
    if len(stream) < len(settings.stream):
        raise InputError("stream: a domain is listed twice. To come back to one, set `parts` and `order=interleaved`.")
    for domain in settings.stream:
        if (whole := environment_of(domain)) != domain and whole in stream:
            raise InputError(f"stream: {domain} is part of {whole}, which is listed too. Remove one.")
    for stage, (domain, _) in settings.stages().items():
        if stage != domain and stage in stream:
            raise InputError(f"stream: {stage} would also name a part of {domain}. Rename it, or set parts=1.")
    return settings


def _expand(settings: Settings, entry: str) -> list[str]:
    name, _, kind = entry.partition("/")
    if kind != EVERY_KIND:
        check_kind(settings, entry, "stream")
        return [entry]
    chosen = getattr(settings.domain(name), "tasks", ())
    if not (domains := [f"{name}/{kind}" for kind in known_kinds(settings, name) if not chosen or kind in chosen]):
        raise InputError(f"stream: {entry} is empty. Set {name}.tasks from {', '.join(known_kinds(settings, name))}.")
    return domains
