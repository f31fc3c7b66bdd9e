"""Both engines on SmolLM2's real weights, and the transformers engine on Qwen3's architecture too."""

import asyncio
import json
import shutil
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from hamo.core.errors import AdapterError, MethodError
from hamo.core.records import Adapter, Completion, Decoding, Message, Request, Segment, Served
from hamo.rollout.engines import transformers as transformers_engine
from hamo.rollout.probe import verify
from hamo.rollout.renderer import load_renderer
from hamo.training.loop import WEIGHTS, Trainer
from hamo.training.settings import LoraSettings, TrainJob, TrainSettings

TOLERANCE = 2e-3
OPENING = (
    Message("system", "You play a text game in a house with a kitchen, a hallway and a garden. " * 3),
    Message("user", "You are in the hallway. What do you do?"),
)


class Bench:
    """An engine, two really trained adapters, and plain PEFT to compare with."""

    def __init__(self, kind, backbone, folder):
        # A generation config like this one would void a temperature sweep, if an engine heeded it.
        model = shutil.copytree(backbone.checkpoint.path, folder / "model")
        (model / "generation_config.json").write_text(json.dumps({"do_sample": True, "top_k": 1, "eos_token_id": 2}))
        self.served = Served(replace(backbone, checkpoint=replace(backbone.checkpoint, path=str(model))), kind, 512)
        self.renderer = load_renderer(str(model))
        self.prompt = tuple(self.renderer.prompt(OPENING))
        self.adapters = [None]
        trainer = Trainer(backbone)
        for action in ("go to kitchen", "open door to garden"):
            example = self.renderer.segment([*OPENING, Message("assistant", action)])
            job = TrainJob(backbone, None, (example,), LoraSettings(), TrainSettings(steps=3, learning_rate=3e-3), 0)
            (folder / action).mkdir()
            trainer.train(job, folder / action)
            self.adapters.append(Adapter(action, str(folder / action)))
        plain = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
        self.plain = PeftModel.from_pretrained(plain, self.adapters[1].path, self.adapters[1].digest)
        self.plain.load_adapter(self.adapters[2].path, self.adapters[2].digest)
        self.loop = asyncio.Runner()
        self.engine = self.loop.run(self._start(kind))

    async def _start(self, kind):
        if kind == "transformers":
            return transformers_engine.TransformersEngine(self.served)
        from hamo.rollout.engines.vllm import VllmEngine

        return VllmEngine(self.served)

    def request(self, adapter=None, temperature=0.0, tokens=4, seed=0, prompt=None, stop=(), **decoding):
        return Request(prompt or self.prompt, adapter, Decoding(temperature, tokens, **decoding), seed, stop)

    def generate(self, *requests):
        async def together():
            return await asyncio.gather(*map(self.engine.generate, requests))

        return self.loop.run(together())

    @torch.no_grad()
    def cold(self, request, completion):
        """Plain PEFT's log-probabilities of every token at each step of a completion, with no cache."""
        name = request.adapter.digest if request.adapter else "__base__"
        logits = self.plain(torch.tensor([request.prompt + completion.tokens]), adapter_names=[name]).logits
        return logits[0, len(request.prompt) - 1 : -1].log_softmax(-1)

    def assert_right(self, request, completion):
        expected = [
            float(row[token]) for row, token in zip(self.cold(request, completion), completion.tokens, strict=True)
        ]
        assert list(completion.logprobs) == pytest.approx(expected, abs=TOLERANCE)


@pytest.fixture(scope="module", params=["transformers-qwen", "transformers-smollm", "vllm-smollm"])
def bench(request, tmp_path_factory):
    kind, model = request.param.split("-")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_CPU_OMP_THREADS_BIND", "nobind")
        patch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
        patch.setenv("OMP_NUM_THREADS", "1")
        bench = Bench(kind, request.getfixturevalue(model), tmp_path_factory.mktemp("bench"))
    yield bench
    bench.engine.close()
    bench.loop.close()


def test_greedy_decoding_equals_plain_peft_for_adapters_served_together(bench):
    requests = [bench.request(adapter) for adapter in bench.adapters]
    completions = bench.generate(*requests)
    for request, completion in zip(requests, completions, strict=True):
        bench.assert_right(request, completion)
        assert list(completion.tokens) == bench.cold(request, completion).argmax(-1).tolist()
    assert len({completion.tokens for completion in completions}) == 3


def test_pitfall_13_alternating_adapters_never_share_a_cached_prefix(bench):
    prompt = bench.prompt[::-1]
    for turn, adapter in enumerate(bench.adapters * 2):
        request = bench.request(adapter, prompt=prompt)
        [completion] = bench.generate(request)
        assert (completion.cached > 0) == (turn >= 3)
        bench.assert_right(request, completion)


def test_a_growing_history_is_encoded_once(bench):
    prompt, encoded = bench.prompt[1:], 0
    for turn in range(4):
        request = bench.request(bench.adapters[1], 1.0, seed=turn, prompt=prompt)
        [completion] = bench.generate(request)
        bench.assert_right(request, completion)
        encoded += len(prompt) - completion.cached
        last, prompt = prompt, (*prompt, *completion.tokens, *bench.renderer.follow_up("Nothing happens. " * 8))
    block = 32 if bench.served.engine == "vllm" else 0  # vLLM caches whole blocks
    assert encoded <= len(last) + 3 * block


def test_a_short_request_does_not_wait_for_a_long_one(bench):
    async def race():
        long = asyncio.ensure_future(bench.engine.generate(bench.request(tokens=40)))
        await asyncio.sleep(0)
        await bench.engine.generate(bench.request(tokens=2))
        overtaken = not long.done()
        await long
        return overtaken

    assert bench.loop.run(race())


def test_a_stop_token_ends_the_reply_and_is_kept(bench):
    [free] = bench.generate(bench.request(tokens=4))
    [stopped] = bench.generate(bench.request(tokens=4, stop=(free.tokens[1],)))
    assert len(free.tokens) == 4
    assert stopped.tokens == free.tokens[: free.tokens.index(free.tokens[1]) + 1]


def test_a_reply_keeps_to_its_schema_beside_one_that_has_none(bench):
    schema = json.dumps({"type": "object", "properties": {"go": {"enum": ["in", "out"]}}, "required": ["go"]})
    free = bench.request()
    held = [bench.request(None, t, 16, schema=schema, stop=bench.renderer.stop) for t in (0.0, 1.0)]
    beside, *completions = bench.generate(free, *held)
    assert list(beside.tokens) == bench.cold(free, beside).argmax(-1).tolist()
    for completion in completions:
        assert json.loads(bench.renderer.decode(completion.tokens)) in ({"go": "in"}, {"go": "out"})
        assert completion.tokens[-1] in bench.renderer.stop
    with pytest.raises(MethodError, match="colour"):
        bench.generate(bench.request(schema='{"type": "colour"}'))


def test_pitfall_14_the_probe_accepts_a_served_adapter(bench):
    for adapter in bench.adapters[1:]:
        bench.loop.run(verify(bench.engine, adapter))
    probe = json.loads(Path(adapter.path, "probe.json").read_text())
    assert bench.loop.run(bench.engine.score(Segment.whole(probe["tokens"]), adapter)) == pytest.approx(
        probe["trained"], abs=TOLERANCE
    )
    assert fmean(abs(a - b) for a, b in zip(probe["trained"], probe["base"], strict=True)) > 10 * TOLERANCE


def test_a_dialogue_scores_as_in_plain_peft_whatever_is_cached(bench):
    segment = bench.renderer.segment([*OPENING, *[Message("assistant", "go east"), OPENING[1]] * 2][:-1])
    for adapter in bench.adapters[:2]:
        request = replace(bench.request(adapter), prompt=segment.tokens[:1])
        plain = bench.cold(request, Completion(segment.tokens[1:], (), 0))
        expected = [float(plain[at, token]) for at, token in enumerate(segment.tokens[1:]) if segment.mask[at + 1]]
        for _ in range(2):
            assert bench.loop.run(bench.engine.score(segment, adapter)) == pytest.approx(expected, abs=TOLERANCE)


@pytest.mark.parametrize("fault", ["misnamed", "empty", "swapped"])
def test_pitfall_14_the_probe_refuses_an_adapter_that_is_not_served_as_trained(bench, tmp_path, fault):
    folder = shutil.copytree(bench.adapters[1].path, tmp_path / "adapter")
    weights = load_file(Path(bench.adapters[2].path, WEIGHTS))
    if fault == "misnamed":
        weights = {name.replace(".layers.", ".language_model.layers."): w for name, w in weights.items()}
    elif fault == "empty":
        weights = {name: torch.zeros_like(weight) for name, weight in weights.items()}
    save_file(weights, folder / WEIGHTS)
    with pytest.raises(AdapterError):
        bench.loop.run(verify(bench.engine, Adapter(fault, str(folder))))


def test_pitfall_15_only_the_sent_parameters_shape_sampling(bench):
    def first_tokens(**decoding):
        requests = [bench.request(temperature=1.5, tokens=1, seed=seed, **decoding) for seed in range(12)]
        return {completion.tokens[0] for completion in bench.generate(*requests)}

    greedy = bench.request(tokens=1)
    ranked = bench.cold(greedy, *bench.generate(greedy))[0].topk(3).indices.tolist()
    assert len(first_tokens()) > 5
    assert len(top := first_tokens(top_k=3)) > 1 and top <= set(ranked)
    assert first_tokens(top_p=1e-6) == {ranked[0]}


def test_pitfall_16_seeded_samples_repeat_alone_and_mostly_in_a_batch(bench, record_property):
    requests = [bench.request(temperature=1.0, tokens=6, seed=seed) for seed in range(8)]
    alone = [bench.generate(request)[0].tokens for request in requests]
    assert [bench.generate(request)[0].tokens for request in requests[:3]] == alone[:3]
    assert len(set(alone)) > 4
    differing = sum(completion.tokens != a for completion, a in zip(bench.generate(*requests), alone, strict=True))
    record_property("samples_that_differ_in_a_batch", differing)
    assert differing <= 1  # a batch rounds differently, so exactness is not promised


def test_a_full_cache_forgets_idle_histories_without_changing_results(qwen, monkeypatch):
    monkeypatch.setattr(transformers_engine, "CPU_CACHE_BYTES", 400 * 512)
    engine = transformers_engine.TransformersEngine(Served(qwen, "transformers", 512))
    first, second = (Request(tuple(range(n, n + 50)), None, Decoding(0, 3), 0, ()) for n in (100, 200))
    cold, warm, _, again = (asyncio.run(engine.generate(request)) for request in (first, first, second, first))
    assert engine.cache_tokens == 400
    assert (cold.cached, warm.cached, again.cached) == (0, 49, 0)
    assert cold.tokens == warm.tokens == again.tokens


def test_an_opening_that_arrives_many_times_at_once_is_encoded_once(qwen):
    engine = transformers_engine.TransformersEngine(Served(qwen, "transformers", 512))
    requests = [Request((*range(100, 200), n, n), None, Decoding(0, 2), 0, ()) for n in range(6)]

    async def together():
        return await asyncio.gather(*map(engine.generate, requests))

    assert [completion.cached for completion in asyncio.run(together())] == [0] + [100] * 5


@pytest.mark.parametrize("temperature", [0, 0.7])
def test_guessed_tokens_save_passes_and_change_no_reply(smollm, monkeypatch, temperature):
    renderer = load_renderer(smollm.checkpoint.path)
    text = renderer.encode("open door to kitchen, go to kitchen, open door to hallway, go to hallway, " * 3)

    def two_turns():
        engine = transformers_engine.TransformersEngine(Served(smollm, "transformers", 512))
        passes, prompt, replies = [], tuple(text), []
        engine._model.register_forward_hook(lambda *_: passes.append(1))
        for seed, stop in enumerate([(), (text[3],)]):
            replies.append(asyncio.run(engine.generate(Request(prompt, None, Decoding(temperature, 13), seed, stop))))
            prompt += (*replies[-1].tokens, *text[5:7])
        engine.close()
        return len(passes), replies

    few, guessed = two_turns()
    monkeypatch.setattr(transformers_engine.Drafter, "draft", lambda *_: [])
    many, plain = two_turns()
    assert few < 0.7 * many
    for ours, expected in zip(guessed, plain, strict=True):
        assert ours == replace(expected, logprobs=pytest.approx(expected.logprobs, abs=TOLERANCE))


def test_a_request_whose_history_cannot_be_made_fails_and_the_engine_goes_on(qwen, monkeypatch):
    engine = transformers_engine.TransformersEngine(Served(qwen, "transformers", 512))
    request = Request((5, 6, 7), None, Decoding(0, 2), 0, ())
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(engine._cache, "claim", lambda *_: 1 / 0)
        asyncio.run(engine.generate(request))
    assert len(asyncio.run(engine.generate(request)).tokens) == 2


def test_a_closed_engine_refuses_requests(qwen):
    (engine := transformers_engine.TransformersEngine(Served(qwen, "transformers", 512))).close()
    with pytest.raises(RuntimeError, match="shutdown"):
        asyncio.run(engine.generate(Request((5, 6, 7), None, Decoding(0, 2), 0, ())))
