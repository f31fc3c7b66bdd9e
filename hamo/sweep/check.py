"""`hamo data check`: replays a trajectory file in the real environment, without Ray and without a store."""

import asyncio
import json
import math
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from hamo.analysis.recordings import account
from hamo.core.errors import InputError
from hamo.core.protocols import Environment, EnvironmentSettings
from hamo.core.records import Match
from hamo.envs.scienceworld import CLOSED_CONTAINERS, ScienceWorldSettings
from hamo.envs.text.settings import TextSettings
from hamo.envs.webshop.settings import WebShopSettings
from hamo.rollout.reenactment import Reenactment, reenact
from hamo.rollout.world import World
from hamo.steps.recorded import Entry, Report, locate, read_entries, why_aside
from hamo.steps.settings import Settings
from hamo.sweep.check_manifest import check_manifest
from hamo.sweep.domains import EVERY_KIND, check_kind, read_domain
from hamo.sweep.file import read_sweep
from hamo.sweep.schema import build

MAX_WORLDS = 16
PER_WORLD = 16  # recordings that make starting another simulator worth its time
PROBED = 20  # recordings that choose WebShop's catalogue
# The small catalogue comes first, since indexing the full one takes long.
SHOPS = (("small", "synthetic"), ("full", "human"), ("small", "human"))


@dataclass(frozen=True)
class Checked:
    """`match` is the reason, and `played` None, where the task is unknown."""

    entry: Entry
    match: Match | str
    played: Reenactment | None


def check_file(file: str, env: str, overrides: Sequence[str], as_json: bool) -> int:
    """Prints the outcome. The exit status is 0 if every record was read and replayed, whatever it scored."""
    domain, values = read_domain(env, "--env").removesuffix(f"/{EVERY_KIND}"), _values(overrides)
    settings = build(Settings, values | {"text.manifest": file})
    check_kind(settings, domain, "--env")
    section, notes = settings.domain(domain), []
    if isinstance(section, TextSettings):
        return check_manifest(section, as_json)
    entries, bad = read_entries([locate(file)])
    if isinstance(section, WebShopSettings):
        shop, untried = _fitting_shop(section, values, entries[:PROBED])
        section = shop
        notes.append(f"Checked with webshop.catalogue={shop.catalogue} and webshop.goals={shop.environment().goals}.")
        notes += untried
    checked = _on_worlds(_environment(section), entries, _check, "Replaying")

    report = Report(records=len(entries) + len(bad), problems=list(bad))
    kinds, listed = section.kinds(), _listed(section)
    for each in checked:
        if isinstance(each.match, str):
            report.problems.append(each.entry.problem(each.match))
        elif each.played and (why := why_aside(each.match, kinds, listed)):
            report.observe(each.played)
            report.put_aside(why)
        elif each.played:
            report.admits(each.entry, each.played)
    report.problems.sort(key=lambda problem: problem.position)
    differences = [difference for each in checked for difference in _differences(each)]
    closed = any(d["recorded"].count("door is closed") < d["replayed"].count("door is closed") for d in differences)
    if closed and isinstance(section, ScienceWorldSettings) and "openContainers" not in section.simplifications:
        notes.append(CLOSED_CONTAINERS)
    if as_json:
        print(json.dumps(_document(checked, report, differences, notes), indent=1))
    else:
        print(*notes, *_lines(domain, checked, report, differences), sep="\n")
    return 0 if not bad and all(each.played for each in checked) else 1


def _values(overrides: Sequence[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        (defaults := Path(folder) / "defaults.yaml").write_text("{}")
        return read_sweep(str(defaults), overrides).values


def _environment(section: EnvironmentSettings) -> Environment:
    """ALFWorld's own check asks for training and test games, which a replay does not need."""
    if isinstance(section, ScienceWorldSettings | WebShopSettings):
        section.check()
    return section.environment()


def _fitting_shop(
    given: WebShopSettings, values: Mapping[str, Any], entries: Sequence[Entry]
) -> tuple[WebShopSettings, list[str]]:
    """The catalogue at hand that knows most of the goals and, if it knows few, why others could not be tried."""
    untried: dict[str, None] = {}
    known: dict[WebShopSettings, int] = {}
    for catalogue, goals in SHOPS:
        choice = {"catalogue": catalogue, "goals": goals}
        shop = replace(given, **{name: values.get(f"webshop.{name}", value) for name, value in choice.items()})
        try:
            matches = _on_worlds(_environment(shop), entries, lambda world, _, entry: world.identify(entry.recording))
        except InputError as error:
            untried[str(error)] = None
            continue
        known[shop] = sum(isinstance(match, Match) for match in matches)
        if 2 * known[shop] > len(entries):
            return shop, []
    return max(known, key=known.__getitem__, default=given), list(untried)


async def _check(world: World, domain: str, entry: Entry) -> Checked:
    match = await world.identify(entry.recording)
    played = None if isinstance(match, str) else await reenact(world, domain, match.task, entry.recording)
    return Checked(entry, match, played)


def _on_worlds[T](
    environment: Environment,
    entries: Sequence[Entry],
    work: Callable[[World, str, Entry], Awaitable[T]],
    title: str | None = None,
) -> list[T]:
    """The work's results in the entries' order, from a simulator per core. With a title, it shows progress."""
    cores = len(psutil.Process().cpu_affinity()) if sys.platform == "linux" else psutil.cpu_count()
    worlds = [World(environment) for _ in range(min(cores, MAX_WORLDS, math.ceil(len(entries) / PER_WORLD)))]
    waiting, done = enumerate(entries), dict[int, T]()
    log = Console(stderr=True, highlight=False)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    progress = Progress(*columns, console=log, transient=True, disable=not title or not log.is_interactive)
    bar = progress.add_task(title or "", total=len(entries))

    async def drain(world: World) -> None:
        for index, entry in waiting:
            done[index] = await work(world, environment.name, entry)
            progress.advance(bar)
            if title and not log.is_interactive and len(done) % 100 == 0:
                log.print(f"{title}: {len(done)} of {len(entries)}")

    async def drain_all() -> None:
        await asyncio.gather(*map(drain, worlds))

    try:
        with progress:
            asyncio.run(drain_all())
    finally:
        for world in worlds:
            world.close()
    return [done[index] for index in range(len(entries))]


def _listed(section: EnvironmentSettings) -> set[str] | None:
    if section.splits == "disjoint":
        return None
    with closing(section.environment().start()) as simulator:
        return {task.id for kind in section.kinds() for task in simulator.tasks(kind, "train")}


def _differences(checked: Checked) -> Iterator[dict[str, Any]]:
    """A recording's first one. Later ones often follow from it."""
    if checked.played and checked.played.differing:
        turn = checked.played.differing[0]
        exchange = checked.played.trajectory.exchanges[turn - 1]
        yield {
            "position": checked.entry.position,
            "turn": turn,
            "action": exchange.action,
            "recorded": checked.entry.recording.turns[turn - 1].observation,
            "replayed": exchange.outcome.observation,
        }


def _document(
    checked: Sequence[Checked], report: Report, differences: list[dict[str, Any]], notes: list[str]
) -> dict[str, Any]:
    """`scores`, `positions` and `tasks` have an item per trajectory read."""
    return {
        "trajectories": len(checked),
        "steps": report.compared,
        "matched": report.matched,
        "scores": [each.played and each.played.score for each in checked],
        "positions": [each.entry.position for each in checked],
        "tasks": [each.played and each.played.trajectory.id for each in checked],
        "usable": report.kept,
        "held_out": sum(isinstance(each.match, Match) and bool(each.match.held_out) for each in checked),
        "translated": report.translated,
        "problems": [asdict(problem) for problem in report.problems],
        "differences": differences,
        "notes": notes,
    }


def _lines(domain: str, checked: Sequence[Checked], report: Report, differences: list[dict[str, Any]]) -> Iterator[str]:
    yield from account(domain, report, "--json lists them all")
    if scores := [each.played.score for each in checked if each.played]:
        yield f"The mean score of {len(scores)} replays is {fmean(scores):.1f}; {scores.count(100)} reach 100."
    for first in differences[:1]:
        place = f"{checked[0].entry.unit} {first['position']}, action {first['turn']}"
        yield f"The first observation to differ is at {place}, {first['action'][:120]!r}:"
        yield from (f"  {side}: {first[side][:400]!r}" for side in ("recorded", "replayed"))
