"""Embedder actors. They run on CPUs, so that retrieval never waits for a device."""

from typing import Any

from hamo.core.records import Checkpoint
from hamo.runtime.actors import Actor, ActorWorker, loaded, prepare_process, spawn
from hamo.runtime.pools import Nodes

QUEUE = 256  # texts sent to one actor at a time; a longer backlog starts another


class EmbedderActor(Actor):
    def __init__(self) -> None:
        self._model: Any

    async def load(self, embedder: Checkpoint, threads: int) -> None:
        prepare_process(threads, gpu=False)
        from sentence_transformers import SentenceTransformer

        self._model = SentenceTransformer(embedder.path, device="cpu")

    async def embed(self, text: str) -> bytes:
        vector = self._model.encode(text, normalize_embeddings=True, show_progress_bar=False)
        return bytes(vector.astype("<f4"))


async def start_embedder(embedder: Checkpoint, threads: int, nodes: Nodes) -> ActorWorker:
    handle = spawn(EmbedderActor, node=nodes[0])
    await loaded("An embedder", handle, lambda: handle.load.remote(embedder, threads))
    return ActorWorker(handle, QUEUE)
