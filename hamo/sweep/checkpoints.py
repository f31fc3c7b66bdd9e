"""Finds models on disk, downloading them if need be, and names the exact revision of each."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx2
from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from hamo.core.errors import InputError
from hamo.core.keys import fingerprint
from hamo.core.records import Checkpoint
from hamo.store.places import Place, digest_of, publish
from hamo.store.store import Store

WANTED = ["*.json", "*.jinja", "*.model", "*.safetensors", "*.txt"]
UNWANTED = ["onnx/*", "openvino/*", "original/*", "runs/*"]
# Packing needs every layer to be full attention. Any other kind would mix examples without an error.
ARCHITECTURES = ("llama", "qwen2", "qwen3")


class ModelUnavailable(InputError):
    def __init__(self, setting: str, name: str, problem: str) -> None:
        self.problem = problem
        super().__init__(
            f"{setting}: cannot get {name!r}: {problem}. Check the name, give a local folder, "
            "or run `hamo data fetch` with the same sweep where there is a network."
        )


def local_folder(setting: str, name: str) -> Path | None:
    """The model's folder, or None if `name` is a Hugging Face name. Anything else is refused."""
    if (folder := Path(name).expanduser()).is_dir():
        if not _has_weights(folder):
            raise InputError(f"{setting}: {name} lacks config.json or its .safetensors weights. Give a model's folder.")
        return folder.absolute()
    try:
        validate_repo_id(name)
    except HFValidationError:
        raise InputError(f"{setting}: {name!r} is neither a folder nor a Hugging Face name. Check the path.") from None
    return None


def cached(name: str, revision: str | None) -> Path | None:
    """The folder of a Hugging Face model that is cached whole."""
    try:
        return _snapshot(name, revision, offline=True)
    except LocalEntryNotFoundError:
        return None


def download(setting: str, name: str, revision: str | None = None) -> Path:
    """A model's folder. The network is used only if it is not a local folder and not cached whole."""
    return _get(setting, name, revision, lambda: _snapshot(name, revision, offline=False))


def _get(setting: str, name: str, revision: str | None, from_hub: Callable[[], Path | None]) -> Path:
    problem = "it has no .safetensors weights"
    try:
        if folder := local_folder(setting, name) or cached(name, revision) or from_hub():
            return folder
    except LocalEntryNotFoundError:
        problem = "it is not cached here, and Hugging Face does not offer it or cannot be reached"
    except HfHubHTTPError as error:
        problem = f"Hugging Face answered {error.response.status_code}"
    # RuntimeError is how the library's Xet transfers fail.
    except (OSError, RuntimeError, httpx2.HTTPError) as error:
        problem = f"its download stopped ({' '.join(str(error).split()) or type(error).__name__})"
    raise ModelUnavailable(setting, name, problem)


def _snapshot(name: str, revision: str | None, offline: bool) -> Path | None:
    files = snapshot_download(
        name, revision=revision, local_files_only=offline, allow_patterns=WANTED, ignore_patterns=UNWANTED
    )
    return Path(files) if _has_weights(Path(files)) else None


def pinned_revision(pins: Place, name: str) -> str | None:
    """The revision that a study first used, if it has run."""
    try:
        return str(json.loads((pin := _pin(pins, name)).read_bytes())["revision"])
    except FileNotFoundError, NotADirectoryError:
        return None
    except ValueError, LookupError, TypeError:
        raise InputError(
            f"{pin} is damaged. Restore it, or delete it to take the current revision of {name}."
        ) from None


def _pin(pins: Place, name: str) -> Place:
    return pins / f"{fingerprint(name)[:16]}.json"


def _has_weights(folder: Path) -> bool:
    index = folder / "model.safetensors.index.json"
    weights = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else {"model.safetensors"}
    return all((folder / name).exists() for name in {"config.json", *weights})


class Checkpoints:
    """A study keeps to the revision of each Hugging Face model that it first used."""

    def __init__(self, store: Store, pins: Place) -> None:
        self._store = store
        self._pins = pins
        self.found: dict[str, Checkpoint] = {}

    def vet(self, setting: str, name: str) -> None:
        """Refuse a missing or unfit model by its config alone, before any model's weights are downloaded."""
        revision = pinned_revision(self._pins, name)
        folder = _get(
            setting, name, revision, lambda: Path(hf_hub_download(name, "config.json", revision=revision)).parent
        )
        if setting != "retrieval.embedder":
            _config(setting, name, folder)

    def find(self, setting: str, name: str) -> Checkpoint:
        if name not in self.found:
            folder = download(setting, name, pinned_revision(self._pins, name))
            if Path(name).expanduser().is_dir():
                revision = self._hash(folder)
            else:
                revision = folder.name
                publish(_pin(self._pins, name), json.dumps({"name": name, "revision": revision}).encode())
            self.found[name] = Checkpoint(name, str(folder), revision)
        return self.found[name]

    def _hash(self, folder: Path) -> str:
        """Weights are large, so a folder is read again only when a file in it has been touched."""
        patterns = [f"{depth}{pattern}" for depth in ("", "[0-9]_*/") for pattern in WANTED]
        files = sorted(file for pattern in patterns for file in folder.glob(pattern))
        stamp = fingerprint([(str(file), file.stat().st_size, file.stat().st_ctime_ns) for file in files])
        if (known := self._store.get("folder", stamp)) is None:
            revision = fingerprint({str(file.relative_to(folder)): digest_of(file) for file in files})
            known = self._store.put("folder", stamp, json.dumps(revision).encode())
        return str(json.loads(known))


def language_model_config(setting: str, checkpoint: Checkpoint) -> dict[str, Any]:
    if not Path(checkpoint.path, "tokenizer.json").exists():
        raise InputError(f"{setting}: {checkpoint.name} has no tokenizer.json. Save its tokenizer into the folder.")
    return _config(setting, checkpoint.name, Path(checkpoint.path))


def _config(setting: str, name: str, folder: Path) -> dict[str, Any]:
    try:
        config = dict(json.loads((folder / "config.json").read_bytes()))
    except ValueError, TypeError:
        raise InputError(f"{setting}: the config.json of {name} is damaged. Save or download it again.") from None
    if config.get("model_type") not in ARCHITECTURES or config.get("use_sliding_window"):
        raise InputError(
            f"{setting}: {name} is a {config.get('model_type')} model. "
            f"Use one of the types {', '.join(ARCHITECTURES)}, with full attention."
        )
    return config
