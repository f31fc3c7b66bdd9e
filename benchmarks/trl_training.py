"""One of hamo's trainings, done by TRL's `SFTTrainer`: the same start, batches and learning rates."""

import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import cache, partial
from io import StringIO
from itertools import chain, count
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from datasets import Dataset, disable_progress_bars
from peft import LoraConfig, PeftModel, get_peft_model
from torch import Tensor
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer
from trl import SFTConfig, SFTTrainer

from hamo.core.keys import derive_seed
from hamo.core.records import Backbone
from hamo.rollout.products import attend_last, product
from hamo.training.examples import batches, rate
from hamo.training.settings import TrainJob, TrainLog

# Beside these, TRL pads a batch to its longest row and recomputes activations.
STYLES: dict[str, dict[str, Any]] = {
    "defaults": {},
    "unpadded": {"gradient_checkpointing": False, "per_device_train_batch_size": 1},
    "padded": {"gradient_checkpointing": False},
    "compiled": {"gradient_checkpointing": False, "per_device_train_batch_size": 1, "torch_compile": True},
}


tokenizer_of = cache(AutoTokenizer.from_pretrained)


def load(backbone: Backbone) -> Any:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return AutoModelForCausalLM.from_pretrained(backbone.checkpoint.path, dtype=backbone.precision, device_map=device)


def level(model: Any) -> Any:
    """Takes away the handicaps that TRL has only on a CPU, for the rest of the process.

    It gets hamo's routes for products and attention, and makes logits only where there are labels, as on a GPU.
    """

    def attend(_: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, scaling: float, **__: Any) -> Any:
        rows = zip(query.split(1), key.split(1), value.split(1), strict=True)  # padding comes last, so needs no mask
        return torch.cat([attend_last(*row, scaling) for row in rows]).transpose(1, 2), None

    def multiply(layer: Any, inputs: Tensor) -> Tensor:
        return product(inputs.flatten(0, -2), layer.weight, layer.bias).unflatten(0, inputs.shape[:-1])

    AttentionInterface.register("levelled", attend)
    model.set_attn_implementation("levelled")
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.forward = partial(multiply, module)
    mock.patch("trl.trainer.utils._use_triton", return_value=True).start()
    return model


class Epochs(torch.utils.data.Sampler):
    """Gives the examples in the order that hamo would."""

    def __init__(self, job: TrainJob) -> None:
        self._order = list(chain(*batches(len(job.examples), job.train, job.seed)))
        self._size, self._starts = len(job.examples), count(0, len(job.examples))

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[int]:
        start = next(self._starts)
        yield from self._order[start : start + self._size]


class Trainer(SFTTrainer):
    job: TrainJob
    tokens = 0  # that went through the model, padding included

    def _get_train_sampler(self, *_: Any) -> Epochs:
        return Epochs(self.job)

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        train = self.job.train
        self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer or self.optimizer, lambda update: rate(update, num_training_steps, train) / train.learning_rate
        )
        return self.lr_scheduler

    def training_step(self, model: Any, inputs: dict[str, Any], *arguments: Any, **options: Any) -> Any:
        self.tokens += inputs["input_ids"].numel()
        return super().training_step(model, inputs, *arguments, **options)


def train(base: Any, job: TrainJob, folder: Path, style: str) -> TrainLog:
    """Writes the adapter to `folder`, and leaves `base` as it was."""
    assert job.train.loss == "token", "TRL averages its loss over tokens"
    disable_progress_bars()
    torch.manual_seed(derive_seed(job.seed, "initialise"))
    if job.parent:
        model = PeftModel.from_pretrained(base, job.parent.path, is_trainable=True)
    else:
        lora = job.lora
        shape = {"r": lora.rank, "lora_alpha": lora.alpha, "target_modules": list(lora.targets)}
        model = get_peft_model(base, LoraConfig(**shape, lora_dropout=lora.dropout, task_type="CAUSAL_LM"))
    rows = [
        {"input_ids": e.tokens, "labels": [token if own else -100 for token, own in zip(e.tokens, e.mask, strict=True)]}
        for e in job.examples
    ]
    options = {"per_device_train_batch_size": job.train.batch_size} | STYLES[style]
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(StringIO()):
        config = SFTConfig(
            scratch,
            gradient_accumulation_steps=job.train.batch_size // options["per_device_train_batch_size"],
            max_steps=len(batches(len(rows), job.train, job.seed)),
            learning_rate=job.train.learning_rate,
            weight_decay=job.train.weight_decay,
            max_grad_norm=job.train.clip,
            max_length=None,  # the default would cut trajectories at 1,024 tokens
            bf16=job.backbone.precision == "bfloat16",
            use_cpu=not torch.cuda.is_available(),
            logging_steps=1,
            save_strategy="no",
            disable_tqdm=True,
            report_to=[],
            **options,
        )
        tokenizer = tokenizer_of(job.backbone.checkpoint.path)
        trainer = Trainer(model, config, None, Dataset.from_list(rows), None, tokenizer)
        trainer.job = job
        trainer.train()
    model.save_pretrained(folder, save_embedding_layers=False)
    model.unload()
    return TrainLog(tuple(entry["loss"] for entry in trainer.state.log_history if "loss" in entry), trainer.tokens)
