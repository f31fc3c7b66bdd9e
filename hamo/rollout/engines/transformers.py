"""The engine for machines without a GPU: continuous batching on a plain transformers model.

Each forward pass takes the new tokens of every running request in one row, so a request that is being
encoded and one that is being decoded share the pass, and none waits for another to finish. A pass also takes a
guess at each reply's next tokens. Sampling goes on for as long as it agrees, so guesses change no reply.
"""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, compress, groupby, pairwise

import torch
from torch import Tensor

from hamo.core.records import Adapter, Completion, Decoding, Request, Segment, Served
from hamo.rollout.backbone import load_backbone, shared_length
from hamo.rollout.engines.drafts import Drafter
from hamo.rollout.engines.grammar import Sampler, constrained
from hamo.rollout.engines.kv_cache import History, KVCache, attention
from hamo.rollout.engines.lora import LoraRouter
from hamo.rollout.products import onednn, onednn_is_faster

PASS_TOKENS = 1024  # new requests join a pass until it is this long
SHORT_PASS = 32  # tokens
CPU_CACHE_BYTES = 2**30
TYPICAL_BATCH = 16
WORTH_WAITING = 16  # a request waits one pass if another is about to encode this many of its tokens


@dataclass(eq=False)
class _Job:
    request: Request
    done: asyncio.Future[Completion]
    history: History
    sample: Sampler
    rng: torch.Generator = field(init=False)
    drafter: Drafter = field(init=False)
    cached: int = 0
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)

    @property
    def pending(self) -> Sequence[int]:
        return self.tokens[-1:] or self.request.prompt[self.cached :]

    def draft(self) -> list[int]:
        return self.drafter.draft(
            self.tokens, self.request.decoding.max_tokens - len(self.tokens) - 1, self.request.stop
        )

    @property
    def finished(self) -> bool:
        return self.tokens[-1] in self.request.stop or len(self.tokens) == self.request.decoding.max_tokens


class TransformersEngine:
    def __init__(self, served: Served) -> None:
        # All tensor work stays on one thread. With a second team of threads, OpenMP would sleep between operations.
        self._thread, self._cores = ThreadPoolExecutor(1), torch.get_num_threads()
        self._thread.submit(self._load, served).result()
        self._path = served.backbone.checkpoint.path
        self._waiting: list[_Job] = []
        self._loop: asyncio.Task[None] | None = None

    def _load(self, served: Served) -> None:
        torch.set_num_threads(self._cores)  # the count is set per thread
        self._model = load_backbone(served.backbone)
        self._lora = LoraRouter(self._model)
        on_gpu = self._model.device.type == "cuda"
        if onednn_is_faster(self._model.lm_head.weight):
            _prepack(self._model)
        self._cache = KVCache(self._model, int(0.7 * torch.cuda.mem_get_info()[0]) if on_gpu else CPU_CACHE_BYTES)

    @property
    def cache_tokens(self) -> int:
        return self._cache.size_tokens

    async def generate(self, request: Request) -> Completion:
        sampler = constrained(sample, request, self._path, self._model.config.vocab_size)
        job = _Job(request, asyncio.get_running_loop().create_future(), self._cache.blank(request.adapter), sampler)
        self._waiting.append(job)
        if self._loop is None or self._loop.done():
            self._loop = asyncio.create_task(self._serve())
        return await job.done

    async def score(self, segment: Segment, adapter: Adapter | None) -> list[float]:
        return await asyncio.wrap_future(self._thread.submit(self._score, segment, adapter))

    def close(self) -> None:
        self._thread.shutdown()

    @torch.inference_mode()
    def _score(self, segment: Segment, adapter: Adapter | None) -> list[float]:
        cached, source = self._cache.longest(segment.tokens[: segment.mask.index(True)], adapter)
        history, piece = self._cache.claim(adapter, cached, source), segment.tokens[cached:-1]
        try:
            logits_AV = self._forward([history], [piece], list(compress(range(len(piece)), segment.mask[cached + 1 :])))
        finally:
            self._cache.release(history)
        targets_A1 = torch.tensor(list(compress(segment.tokens, segment.mask)), device=logits_AV.device)[:, None]
        return list(logits_AV.log_softmax(-1).gather(1, targets_A1)[:, 0].tolist())

    async def _serve(self) -> None:
        running: list[_Job] = []
        while running or self._waiting:
            try:
                await asyncio.wrap_future(self._thread.submit(self._advance, running))
                over: dict[_Job, Exception | None] = {job: None for job in running if job.finished}
            except Exception as error:
                if not running:  # nothing could even start, as after `close`, and so nothing ever will
                    running, self._waiting = self._waiting, []
                over = dict.fromkeys(running, error)
            for job, failure in over.items():
                running.remove(job)
                self._cache.release(job.history)
                if job.done.cancelled():
                    continue
                if failure:
                    job.done.set_exception(failure)
                else:
                    job.done.set_result(Completion(tuple(job.tokens), tuple(job.logprobs), job.cached))

    def _admit(self, running: list[_Job]) -> None:
        joined: list[Request] = []
        length = len(running)
        for job in list(self._waiting):
            if joined and length >= PASS_TOKENS:
                break
            prompt, adapter = job.request.prompt, job.request.adapter
            job.cached, source = self._cache.longest(prompt, adapter)
            coming = (shared_length(other.prompt, prompt) for other in joined if other.adapter == adapter)
            if max(coming, default=0) >= job.cached + WORTH_WAITING:
                continue
            self._waiting.remove(job)
            running.append(job)  # so that it is told if its history cannot be had
            job.history = self._cache.claim(adapter, job.cached, source)
            job.rng, job.drafter = torch.Generator(self._model.device).manual_seed(job.request.seed), Drafter(prompt)
            joined.append(job.request)
            length += len(job.pending)

    @torch.inference_mode()
    def _advance(self, jobs: list[_Job]) -> None:
        self._admit(jobs)
        jobs.sort(key=lambda job: job.request.adapter.digest if job.request.adapter else "")
        drafts = [job.draft() for job in jobs]
        pieces = [[*job.pending, *draft] for job, draft in zip(jobs, drafts, strict=True)]
        wanted, ends = [len(draft) + 1 for draft in drafts], accumulate(map(len, pieces))
        kept = [at for end, last in zip(ends, wanted, strict=True) for at in range(end - last, end)]
        logits_BV = self._forward([job.history for job in jobs], pieces, kept)
        for job, draft, logits_DV in zip(jobs, drafts, torch.split(logits_BV, wanted), strict=True):
            for logits_V, guess in zip(logits_DV, [*draft, None], strict=True):
                token = job.sample(logprobs_V := logits_V.log_softmax(-1), job.request.decoding, job.rng)
                job.tokens.append(token)
                job.logprobs.append(float(logprobs_V[token]))
                if token != guess:
                    break
            del job.history.tokens[len(job.request.prompt) + len(job.tokens) - 1 :]

    def _forward(self, histories: list[History], pieces: Sequence[Sequence[int]], kept: list[int]) -> Tensor:
        """Append each piece to its history, and return the logits at the `kept` places in the row of all pieces."""
        device = self._model.device
        spans = [slice(a, b) for a, b in pairwise([0, *accumulate(map(len, pieces))])]
        places = [range(len(h.tokens), len(h.tokens) + len(p)) for h, p in zip(histories, pieces, strict=True)]
        runs = [(a, [*group]) for a, group in groupby(range(len(spans)), lambda i: histories[i].adapter)]
        self._lora.route([(a, slice(spans[run[0]].start, spans[run[-1]].stop)) for a, run in runs if a])
        # A short pass mostly waits for memory, so it leaves a core to the simulators.
        if (threads := max(1, self._cores - (spans[-1].stop < SHORT_PASS))) != torch.get_num_threads():
            torch.set_num_threads(threads)
        output = self._model(
            input_ids=torch.tensor([[token for piece in pieces for token in piece]], device=device),
            position_ids=torch.tensor([[position for place in places for position in place]], device=device),
            logits_to_keep=torch.tensor(kept, device=device),
            use_cache=False,
            attend=attention(histories, list(map(len, pieces))),
        )
        for history, piece in zip(histories, pieces, strict=True):
            history.tokens += piece
        logits: Tensor = output.logits[0].float()
        return logits


def _prepack(model: torch.nn.Module) -> None:
    """Lay the weights out once for oneDNN. The usual product does so on every call, which doubles a decoding pass."""
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            weight = torch.ops.mkldnn._reorder_linear_weight(module.weight, TYPICAL_BATCH)
            module.forward = partial(onednn, right_NK=weight, bias_N=module.bias)  # type: ignore[method-assign]
            del module.weight


def sample(logprobs_V: Tensor, decoding: Decoding, rng: torch.Generator) -> int:
    """Temperature, then top-k, then top-p, in the order that vLLM applies them."""
    if decoding.temperature == 0:
        return int(logprobs_V.argmax())
    scores_V = (logprobs_V - logprobs_V.max()) / decoding.temperature
    if 0 < decoding.top_k < len(scores_V):
        scores_V = scores_V.masked_fill(scores_V < scores_V.topk(decoding.top_k).values[-1], -torch.inf)
    probabilities_V = scores_V.softmax(-1)
    if decoding.top_p < 1:
        ranked_V, order_V = probabilities_V.sort(descending=True)
        probabilities_V[order_V[ranked_V.cumsum(-1) - ranked_V >= decoding.top_p]] = 0
    return int(torch.multinomial(probabilities_V, 1, generator=rng))
