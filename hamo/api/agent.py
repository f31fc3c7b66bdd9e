"""Plays an exported agent, by the code that evaluated it: its retrieval, prompts, renderer, seeds and parser."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, cast

import httpx2
from huggingface_hub import snapshot_download

from hamo.api.arguments import Location, Overrides, as_arguments
from hamo.core.endpoints import SHARED_KEY
from hamo.core.errors import EndpointError, InputError
from hamo.core.keys import derive_seed
from hamo.core.protocols import EnvironmentSettings, Simulator
from hamo.core.records import (
    Adapter,
    Backbone,
    Checkpoint,
    Completion,
    Opening,
    Outcome,
    Request,
    Served,
    Split,
    Task,
    Turn,
)
from hamo.memory.retrieval import Memory, Vectors
from hamo.methods.prompting import chat_agent, informed_agents
from hamo.methods.stalls import resuming
from hamo.rollout.agent import ChatAgent
from hamo.rollout.renderer import load_renderer
from hamo.rollout.transcript import Generate, Transcript
from hamo.steps.steps import Steps
from hamo.sweep.checkpoints import WANTED, cached, download, local_folder
from hamo.sweep.export.manifest import MANIFEST, SERVED, Manifest, read_memory, settings_of
from hamo.sweep.folders import overridden
from hamo.sweep.schema import ARM_SPECS

REPLY_S = 600


@dataclass(frozen=True, kw_only=True)
class _Unstored(Steps):
    """All that retrieval needs of a trial's steps."""

    embedder: Callable[[list[str]], Vectors]

    async def embed(self, texts: Sequence[str]) -> Vectors:
        return self.embedder(list(texts))


class Agent:
    """The agent in a folder that `hamo export` wrote. Models are loaded when they are first needed.

    With `server`, such as `http://127.0.0.1:8000/v1`, the language model is the one that `vllm serve` runs there.
    An export from a user's own environment holds its code, and needs `trust_code`.
    """

    def __init__(
        self, folder: Location, overrides: Overrides = (), *, server: str | None = None, trust_code: bool = False
    ) -> None:
        self._folder, self._server = Path(folder).expanduser().absolute(), server
        self._manifest = manifest = Manifest.read(self._folder)
        if not manifest.chats:
            raise InputError(f"Only `hamo run` plays {manifest.settings['method']}. See {self._folder / 'README.md'}.")
        if manifest.environments and not trust_code:
            raise InputError(f"{self._folder / MANIFEST} holds an environment's code. Give trust_code=True to run it.")
        self.settings = settings_of(manifest.settings | _changes(overrides), manifest.environments)
        self.memory = read_memory(self._folder) if manifest.memory else None
        adapted = manifest.adapter and self.settings.eval.adapter != "none"
        self._adapter = Adapter(SERVED, str(self._folder)) if adapted else None

    def environment(self, domain: str) -> closing[Simulator]:
        """A simulator with the study's settings, for a `with` block."""
        return closing(self._section(domain).environment().start())

    def tasks(self, world: Simulator, domain: str, split: Split = "test") -> list[Task]:
        return [task for kind in self._section(domain).kinds() for task in world.tasks(kind, split)]

    def start(self, opening: Opening, domain: str, repeat: int = 0) -> Callable[[Outcome | None], str]:
        """A function from the last action's outcome, which is None at first, to the next action.

        It raises `PromptTooLong` where evaluation would end the episode at the context's limit.
        """
        self._section(domain)
        turns = self._actions(opening, domain, repeat)
        next(turns)
        return turns.send

    def _actions(self, opening: Opening, domain: str, repeat: int) -> Generator[str, Outcome | None]:
        """Each attempt after the first begins at a stall, by making the earlier moves again under other cards."""
        settings, seed, nothing = self.settings, self._manifest.seed, cast(Any, None)
        steps = _Unstored(nothing, settings, nothing, seed, self._manifest.stage, embedder=self._embed)
        agent, memory, renderer = chat_agent(settings, domain), self.memory or Memory(), load_renderer(self._model)
        if memory.cards:
            [agent] = _finish(informed_agents(None, memory, domain, [opening], steps))
        limit = settings.eval.stall_limit if settings.eval.retrieves_again and memory.cards else 0
        generate, turns, outcome = self._generate, list[Turn](), (yield "")
        for attempt in count():
            draw = derive_seed(seed, "evaluate", opening.task.id, repeat, *[attempt - 1] * (attempt > 0))
            model = Transcript(generate, renderer, settings.context, self._adapter, settings.eval.decoding, draw)
            player = agent.start(opening)
            for earlier in [None, *(turn.outcome for turn in turns)][:-1]:
                _finish(player.turn(model, earlier))
            resumed: dict[int, ChatAgent] = {}
            while not resumed:
                move = _finish(player.turn(model, outcome))
                turns.append(Turn(move, outcome := (yield move.action or "")))
                if attempt < limit:
                    resumed = _finish(resuming({0: (opening, agent, turns)}, memory, domain, steps))
            agent = resumed[0]

    def _section(self, domain: str) -> EnvironmentSettings:
        if domain not in self.settings.stream:
            raise InputError(f"The agent has no domain {domain!r}. Choose from {', '.join(self.settings.stream)}.")
        return self.settings.domain(domain)

    def _embed(self, texts: list[str]) -> Vectors:
        return self._embedder.encode(texts, normalize_embeddings=True, show_progress_bar=False)

    @cached_property
    def _embedder(self) -> Any:
        folder = download("retrieval.embedder", *self._source("retrieval.embedder", self.settings.retrieval.embedder))
        from sentence_transformers import SentenceTransformer

        return SentenceTransformer(str(folder), device="cpu")

    @cached_property
    def _model(self) -> str:
        """Its folder. Beside a server, the weights are not downloaded."""
        name, revision = self._source("model", self.settings.model)
        if self._server and not (local_folder("model", name) or cached(name, revision)):
            return snapshot_download(name, revision=revision, allow_patterns=WANTED, ignore_patterns="*.safetensors")
        return str(download("model", name, revision))

    def _source(self, setting: str, name: str) -> tuple[str, str | None]:
        return name, self._manifest.revisions.get(setting) if name == self._manifest.settings[setting] else None

    @cached_property
    def _generate(self) -> Generate:
        if self._server:
            return self._ask_server
        from hamo.rollout.engines.transformers import TransformersEngine

        backbone = Backbone(Checkpoint(self.settings.model, self._model, ""), self.settings.running(on_gpu=False)[1])
        return TransformersEngine(Served(backbone, "transformers", self.settings.context)).generate

    async def _ask_server(self, request: Request) -> Completion:
        decoding = request.decoding
        body = {
            "model": SERVED if request.adapter else self._manifest.settings["model"],
            "prompt": request.prompt,
            **{name: getattr(decoding, name) for name in ("temperature", "top_p", "top_k", "max_tokens")},
            **{"min_p": 0, "repetition_penalty": 1, "seed": request.seed, "logprobs": 0, "return_token_ids": True},
            **{"ignore_eos": True, "stop_token_ids": request.stop},
        }
        headers = {"Authorization": f"Bearer {key}"} if (key := os.environ.get(SHARED_KEY, "").strip()) else {}
        try:
            url = f"{str(self._server).rstrip('/')}/completions"
            answer = httpx2.post(url, json=body, headers=headers, timeout=REPLY_S)
            if answer.is_success:
                reply = answer.json()["choices"][0]
                return Completion(tuple(reply["token_ids"]), tuple(reply["logprobs"]["token_logprobs"]), 0)
            problem = f"it answered {answer.status_code}"
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, LookupError, TypeError) as error:
            problem = type(error).__name__
        raise EndpointError(
            f"The server gave no reply for {body['model']}: {problem}. Start it as {self._folder / 'README.md'} says, "
            f"give its address with /v1, and put any key in {SHARED_KEY}."
        )


def _changes(overrides: Overrides) -> dict[str, Any]:
    arguments = as_arguments(overrides)
    if idle := next((argument for argument in arguments if not overridden([argument], ARM_SPECS)), None):
        raise InputError(f"overrides: {idle.partition('=')[0]} is not a built-in setting of an arm.")
    return overridden(arguments, ARM_SPECS)


def _finish[T](work: Coroutine[Any, Any, T]) -> T:
    """On a thread of its own, since a notebook's has a running event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()
