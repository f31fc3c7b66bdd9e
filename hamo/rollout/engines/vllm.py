"""The engine for GPUs: vLLM's asynchronous engine, with its prefix cache and many adapters at once."""

import asyncio
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from itertools import compress
from typing import Any

import torch
from vllm import AsyncEngineArgs, SamplingParams
from vllm.config import StructuredOutputsConfig
from vllm.lora.request import LoRARequest
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError

from hamo.core.errors import InfrastructureError
from hamo.core.records import Adapter, Completion, Request, Segment, Served
from hamo.rollout.schemas import guided

LORA_RANKS = (8, 16, 32, 64, 128, 256)  # the buffer sizes that vLLM accepts
ON_GPU = {"max_loras": 8, "max_cpu_loras": 32, "gpu_memory_utilization": 0.9}
# vLLM on a CPU is for tests only.
ON_CPU = {
    "max_loras": 2,
    "enforce_eager": True,
    "block_size": 32,
    "max_num_seqs": 32,
    "kv_cache_memory_bytes": 2**30,
    "gpu_memory_utilization": 0.2,
}


class _Turns:
    """Keeps requests without an adapter out of batches with one.

    vLLM's CPU kernels read "no adapter", which is slot -1, as the last slot, and apply whatever is there.
    """

    def __init__(self) -> None:
        self._running: Counter[bool] = Counter()
        self._changed = asyncio.Condition()

    @asynccontextmanager
    async def of(self, bare: bool) -> AsyncIterator[None]:
        async with self._changed:
            await self._changed.wait_for(lambda: not self._running[not bare])
            self._running[bare] += 1
        try:
            yield
        finally:
            async with self._changed:
                self._running[bare] -= 1
                self._changed.notify_all()


class VllmEngine:
    def __init__(self, served: Served, gpus: int = 1) -> None:
        arguments = AsyncEngineArgs(
            model=served.backbone.checkpoint.path,
            dtype=served.backbone.precision,
            max_model_len=served.context,
            generation_config="vllm",  # the model's own would add hidden sampling defaults
            structured_outputs_config=StructuredOutputsConfig(backend="guidance"),
            enable_prefix_caching=True,
            enable_lora=True,
            max_lora_rank=min(rank for rank in LORA_RANKS if rank >= served.max_rank),
            disable_log_stats=True,
            tensor_parallel_size=gpus,
            distributed_executor_backend="mp" if gpus > 1 else None,  # it would ask Ray for GPUs of its own
            **(ON_GPU if torch.cuda.is_available() else ON_CPU),
        )
        self._engine = AsyncLLM.from_engine_args(arguments)
        self._loras: dict[str, Any] = {}
        self._turns = None if torch.cuda.is_available() else _Turns()

    @property
    def cache_tokens(self) -> int:
        cache = self._engine.vllm_config.cache_config
        return int(cache.num_gpu_blocks * cache.block_size)

    async def generate(self, request: Request) -> Completion:
        decoding = request.decoding
        output = await self._run(
            request.prompt,
            request.adapter,
            temperature=decoding.temperature,
            top_p=decoding.top_p,
            top_k=decoding.top_k,
            min_p=0.0,
            repetition_penalty=1.0,
            presence_penalty=0.0,
            frequency_penalty=0.0,
            max_tokens=decoding.max_tokens,
            seed=request.seed,
            ignore_eos=True,
            stop_token_ids=list(request.stop),
            logprobs=0,
            structured_outputs=StructuredOutputsParams(json=guided(decoding.schema)) if decoding.schema else None,
        )
        reply = output.outputs[0]
        logprobs = _chosen(reply.token_ids, reply.logprobs)
        return Completion(tuple(reply.token_ids), tuple(logprobs), output.num_cached_tokens or 0)

    async def score(self, segment: Segment, adapter: Adapter | None) -> list[float]:
        output = await self._run(segment.tokens, adapter, max_tokens=1, prompt_logprobs=0)
        return list(compress(_chosen(segment.tokens[1:], output.prompt_logprobs[1:]), segment.mask[1:]))

    def close(self) -> None:
        self._engine.shutdown()

    async def _run(self, prompt: Sequence[int], adapter: Adapter | None, **sampling: Any) -> Any:
        parameters = SamplingParams(detokenize=False, output_kind=RequestOutputKind.FINAL_ONLY, **sampling)
        stream = self._engine.generate(
            {"prompt_token_ids": list(prompt)}, parameters, uuid.uuid4().hex, lora_request=self._lora(adapter)
        )
        try:
            async with self._turns.of(adapter is None) if self._turns else nullcontext():
                return [output async for output in stream][-1]
        except EngineDeadError:
            raise InfrastructureError("vLLM's engine process died.") from None

    def _lora(self, adapter: Adapter | None) -> Any:
        if adapter is None:
            return None
        # vLLM keys its prefix cache by an adapter's name and its weights by the number: neither is reused.
        if adapter.digest not in self._loras:
            self._loras[adapter.digest] = LoRARequest(adapter.digest, len(self._loras) + 1, adapter.path)
        return self._loras[adapter.digest]


def _chosen(tokens: Sequence[int], logprobs: Sequence[Any]) -> list[float]:
    return [float(options[token].logprob) for token, options in zip(tokens, logprobs, strict=True)]
