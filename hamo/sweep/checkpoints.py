"""Finds models on disk, downloading them if need be, and names the exact revision of each."""

import json
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from hamo.core.errors import InputError
from hamo.core.keys import fingerprint
from hamo.core.records import Checkpoint
from hamo.store.store import Store, digest_of, publish

WANTED = ["*.json", "*.jinja", "*.model", "*.safetensors", "*.txt"]
UNWANTED = ["onnx/*", "openvino/*", "original/*", "runs/*"]
# Packing needs every layer to be full attention. Any other kind would mix examples without an error.
ARCHITECTURES = ("llama", "qwen2", "qwen3")


def download(setting: str, name: str, revision: str | None = None) -> Path:
    """A model's folder. The network is used only if it is not a local folder and not cached whole."""
    if (folder := Path(name).expanduser()).is_dir():
        if not _has_weights(folder):
            raise InputError(f"{setting}: {name} lacks config.json or its .safetensors weights. Give a model's folder.")
        return folder.absolute()
    try:
        validate_repo_id(name)
    except HFValidationError:
        raise InputError(f"{setting}: {name!r} is neither a folder nor a Hugging Face name. Check the path.") from None
    problem = "it has no .safetensors weights"
    for cached in (True, False):
        try:
            files = {"allow_patterns": WANTED, "ignore_patterns": UNWANTED}
            folder = Path(snapshot_download(name, revision=revision, local_files_only=cached, **files))  # type: ignore[call-overload]
        except LocalEntryNotFoundError:
            problem = "it is not cached here, and Hugging Face does not offer it or cannot be reached"
        except HfHubHTTPError as error:
            problem = f"Hugging Face answered {error.response.status_code}"
        else:
            if _has_weights(folder):
                return folder
    raise InputError(
        f"{setting}: cannot get {name!r}: {problem}. Check the name, give a local folder, "
        "or run `hamo data fetch` with the same sweep where there is a network."
    )


def _has_weights(folder: Path) -> bool:
    index = folder / "model.safetensors.index.json"
    weights = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else {"model.safetensors"}
    return all((folder / name).exists() for name in {"config.json", *weights})


class Checkpoints:
    """A study keeps to the revision of each Hugging Face model that it first used."""

    def __init__(self, store: Store, pins: Path) -> None:
        self._store = store
        self._pins = pins
        self.found: dict[str, Checkpoint] = {}

    def find(self, setting: str, name: str) -> Checkpoint:
        if name not in self.found:
            pin = self._pins / f"{fingerprint(name)[:16]}.json"
            pinned = json.loads(pin.read_bytes())["revision"] if pin.exists() else None
            folder = download(setting, name, pinned)
            if Path(name).expanduser().is_dir():
                revision = self._hash(folder)
            else:
                revision = folder.name
                publish(pin, json.dumps({"name": name, "revision": revision}).encode())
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
    config: dict[str, Any] = json.loads(Path(checkpoint.path, "config.json").read_bytes())
    if config.get("model_type") not in ARCHITECTURES or config.get("use_sliding_window"):
        raise InputError(
            f"{setting}: {checkpoint.name} is a {config.get('model_type')} model. "
            f"Use one of the types {', '.join(ARCHITECTURES)}, with full attention."
        )
    if not Path(checkpoint.path, "tokenizer.json").exists():
        raise InputError(f"{setting}: {checkpoint.name} has no tokenizer.json. Save its tokenizer into the folder.")
    return config
