"""Expands a sweep into arms and seeds, and checks what no single value can show."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from hamo.analysis.claims import Claim
from hamo.analysis.results import Arm, show
from hamo.core.errors import InputError
from hamo.core.protocols import EnvironmentSettings
from hamo.core.records import Split, environment_of
from hamo.methods import METHODS
from hamo.methods.plugin import PluginName
from hamo.steps.sections.roles import BACKBONE
from hamo.steps.settings import Settings
from hamo.steps.sizes import size_of
from hamo.sweep.claims import claim_problem, complete_claim
from hamo.sweep.domains import with_domains
from hamo.sweep.experts import with_experts
from hamo.sweep.file import SweepFile, read_sweep
from hamo.sweep.orders import INTERLEAVED, Design, is_interleaved, order_of
from hamo.sweep.plugins import with_plugins
from hamo.sweep.schema import ARM_SPECS, StudySettings, build, suggestion

MAX_TRIALS = 10_000


@dataclass(frozen=True)
class Study:
    name: str
    settings: StudySettings
    seeds: tuple[int, ...]
    arms: tuple[Arm, ...]
    reference: str
    claims: tuple[Claim, ...]
    remarks: tuple[str, ...]


def make_ready(study: Study) -> Study:
    """The study with its experts found, once its environments are known to run on this machine."""
    arms = [arm.settings for arm in study.arms]
    for section in dict.fromkeys(each.domain(name) for each in arms for name in each.environments()):
        section.check()
    for domain in dict.fromkeys((name, each.domain(name), each.eval.split) for each in arms for name in each.stream):
        _check_domain(*domain)
    for arm in study.arms:
        _check_parts(arm.settings)
        METHODS[arm.settings.method].check(arm.settings)
    return replace(study, arms=tuple(replace(arm, settings=with_experts(arm.settings)) for arm in study.arms))


def expand_study(reference: str, overrides: Sequence[str] = ()) -> Study:
    """A study as its file gives it. Its data and Java may still be missing."""
    sweep = read_sweep(reference, overrides, plugins=True)
    settings = build(StudySettings, sweep.values)
    seeds = range(settings.seeds) if isinstance(settings.seeds, int) else settings.seeds
    _limit(settings.seeds if isinstance(settings.seeds, int) else len(seeds))
    if not seeds or len(set(seeds)) < len(seeds):
        raise InputError("seeds: give a count of at least 1, or a list with no seed twice.")

    unvaried = _settings(sweep, {})
    changes = _design(sweep, settings.design, unvaried, len(seeds))
    varied = list(dict.fromkeys([*sweep.vary, *(key for arm in sweep.arms.values() for key in arm)]))
    arms: dict[Settings, str] = {}
    for change in changes:
        arm = _settings(sweep, change)
        arms.setdefault(arm, _label(arm, unvaried, change, sweep))
    named = [(label, arm) for arm, label in arms.items()]
    named += [(label, _settings(sweep, change)) for label, change in sweep.arms.items()]
    for label in sweep.arms:
        # A named arm may restate one that is there already, but not take its name for something else.
        if len({arm for other, arm in named if other == label}) > 1 or not label.strip():
            raise InputError(f"arms: the name {label!r} is taken by an arm with other settings. Choose another.")
    first = unvaried if unvaried in arms else named[0][1]
    expanded = tuple(
        Arm(label, _with_card_writer(arm, first.model), {key: _get(arm, key) for key in varied})
        for label, arm in dict(named).items()
    )
    claims, remarks = [], list(_idle(sweep, expanded))
    for claim in (complete_claim(given, arms[first], settings.margin) for given in sweep.claims):
        if not (problem := claim_problem(claim, expanded)):
            claims.append(claim)
        elif overrides and sweep.claims == read_sweep(reference).claims and expand_study(reference):
            # The file is sound by itself, and has only been scaled down.
            remarks.append(f"The overrides leave out the claim that {claim}.")
        else:
            raise InputError(f"claims: {problem}")
    return Study(
        sweep.name, settings, tuple(seeds), expanded, arms[first], tuple(dict.fromkeys(claims)), tuple(remarks)
    )


def _check_domain(name: str, section: EnvironmentSettings, split: Split) -> None:
    if name == environment_of(name):
        return section.check_split(split)
    try:
        section.check()
        section.check_split(split)
    except InputError as error:
        raise InputError(f"stream: {name}: {error}") from None


def _check_parts(settings: Settings) -> None:
    for domain in settings.stream:
        most = len(settings.domain(domain).kinds()) * (settings.data.train_per_task or settings.parts)
        if (name := environment_of(domain)) == "text" or settings.plugin(name):  # whose size is exact
            most = int(size_of(settings, domain, "train").tasks)
        if most < settings.parts:
            raise InputError(f"parts: {domain} has at most {most} training tasks. Lower parts, or use more tasks.")


def _with_card_writer(settings: Settings, model: str) -> Settings:
    """All backbones of a study read the same cards, so that they also train on the same anchors."""
    writer = model if settings.roles.distiller == BACKBONE else settings.roles.distiller
    if settings.cards.model or settings.model == writer:
        return settings
    return replace(settings, cards=replace(settings.cards, model=writer))


def _design(sweep: SweepFile, design: str, unvaried: Settings, seeds: int) -> list[dict[str, Any]]:
    vary = dict(sweep.vary)
    if isinstance(orders := vary.get("order"), Design):
        # By position, so that they also fit arms with another stream.
        positions = {stage: position for position, stage in enumerate(unvaried.stages(), 1)}
        vary["order"] = [tuple(map(positions.get, order)) for order in orders.orders(unvaried, MAX_TRIALS // seeds)]
    counts = [len(values) for values in vary.values()]
    _limit(seeds * (len(sweep.arms) + (math.prod(counts) if design == "grid" else 1 + sum(counts))))
    if design == "grid":
        return [dict(zip(vary, values, strict=True)) for values in product(*vary.values())]
    return [{}, *({name: value} for name, values in vary.items() for value in values)]


def _limit(trials: int) -> None:
    if trials > MAX_TRIALS:
        raise InputError(f"The sweep has more than {MAX_TRIALS:,} trials. Vary less, or use fewer seeds.")


def _idle(sweep: SweepFile, arms: Sequence[Arm]) -> Iterator[str]:
    """A plug-in's setting makes no arm where the plug-in is not used."""
    for name, values in sweep.vary.items():
        if (owner := name.partition(".")[0]) in sweep.plugins and set(values) - {arm.varied[name] for arm in arms}:
            yield f"{name} is not varied, since the arms that would differ in it do not use {owner}."


def _settings(sweep: SweepFile, change: Mapping[str, Any]) -> Settings:
    values = {**sweep.values, **change}
    settings = with_domains(with_plugins(build(Settings, values), sweep.plugins.values(), values))
    if (method := settings.method) not in METHODS and not isinstance(method, PluginName):
        known = [*METHODS, *(name for name, plugin in sweep.plugins.items() if plugin.purpose == "method")]
        raise InputError(
            f"method: there is no method {values['method']!r}.{suggestion(method, known)} "
            f"Choose from {', '.join(known)}, or give a .py file."
        )
    settings = replace(settings, order=order_of(settings))
    _check_testing(settings)
    return settings


def _check_testing(settings: Settings) -> None:
    asked, roles = settings.eval, METHODS[settings.method].roles
    if settings.release and settings.anchors.select == "all" and settings.method == "hamo" and asked.cards != "none":
        raise InputError("release would delete every card under anchors.select=all. Change one of them.")
    if asked.cards in ("random", "other_domain") and roles and "cards" not in roles:
        raise InputError(f"eval.cards={asked.cards} is for strategy cards, and {settings.method} has another memory.")
    if asked.cards == "other_domain" and roles and len(settings.stream) == 1:
        raise InputError("eval.cards=other_domain needs a stream of two domains or more. Add one, or use ENV/*.")
    if asked.loss and settings.data.thoughts:
        raise InputError("eval.loss scores bare actions, which a model taught data.thoughts never writes. Drop one.")


def _get(settings: Settings, name: str) -> Any:
    """None for a setting of a plug-in that the arm does not use."""
    if name not in ARM_SPECS:
        owner, _, own = name.partition(".")
        return dict(plugin.values)[own] if (plugin := settings.plugin(owner)) else None
    value: Any = settings
    for part in name.split("."):
        value = getattr(value, part)
    return value


def _label(arm: Settings, unvaried: Settings, change: Mapping[str, Any], sweep: SweepFile) -> str:
    """The method and what else differs from the reference, so a name stays when the sweep grows."""

    def differs(name: str) -> bool:
        if name in ARM_SPECS:
            return bool(_get(arm, name) != _get(unvaried, name))
        return change[name] != sweep.values.get(name, sweep.specs[name].default)

    changed = (name for name in sorted(change) if name != "method" and differs(name) and _has(arm, name))
    return " ".join([arm.method, *(f"{name}={show(_named(arm, name, change[name]), brief=True)}" for name in changed)])


def _has(arm: Settings, name: str) -> bool:
    return hasattr(arm, name.partition(".")[0])


def _named(arm: Settings, name: str, written: Any) -> Any:
    """An order of task types is told by positions, since its names are too long to tell two orders apart."""
    if name == "order" and is_interleaved(written):
        return INTERLEAVED
    if name == "order" and any(domain != environment_of(domain) for domain in arm.stream):
        positions: dict[object, int] = {stage: position for position, stage in enumerate(arm.stages(), 1)}
        return [positions[stage] for stage in arm.order]
    return _get(arm, name)
