"""Reads a score table from any tool, as people save it. What is ambiguous is refused by its line."""

import csv
import io
import json
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice, product
from pathlib import Path
from typing import NoReturn

import numpy as np

from hamo.analysis.scores import ArmScores, Scores, Seed, measured
from hamo.core.errors import InputError

NEEDED = ("arm", "seed", "stage", "domain", "score")
SUFFIXES = (".csv", ".tsv", ".txt")
ABSENT = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
SHAPING = ("stream", "parts")  # arms that agree in these must have the same stages and domains
MAX_BYTES, MAX_ARMS, MAX_DOMAINS, MAX_STAGES, MAX_CELLS = 100 * 2**20, 1000, 100, 1000, 10**7
TITLE_LINES = 50
SHOWN = 5


@dataclass(slots=True)
class Row:
    line: int
    arm: str
    seed: Seed
    stage: int
    domain: str
    score: float
    loss: float
    trained: str
    settings: tuple[tuple[str, str], ...]


def read_scores(path: Path, reference: str | None, settings: Collection[str]) -> tuple[Scores, list[str]]:
    """The scores, and remarks on them. Columns named in `settings` must be the same throughout an arm."""
    rows = list(_rows(path))
    if all(math.isnan(row.score) for row in rows):
        raise InputError(f"{path} has no scores under its header.")
    if any(not math.isnan(row.loss) for row in rows):  # else the column may name each arm's training loss
        for row in (row for row in rows if dict(row.settings)["loss"] or row.loss < 0 or row.loss == math.inf):
            _refuse(path, row.line, "its loss is not a number of nats from 0. Rename a column that means another loss")
    _respell(rows)
    _refuse_duplicates(path, rows)
    by_arm = defaultdict(list)
    for row in rows:
        by_arm[row.arm].append(row)
    seeds = tuple(sorted({row.seed for row in rows}, key=lambda seed: (isinstance(seed, str), seed)))
    stages, domains = {row.stage for row in rows} | {0}, {row.domain for row in rows}
    sizes = {"arms": (by_arm, MAX_ARMS), "domains": (domains, MAX_DOMAINS), "stages": (stages, MAX_STAGES)}
    for what, (found, most) in sizes.items():
        if len(found) > most:
            raise InputError(f"{path} has more than {most:,} {what}. Split it.")
    if len(by_arm) * len(seeds) * len(stages) * len(domains) > MAX_CELLS:
        raise InputError(f"{path} spans more than {MAX_CELLS:,} combinations of arm, seed, stage and domain. Split it.")

    shapes: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for own in by_arm.values():
        shapes[_shape(own[0])] += own
    axes = {
        shape: (tuple(sorted({0, *(r.stage for r in group)})), tuple(dict.fromkeys(r.domain for r in group)))
        for shape, group in shapes.items()
    }
    varied = _settings(path, by_arm, settings)
    arms = {name: _arm(path, own, seeds, *axes[_shape(own[0])], varied[name]) for name, own in by_arm.items()}
    chosen = [name for name in arms if name == reference] or [
        name for name in arms if reference is None or name.casefold() == reference.strip().casefold()
    ]
    if not chosen:
        raise InputError(f"--reference: {path} has no arm {reference!r}. Its arms are {', '.join(islice(arms, 40))}.")
    orders = {arm.order for arm in arms.values()}
    permuted = len(orders) > 1 and len({tuple(sorted(order)) for order in orders}) == 1
    if permuted and "order" not in varied[chosen[0]]:
        arms = {name: replace(arm, varied={**arm.varied, "order": ",".join(arm.order)}) for name, arm in arms.items()}
    # Two arms with the same columns differ in something that is not listed, and so might any others.
    kinds = {(tuple(arm.varied.values()), arm.matrix.tobytes()) for arm in arms.values()}
    described = "method" in varied[chosen[0]] and len(kinds) == len({values for values, _ in kinds})
    assumed = not described and permuted and len(orders) == len(arms) > 2
    scores = Scores(arms, seeds, chosen[0], described or assumed)
    caution = "Each arm has its own order, so they are taken for orders of one method. A column `method` can say."
    return scores, [*[caution] * assumed, *_remarks(rows, scores, reference)]


def _rows(path: Path) -> Iterator[Row]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than a score table may be, which is {MAX_BYTES // 2**20} MB.")
        text = (content := path.read_bytes()).decode(json.detect_encoding(content))
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text. Save it as CSV UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    lines = io.StringIO(unicodedata.normalize("NFC", text), newline=None).readlines()
    start, separator, header = _header(path, lines)
    if repeated := [name for name in (*NEEDED, "trained", "loss") if header.count(name) > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]}. Remove one.")
    described = [name for name in header if name and name not in (*NEEDED, "trained")]
    reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            line = start + 1 + reader.line_num
            if not "".join(cells).strip() or _names(cells) == header:
                continue
            if any(cell.strip() for cell in cells[len(header) :]):
                _refuse(path, line, "it has more cells than the header. Quote any text or decimal comma that splits")
            yield _row(path, line, defaultdict(str, zip(header, map(_plain, cells), strict=False)), described)
    except csv.Error as error:
        _refuse(path, start + 1 + reader.line_num, f"{error}. Look for a quote that is not closed")


def _header(path: Path, lines: Sequence[str]) -> tuple[int, str, list[str]]:
    filled = islice((number for number, line in enumerate(lines) if line.strip()), TITLE_LINES)
    candidates = [
        (number, separator, _names(next(csv.reader([lines[number][:10_000]], delimiter=separator))))
        for number, separator in product(filled, ",;\t|")
    ]
    best = max(candidates, key=lambda found: len(set(NEEDED) & set(found[2])), default=(0, ",", list[str]()))
    if missing := [name for name in NEEDED if name not in best[2]]:
        raise InputError(
            f"{path} has no column {', '.join(missing)}. It must be a text table with the header {','.join(NEEDED)}."
        )
    return best


def _names(cells: Sequence[str]) -> list[str]:
    names = [cell.strip().strip('\ufeff"').casefold() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _plain(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it."""
    return re.sub(r"^'(?=[-=+@])", "", cell.strip())


def _row(path: Path, line: int, cells: dict[str, str], described: Sequence[str]) -> Row:
    if empty := [name for name in NEEDED[:-1] if not cells[name]]:
        _refuse(path, line, f"it has no {empty[0]}")
    seed, stage, score = _number(cells["seed"]), _number(cells["stage"]), _number(cells["score"].removesuffix("%"))
    if not (stage.is_integer() and stage >= 0):
        _refuse(path, line, f"the stage {cells['stage'][:40]!r} is not a whole number from 0")
    if cells["score"].casefold() not in ABSENT and not 0 <= score <= 100:
        _refuse(path, line, f"the score {cells['score'][:40]!r} is not a number from 0 to 100")
    label = int(seed) if seed.is_integer() and abs(seed) < 2**53 else cells["seed"].casefold()
    trained = "" if cells["trained"].casefold() in ABSENT else cells["trained"]
    if not math.isnan(loss := _number(cells["loss"])) or cells["loss"].casefold() in ABSENT:
        cells["loss"] = ""
    settings = tuple((name, cells[name]) for name in described)
    return Row(line, cells["arm"], label, int(stage), cells["domain"], score, loss, trained, settings)


def _number(text: str) -> float:
    text = text.strip().replace(",", ".")
    return float(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) else math.nan


@lru_cache(maxsize=MAX_ARMS)
def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())


def _respell(rows: Sequence[Row]) -> None:
    """Names that differ only in case or a final stop are one, except arms that have a score in the same place."""
    domains: dict[str, str] = {}
    arms: dict[str, str] = {}
    places: dict[object, str] = {}
    distinct = set()
    for row in rows:
        row.domain = domains.setdefault(_folded(row.domain), row.domain)
        if places.setdefault((_folded(row.arm), row.seed, row.stage, row.domain), row.arm) != row.arm:
            distinct.add(_folded(row.arm))
    for row in rows:
        if _folded(row.arm) not in distinct:
            row.arm = arms.setdefault(_folded(row.arm), row.arm)


def _refuse_duplicates(path: Path, rows: Sequence[Row]) -> None:
    lines = defaultdict(list)
    for row in rows:
        lines[row.arm, row.seed, row.stage, row.domain].append(row.line)
    if repeated := [(place, numbers) for place, numbers in lines.items() if len(numbers) > 1]:
        named = "; ".join(
            f"lines {' and '.join(map(str, numbers[:SHOWN]))} are arm {arm!r}, seed {seed}, stage {stage}, {domain}"
            for (arm, seed, stage, domain), numbers in repeated[:SHOWN]
        )
        more = f"; and {len(repeated) - SHOWN} more" if len(repeated) > SHOWN else ""
        raise InputError(f"{path} has duplicate rows: {named}{more}. Keep one of each, or name the arms apart.")


def _shape(row: Row) -> tuple[str, ...]:
    return tuple(value for name, value in row.settings if name in SHAPING)


def _settings(path: Path, by_arm: Mapping[str, Sequence[Row]], known: Collection[str]) -> dict[str, dict[str, str]]:
    """Each arm's value in the further columns that describe whole arms."""
    changing = set()
    for first, *rows in by_arm.values():
        for row in rows:
            for (name, ours), (_, theirs) in zip(row.settings, first.settings, strict=True):
                if ours.casefold() != theirs.casefold():
                    changing.add(name)
                    if name in known:
                        problem = f"arm {row.arm!r} has {name} {ours!r}, but {theirs!r} on line {first.line}"
                        _refuse(path, row.line, f"{problem}. Different protocols are not pooled: name them as two arms")
    return {arm: {k: v for k, v in rows[0].settings if k not in changing} for arm, rows in by_arm.items()}


def _arm(
    path: Path,
    rows: Sequence[Row],
    seeds: Sequence[Seed],
    stages: tuple[int, ...],
    domains: tuple[str, ...],
    varied: Mapping[str, str],
) -> ArmScores:
    matrix, loss = np.full((2, len(seeds), len(stages), len(domains)), np.nan)
    trained = [[""] * len(stages) for _ in seeds]
    seed_at, stage_at = ({label: at for at, label in enumerate(axis)} for axis in (seeds, stages))
    for row in rows:
        if row.stage == 0 and re.sub(r"-\d+$", "", row.trained.casefold()) in map(str.casefold, domains):
            _refuse(path, row.line, f"stage 0 is the untrained model, but trained {row.trained!r}. Count stages from 1")
        seed, stage = seed_at[row.seed], stage_at[row.stage]
        place = seed, stage, domains.index(row.domain)
        matrix[place], loss[place] = row.score, row.loss
        taught = trained[seed][stage] = trained[seed][stage] or row.trained
        if row.trained and row.trained.casefold() != taught.casefold():
            _refuse(path, row.line, f"this stage trained {row.trained!r}, but {taught!r} on an earlier line")
    return ArmScores(rows[0].arm, stages, domains, matrix, trained, varied, measured(loss))


def _remarks(rows: Sequence[Row], scores: Scores, reference: str | None) -> Iterator[str]:
    if reference is None and len(scores.arms) > 1:
        yield f"The reference is the first arm, {scores.reference}. --reference chooses another."
    if absent := [str(row.line) for row in rows if math.isnan(row.score)]:
        yield f"Rows without a score count as missing: {len(absent)}, from line {', '.join(absent[:SHOWN])}."
    if not any(row.score > 1 for row in rows):
        yield "No score is above 1. Scores are read as 0-100, so multiply shares by 100."
    for arm in scores.arms.values():
        if np.isnan(arm.metrics["final"]).all():
            yield f"{arm.name} has no final score: no seed has every domain at stage {arm.stages[-1]}."
        if len(arm.orders) > 1:
            yield f"{arm.name}: its seeds differ in order, so its curves mix orders and its seed variance holds theirs."
        if len(arm.domains) > 1 and (strays := {name for seed in range(len(arm.matrix)) for name in arm.strays(seed)}):
            yield f"{arm.name} gets no forgetting or transfer where it trained {min(strays)!r}, which names no domain."
    if len({row.domain for row in rows}) > 1 and "learning" not in scores.metrics:
        yield "There is no forgetting or transfer without a column `trained` that names each stage's domain."


def _refuse(path: Path, line: int, problem: str) -> NoReturn:
    raise InputError(f"{path}, line {line}: {problem}.")
