"""Times one training by hamo and by TRL, on a GPU if there is one, and compares their first gradients.

python benchmarks/training.py [--precision bfloat16] [--styles unpadded defaults] [--dropout 0]
python benchmarks/training.py --qwen3-8b --updates 4

The first form trains SmolLM2-135M on ScienceWorld's gold paths. The second makes random weights at Qwen3-8B's shape,
in 17 GB of temporary files, and trajectories of 800 to 3,200 tokens. It needs no Java, Ray or model but the tokenizer.
"""

import argparse
import asyncio
import gc
import os
import random
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import trl_training
from torch.optim.optimizer import register_optimizer_step_pre_hook
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, Qwen3Config

from hamo.core.records import Adapter, Backbone, Checkpoint, Segment
from hamo.rollout.products import product
from hamo.training.loop import PACK_BYTES, Trainer
from hamo.training.settings import LoraSettings, TrainJob, TrainLog, TrainSettings

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]  # TRL would use all
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH = 8
RULES = 460  # tokens that ScienceWorld's trajectories all begin with


def gold_paths(count: int) -> tuple[str, list[Segment]]:
    """Of task types drawn at random, with the default prompts, without cards, and cut at 50 turns."""
    from hamo.methods.prompting import demonstrations
    from hamo.rollout.renderer import load_renderer
    from hamo.rollout.world import World
    from hamo.steps.settings import Settings
    from hamo.sweep.checkpoints import download

    rng, settings, plays = random.Random(0), Settings(), []
    with closing(World(settings.scienceworld.environment())) as world:
        for kind in rng.choices(settings.scienceworld.kinds(), k=count):
            play = asyncio.run(world.expert(rng.choice(asyncio.run(world.tasks(kind, "dev")))))
            plays.append(replace(play, exchanges=play.exchanges[:50]))
    path = str(download("model", SMOLLM))
    return path, [load_renderer(path).segment(dialogue) for dialogue in demonstrations(plays, settings)]


def made_up(count: int, layers: int, folder: Path) -> tuple[str, list[Segment]]:
    """After the rules, a tenth of the tokens are actions."""
    config = Qwen3Config(intermediate_size=12288, num_hidden_layers=layers, num_key_value_heads=8)
    with torch.device(DEVICE):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    AutoTokenizer.from_pretrained(SMOLLM).save_pretrained(folder)  # TRL wants one, if only for its padding
    rng, examples = random.Random(0), []
    for length in (60 * rng.randint(14, 53) for _ in range(count)):
        tokens = (*range(10, 10 + RULES), *rng.choices(range(10, config.vocab_size), k=length - RULES))
        examples.append(Segment(tokens, tuple(at > RULES and at % 60 >= 54 for at in range(length))))
    return str(folder), examples


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    torch.get_device_module(DEVICE).synchronize()
    started, result = time.perf_counter(), work()
    torch.get_device_module(DEVICE).synchronize()
    return time.perf_counter() - started, result


def matrix_rate(precision: str) -> float:
    """Operations a second in large products, held up for long enough that a GPU's clock settles."""
    size, repeats = (8192, 400) if DEVICE == "cuda" else (2048, 20)
    square = torch.randn(size, size, dtype=getattr(torch, precision), device=DEVICE)
    product(square, square)
    return 2 * size**3 * repeats / timed(lambda: [product(square, square).shape for _ in range(repeats)])[0]


def operations(path: str, examples: list[Segment], computed: int) -> float:
    """In the frozen weights' products, forward and back. Attention, the adapter and recomputing count for nothing."""
    config = AutoConfig.from_pretrained(path)
    heads = config.head_dim * (config.num_attention_heads + config.num_key_value_heads)
    layers = config.num_hidden_layers * (2 * heads + 3 * config.intermediate_size) * computed
    return 4 * config.hidden_size * (layers + config.vocab_size * sum(sum(example.mask) for example in examples))


def observed(train: Callable[[], TrainLog]) -> tuple[float, TrainLog, torch.Tensor]:
    """Seconds, the log, and the gradient of the first update."""
    gradients = []

    def note(optimiser: Any, *_: Any) -> None:
        if not gradients:
            gradients.extend(p.grad.flatten() for group in optimiser.param_groups for p in group["params"])

    with register_optimizer_step_pre_hook(note):
        return *timed(train), torch.cat(gradients).cpu().double()


def release() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--precision", choices=["bfloat16", "float32"], default="bfloat16")
    parser.add_argument("--styles", nargs="*", choices=trl_training.STYLES, default=["unpadded", "defaults"])
    parser.add_argument("--dropout", type=float, default=0, help="with any, the gradients cannot be the same")
    parser.add_argument("--updates", type=int, default=1)
    parser.add_argument("--batch", type=int, default=BATCH)
    parser.add_argument("--qwen3-8b", action="store_true")
    parser.add_argument("--layers", type=int, default=36, help="fewer, to try --qwen3-8b on a small machine")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, count = Path(scratch), arguments.batch * arguments.updates
        path, examples = made_up(count, arguments.layers, folder / "model") if arguments.qwen3_8b else gold_paths(count)
        release()
        backbone, tokens = Backbone(Checkpoint("", path, ""), arguments.precision), sum(len(e.tokens) for e in examples)
        settings = TrainSettings(epochs=1, batch_size=arguments.batch, loss="token", clip=1e9)
        job = TrainJob(backbone, None, tuple(examples), LoraSettings(dropout=arguments.dropout), settings, 0)
        # Each side warms up on the shortest example. hamo's result is the parent of the timed training.
        warm_up = replace(job, examples=(min(examples, key=lambda example: len(example.tokens)),))
        job = replace(job, parent=Adapter("", str(folder / "parent")))

        # Loading also tunes the allocator, for TRL as well.
        trainer, rate = Trainer(backbone), matrix_rate(arguments.precision)
        if DEVICE == "cpu":
            torch.ones(PACK_BYTES["cpu"] * 5 // 4, dtype=torch.uint8)  # a process pays for fresh pages only once
        trainer.train(warm_up, folder / "parent")
        seconds, log, ours = observed(partial(trainer.train, job, folder / "hamo"))
        share = operations(path, examples, log.tokens) / seconds / rate
        print(f"{count} trajectories, {tokens} tokens, on {DEVICE} in {arguments.precision}: {rate / 1e12:.2f} TFLOP/s")
        print(
            f"hamo: {tokens / seconds:.0f} a second, {log.tokens} computed, {share:.0%} of the matrix rate", flush=True
        )
        del trainer
        ways = [(style, style, lambda model: model) for style in arguments.styles]
        for name, style, prepare in [*ways, *[("levelled", "unpadded", trl_training.level)] * (DEVICE == "cpu")]:
            release()
            train = partial(trl_training.train, prepare(trl_training.load(backbone)), folder=folder / name, style=style)
            train(warm_up)
            theirs, log, gradient = observed(partial(train, job))
            print(
                f"TRL {name}: {tokens / theirs:.0f} a second, {log.tokens} computed. hamo is {theirs / seconds:.2f} "
                f"times as fast, and its gradient differs by {(ours - gradient).norm() / gradient.norm():.1e}",
                flush=True,
            )
            del train


if __name__ == "__main__":
    main()
