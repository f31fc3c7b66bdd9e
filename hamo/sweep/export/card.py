"""An export's model card and example. The user's text is only ever in table cells, quoted words and literals."""

import json
import shlex
from collections.abc import Iterator
from textwrap import indent

from hamo.analysis import wording as say
from hamo.analysis.results import show
from hamo.analysis.statistics import Estimate
from hamo.analysis.table import Table
from hamo.steps.settings import Settings
from hamo.sweep.export.choice import Choice
from hamo.sweep.export.learned import Learned
from hamo.sweep.export.manifest import CARDS, MANIFEST, SERVED, VECTORS, Manifest, portable_name
from hamo.sweep.schema import ARM_SPECS

RANKS = (8, 16, 32, 64, 128, 256)  # that vLLM takes
EXAMPLE = """\
from pathlib import Path
import hamo

agent, domain = hamo.Agent(Path(__file__).parent{trust}), {domain!r}
with agent.environment(domain) as world:
    act, outcome = agent.start(world.reset(agent.tasks(world, domain)[0]), domain), None
    for _ in range({turns}):
        outcome = world.step(action := act(outcome))
        print(action, "->", outcome.observation, f"[{{outcome.score:g}}]")
        if outcome.ending:
            break
"""


def example(manifest: Manifest) -> str:
    settings = manifest.settings
    stages = Settings(stream=tuple(settings["stream"]), parts=settings["parts"]).stages()
    domain, _ = stages[settings["order"][manifest.stage - 1]]
    trust = ", trust_code=True" * bool(manifest.environments)
    return EXAMPLE.format(domain=domain, trust=trust, turns=settings["eval.max_turns"])


def serve_command(manifest: Manifest) -> list[str]:
    """To be run in the export's folder."""
    settings = manifest.settings
    command = ["vllm", "serve", settings["model"], "--host=127.0.0.1", "--generation-config=vllm"]
    command += [f"--dtype={settings['precision']}", f"--max-model-len={settings['context']}"]
    command += [f"--revision={revision}"] if (revision := manifest.revisions.get("model")) else []
    if not manifest.adapter:
        return command
    rank = next((rank for rank in RANKS if rank >= settings["lora.rank"]), settings["lora.rank"])
    return [*command, "--enable-lora", f"--max-lora-rank={rank}", f"--lora-modules={SERVED}=."]


def model_card(choice: Choice, learned: Learned, manifest: Manifest) -> str:
    head = ["pipeline_tag: text-generation", "tags: [hamo, agent, continual-learning]"]
    head += ["library_name: peft"] * manifest.adapter
    head += [f"base_model: {json.dumps(manifest.settings['model'])}"] * ("model" in manifest.revisions)
    parts = [
        "\n".join(["---", *head, "---"]),
        f"# An agent after stage {choice.stage} of {len(choice.arm.taught)}",
        _origin(choice, manifest).markdown(),
        *("## Files", "\n".join(f"- {line}" for line in _files(learned))),
        *("## What it was taught", _lessons(choice).markdown()),
        *("## Scores", _scores(choice).markdown()),
        *("## Serving", *_serving(manifest)),
        *("## Limits", "\n".join(f"- {line}" for line in _limits(choice, manifest))),
        *("## Settings", _settings(manifest).markdown()),
    ]
    return "\n\n".join(part.rstrip() for part in parts) + "\n"


def _origin(choice: Choice, manifest: Manifest) -> Table:
    revision, versions = choice.revision(choice.arm.settings["model"]), choice.study.provenance["versions"]
    rows = [
        ["study", choice.study.name],
        ["arm", portable_name(choice.arm.name)],
        ["method", manifest.settings["method"]],
        ["seed", str(choice.seed)],
        ["base model", manifest.settings["model"]],
        ["its revision" if "model" in manifest.revisions else "hash of its files", revision],
        ["versions", ", ".join(f"{p} {versions[p]}" for p in ("hamo", "peft", "transformers") if p in versions)],
    ]
    return Table("origin", "It comes from one trial of a continual-learning study.", ["item", "value"], rows, 2)


def _files(learned: Learned) -> Iterator[str]:
    if learned.adapter:
        yield "`adapter_config.json`, `adapter_model.safetensors`: a LoRA adapter in PEFT's format."
        yield "`probe.json`: some training tokens, and the trainer's log-probabilities of all but the first."
    if learned.memory is not None:
        yield f"`{CARDS}`: {say.counted(len(learned.memory.cards), 'strategy card')}, one on each line."
        yield f"`{VECTORS}`: a unit vector for each card, in the same order."
    if learned.harness:
        yield "`harness.json`: the text of each part of the harness."
    if learned.chats:
        yield "`example.py`: plays one task."
    yield f"`{MANIFEST}`: all settings, with the prompts and those of retrieval, and the models' revisions."


def _lessons(choice: Choice) -> Table:
    rows = [
        [str(stage), taught, show(notes.get("demonstrations", {}).get("kept", say.ABSENT))]
        for stage, (taught, notes) in enumerate(zip(choice.arm.taught, choice.notes, strict=False), 1)
    ]
    return Table("lessons", "The stages, in order.", ["stage", "taught", "expert trajectories"], rows, 2)


def _scores(choice: Choice) -> Table:
    scored = {(seed, e.stage, e.domain): e for seed, trial in choice.trials.items() for e in trial.evaluations}
    rows = []
    for domain in choice.arm.settings["stream"]:
        before, after = (scored.get((choice.seed, stage, domain)) for stage in (0, choice.stage))
        seeds = Estimate.of([e.score for key, e in scored.items() if key[1:] == (choice.stage, domain)])
        own = [say.number(each.score if each else None) for each in (before, after)]
        tasks = str(known.tasks) if (known := before or after) else say.ABSENT
        rows.append([domain, tasks, *own, say.estimated(seeds), f"{seeds.n} of {len(choice.trials)}"])
    caption = "From 0 to 100, on held-out tasks. The mean has its 95% interval. A dash has not been evaluated."
    return Table("scores", caption, ["domain", "tasks", "untrained", "this trial", "mean over seeds", "seeds"], rows)


def _serving(manifest: Manifest) -> Iterator[str]:
    if manifest.chats:
        yield "With hamo installed, `python example.py` plays a task with the prompts of evaluation:"
        yield indent(example(manifest), "    ")
    if manifest.adapter:
        yield "PEFT loads the adapter with `AutoPeftModelForCausalLM.from_pretrained(FOLDER)`."
    if manifest.adapter or manifest.chats:
        name = f", under the name `{SERVED}`" * manifest.adapter
        yield f"In this folder, vLLM serves the model{name}:"
        yield indent(shlex.join(serve_command(manifest)), "    ")
    if manifest.chats:
        yield (
            'Give `hamo.Agent` the argument `server="http://127.0.0.1:8000/v1"` to use it. It sends tokens, since a '
            "chat request is rendered anew on every turn: Qwen3's template would think, and would remove the empty "
            "think blocks that training and evaluation keep in earlier turns."
        )
    else:
        yield (
            "**These files do not make the evaluated agent.** Its prompts come from a program that only `hamo run` "
            "plays. Without it the model sees other prompts, and the scores above do not apply."
        )


def _limits(choice: Choice, manifest: Manifest) -> Iterator[str]:
    settings = manifest.settings
    yield "It was tested only on the domains above, with these prompts. Nothing tested its safety or other abilities."
    yield "This is one trial. If it was picked for its score, expect the mean over seeds."
    yield "Another engine, precision or device may sample other replies."
    yield "The licences of the base model and of the data apply. Cards and `probe.json` quote the data."
    if not all(trial.complete for trial in choice.trials.values()):
        yield "This arm's trials were not all complete at the time of export."
    if "model" not in manifest.revisions:
        yield "The base model is a local folder. Link it into the working folder under the name above."
    if manifest.environments:
        yield f"`{MANIFEST}` holds an environment's code, which the example runs. Its data goes in the working folder."
    if settings["eval.split"] != "test":
        yield "The scores are from the dev split, not the test split."
    if manifest.adapter and settings.get("eval.adapter") == "none":
        yield "This arm was evaluated without its adapter, and `hamo.Agent` plays it so."
    if manifest.memory and settings["eval.cards"] != "retrieved":
        yield f"This arm was evaluated with `eval.cards={settings['eval.cards']}`, and `hamo.Agent` plays it so."
    elif manifest.memory and settings.get("eval.stall"):
        yield "This arm retrieved again when an episode stalled, and `hamo.Agent` plays it so."


def _settings(manifest: Manifest) -> Table:
    rows = [
        [name, show(value, brief=True)]
        for name, value in manifest.settings.items()
        if name not in ARM_SPECS or show(value) != show(ARM_SPECS[name].default)
    ]
    return Table("settings", "Those that differ from the defaults.", ["setting", "value"], rows, 2)
