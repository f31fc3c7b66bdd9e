"""The plug-ins that a sweep names: their names, which need no file, and their classes and settings, which do."""

import inspect
import re
from annotationlib import Format
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self, get_type_hints

from hamo.core.errors import InputError, PluginError
from hamo.core.keys import fingerprint
from hamo.core.plugins.faults import blaming, defined
from hamo.core.plugins.loading import load
from hamo.core.plugins.plugin import Plugin, Purpose, declared
from hamo.core.plugins.source import Source, read_source
from hamo.core.records import environment_of
from hamo.envs.plugin import Environment
from hamo.envs.text.manifest import spelled
from hamo.methods import METHODS
from hamo.methods.method import Method
from hamo.methods.plugin import PluginName
from hamo.steps.settings import Settings
from hamo.steps.step import Step, codec
from hamo.store.store import TRAIN
from hamo.sweep.schema import SPECS, Spec

WRITTEN = re.compile(r"(?P<file>.+?\.py)(?::(?P<member>\w+))?(?P<kind>/.*)?", re.IGNORECASE)
TAKEN = {*METHODS, *dir(Settings), *(name.partition(".")[0] for name in SPECS), "vary", "arms", "claims", "all"}
BASES: dict[Purpose, type] = {"method": Method, "stream": Environment}


@dataclass(frozen=True)
class Reference:
    """`FILE.py` or `FILE.py:Class`. In a stream, `/KIND` may follow."""

    purpose: Purpose
    file: str
    member: str | None
    kind: str

    @classmethod
    def of(cls, purpose: Purpose, text: str) -> Self | None:
        found = WRITTEN.fullmatch(text.strip())
        return cls(purpose, found["file"], found["member"], found["kind"] or "") if found else None

    @property
    def name(self) -> str:
        """The file's, and then the class's if one is given."""
        words = Path(self.file).stem, re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", self.member or "")
        return "_".join(dict.fromkeys(filter(None, (re.sub(r"\W+", "_", w.lower()).strip("_") for w in words))))


def references(document: Any, key: str = "") -> Iterator[Reference]:
    """Those under `method` and `stream`, wherever these stand."""
    if isinstance(document, dict):
        for inner, value in document.items():
            yield from references(value, str(inner).rpartition(".")[2].strip().lower())
    elif isinstance(document, list):
        for item in document:
            yield from references(item, key)
    elif isinstance(document, str):
        yield from (found for purpose in BASES if key == purpose and (found := Reference.of(purpose, document)))


def by_name(setting: str, value: Any) -> Any:
    """A checked value, with each plug-in's name in place of its file."""
    if setting not in BASES:
        return value
    if isinstance(value, tuple):
        return tuple(by_name(setting, item) for item in value)
    return found.name + found.kind if (found := Reference.of("stream", value)) else value


def load_plugins(named: Iterable[Reference], folder: Path) -> dict[str, Plugin]:
    """By name, with their default settings. Files are looked for in `folder` and in the working folder."""
    plugins: dict[str, Plugin] = {}
    sources: dict[Path, Source] = {}
    for reference in named:
        if (name := reference.name) in TAKEN or not name:
            raise InputError(
                f"{reference.purpose}: {reference.file} would be named {name!r}, which is taken. Rename it."
            )
        if (path := _locate(reference, folder)) not in sources:
            sources[path] = read_source(path)
        plugin = Plugin(name, reference.purpose, sources[path], _member(reference, sources[path]))
        plugin = replace(plugin, values=tuple((key, spec.default) for key, spec in specs_of(plugin).items()))
        if fingerprint(plugins.setdefault(name, plugin)) != fingerprint(plugin):
            raise InputError(
                f"{reference.purpose}: two plug-ins would be named {name!r}. Rename a file, or add :Class to one."
            )
    return plugins


def specs_of(plugin: Plugin) -> dict[str, Spec]:
    """By their names within the plug-in."""
    owner, specs = plugin.definition(), {}
    with blaming(defined(owner)):
        hints = get_type_hints(owner, format=Format.FORWARDREF) if declared(owner) else {}
    for name, field in declared(owner).items():
        spec = Spec(f"{plugin.name}.{name}", hints.get(name, type(field.default)), None, field.metadata)
        if name != name.lower() or not spec.is_plain:
            raise PluginError(
                f"{defined(owner)}: the setting {name} needs a name in lower case, and a type made of int, float, "
                "bool, str, None, a Literal of texts and tuple[..., ...]."
            )
        try:
            default = spec.check(list(field.default) if isinstance(field.default, tuple) else field.default)
        except InputError as error:
            raise PluginError(f"{defined(owner)}: the default of {error}") from None
        specs[name] = replace(spec, default=default)
    return specs


def with_plugins(settings: Settings, plugins: Iterable[Plugin], values: Mapping[str, Any]) -> Settings:
    """The settings with those plug-ins that they use, set to the checked `values` by dotted name."""
    method = settings.method.strip().lower()
    named = {"method": {method}, "stream": {spelled(environment_of(entry)) for entry in settings.stream}}
    used = {
        each.name: replace(each, values=tuple((k, values.get(f"{each.name}.{k}", v)) for k, v in each.values))
        for each in plugins
        if each.name in named[each.purpose]
    }
    own = used.get(method)
    method = PluginName.of(own) if own and own.purpose == "method" else method
    return replace(settings, method=method, plugins=tuple(used[name] for name in sorted(used)))


def record_of(plugin: Plugin) -> dict[str, Any]:
    """For a study's record, which has it under `plugins` by name. Each arm's settings have its values."""
    return asdict(replace(plugin, values=tuple((key, None) for key, _ in plugin.values)))


def with_recorded(settings: Settings, records: Mapping[str, Any], stored: Mapping[str, Any]) -> Settings:
    """The same with plug-ins as a study ran them, whatever has become of their files. Using one runs its text."""
    return with_plugins(settings, map(codec(Plugin).validate_python, records.values()), restored(stored))


def restored(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Values with the tuples that JSON made lists of."""

    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return {name: frozen(value) for name, value in stored.items()}


def _locate(reference: Reference, folder: Path) -> Path:
    given = Path(re.sub(r"^~(?=/)", lambda _: str(Path.home()), reference.file))
    places = list(dict.fromkeys((base / given).absolute() for base in (folder, Path())))
    if not (found := [place for place in places if place.is_file()]):
        raise InputError(f"{reference.purpose}: there is no file {' or '.join(map(str, places))}.")
    if len(found) > 1 and len({fingerprint(read_source(place)) for place in found}) > 1:
        raise InputError(f"{reference.purpose}: both {found[0]} and {found[1]} exist. Rename one, or give a full path.")
    return found[0]


def _member(reference: Reference, source: Source) -> str:
    """Without a name, it is the only class of its kind, apart from abstract ones that it extends."""
    module, base = load(source), BASES[reference.purpose]
    own = {n: c for n, c in vars(module).items() if isinstance(c, type) and c.__module__ == source.module}
    for step in (each for each in own.values() if issubclass(each, Step) and "kind" in vars(each)):
        if step.kind == TRAIN or not re.fullmatch(r"[a-z]\w*", str(step.kind)):
            raise PluginError(f"{defined(step)}: a step's `kind` must be one word in lower case, and not {TRAIN}.")
    classes = {name: each for name, each in own.items() if issubclass(each, base) and name == each.__name__}
    extended = {parent for each in classes.values() for parent in each.__mro__[1:] if inspect.isabstract(parent)}
    found = [reference.member] if reference.member else [name for name, each in classes.items() if each not in extended]
    if len(found) > 1:
        raise PluginError(f"{source.file} has {' and '.join(found)}. Choose one, as {reference.file}:{found[-1]}.")
    if not found or found[0] not in classes:
        others = f" It has {' and '.join(classes)}." if classes else ""
        wanted = " ".join(["class", *found, f"that extends hamo.plugins.{base.__name__}"])
        raise PluginError(f"{reference.purpose}: {source.file} has no {wanted}.{others}")
    if missing := sorted(getattr(owner := classes[found[0]], "__abstractmethods__", ())):
        raise PluginError(f"{defined(owner)}: {owner.__name__} lacks {' and '.join(missing)}.")
    return found[0]
