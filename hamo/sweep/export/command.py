"""Gathers an export's files. It starts no Ray, computes no step, and changes nothing in the store."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from hamo.analysis.archive import Archive
from hamo.core.errors import InputError, StoreError
from hamo.store.store import ADAPTER_FILES, Store
from hamo.sweep.export.card import example, model_card
from hamo.sweep.export.choice import Choice, choose
from hamo.sweep.export.destination import destination, write_folder
from hamo.sweep.export.learned import Learned, find_learned
from hamo.sweep.export.manifest import COMMIT, FILES, MANIFEST, Manifest, memory_files, portable
from hamo.sweep.folders import STORE, ignored, overridden, study_folder

CONFIG = "adapter_config.json"


def export_stage(
    sweep: str,
    overrides: Sequence[str],
    out: str,
    arm: str | None,
    seed: int | None,
    stage: int | None,
    to: str | None,
) -> Path:
    """The folder that it wrote."""
    if remark := ignored(overrides, ("name", *FILES), "an export"):
        print(remark, file=sys.stderr)
    archive = Archive(study_folder(sweep, overrides, out))
    choice = choose(archive, arm, seed, stage)
    folder, store = destination(to, archive.folder, choice), Store(archive.folder.parent / STORE)
    if not (store.root / "format.json").exists():
        raise InputError(f"There is no store at {store.root}. Export from the --out that the study ran with.")
    store.check_format()
    learned = find_learned(choice, store, overridden(overrides, FILES))
    if not learned.adapter and learned.memory is None and not learned.harness:
        raise InputError(
            f"--arm: {choice.arm.name} has no adapter, memory or harness after stage {choice.stage}. Choose another."
        )
    manifest = _manifest(choice, learned)
    files = {MANIFEST: manifest.encode(), "README.md": model_card(choice, learned, manifest).encode()}
    if learned.adapter:
        files |= _adapter_files(learned.adapter, store, manifest)
    if learned.memory is not None:
        files |= memory_files(learned.memory)
    if learned.harness:
        files["harness.json"] = json.dumps(learned.harness, indent=1).encode()
    if learned.chats:
        files["example.py"] = example(manifest).encode()
    write_folder(folder, files)
    return folder


def _manifest(choice: Choice, learned: Learned) -> Manifest:
    stored, known = choice.arm.dotted, choice.study.provenance["models"]
    revisions = {setting: known.get(stored[setting], "") for setting in ("model", "retrieval.embedder")}
    commits = {setting: revision for setting, revision in revisions.items() if len(revision) == COMMIT}
    holds = learned.adapter is not None, learned.memory is not None, learned.chats
    plugins = {
        name: record | {"source": record["source"] | {"folders": ["."]}}
        for name, record in choice.plugins.items()
        if record["purpose"] == "stream" and learned.chats
    }
    return Manifest(choice.seed, choice.stage, *holds, commits, portable(stored, known), plugins)


def _adapter_files(digest: str, store: Store, manifest: Manifest) -> dict[str, bytes]:
    with TemporaryDirectory() as scratch:
        if (stored := store.fetch_folder(digest, Path(scratch))) is None:
            raise StoreError(
                f"The stored adapter {digest[:12]} is missing or damaged. "
                "Use `hamo store verify --repair`, and run the study again."
            )
        files = {name: (stored / name).read_bytes() for name in sorted(ADAPTER_FILES) if (stored / name).exists()}
    base = {"base_model_name_or_path": manifest.settings["model"], "revision": manifest.revisions.get("model")}
    config = json.loads(files.get(CONFIG, "{}")) | base | {"inference_mode": True}
    return files | {CONFIG: json.dumps(config, indent=2).encode()}
