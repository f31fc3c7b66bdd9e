"""Plays an exported agent, by the code that evaluated it: its retrieval, prompts, renderer, seeds and parser."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import httpx2
from huggingface_hub import snapshot_download

from hamo.api.arguments import Location, Overrides, as_arguments
from hamo.core.endpoints import SHARED_KEY
from hamo.core.errors import EndpointError, InputError
from hamo.core.protocols import EnvironmentSettings, Model, Simulator
from hamo.core.records import (
    Adapter,
    Backbone,
    Checkpoint,
    Completion,
    Move,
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
from hamo.methods.stalls import find_stall, resuming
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


class _Playing:
    """One episode. At a stall that finds other cards, a new attempt makes the earlier moves again under them."""

    def __init__(
        self, opening: Opening, domain: str, memory: Memory, steps: Steps, model: Callable[[int], Model], repeat: int
    ) -> None:
        self._opening, self._domain, self._memory, self._steps, self._seeded = opening, domain, memory, steps, model
        asked, agent = steps.settings.eval, chat_agent(steps.settings, domain)
        if memory.cards:
            [agent] = _finish(informed_agents(None, memory, domain, [opening], steps))
        retries = asked.stall_limit if asked.retrieves_again and memory.cards else 0
        self._draws = [(repeat, attempt) for attempt in range(retries)]
        self._turns: list[Turn] = []
        self._move: Move | None = None
        self._attempt(agent, (repeat,))

    def act(self, outcome: Outcome | None) -> str:
        if self._move:
            self._turns.append(Turn(self._move, outcome))
            self._mind_stall()
        self._move = _finish(self._player.turn(self._model, outcome))
        return self._move.action or ""

    def _mind_stall(self) -> None:
        patience = self._steps.settings.eval.stall
        if self._draws and patience and find_stall(self._opening, self._turns, patience, len(self._agent.past)):
            playing = {0: (self._opening, self._agent, self._turns)}
            if resumed := _finish(resuming(playing, self._memory, self._domain, self._steps)):
                self._attempt(resumed[0], self._draws.pop(0))
            else:
                self._draws.clear()

    def _attempt(self, agent: ChatAgent, draw: tuple[int, ...]) -> None:
        self._agent, self._player = agent, agent.start(self._opening)
        self._model = self._seeded(self._steps.test_seed(self._opening.task, *draw))
        for earlier in [None, *(turn.outcome for turn in self._turns)][:-1]:
            _finish(self._player.turn(self._model, earlier))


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
        nothing, manifest = cast(Any, None), self._manifest
        steps = _Unstored(nothing, self.settings, nothing, manifest.seed, manifest.stage, embedder=self._embed)
        context, decoding = self.settings.context, self.settings.eval.decoding
        model = partial(Transcript, self._generate, load_renderer(self._model), context, self._adapter, decoding)
        return _Playing(opening, domain, self.memory or Memory(), steps, model, repeat).act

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
