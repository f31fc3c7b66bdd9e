"""Reads a sweep file and its overrides into checked values by dotted name."""

import math
import re
import reprlib
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import CollectionNode, MappingNode, Node

import hamo
from hamo.core.errors import InputError
from hamo.sweep.claims import read_claims
from hamo.sweep.orders import read_design
from hamo.sweep.schema import ARM_SPECS, SPECS, find, suggestion

MAX_BYTES = 2**20
MAX_VALUES = 200_000
SECTIONS = {name.partition(".")[0] for name in SPECS if "." in name}
NAME = re.compile(r"[^\W_][\w .,+=()-]{0,99}")


@dataclass
class SweepFile:
    default_name: str
    values: dict[str, Any] = field(default_factory=dict)
    vary: dict[str, Any] = field(default_factory=dict)  # a list of values, or a design of orders
    arms: dict[str, dict[str, Any]] = field(default_factory=dict)
    claims: list[dict[str, Any]] = field(default_factory=list)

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


def read_sweep(reference: str, overrides: Sequence[str] = ()) -> SweepFile:
    """`reference` is a file or the name of a shipped sweep. Overriding a varied setting stops varying it."""
    path = _locate(reference)
    sweep = SweepFile(path.stem)
    document = _load(path, str(path))
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold settings, one `key: value` per line, such as `seeds: 3`.")
    _merge(sweep, document)
    apply_overrides(sweep, overrides)
    return sweep


def apply_overrides(sweep: SweepFile, overrides: Sequence[str]) -> None:
    for override in overrides:
        name, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"{override!r} is not an override. Write KEY=VALUE, such as eval.temperature=0.")
        name = name.strip()
        spec = SPECS.get((name.split(".", 2)[-1] if name.lower().startswith("arms.") else name).lower())
        # Text is taken as typed, so that a prompt may hold colons and braces.
        as_typed = spec is not None and spec.is_text and text != "null"
        _merge(sweep, {name: text if as_typed else _load(text, f"The override {name}")}, overriding=True)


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
    try:
        if _expanded(YAML(typ="safe", pure=True).compose(source), {}) > MAX_VALUES:
            raise InputError(f"{place} expands to more than {MAX_VALUES:,} values. Use fewer, or fewer YAML aliases.")
        return YAML(typ="safe", pure=True).load(source)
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
            varied = {name: _varied(name, values) for name, values in _flatten(nested, "vary").items()}
            _add(sweep.vary, varied, "vary", overriding)
        elif head.lower() == "arms":
            if not rest and overriding:
                sweep.arms.clear()
            if "." in rest:
                arm, _, name = rest.partition(".")
                nested = {arm: {name: value}}
            for arm, changes in _mapping(nested, "arms").items():
                checked = {name: _arm_spec(name).check(v) for name, v in _flatten(changes, f"arms.{arm}").items()}
                _add(sweep.arms.setdefault(str(arm), {}), checked, f"arms.{arm}", overriding)
        elif head.lower() == "claims":
            sweep.claims = read_claims(nested)
        else:
            plain[key] = value
    for name, value in _flatten(plain, "the sweep").items():
        sweep.values[name] = find(name).check(value)
        if overriding:
            sweep.vary.pop(name, None)


def _add(known: dict[str, Any], new: dict[str, Any], place: str, overriding: bool = False) -> None:
    if not overriding and (repeated := known.keys() & new.keys()):
        raise InputError(f"{min(repeated)} is set twice in {place}. Remove one.")
    known.update(new)


def _varied(name: str, values: Any) -> Any:
    spec = _arm_spec(name)
    if name == "order" and (design := read_design(values)):
        return design
    if values == []:
        raise InputError(f"vary: {name} has no values. List some, or remove the line.")
    return list(dict.fromkeys(spec.check(value) for value in (values if isinstance(values, list) else [values])))


def _arm_spec(name: str) -> Any:
    if find(name).name not in ARM_SPECS:
        raise InputError(f"{name} belongs to the whole study, so arms cannot differ in it. Set it at the top level.")
    return ARM_SPECS[name]


def _mapping(value: Any, place: str) -> dict[Any, Any]:
    if value is not None and not isinstance(value, dict):
        raise InputError(f"{place} must hold `key: value` lines, not {reprlib.repr(value)}.")
    return value or {}


def _flatten(document: Any, place: str) -> dict[str, Any]:
    """Sections may be nested or written with dots."""

    def pairs() -> Iterator[tuple[str, Any]]:
        for key, value in _mapping(document, place).items():
            name = str(key).strip().lower()
            if name in SECTIONS and (value is None or isinstance(value, dict)):
                yield from ((f"{name}.{str(inner).strip().lower()}", v) for inner, v in (value or {}).items())
            else:
                yield name, value

    flat: dict[str, Any] = {}
    for name, value in pairs():
        _add(flat, {name: value}, place)
    return flat
