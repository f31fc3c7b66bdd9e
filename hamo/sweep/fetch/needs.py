"""What a sweep or an environment needs, worked out while its data is still missing."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from hamo.core.errors import InputError
from hamo.core.records import environment_of
from hamo.envs.alfworld.games import ROOT
from hamo.envs.folders import environment_folder, named_file
from hamo.envs.scienceworld_lists import LIST_FILES
from hamo.envs.webshop.settings import CATALOGUES, INSTRUCTIONS
from hamo.envs.webshop.splits import ETO_LISTS
from hamo.envs.webshop.tagger import MODEL, find_model
from hamo.methods import METHODS
from hamo.steps.settings import ENVIRONMENTS, Settings
from hamo.store.places import place_of
from hamo.sweep.casting import model_names
from hamo.sweep.checkpoints import cached, local_folder, pinned_revision
from hamo.sweep.fetch import contents
from hamo.sweep.fetch.items import Item
from hamo.sweep.fetch.sources import published
from hamo.sweep.file import shipped
from hamo.sweep.plugins import Reference
from hamo.sweep.schema import find, suggestion
from hamo.sweep.study import Study, expand_study

FETCHABLE = tuple(name for name in ENVIRONMENTS if name != "text")
SCIENCEWORLD_LISTS = tuple(LIST_FILES.values())
FETCH = "Run `hamo data fetch` with the same sweep."
OWN_QUESTIONS = "A text stream's files are your own. Check them with `hamo data check MANIFEST --env text`."
OWN_FILES = "A plug-in's files are your own. Give its sweep to fetch the models."
WITHOUT_FULL = "To leave out the full catalogue, and ETO's files for it, add webshop.catalogue=small."


@dataclass(frozen=True)
class Model:
    setting: str
    name: str
    revision: str | None
    present: bool


@dataclass(frozen=True)
class Needs:
    """`own` are the missing files that only the user has, each with the setting that names it."""

    items: Sequence[Item]
    models: Sequence[Model] = ()
    own: dict[Path, str] = field(default_factory=dict)
    notes: Sequence[str] = ()


def find_needs(target: str, overrides: Sequence[str], out: str) -> Needs:
    if Reference.of("stream", target):
        return Needs([], notes=[OWN_FILES])
    name = environment_of(target.lower())
    if target.lower() in ENVIRONMENTS or (name in ENVIRONMENTS and not Path(target).suffix):
        return _of_environment(name, overrides)
    if not Path(target).is_file() and target.removesuffix(".yaml") not in shipped():
        known = [*FETCHABLE, *shipped()]
        raise InputError(
            f"There is no environment or sweep file {target!r}.{suggestion(name, known)} "
            f"Give a YAML file, or one of {', '.join(known)}."
        )
    return study_needs(expand_study(target, overrides), out)


def _of_environment(name: str, overrides: Sequence[str]) -> Needs:
    """The files for all of its settings. Only the catalogue is large enough to be worth narrowing."""
    catalogues = list(CATALOGUES)
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not find(key := key.strip().lower()).name.startswith(f"{name}."):
            raise InputError(f"{override!r} is not {name}.KEY=VALUE. To fetch by other settings, give a sweep.")
        if key == "webshop.catalogue":
            catalogues = [find(key).check(text)]
    if name == "text":
        return Needs([], notes=[OWN_QUESTIONS])
    if name == "scienceworld":
        return Needs(_items([*SCIENCEWORLD_LISTS, "eto_sciworld_sft.json"]))
    if name == "alfworld":
        return Needs(_items([ROOT, "eto_alfworld_sft.json"]))
    names = [*_tagger(), INSTRUCTIONS, *(file for catalogue in catalogues for file in CATALOGUES[catalogue])]
    items = _items([*names, *ETO_LISTS, "eto_webshop_sft.json"] if "full" in catalogues else names)
    return Needs(items, notes=[WITHOUT_FULL] if len(catalogues) > 1 and not items[-1].present else [])


def study_needs(study: Study, out: str) -> Needs:
    arms = [arm.settings for arm in study.arms]
    names = [name for settings in arms for name in _environment_files(settings)]
    own, fetchable = {}, {item.path: name for name, item in published().items()}
    for setting, name in (named for settings in arms for named in _named_files(settings)):
        if (file := named_file(name)) in fetchable:
            names.append(fetchable[file])
        elif not os.path.exists(file):  # noqa: PTH110
            own[Path(name).absolute()] = setting
    items = _items(names)
    if any("alfworld" in settings.environments() and settings.alfworld.splits == "published" for settings in arms):
        whole = partial(contents.games, published=True)
        items = [replace(item, inspect=whole) if item.path.name == ROOT else item for item in items]

    pins = place_of(out) / study.name / "pins"
    models = []
    for name, setting in {name: key for settings in arms for key, name in model_names(settings).items()}.items():
        if not local_folder(setting, name):
            revision = pinned_revision(pins, name)
            models.append(Model(setting, name, revision, cached(name, revision) is not None))
    return Needs(items, models, own)


def _environment_files(settings: Settings) -> Iterator[str]:
    if "scienceworld" in settings.environments() and settings.scienceworld.splits == "eto":
        yield from SCIENCEWORLD_LISTS
    if "alfworld" in settings.environments():
        yield ROOT
    if "webshop" in settings.environments():
        shop = settings.webshop
        yield from (*_tagger(), *CATALOGUES[shop.catalogue])
        if shop.human:
            yield INSTRUCTIONS
        if shop.splits == "eto":
            yield from ETO_LISTS


def _named_files(settings: Settings) -> Iterator[tuple[str, str]]:
    for domain in settings.environments() if METHODS[settings.method].imitates(settings) else ():
        yield from ((f"{domain}.trajectories", name) for name in settings.domain(domain).trajectories)
    if settings.method == "agent_tuning":
        yield "agent_tuning.chat", settings.agent_tuning.chat


def _tagger() -> list[str]:
    """Not needed if spaCy's model is installed as a package."""
    folder = environment_folder("webshop")
    try:
        return [MODEL] if find_model(folder) == folder / MODEL else []
    except InputError:
        return [MODEL]


def _items(names: Sequence[str]) -> list[Item]:
    """Smallest first, so that a long download holds nothing else up."""
    known = published()
    return sorted((known[name] for name in dict.fromkeys(names)), key=lambda item: item.size)
