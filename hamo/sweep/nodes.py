"""What a study needs of every node that works for it. A node is tried before it gets any work."""

import os
import subprocess
import sys
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import get_args

from rich.filesize import decimal

from hamo.core.errors import HamoError, InputError, headline
from hamo.core.plugins.loading import load
from hamo.core.plugins.source import Source
from hamo.core.protocols import Environment
from hamo.core.records import Checkpoint, Served, Split
from hamo.runtime.cluster import DRIVER, Node, call_on, gpu_bytes
from hamo.store.places import Place, publish
from hamo.store.store import Store
from hamo.sweep.records import versions
from hamo.sweep.trial import Trial

SAME_EVERYWHERE = ("python", "hamo", "peft", "torch", "transformers", "vllm")
SHARE_IT = "Give --out a folder that all nodes mount at the same path, or an S3 URI that all can reach."


@dataclass(frozen=True)
class Requirements:
    """`environments` have their task types. `gpu_bytes` is 0 for a study without GPUs."""

    root: Place
    environments: Mapping[Environment, Sequence[str]]
    models: Sequence[Checkpoint]
    versions: Mapping[str, str]
    gpu_bytes: int
    plugins: Collection[Source] = ()

    @classmethod
    def of(cls, trials: Sequence[Trial], store: Store, gpu_bytes: int) -> Requirements:
        sections = {trial.arm.settings.domain(name) for trial in trials for name in trial.arm.settings.stream}
        models: set[Checkpoint | None] = set()
        for roles in {trial.models for trial in trials}:
            cast = roles.backbone, roles.distiller, *dict(roles.roles).values()
            models |= {roles.embedder, *(each.backbone.checkpoint for each in cast if isinstance(each, Served))}
        environments = {section.environment(): section.kinds() for section in sections}
        plugins = {plugin.source for trial in trials for plugin in trial.arm.settings.plugins}
        return cls(store.root, environments, list(filter(None, models)), dict(versions()), gpu_bytes, plugins)

    def vet(self, node: Node) -> None:
        if problems := self.problems(node):
            raise InputError(f"Node {node.label}: {' '.join(problems)}")

    def vet_all(self, nodes: Sequence[Node]) -> None:
        with ThreadPoolExecutor(max(len(nodes), 1)) as threads:
            list(threads.map(self.vet, nodes))

    def problems(self, node: Node, thorough: bool = False) -> list[str]:
        """The node writes a file and this machine looks for it, since a node may have a folder of its own there."""
        proof = self.root / "drafts" / f"node-{uuid.uuid4().hex}"
        problems = call_on(node, partial(self._try, proof, thorough))
        if "storage" not in problems and not proof.exists():
            problems["storage"] = f"Its {self.root.parent} is not the one that this machine sees. {SHARE_IT}"
        with suppress(OSError):
            proof.unlink(missing_ok=True)
        return list(problems.values())

    def _try(self, proof: Place, thorough: bool) -> dict[str, str]:
        problems = {}
        for title, check in self._checks(proof, thorough):
            try:
                check()
            except Exception as error:
                problems[title] = str(error) if isinstance(error, HamoError) else f"{title}: {headline(error)}."
        return problems

    def _checks(self, proof: Place, thorough: bool) -> Iterator[tuple[str, Callable[[], object]]]:
        yield "storage", partial(self._write, proof)
        yield "packages", self._compare
        yield from ((source.file, partial(_try_plugin, source)) for source in self.plugins)
        yield from ((model.name, partial(_find, model)) for model in self.models)
        yield from ((each.name, partial(open_a_task, each, kinds)) for each, kinds in self.environments.items())
        if self.gpu_bytes:
            yield "GPU", self._measure
        if self.gpu_bytes and thorough and DRIVER.exists():
            yield "CUDA", check_cuda

    def _write(self, proof: Place) -> None:
        try:
            Store(self.root).check_format()
            publish(proof, b"")
        except OSError as error:
            cause = error.strerror or error
            raise InputError(f"It cannot use {self.root.parent} ({cause}). {SHARE_IT}") from None

    def _compare(self) -> None:
        here = dict(versions())
        for name in SAME_EVERYWHERE:
            if here.get(name) != (wanted := self.versions.get(name)):
                raise InputError(f"It has {name} {here.get(name)}, not {wanted}. Install the same on every node.")

    def _measure(self) -> None:
        if (found := gpu_bytes()) < 0.95 * self.gpu_bytes:
            raise InputError(f"Its GPUs have {decimal(found)}, and the study counts on {decimal(self.gpu_bytes)}.")


def open_a_task(environment: Environment, kinds: Sequence[str]) -> str:
    with closing(environment.start()) as simulator:
        task = next(task for split in get_args(Split) for kind in kinds for task in simulator.tasks(kind, split))
        simulator.reset(task)
    return task.id


def check_cuda() -> None:
    variables = {name: value for name, value in os.environ.items() if value or name != "CUDA_VISIBLE_DEVICES"}
    probe = [sys.executable, "-c", "import sys, torch; sys.exit(not torch.cuda.is_available())"]
    if subprocess.run(probe, capture_output=True, env=variables).returncode:
        raise InputError("PyTorch cannot use this machine's GPUs. Install a CUDA build that suits their driver.")


def _try_plugin(source: Source) -> None:
    load(source)
    for name, _ in source.data:
        source.find(name)


def _find(model: Checkpoint) -> None:
    if not Path(model.path, "config.json").exists():
        raise InputError(f"It lacks {model.path}. Keep models, and HF_HOME, in a folder that all nodes mount.")
