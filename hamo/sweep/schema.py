"""Every setting by its dotted name, with the one check of its value and the one wording of its errors."""

import dataclasses
import difflib
import operator
import reprlib
import string
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import pydantic

from hamo.analysis.claims import MARGIN
from hamo.analysis.tracking import WandbSettings
from hamo.core.errors import InputError
from hamo.core.settings import setting
from hamo.runtime.resources import ResourceSettings
from hamo.steps.settings import Settings

LIMITS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}  # by the name in `operator`
NOUNS = {int: "a whole number", float: "a number", bool: "true or false", str: "text", NoneType: "null"}
INFINITY = ("inf", ".inf", "infinity", "∞")  # where `inf` is a choice. It stays text, since JSON has no such number
STRICTNESS = pydantic.ConfigDict(allow_inf_nan=False)


@dataclass(frozen=True)
class StudySettings:
    """Settings of the whole study, which cannot be varied."""

    name: str | None = setting(None, "The study's folder under `--out`. The default is the file's name.")
    seeds: int | tuple[int, ...] = setting(3, "A number of replicates, counted from 0, or a list of seeds.", ge=0)
    design: Literal["grid", "one_at_a_time"] = setting(
        "grid", "Run every combination under `vary`, or change one setting of the reference at a time."
    )
    margin: float = setting(MARGIN, "Points below which a difference does not matter. Claims take it by default.", gt=0)
    paper: bool = setting(False, "Show the HaMo paper's scores beside this study's.")
    max_gpus: int | None = setting(None, "GPUs that the study may hold at once. The default is all.", ge=0)
    resources: ResourceSettings = field(default_factory=ResourceSettings)
    wandb: WandbSettings = field(default_factory=WandbSettings)


@dataclass(frozen=True)
class Spec:
    name: str
    type: Any
    default: Any
    metadata: Mapping[str, Any]

    def check(self, value: Any) -> Any:
        """The value in its proper type. Choices match in any letter case, and one item may stand for a list."""
        if vet := self.metadata.get("vet"):
            for given in value if isinstance(value, list) else [value]:
                vet(self.name, str(given))
        try:
            checked = pydantic.TypeAdapter(self.type, config=STRICTNESS).validate_python(self._tidy(value))
        except ValueError, TypeError:
            raise self._refusal(value) from None
        items = checked if isinstance(checked, tuple) else (checked,)
        numbers = [item for item in items if isinstance(item, int | float)]
        within = (getattr(operator, key)(n, limit) for key, limit in self.limits.items() for n in numbers)
        if not all(within) or (checked in ("", ()) and "min_length" in self.metadata):
            raise self._refusal(value)
        if "placeholders" in self.metadata:
            self._check_template(checked)
        return checked

    @property
    def limits(self) -> dict[str, float]:
        return {key: self.metadata[key] for key in LIMITS if key in self.metadata}

    @property
    def allowed(self) -> str:
        """The values that it takes, in words."""
        kinds = " or ".join(dict.fromkeys(NOUNS.get(leaf, leaf) for leaf in _leaves(self.type)))
        if get_origin(self.type) is tuple:
            kinds = f"a list, each item {kinds}"
        bounds = " and ".join(f"{LIMITS[key]} {limit}" for key, limit in self.limits.items())
        return f"{kinds} ({bounds})" if bounds else kinds

    @property
    def is_plain(self) -> bool:
        """Whether a sweep file can hold its values."""
        return all(isinstance(leaf, str) or leaf in NOUNS for leaf in _leaves(self.type))

    @property
    def is_text(self) -> bool:
        return set(_leaves(self.type)) - {NoneType} == {str} and get_origin(self.type) is not tuple

    def _tidy(self, value: Any) -> Any:
        leaves = list(_leaves(self.type))
        choices = {leaf.lower(): leaf for leaf in leaves if isinstance(leaf, str)}

        def tidy(item: Any) -> Any:
            if isinstance(item, bool) and bool not in leaves:
                raise TypeError("true and false are not numbers")
            if "inf" in choices and str(item).strip().lower() in INFINITY:
                return "inf"
            if isinstance(item, int | float) and self.is_text:
                return str(item)
            return choices.get(item.strip().lower(), item) if isinstance(item, str) else item

        if isinstance(value, list):
            return [tidy(item) for item in value]
        return [tidy(value)] if get_origin(self.type) is tuple else tidy(value)

    def _refusal(self, value: Any) -> InputError:
        hint, variable = "", "description" in self.metadata and self.name not in STUDY_SPECS
        if isinstance(value, list) and get_origin(self.type) is not tuple and variable:
            hint = " To try several values, list them under `vary`."
        return InputError(f"{self.name}: {reprlib.repr(value)} is not allowed. Use {self.allowed}.{hint}")

    def _check_template(self, template: str) -> None:
        allowed = self.metadata["placeholders"]
        known = f"Its placeholders are {', '.join(f'{{{name}}}' for name in allowed)}" if allowed else "It has none"
        advice = f"{known}; write a literal brace twice."
        try:
            used = {name for _, name, _, _ in string.Formatter().parse(template) if name is not None}
            if unknown := used - set(allowed):
                raise InputError(f"{self.name}: {{{min(unknown)}}} is not a placeholder. {advice}")
            template.format(**dict.fromkeys(allowed, ""))
        except (ValueError, LookupError) as error:
            raise InputError(f"{self.name}: {error}. {advice}") from None
        if missing := set(self.metadata.get("needs", ())) - used:
            raise InputError(f"{self.name}: the text must contain {{{min(missing)}}}.")


def _leaves(annotation: Any) -> Iterator[Any]:
    """The plain types and the literal choices in an annotation."""
    if get_origin(annotation) in (Union, UnionType, tuple, Literal):
        for argument in get_args(annotation):
            if argument is not Ellipsis:
                yield from _leaves(argument)
    else:
        yield annotation


def _specs(section: Any, prefix: str = "") -> Iterator[Spec]:
    for item in dataclasses.fields(section):
        if dataclasses.is_dataclass(item.type):
            yield from _specs(item.type, f"{prefix}{item.name}.")
        elif "description" in item.metadata:
            yield Spec(prefix + item.name, item.type, item.default, item.metadata)


ARM_SPECS = {spec.name: spec for spec in _specs(Settings)}
STUDY_SPECS = {spec.name: spec for spec in _specs(StudySettings)}
SPECS = STUDY_SPECS | ARM_SPECS


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known words, or nothing."""
    known = list(known)
    related = [name for name in known if name.startswith(f"{word}.") or name.endswith(f".{word}")]
    close = related or difflib.get_close_matches(word, known, n=1)
    return f" Did you mean {' or '.join(close)}?" if close else ""


def find(name: str, specs: Mapping[str, Spec] = SPECS) -> Spec:
    if name not in specs:
        hint = suggestion(name, [*specs, "vary", "arms", "claims"]) or " docs/settings.md lists them all."
        raise InputError(f"There is no setting {reprlib.repr(name)}.{hint}")
    return specs[name]


def build[T](section: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """A settings dataclass from checked values by dotted name."""
    arguments = {}
    for item in dataclasses.fields(section):  # type: ignore[arg-type]
        if isinstance(item.type, type) and dataclasses.is_dataclass(item.type):
            arguments[item.name] = build(item.type, values, f"{prefix}{item.name}.")
        elif prefix + item.name in values:
            arguments[item.name] = values[prefix + item.name]
    return section(**arguments)
