"""How many tasks a domain has and how long they are: typical figures, or those of a text stream or a plug-in."""

import csv
import math
from contextlib import closing
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from statistics import fmean
from typing import Any, get_args

from hamo.core.records import Split, Task, environment_of
from hamo.envs.plugin import PluginSection, PluginSimulator
from hamo.envs.text.simulator import Text
from hamo.envs.webshop.pages import PER_PAGE
from hamo.steps.settings import Settings

CHARS_PER_TOKEN = 4
RESULT_TOKENS = 69  # of a product on one of WebShop's pages of results
SAMPLED = 3  # tasks of each type, whose lengths stand for a plug-in's

Row = dict[str, Any]  # a task type, with the columns of sizes.csv


@dataclass(frozen=True)
class Size:
    """A number of tasks, with their experts' mean turns and the mean tokens of each part."""

    tasks: float
    opening: float
    turns: float
    action: float
    observation: float
    most_turns: float = math.inf  # after which the environment ends any episode


def known_kinds(settings: Settings, environment: str) -> list[str]:
    """The task types that can be taught under these settings. A simulator's are known without its data."""
    return [row["kind"] for row in _rows(settings, environment) if environment == "text" or float(row["train"])]


@lru_cache(maxsize=256)
def size_of(settings: Settings, domain: str, split: Split) -> Size:
    environment, kinds = environment_of(domain), getattr(settings.domain(domain), "tasks", ())
    limit = (settings.data.train_per_task if split == "train" else settings.data.eval_per_task) or math.inf
    rows = [row for row in _rows(settings, environment) if not kinds or row["kind"] in kinds]
    weights = [min(float(row[split]), limit) for row in rows]

    def total(*columns: str) -> float:
        return sum(w * math.prod(float(row[c]) for c in columns) for w, row in zip(weights, rows, strict=True))

    if not (tasks := total()):
        return Size(0, 0, 0, 0, 0)
    turns = total("turns")
    action, observation = (total("turns", part) / turns for part in ("action", "observation"))
    if environment == "webshop":  # an expert sees about one page of results
        observation += (settings.webshop.per_page - PER_PAGE) * RESULT_TOKENS * tasks / turns
    most_turns = 1 if environment == "text" else math.inf
    return Size(tasks, total("opening") / tasks, turns / tasks, action, observation, most_turns)


def _rows(settings: Settings, environment: str) -> list[Row]:
    if plugin := settings.plugin(environment):
        return _sampled(PluginSection(plugin), settings.eval.max_turns)
    if environment == "text":
        return _measured(settings.text.environment(), settings.text.pinned().listed)
    shop = settings.webshop
    variant = {
        "scienceworld": settings.scienceworld.splits,
        "alfworld": settings.alfworld.test,
        "webshop": "eto" if shop.splits == "eto" else shop.catalogue,
    }[environment]
    return [row for row in _typical() if (row["domain"], row["variant"]) == (environment, variant)]


@cache
def _typical() -> list[Row]:
    return list(csv.DictReader((files("hamo.steps") / "sizes.csv").read_text().splitlines()))


@lru_cache(maxsize=16)
def _measured(text: Text, kinds: tuple[str, ...]) -> list[Row]:
    bank = text.bank()
    return [
        {
            "kind": kind,
            **{split: len(bank.listed(kind, split)) for split in get_args(Split)},
            "opening": fmean(len(question.text) + len(question.shown) for question in asked) / CHARS_PER_TOKEN,
            "turns": 1,
            "action": fmean(len(question.answers[0]) for question in asked) / CHARS_PER_TOKEN,
            "observation": 0,
        }
        for kind in kinds
        for asked in [bank.listed(kind, "test").values()]
    ]


@lru_cache(maxsize=64)
def _sampled(section: PluginSection, max_turns: int) -> list[Row]:
    rows = []
    with closing(section.environment().start()) as simulator:
        for kind in section.kinds():
            listed = {split: simulator.tasks(kind, split) for split in get_args(Split)}
            sample = [_lengths(simulator, task, max_turns) for task in next(filter(None, listed.values()))[:SAMPLED]]
            means = {part: fmean(each[part] for each in sample) for part in sample[0]}
            rows.append({"kind": kind, **{split: len(tasks) for split, tasks in listed.items()}, **means})
    return rows


def _lengths(simulator: PluginSimulator, task: Task, max_turns: int) -> dict[str, float]:
    """Without an expert, an episode is taken to reach the turn limit, with answers as long as its first."""
    actions, opening, answers = simulator.expert(task), simulator.reset(task), []
    for action in actions:
        answers.append((outcome := simulator.step(action)).observation)
        if outcome.ending:
            break
    texts = {"opening": [opening.goal + opening.observation], "action": actions or simulator.briefing()[1] or [""]}
    texts["observation"] = answers or [opening.observation]
    tokens = {part: fmean(map(len, own)) / CHARS_PER_TOKEN for part, own in texts.items()}
    return tokens | {"turns": len(answers) or max_turns}
