"""A plug-in as it was when its sweep was read. Its text travels with the work, so no worker reads the file."""

import ast
import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from importlib.machinery import PathFinder
from importlib.util import decode_source, find_spec
from pathlib import Path

from hamo.core.errors import PluginError
from hamo.core.keys import PLUGIN, UNKEYED, fingerprint

MAX_BYTES = 2**20
DECLARE = 'Name it with data_file("NAME"), so that results are keyed by its content.'
ONE_FILE = "Move its code into this file, or install it as a package (not an editable one)."


@dataclass(frozen=True)
class Source:
    """`data` has each data file's digest, and `packages` each imported one's version. A node looks in `folders`."""

    file: str
    text: str = field(repr=False)
    data: tuple[tuple[str, str], ...]
    packages: tuple[tuple[str, str], ...]
    folders: tuple[str, ...] = field(metadata=UNKEYED)

    @cached_property
    def module(self) -> str:
        """It differs whenever the source does, and a key has it for each of the plug-in's classes."""
        return PLUGIN + fingerprint(self)[:24]

    def find(self, name: str) -> Path:
        """A data file with the content that was keyed."""
        for folder in self.folders:
            if _digest(path := _within(folder, name)) == dict(self.data)[name]:
                return path
        raise PluginError(
            f"{self.file}: {name} is missing, or is not the file that the run began with. "
            "Every node needs it, at one path or in a job's --working-dir."
        )

    def declares(self, path: Path) -> str | None:
        """The name of the data file that may lie at this path."""
        return next((name for name, _ in self.data for folder in self.folders if _within(folder, name) == path), None)


def read_source(path: Path) -> Source:
    """Runs none of it."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise PluginError(f"{path} is larger than {MAX_BYTES // 2**20} MB. Keep its data in a file of its own.")
        tree = ast.parse(text := decode_source(path.read_bytes()), path.name)
    except SyntaxError as error:
        raise PluginError(f"{path.name}, line {error.lineno or 1}: {type(error).__name__}: {error.msg}.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise PluginError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    # Each node has its own copy of a Ray job's working folder, and its workers start there.
    folders = str(path.parent.resolve()), os.path.relpath(path.parent.resolve())
    data, packages = (tuple(sorted(set(scan(tree, path)))) for scan in (_data, _packages))
    return Source(path.name, text, data, packages, folders)


def is_installed(path: Path) -> bool:
    """Whether it belongs to Python, to hamo or to an installed package."""
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(map(path.is_relative_to, _homes()))


def _data(tree: ast.AST, path: Path) -> Iterator[tuple[str, str]]:
    for node in ast.walk(tree):
        match node:
            case ast.Name(id="__file__"):
                raise PluginError(f"{path.name}, line {node.lineno}: workers have no __file__ to go by. {DECLARE}")
            case ast.Call(
                func=ast.Name(id="data_file") | ast.Attribute(attr="data_file"), args=[ast.Constant(value=str(name))]
            ):
                if not (digest := _digest(file := _within(str(path.parent), name))):
                    raise PluginError(f"{path.name}, line {node.lineno}: there is no readable file {file}.")
                yield name, digest


def _packages(tree: ast.AST, path: Path) -> Iterator[tuple[str, str]]:
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        place = f"{path.name}, line {node.lineno}"
        if isinstance(node, ast.ImportFrom) and node.level:
            raise PluginError(f"{place}: edits to a module beside it would go unnoticed. {ONE_FILE}")
        names = [node.module or ""] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
        for name in {name.partition(".")[0] for name in names} - {"hamo", "__main__", *sys.stdlib_module_names}:
            if spec := find_spec(name) or PathFinder.find_spec(name, [str(path.parent)]):
                places = [spec.origin] if spec.origin else spec.submodule_search_locations or ()
                if not all(is_installed(Path(each).absolute()) for each in places):
                    raise PluginError(f"{place}: edits to the module {name} would go unnoticed. {ONE_FILE}")
                yield from _versions(name)


@cache
def _versions(module: str) -> list[tuple[str, str]]:
    from importlib.metadata import PackageNotFoundError, packages_distributions, version

    try:
        return [(module, version(module))]
    except PackageNotFoundError:  # the search reads every package's list of files
        return [(name, version(name)) for name in packages_distributions().get(module, ())]


@cache
def _homes() -> list[Path]:
    homes = [sysconfig.get_path("stdlib"), str(Path(__file__).parents[2]), *filter(None, [sys.pycache_prefix])]
    return [place for home in map(Path, homes) for place in (home, home.resolve())]


def _within(folder: str, name: str) -> Path:
    return Path(os.path.realpath(Path(folder, os.path.expanduser(name))))  # noqa: PTH111  It raises on no odd name.


def _digest(path: Path) -> str | None:
    try:
        status = path.stat()
        return _hashed(path, status.st_ctime_ns, status.st_size) if path.is_file() else None
    except OSError:
        return None


@lru_cache(4096)
def _hashed(path: Path, changed: int, size: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
