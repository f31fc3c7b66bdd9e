"""The one LoRA loop. With several workers, each takes some packs of a batch and their gradients are summed."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, set_peft_model_state_dict
from safetensors.torch import load_file, save_file
from torch import Tensor

from hamo.core.errors import AdapterError
from hamo.core.keys import derive_seed
from hamo.core.records import Adapter, Backbone, Segment
from hamo.rollout.probe import Probe
from hamo.training.examples import batches, rate
from hamo.training.layers import ADAPTER, kept_bytes, streamline
from hamo.training.packing import Pack, pack
from hamo.training.policy import Lesson
from hamo.training.preference import dpo_loss, margin, pair
from hamo.training.progress import capture, read_moments, restore, write_moments
from hamo.training.settings import Preferences, Reinforcement, Snapshots, TrainJob, TrainLog, TrainSettings
from hamo.training.team import Team
from hamo.training.tokens import expand

WEIGHTS = "adapter_model.safetensors"
PROBE_TOKENS = 48
# Packs decide dropout's draws, so they are cut for a fixed memory: on a GPU, what an 8B model leaves of 80 GB.
PACK_BYTES = {"cpu": 6 * 2**30, "cuda": 46 * 2**30}
ADAPTER_BYTES = 20  # a parameter, its gradient, two moments and a copy, in float32
LOGIT_BYTES = 12  # log-probabilities and two gradients, in float32
WORKING_LAYERS = 2  # the memory of so many goes to a layer's recomputing and its gradients

# (a batch's examples by position, a seed) -> (its loss, the tokens computed). Leaves the batch's gradient behind.
Objective = Callable[[Sequence[int], int], tuple[float, int]]


class Trainer:
    """Keeps one backbone loaded for any number of trainings, and leaves it unchanged after each."""

    def __init__(self, backbone: Backbone, sharded: bool = False) -> None:
        self._team = Team(sharded)
        self.backbone = self._team.load(backbone)
        self.backbone.gradient_checkpointing_enable({"use_reentrant": False})  # each pack says for which layers
        self.backbone.disable_input_require_grads()
        self._pack_bytes = free = PACK_BYTES[self.backbone.device.type]
        if self.backbone.device.type == "cuda":
            free = int(0.8 * torch.cuda.mem_get_info()[0]) - self._team.gathered_bytes(self.backbone)
        self._free_bytes = self._team.first(free)

    def train(
        self,
        job: TrainJob,
        folder: Path,
        on_loss: Callable[[float], object] = lambda loss: None,
        snapshots: Snapshots | None = None,
    ) -> TrainLog:
        """Train from the latest snapshot, if any. Only the first worker reports, saves and writes the PEFT folder."""
        if self._team.rank:
            on_loss, snapshots = (lambda loss: None), None
        model = self.attach(job)
        try:
            before = _weights(model)
            optimiser, lesson = _optimiser(model, job), job.reinforcement
            log = self._optimise(model, optimiser, job, on_loss, snapshots)
            after = _weights(model)
            if all(torch.equal(before[name], after[name]) for name in before):
                raise AdapterError(f"Training left the adapter unchanged. Check {_rate_setting(job)}.")
            probe = self._probe(model, (expand(lesson.plays[0].tokens) if lesson else job.examples)[0])
            if self._team.rank == 0:
                _config(job).save_pretrained(folder)
                save_file(after, folder / WEIGHTS, metadata={"format": "pt"})
                probe.write(folder)
                if lesson:
                    write_moments(optimiser, folder, lesson.lineage)
            return log
        finally:
            self.backbone = model.unload()

    def attach(self, job: TrainJob) -> Any:
        """The backbone with a trainable adapter that holds exactly the parent's weights."""
        torch.manual_seed(derive_seed(job.seed, "initialise"))  # PEFT takes no generator
        model = get_peft_model(self.backbone, _config(job))
        self.backbone.disable_input_require_grads()  # PEFT adds a hook each time, and leaves it
        if job.parent is not None:
            parent = load_file(Path(job.parent.path, WEIGHTS))
            set_peft_model_state_dict(model, dict(parent))
            loaded = _weights(model)
            if loaded.keys() != parent.keys() or not all(torch.equal(loaded[n], parent[n]) for n in parent):
                self.backbone = model.unload()
                raise AdapterError(f"Adapter {job.parent.digest[:12]} did not load as the start of training.")
        streamline(self.backbone)
        return model.train()

    def backward(self, model: Any, batch: Sequence[Segment], settings: TrainSettings, seed: int) -> tuple[float, int]:
        """Leave the whole batch's gradient on every worker. Returns its loss and the tokens computed."""
        # The divisor counts the whole batch, so neither packing nor the number of workers changes the result.
        divisor = len(batch) if settings.loss == "trajectory" else sum(sum(example.mask) for example in batch)
        packs = pack(batch, partial(self._fits, settings))
        return self._accumulate(model, packs, lambda n: -packs[n].logprobs(self.backbone).sum() / divisor, seed)

    def objective(self, model: Any, job: TrainJob) -> tuple[Objective, int]:
        """The job's loss, and the tokens computed to prepare it."""
        if job.preferences is not None:
            return self._dpo(model, job.examples, job.preferences)
        if job.reinforcement is not None:
            return self._grpo(model, job.reinforcement, job.train)
        return lambda batch, seed: self.backward(model, [job.examples[i] for i in batch], job.train, seed), 0

    def _dpo(self, model: Any, chosen: Sequence[Segment], preferences: Preferences) -> tuple[Objective, int]:
        """The reference is the model as it is now. Dropout is off, so the first update starts from no margin."""
        _stop_dropout(model)
        pairs = [pair(*sides) for sides in zip(chosen, preferences.rejected, strict=True)]
        reference = torch.zeros(len(pairs), device=model.device)
        with torch.no_grad():
            for index, counts, _ in self._team.deal(list(map(len, pairs))):
                reference[index] = counts * margin(pairs[index], pairs[index].logprobs(self.backbone))
        self._team.add_up([reference])

        def backward(batch: Sequence[int], seed: int) -> tuple[float, int]:
            def loss(number: int) -> Tensor:
                logprobs = pairs[index := batch[number]].logprobs(self.backbone)
                return dpo_loss(margin(pairs[index], logprobs), reference[index], preferences.beta) / len(batch)

            return self._accumulate(model, [pairs[index] for index in batch], loss, seed)

        return backward, sum(map(len, pairs))

    def _grpo(self, model: Any, given: Reinforcement, settings: TrainSettings) -> tuple[Objective, int]:
        """The model as it is now is the one that played. Dropout is off, so the first ratios are 1."""
        _stop_dropout(model)
        lesson = Lesson(given, self.backbone, self._team, partial(self._fits, settings))
        if len(batches(len(given.plays), settings, 0)) > 1:
            lesson.old_R = lesson.measure(settings.batch_size)
        if given.loss.kl and given.continues:
            with _standing_in(model, given.reference):
                lesson.reference_R = lesson.measure(settings.batch_size)
        return lambda batch, seed: self._accumulate(model, *lesson.batch(batch), seed), lesson.measured

    def _accumulate(
        self, model: Any, packs: Sequence[Pack], loss_of: Callable[[int], Tensor], seed: int
    ) -> tuple[float, int]:
        """`loss_of` gives the numbered pack's share of the batch's loss.

        It must call the backbone, which holds the adapter: PEFT's wrapper would skip FSDP2's hooks.
        """
        total = torch.zeros((), device=model.device)
        parameters = _trainable(model)
        memory = self._free_bytes - ADAPTER_BYTES * sum(map(torch.numel, parameters))
        for number, counts, recomputed in self._team.deal([self._recomputed(packed, memory) for packed in packs]):
            torch.manual_seed(derive_seed(seed, number))  # dropout belongs to the pack, not to the worker
            for depth, layer in enumerate(self.backbone.model.layers):
                layer.gradient_checkpointing = depth < recomputed
            loss = counts * loss_of(number)
            loss.backward()  # type: ignore[no-untyped-call]
            total += loss.detach()
        gradients = []
        for parameter in parameters:
            parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            gradients.append(parameter.grad)
        self._team.add_up([total, *gradients])
        return float(total), sum(map(len, packs))

    def _optimise(
        self, model: Any, optimiser: Any, job: TrainJob, on_loss: Callable[[float], object], snapshots: Snapshots | None
    ) -> TrainLog:
        settings, parameters = job.train, _trainable(model)
        plan = batches(job.size, settings, job.seed)
        backward, tokens = self.objective(model, job)
        losses: list[float] = []
        if state := self._team.first(snapshots and snapshots.load()):  # after the objective has taken its references
            log = restore(optimiser, state)
            losses, tokens = list(log.losses), log.tokens
            for loss in losses:
                on_loss(loss)
        for update in range(len(losses), len(plan)):
            loss, computed = backward(plan[update], derive_seed(job.seed, "update", update))
            norm = float(torch.nn.utils.clip_grad_norm_(parameters, settings.clip))
            if not math.isfinite(loss + norm):
                raise AdapterError(f"The loss was not finite at update {update + 1}. Lower {_rate_setting(job)}.")
            optimiser.param_groups[0]["lr"] = rate(update, len(plan), settings)
            optimiser.step()
            optimiser.zero_grad()
            losses.append(loss)
            on_loss(loss)
            tokens += computed
            if snapshots and snapshots.due:
                snapshots.save(capture(optimiser, TrainLog(tuple(losses), tokens)))
        return TrainLog(tuple(losses), tokens)

    def _fits(self, settings: TrainSettings, packed: Pack) -> bool:
        return len(packed) <= settings.pack_tokens and not self._recomputed(packed, self._pack_bytes)

    def _recomputed(self, packed: Pack, memory: int) -> int:
        """A layer that recomputes its activations takes half as long again, so only as many do as memory demands."""
        config, (per_token, per_pair) = self.backbone.config, kept_bytes(self.backbone)
        logits = LOGIT_BYTES * config.vocab_size * sum(sum(example.mask) for example in packed.examples)
        kept = (memory - logits) // (per_token * len(packed) + per_pair * packed.pairs)
        return int(config.num_hidden_layers - min(max(kept - WORKING_LAYERS, 0), config.num_hidden_layers))

    @torch.no_grad()
    def _probe(self, model: Any, example: Segment) -> Probe:
        start = max(0, example.mask.index(True) - PROBE_TOKENS // 2)
        tokens = example.tokens[start : start + PROBE_TOKENS]
        everything = Pack.of([Segment.whole(tokens)])
        model.eval()
        trained = everything.logprobs(self.backbone).tolist()
        with model.disable_adapter():
            return Probe(list(tokens), trained, everything.logprobs(self.backbone).tolist())


def _config(job: TrainJob) -> Any:
    lora = job.lora
    config = LoraConfig(r=lora.rank, lora_alpha=lora.alpha, lora_dropout=lora.dropout, task_type="CAUSAL_LM")
    # Set afterwards, since PEFT would make it a set, which is saved in another order by every process.
    config.target_modules = sorted(set(lora.targets))
    return config


def _optimiser(model: Any, job: TrainJob) -> torch.optim.Optimizer:
    optimiser = torch.optim.AdamW(_trainable(model), weight_decay=job.train.weight_decay, fused=True)
    if job.parent and job.reinforcement and job.reinforcement.continues:
        read_moments(optimiser, Path(job.parent.path))
    return optimiser


def _stop_dropout(model: Any) -> None:
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.eval()  # on the whole model, this would also turn off the recomputing of activations


@contextmanager
def _standing_in(model: Any, adapter: Adapter | None) -> Iterator[None]:
    """The model with another adapter's weights, or with none."""
    if adapter is None:
        with model.disable_adapter():
            yield
        _stop_dropout(model)  # PEFT turns it back on
    else:
        own = _weights(model)
        set_peft_model_state_dict(model, load_file(Path(adapter.path, WEIGHTS)))
        yield
        set_peft_model_state_dict(model, own)


def _rate_setting(job: TrainJob) -> str:
    return f"{'grpo' if job.reinforcement else 'eto' if job.preferences else 'train'}.learning_rate"


def _trainable(model: Any) -> list[Tensor]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def _weights(model: Any) -> dict[str, Tensor]:
    """By the names in a PEFT folder. PEFT's own function is slow, and a training needs this up to three times."""
    named = ((name, weight) for name, weight in model.named_parameters() if ".lora_" in name)
    return {name.replace(f".{ADAPTER}", ""): weight.detach().to("cpu", copy=True) for name, weight in named}
