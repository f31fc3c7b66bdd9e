"""Where environment files, published lists and trajectories are kept."""

import os
from pathlib import Path

from platformdirs import user_cache_path

VARIABLES = ("HAMO_DATA", "ALFWORLD_DATA", "WEBSHOP_DATA")


def data_home() -> Path:
    """Holds `splits/` and `trajectories/`, and by default a folder per environment."""
    return _named("HAMO_DATA") or user_cache_path("hamo")


def environment_folder(name: str) -> Path:
    """ALFWORLD_DATA or WEBSHOP_DATA. Without it, ALFWorld's own download folder counts if it has games."""
    stock = Path.home() / ".cache" / name
    return _named(f"{name.upper()}_DATA") or (stock if (stock / "json_2.1.1").is_dir() else data_home() / name)


def named_file(name: str) -> Path:
    """The file in the working folder, or else among the fetched trajectories, where it may be missing."""
    given = Path(os.path.expanduser(name))  # noqa: PTH111  Unlike pathlib, os.path raises on no odd name.
    return given.absolute() if os.path.exists(given) else data_home() / "trajectories" / given  # noqa: PTH110


def settle_variables() -> None:
    """Make relative folders absolute, for the workers that this process starts in other working folders."""
    os.environ.update({variable: str(folder) for variable in VARIABLES if (folder := _named(variable))})


def _named(variable: str) -> Path | None:
    return Path(value).expanduser().absolute() if (value := os.environ.get(variable)) else None
