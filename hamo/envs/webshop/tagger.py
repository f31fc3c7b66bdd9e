"""The nouns of a title, by the spaCy model that the official reward loads."""

import json
import sys
import threading
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hamo.core.errors import InputError
from hamo.envs.webshop.files import FETCH, reading

MODEL = "en_core_web_sm"
UNUSED = ("senter", "lemmatizer", "ner")

_turn = threading.Lock()  # a pipeline writes to its vocabulary, so threads may not share it at once


def find_model(data: Path) -> Path:
    """The model's folder: the one in the data folder, else the installed package's."""
    package = find_spec(MODEL)
    installed = (package.submodule_search_locations if package else None) or ()
    for folder in [data / MODEL, *(found for place in installed for found in Path(place).glob(f"{MODEL}-*"))]:
        if (folder / "config.cfg").is_file() and (folder / "meta.json").is_file():
            return folder
    raise InputError(
        f"WebShop's reward needs spaCy's model {MODEL}, which is neither installed nor in {data / MODEL}. {FETCH}."
    )


def model_version(folder: Path) -> str:
    with reading(folder / "meta.json"):
        meta = json.loads((folder / "meta.json").read_bytes())
        return f"{meta['lang']}_{meta['name']} {meta['version']}"


@lru_cache(4096)
def nouns(model: Path, title: str) -> tuple[str, ...]:
    """Lower-cased, with repeats. The process loads the model at its first purchase."""
    with _turn:
        pipeline = _pipeline(model)
        # Words met inside the zone are forgotten after it, which keeps memory flat.
        with pipeline.memory_zone():
            return tuple(token.text.lower() for token in pipeline(title) if token.pos_ in ("NOUN", "PROPN"))


class _NoAccelerators:
    """Hides torch and CuPy from the thread that made it, unless they are loaded already.

    spaCy imports them if it can, for features that this model does not use, at twice the cost of all the rest.
    """

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in ("torch", "cupy") and threading.get_ident() == self._thread:
            raise ModuleNotFoundError(name=name)


@cache
def _pipeline(model: Path) -> Any:
    # The list is replaced, never changed, because other threads may be walking it.
    sys.meta_path = [hider := _NoAccelerators(), *sys.meta_path]
    try:
        import spacy
    finally:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not hider]
    try:
        return spacy.load(model, exclude=UNUSED)
    except (OSError, ValueError) as error:
        raise InputError(f"spaCy could not load {model}: {error} Move it away. {FETCH}.") from None
