"""Reads a sweep file and its overrides into checked values by dotted name."""

import math
import re
import reprlib
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import CollectionNode, MappingNode, Node

import hamo
from hamo.core.errors import InputError
from hamo.core.plugins.plugin import Plugin
from hamo.sweep.claims import read_claims
from hamo.sweep.orders import read_design
from hamo.sweep.plugins import by_name, load_plugins, references, specs_of
from hamo.sweep.schema import SPECS, STUDY_SPECS, Spec, find, suggestion

MAX_BYTES = 2**20
MAX_VALUES = 200_000
SECTIONS = {name.partition(".")[0] for name in SPECS if "." in name}
NAME = re.compile(r"[^\W_][\w .,+=()-]{0,99}")
# The overrides that may name a plug-in.
NAMING = re.compile(r"\s*((vary|arms)\.([^=]*\.)?)?(method|stream)\s*=|\s*(vary|arms(\.[^.=]*)?)\s*=", re.IGNORECASE)


@dataclass
class SweepFile:
    """`specs` includes the settings of the `plugins`. Those of the `unread` plug-ins are passed over."""

    default_name: str
    values: dict[str, Any] = field(default_factory=dict)
    vary: dict[str, Any] = field(default_factory=dict)  # a list of values, or a design of orders
    arms: dict[str, dict[str, Any]] = field(default_factory=dict)
    claims: list[dict[str, Any]] = field(default_factory=list)
    plugins: dict[str, Plugin] = field(default_factory=dict)
    unread: set[str] = field(default_factory=set)
    specs: dict[str, Spec] = field(default_factory=SPECS.copy)

    def check(self, name: str, value: Any) -> Any:
        return by_name(name, find(name, self.specs).check(value))

    @property
    def name(self) -> str:
        name = unicodedata.normalize("NFC", self.default_name if (given := self.values.get("name")) is None else given)
        if not NAME.fullmatch(name):
            raise InputError(f"name: {name!r} cannot name a folder. Set `name` to letters, digits and - or _.")
        return name


def shipped() -> dict[str, Path]:
    package = Path(hamo.__file__).parent
    folder = package / "sweeps" if (package / "sweeps").is_dir() else package.parent / "sweeps"  # wheel or clone
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def read_sweep(reference: str, overrides: Sequence[str] = (), plugins: bool = False) -> SweepFile:
    """`reference` is a file or the name of a shipped sweep. Overriding a varied setting stops varying it.

    Only with `plugins` are the user's Python files opened and run.
    """
    path = _locate(reference)
    document = _load(path, str(path))
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold settings, one `key: value` per line, such as `seeds: 3`.")
    return sweep_of(document, overrides, path, plugins)


def sweep_of(document: dict[Any, Any], overrides: Sequence[str], path: Path, plugins: bool) -> SweepFile:
    """The same for a document that stands at `path`."""
    sweep = SweepFile(path.stem)
    naming = [_override(sweep, override) for override in overrides if NAMING.match(override)]
    named = list(dict.fromkeys(references([document, *naming])))
    if plugins:
        with redirect_stdout(sys.stderr):  # what they print is no part of a command's output
            sweep.plugins = load_plugins(named, path.parent)
        sweep.specs |= {spec.name: spec for plugin in sweep.plugins.values() for spec in specs_of(plugin).values()}
    else:
        sweep.unread = {reference.name for reference in named} - SECTIONS - SPECS.keys()
    _merge(sweep, document)
    for override in overrides:
        _merge(sweep, _override(sweep, override), overriding=True)
    return sweep


def apply_overrides(sweep: SweepFile, overrides: Sequence[str]) -> None:
    """Without a file to name the plug-ins, any unknown section is taken for one's, and passed over."""
    for override in overrides:
        setting = _setting(override.partition("=")[0].strip().lower().removeprefix("vary."))
        sweep.unread |= {setting.partition(".")[0]} - SECTIONS if "." in setting else set()
        _merge(sweep, _override(sweep, override), overriding=True)


def _override(sweep: SweepFile, override: str) -> dict[str, Any]:
    name, equals, text = override.partition("=")
    if not equals:
        raise InputError(f"{override!r} is not an override. Write KEY=VALUE, such as eval.temperature=0.")
    setting = _setting(name := name.strip())
    spec, unread = sweep.specs.get(setting), setting.partition(".")[0] in sweep.unread
    # Text is taken as typed, so that a prompt may hold colons and braces.
    as_typed = unread or (spec is not None and spec.is_text and text != "null")
    return {name: text if as_typed else _load(text, f"The override {name}")}


def _setting(name: str) -> str:
    return (name.split(".", 2)[-1] if name.lower().startswith("arms.") else name).lower()


def _locate(reference: str) -> Path:
    if Path(reference).is_file():
        path = Path(reference)
    elif (path := shipped().get(reference.removesuffix(".yaml"), Path())) == Path():
        raise InputError(
            f"There is no sweep file {reference!r}.{suggestion(reference, shipped())} "
            f"Give a YAML file, or one of {', '.join(shipped())}."
        )
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than a sweep file may be, which is {MAX_BYTES // 2**20} MB.")
    return path


def _load(source: Path | str, place: str) -> Any:
    # This loader follows YAML 1.2, in which 2e-4 is a number, and it refuses a repeated key.
    loader = YAML(typ="safe", pure=True)
    try:
        if _expanded(tree := loader.compose(source), {}) > MAX_VALUES:
            raise InputError(f"{place} expands to more than {MAX_VALUES:,} values. Use fewer, or fewer YAML aliases.")
        return None if tree is None else loader.constructor.construct_document(tree)
    except (YAMLError, OSError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        where = f", line {mark.line + 1}" if mark and isinstance(source, Path) else ""
        raise InputError(f"{place}{where} is not valid YAML: {problem}.") from None


def _expanded(node: Node | None, counted: dict[int, float]) -> float:
    """How many values a node has once its aliases are written out. One that contains itself has no end."""
    if not isinstance(node, CollectionNode):
        return 1
    if id(node) not in counted:
        counted[id(node)] = math.inf
        children = chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value
        counted[id(node)] = min(1 + sum(_expanded(child, counted) for child in children), MAX_VALUES + 1)
    return counted[id(node)]


def _merge(sweep: SweepFile, document: dict[Any, Any], overriding: bool = False) -> None:
    plain = {}
    for key, value in document.items():
        head, _, rest = str(key).strip().partition(".")
        nested = {rest: value} if rest else value
        if head.lower() == "vary":
            if not rest and overriding:
                sweep.vary.clear()
            varied = {name: _varied(sweep, name, values) for name, values in _for_arms(sweep, nested, "vary").items()}
            _add(sweep.vary, varied, "vary", overriding)
        elif head.lower() == "arms":
            if not rest and overriding:
                sweep.arms.clear()
            if "." in rest:
                arm, _, name = rest.partition(".")
                nested = {arm: {name: value}}
            for arm, changes in _mapping(nested, "arms").items():
                checked = {name: sweep.check(name, v) for name, v in _for_arms(sweep, changes, f"arms.{arm}").items()}
                _add(sweep.arms.setdefault(str(arm), {}), checked, f"arms.{arm}", overriding)
        elif head.lower() == "claims":
            sweep.claims = read_claims(nested)
        else:
            plain[key] = value
    for name, value in _flatten(sweep, plain, "the sweep").items():
        sweep.values[name] = sweep.check(name, value)
        if overriding:
            sweep.vary.pop(name, None)


def _add(known: dict[str, Any], new: dict[str, Any], place: str, overriding: bool = False) -> None:
    if not overriding and (repeated := known.keys() & new.keys()):
        raise InputError(f"{min(repeated)} is set twice in {place}. Remove one.")
    known.update(new)


def _varied(sweep: SweepFile, name: str, values: Any) -> Any:
    if name == "order" and (design := read_design(values)):
        return design
    if values == []:
        raise InputError(f"vary: {name} has no values. List some, or remove the line.")
    return list(dict.fromkeys(sweep.check(name, v) for v in (values if isinstance(values, list) else [values])))


def _for_arms(sweep: SweepFile, document: Any, place: str) -> dict[str, Any]:
    flat = _flatten(sweep, document, place)
    if name := next((name for name in flat if find(name, sweep.specs).name in STUDY_SPECS), None):
        raise InputError(f"{name} belongs to the whole study, so arms cannot differ in it. Set it at the top level.")
    return flat


def _mapping(value: Any, place: str) -> dict[Any, Any]:
    if value is not None and not isinstance(value, dict):
        raise InputError(f"{place} must hold `key: value` lines, not {reprlib.repr(value)}.")
    return value or {}


def _flatten(sweep: SweepFile, document: Any, place: str) -> dict[str, Any]:
    """Sections may be nested or written with dots."""

    def pairs() -> Iterator[tuple[str, Any]]:
        for key, value in _mapping(document, place).items():
            name = str(key).strip().lower()
            if name.partition(".")[0] in sweep.unread:
                continue
            if name in (*SECTIONS, *sweep.plugins) and (value is None or isinstance(value, dict)):
                yield from ((f"{name}.{str(inner).strip().lower()}", v) for inner, v in (value or {}).items())
            else:
                yield name, value

    flat: dict[str, Any] = {}
    for name, value in pairs():
        _add(flat, {name: value}, place)
    return flat
