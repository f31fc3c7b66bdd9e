"""Measures WebShop's index on a catalogue grown from the small one: build, search and memory per worker.

    python benchmarks/webshop.py FOLDER QUERIES.jsonl --products 1200000

FOLDER holds the small catalogue's official files. Each line of QUERIES.jsonl has a `query`.
"""

import argparse
import json
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil

from hamo.envs.webshop.settings import CATALOGUES, INSTRUCTIONS, WebShopSettings

GOALS = 12_087
SIMULATORS = 32
KEPT, INVENTED = 0.5, 0.03  # shares of a grown product's words; the rest follow the real words' frequencies
TAIL = 20_000_000  # possible invented words


def grow(source: Path, target: Path, count: int) -> None:
    """Each product takes a real one's shape and options, and new words for half of the text that is searched."""
    products, notes = (json.loads((source / name).read_bytes()) for name in CATALOGUES["small"])
    for product in products:
        if isinstance(product["small_description"], str):
            product["small_description"] = [product["small_description"]]
    texts = [[text.split() for text in (p["name"], p["full_description"], p["small_description"][0])] for p in products]
    real = np.array([word for fields in texts for words in fields for word in words], object)
    ends = np.cumsum([len(words) for fields in texts for words in fields]).tolist()
    rng, goals = np.random.default_rng(0), {}
    with (target / CATALOGUES["full"][0]).open("w") as items, (target / CATALOGUES["full"][1]).open("w") as attributes:
        for number in range(count):
            if (slot := number % len(products)) == 0:
                words = _varied(real, rng)
                fields = [" ".join(words[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
            product, asin = products[slot], f"G{number:09d}"
            title, description, bullet = fields[3 * slot : 3 * slot + 3]
            bullets = [bullet, *product["small_description"][1:]]
            grown = {"asin": asin, "name": title, "full_description": description, "small_description": bullets}
            items.write(("," if number else "[") + json.dumps(product | grown))
            attributes.write(f'{"," if number else "{"}"{asin}":{json.dumps(notes[product["asin"]])}')
            if len(goals) < GOALS * (number + 1) / count:
                wanted = notes[product["asin"]]["attributes"][:2] or ["new"]
                wish = f"i am looking for {title.lower()[:90]}"
                goals[asin] = [{"instruction": wish, "instruction_attributes": wanted, "instruction_options": []}]
        items.write("]")
        attributes.write("}")
    (target / INSTRUCTIONS).write_text(json.dumps(goals))
    if (model := source.absolute() / "en_core_web_sm").exists():
        (target / model.name).symlink_to(model)


def _varied(real: np.ndarray, rng: np.random.Generator) -> list[str]:
    """An invented word's chance falls as one over its rank, so the vocabulary keeps growing with the catalogue."""
    luck = rng.random(len(real))
    words = np.where(luck < KEPT, real, rng.choice(real, len(real)))
    invented = luck > 1 - INVENTED
    rarest_real = len(Counter(real.tolist()))
    ranks = np.exp(rng.uniform(np.log(rarest_real), np.log(TAIL), invented.sum())).astype(int)
    words[invented] = [f"x{rank:x}" for rank in ranks]
    return words.tolist()


def build() -> str:
    began, clock = time.perf_counter(), time.process_time()
    WebShopSettings().check()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"{time.process_time() - clock:.0f} s of CPU ({time.perf_counter() - began:.0f} s), peak {peak:.0f} MB"


def work(queries: list[str]) -> str:
    """Time every query as a whole step, then play episodes on as many threads as an actor has."""
    clock = time.process_time()
    settings = WebShopSettings()
    simulator = settings.environment().start()
    start = time.process_time() - clock
    tasks = [task for kind in settings.kinds() for task in simulator.tasks(kind, "test")]
    simulator.reset(tasks[0])
    cpu, wall = [], []
    for query in queries:
        began, clock = time.perf_counter(), time.thread_time()
        simulator.step(f"search[{query}]")
        cpu.append(1000 * (time.thread_time() - clock))
        wall.append(1000 * (time.perf_counter() - began))

    def play(share: int) -> None:
        own = settings.environment().start()
        for task in tasks[share::SIMULATORS]:
            own.reset(task)
            for action in own.expert(task):
                own.step(action)

    with ThreadPoolExecutor(SIMULATORS) as threads:
        list(threads.map(play, range(SIMULATORS)))
    spread = [f"median {statistics.median(times):.1f} ms, worst {max(times):.1f} ms" for times in (cpu, wall)]
    return f"start {start:.1f} s of CPU; search {spread[0]} of CPU ({spread[1]})"


def private_megabytes() -> float:
    return psutil.Process().memory_full_info().uss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("queries", type=Path)
    parser.add_argument("--products", type=int, default=50_000)
    parser.add_argument("--workers", type=int, default=2)
    given = parser.parse_args()
    queries = [json.loads(line)["query"] for line in given.queries.read_text().splitlines()]
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        data, cache = Path(scratch), Path(scratch) / "cache"
        os.environ.update(WEBSHOP_DATA=str(data), XDG_CACHE_HOME=str(cache))
        grow(given.folder, data, given.products)
        print(f"{given.products:,} products, {(data / CATALOGUES['full'][0]).stat().st_size / 1e9:.2f} GB", flush=True)
        with ProcessPoolExecutor(1, spawn) as builder:
            print(f"build: {builder.submit(build).result()}", flush=True)
        sizes = {file.name: file.stat().st_size for file in cache.rglob("*") if file.is_file()}
        terms, postings = sizes["terms"] // 8, sizes["weights"] // 4
        print(f"index: {sum(sizes.values()) / 1e9:.2f} GB, {terms:,} terms, {postings:,} postings")
        for number in range(1, given.workers + 1):
            worker = stack.enter_context(ProcessPoolExecutor(1, spawn))  # earlier ones stay alive, to share with
            print(f"worker {number}: {worker.submit(work, queries).result()}", flush=True)
            print(f"worker {number}: {worker.submit(private_megabytes).result():.0f} MB private, spaCy included")


if __name__ == "__main__":
    main()
