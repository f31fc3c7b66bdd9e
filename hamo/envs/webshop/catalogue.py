"""The products and their index, built once per node and then only mapped.

A folder under its final name is whole: it is written under another name, by one builder at a time.
"""

import json
import math
import shutil
import tempfile
from array import array
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from filelock import FileLock
from rich.console import Console
from rich.progress import Progress

from hamo.core.errors import InputError
from hamo.core.keys import fingerprint
from hamo.envs.webshop.files import FETCH, cache_folder, digest, entries, reading
from hamo.envs.webshop.index import Index, mapped
from hamo.envs.webshop.products import Product

FORMAT = 1  # raise it when the files, or the analysis behind them, change
BATCH = 10_000
QUIET_BYTES = 50_000_000  # a smaller catalogue is indexed in seconds
ASIN = "S10"


class Catalogue:
    """Products are numbered in the file's order. `variants` counts each one's synthetic goals."""

    def __init__(self, products: Path, attributes: Path) -> None:
        folder = _prepared(products, attributes)
        self._records = mapped(folder / "records", "u1")
        self._ends = mapped(folder / "ends", "<i8")
        self.asins = mapped(folder / "asins", ASIN)
        self.variants = mapped(folder / "variants", "<f8")
        self.index = Index(folder, self.asins)

    def __len__(self) -> int:
        return len(self.asins)

    def __getitem__(self, number: int) -> Product:
        return Product(*json.loads(self._records[self._ends[number] : self._ends[number + 1]].tobytes()))

    def numbers(self, asins: list[str]) -> list[int]:
        """The numbers of those that it has, ascending."""
        wanted = {asin.encode() for asin in asins}
        return [number for number, asin in enumerate(self.asins) if asin in wanted]


def _prepared(products: Path, attributes: Path) -> Path:
    key = fingerprint(FORMAT, digest(products), digest(attributes))[:32]
    with cache_folder() as cache:
        folder = cache / key
        if _whole(folder):
            return folder
        console = Console(stderr=True, soft_wrap=True, quiet=products.stat().st_size < QUIET_BYTES)
        console.print(f"Indexing {products} into {folder}, once for this machine.", highlight=False, markup=False)
        with FileLock(cache / f"{key}.lock"):
            if _whole(folder):
                return folder
            for remains in [folder, *cache.glob(f"{key}.draft*")]:
                shutil.rmtree(remains, ignore_errors=True)
            with tempfile.TemporaryDirectory(prefix=f"{key}.draft", dir=cache) as drafts:
                draft = Path(drafts) / key
                draft.mkdir()
                with Progress(console=console, transient=True, disable=console.quiet) as progress:
                    bar = progress.add_task("Indexing WebShop", total=products.stat().st_size)
                    _write(draft, _read(products, attributes, lambda done: progress.update(bar, completed=done)))
                draft.rename(folder)
        return folder


def _sizes(folder: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in folder.iterdir() if file.name != "sizes.json"}


def _whole(folder: Path) -> bool:
    """Cache cleaners and power cuts take single files."""
    try:
        return json.loads((folder / "sizes.json").read_text()).items() <= _sizes(folder).items()
    except FileNotFoundError, ValueError:
        return False


def _read(products: Path, attributes: Path, seen: Callable[[int], object]) -> Iterator[tuple[Product, str]]:
    """Each product that the official loader keeps, with its document."""
    with reading(attributes):
        # As text, the entries take a quarter of the memory.
        notes = {asin: json.dumps({**entry}) for asin, entry in entries(attributes, "{}")}
    known: set[str] = set()
    position = 1
    with reading(products, lambda: f" at product {position:,}"):
        for record in entries(products, "[]", seen):
            asin = record["asin"]
            if asin != "nan" and len(asin.encode()) <= 10 and asin not in known:
                known.add(asin)
                product = Product.of(record, json.loads(notes.pop(asin, "{}")))
                yield product, product.document
            position += 1
    if not known:
        raise InputError(f"{products} holds no products. Move it away. {FETCH}.")


def _write(folder: Path, products: Iterator[tuple[Product, str]]) -> None:
    from hamo.envs.webshop.indexing import IndexWriter

    index, asins, ends, variants = IndexWriter(folder), [], array("q", [0]), array("d")
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
    with (folder / "records").open("wb") as records:

        def stored(product: Product, document: str) -> bytes:
            # Scraped text holds halves of surrogate pairs, which no tokeniser accepts.
            ends.append(ends[-1] + records.write(encode(list(vars(product).values())).encode(errors="replace")))
            asins.append(product.asin.encode())
            variants.append(0 if product.instruction is None else math.prod(map(len, product.options.values())))
            return document.encode(errors="replace")

        while batch := [stored(*product) for product in islice(products, BATCH)]:
            index.add(batch)
    index.finish()
    (folder / "asins").write_bytes(np.array(asins, ASIN).tobytes())
    (folder / "ends").write_bytes(np.array(ends, "<i8").tobytes())
    (folder / "variants").write_bytes(np.array(variants, "<f8").tobytes())
    (folder / "sizes.json").write_text(json.dumps(_sizes(folder)))
