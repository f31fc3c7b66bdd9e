"""Which tokens are trained on, and in which batches."""

import math
from collections.abc import Iterator
from itertools import count, islice

from hamo.core.keys import generator
from hamo.core.records import Segment
from hamo.training.settings import TrainSettings


def fit(example: Segment, max_tokens: int) -> Segment | None:
    """The example up to its last whole reply within the limit, or None if no reply fits."""
    mask = (*example.mask, False)
    ends = (end for end in range(min(max_tokens, len(example.mask)), 0, -1) if mask[end - 1] and not mask[end])
    end = next(ends, None)
    return None if end is None else Segment(example.tokens[:end], example.mask[:end])


def batches(examples: int, settings: TrainSettings, seed: int) -> list[list[int]]:
    """The examples of each update. Every epoch is shuffled anew, and its last batch may be short."""

    def endless() -> Iterator[list[int]]:
        for epoch in count():
            order = generator(seed, "epoch", epoch).sample(range(examples), examples)
            yield from (order[i : i + settings.batch_size] for i in range(0, examples, settings.batch_size))

    return list(islice(endless(), settings.steps or settings.epochs * math.ceil(examples / settings.batch_size)))


def rate(update: int, updates: int, settings: TrainSettings) -> float:
    """The learning rate of an update, counted from 0. It is never zero, so no batch is wasted."""
    warmup = math.floor(settings.warmup * updates)
    if update < warmup:
        return settings.learning_rate * (update + 1) / (warmup + 1)
    progress = (update - warmup) / (updates - warmup)
    shapes = {"cosine": (1 + math.cos(math.pi * progress)) / 2, "linear": 1 - progress, "constant": 1.0}
    return settings.learning_rate * shapes[settings.schedule]
