"""Times the transformers engine on conversations that all go on at once, under one adapter.

python benchmarks/generation.py [--conversations 64] [--turns 8] [--layers 36]

The model has random weights at Qwen3-8B's shape, in 17 GB of temporary files. Its replies repeat nothing, so the engine
guesses no tokens.
"""

import argparse
import asyncio
import random
import tempfile
from pathlib import Path

from training import DEVICE, RULES, made_up, release, timed

from hamo.core.records import Adapter, Backbone, Checkpoint, Completion, Decoding, Request, Served
from hamo.rollout.engines.transformers import TransformersEngine
from hamo.rollout.probe import verify
from hamo.training.loop import Trainer
from hamo.training.settings import LoraSettings, TrainJob, TrainSettings

TASK, OBSERVATION, REPLY = (200, 1000), (20, 90), (4, 20)  # the fewest and the most tokens


async def converse(engine: TransformersEngine, adapter: Adapter, seed: int, turns: int) -> list[tuple[int, Completion]]:
    """Each turn's length of prompt, and its reply."""
    rng, found = random.Random(seed), []

    def text(lengths: tuple[int, int]) -> list[int]:
        return rng.choices(range(10, 50_000), k=rng.randint(*lengths))

    prompt = (*range(10, 10 + RULES), *text(TASK))
    for turn in range(turns):
        reply = await engine.generate(Request(prompt, adapter, Decoding(1.0, rng.randint(*REPLY)), seed + turn, ()))
        found.append((len(prompt), reply))
        prompt += (*reply.tokens, *text(OBSERVATION))
    return found


def measure(engine: TransformersEngine, adapter: Adapter, conversations: int, turns: int) -> None:
    async def everyone() -> list[list[tuple[int, Completion]]]:
        return await asyncio.gather(*(converse(engine, adapter, 1000 * n, turns) for n in range(conversations)))

    agreement = asyncio.run(verify(engine, adapter))
    print(f"The probe is {agreement.error:.3f} from the trainer's, and the adapter's effect is {agreement.effect:.3f}")
    seconds, played = timed(lambda: asyncio.run(everyone()))
    replies = [turn for conversation in played for turn in conversation]
    generated = sum(len(reply.tokens) for _, reply in replies)
    encoded = sum(length - reply.cached for length, reply in replies)
    print(
        f"{len(replies)} turns on {DEVICE} in {seconds:.1f} s: {generated / seconds:.0f} tokens generated a second, "
        f"{encoded / seconds:.0f} encoded. The cache holds {engine.cache_tokens} tokens"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--conversations", type=int, default=64)
    parser.add_argument("--turns", type=int, default=8)
    parser.add_argument("--layers", type=int, default=36, help="fewer, to try it on a small machine")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        path, examples = made_up(4, arguments.layers, Path(scratch, "model"))
        backbone, adapter = Backbone(Checkpoint("", path, ""), "bfloat16"), Adapter("trained", f"{scratch}/adapter")
        job = TrainJob(backbone, None, tuple(examples), LoraSettings(), TrainSettings(), 0)
        Trainer(backbone).train(job, Path(adapter.path))
        release()
        engine = TransformersEngine(Served(backbone, "transformers", 8192))
        measure(engine, adapter, arguments.conversations, arguments.turns)
        engine.close()


if __name__ == "__main__":
    main()
