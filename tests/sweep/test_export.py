"""`hamo export` on scripted studies. tests/end_to_end/test_api.py serves a real one."""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import hamo
from hamo.core.errors import InfrastructureError
from hamo.core.records import Opening, Task
from hamo.rollout.renderer import load_renderer
from hamo.sweep.export.destination import write_folder
from hamo.sweep.export.manifest import portable
from tests.scripted import CorridorSimulator, Lab, ScriptedCompute, record

ARMS = """
    seeds: [0, 5]
    arms:
      "<b>|[x](y)": {method: model_only}
      cards: {method: harness_only, memory.cap: 9, retrieval.k: 2, retrieval.threshold: 0.8}
      released: {release: true, eval.cards: random}
      stalling: {eval.stall: 1, eval.stall_limit: 3}
      eto: {method: eto}
      joint: {method: joint}
      grpo: {method: grpo, grpo.updates: 1, grpo.tasks: 2, grpo.group: 4, grpo.reward: score}
      hcl: {method: hcl, hcl.episodes: 1, hcl.validation: 1, hcl.rewrites: 1}
      evo: {method: evoharness, evoharness.variant: sft, evoharness.tasks: 2}
      memo: {method: memoharness, memoharness.rounds: 1, memoharness.cases: 2}
      base: {method: base}
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory, qwen):
    lab = Lab(tmp_path_factory.mktemp("exports"), qwen.checkpoint.path)
    lab.sweep.write_text(lab.sweep.read_text().replace("    seeds: 1\n", "") + ARMS)
    lab.answer()
    return lab


def export(lab, *arguments, **options):
    return Path(lab.command("export", *arguments, **options).partition("Exported: ")[2].strip())


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def episodes_of(lab, arm, stage=2):
    episodes = hamo.load(lab.sweep, out=lab.out, partial=True).episodes()
    return episodes[(episodes.arm == arm) & (episodes.seed == 0) & (episodes.stage == stage)]


@pytest.mark.parametrize("arm", ["hamo", "<b>|[x](y)", "cards", "released", "stalling", "eto", "joint", "grpo"])
def test_an_export_plays_as_it_was_evaluated(study, arm, qwen):
    folder = export(study, "--arm", arm)
    agent, compute, prompts = hamo.Agent(folder, {"model": qwen.checkpoint.path}), ScriptedCompute(), []
    evaluated = {(request.prompt, request.seed): [] for request in study.compute.requests}
    for request in study.compute.requests:
        evaluated[request.prompt, request.seed].append(request)
    weights = contents(folder).get("adapter_model.safetensors")

    async def generate(request):
        prompts.append(request.prompt)
        return await compute.generate(mock.Mock(backbone=qwen), request)

    async def embed(steps, texts):
        return np.array([np.frombuffer(await compute.embed(None, text), "<f4") for text in texts])

    agent._generate = generate
    with mock.patch("hamo.api.agent._Unstored.embed", embed):
        for episode in episodes_of(study, arm).itertuples():
            opening = (world := CorridorSimulator()).reset(Task(episode.task, episode.task_type))
            act, outcome, first = agent.start(opening, "scienceworld"), None, len(prompts)
            for turn in episode.transcript:
                assert act(outcome) == turn["action"]
                outcome = world.step(turn["action"])
            assert episode.experience.strip() in load_renderer(qwen.checkpoint.path).decode(prompts[first])
    for request in compute.requests:
        same = evaluated[request.prompt, request.seed]
        used = [each.adapter and contents(Path(each.adapter.path))["adapter_model.safetensors"] for each in same]
        assert weights in used and request.decoding == same[0].decoding
    assert compute.requests and (weights is None) == (arm == "cards")
    assert arm != "stalling" or episodes_of(study, arm).cards.map(len).max() > 2


def test_it_takes_the_last_training_of_the_chosen_stage_and_seed(study):
    trials = {(trial["arm"], trial["seed"]): trial["stages"] for trial in hamo.load(study.results).summary["trials"]}
    for arm, stage, noted in [
        ("hamo", 1, trials["hamo", 5]["1"]["training"]),
        ("eto", 2, trials["eto", 5]["2"]["preferences"][-1]),
        ("joint", 2, trials["joint", 5]["1"]["training"]),
        ("grpo", 2, trials["grpo", 5]["2"]["reinforcement"]),
    ]:
        files = contents(export(study, "--arm", arm, "--seed", 5, "--stage", stage))
        assert contents(study.store.folder(noted["adapter"])).items() <= files.items()


def test_the_memory_is_what_the_stage_left(study):
    whole, early, capped, released = (
        hamo.Agent(export(study, *arguments)).memory
        for arguments in ([], ["--stage", 1], ["--arm", "cards"], ["--arm", "released"])
    )
    assert [len(memory.cards) for memory in (whole, early, capped)] == [16, 8, 9] and 0 < len(released.cards) < 16
    assert np.allclose(np.linalg.norm(whole.vectors, axis=1), 1)


def test_the_card_has_the_scores_and_names_no_path_and_keeps_names_as_text(study, qwen):
    files = contents(export(study, "--arm", arm := "<b>|[x](y)"))
    scores = hamo.load(study.results).scores.query("arm == @arm").set_index(["stage", "seed"]).score
    card = files["README.md"].decode()
    assert f"| scienceworld | 6 | {scores[0, 0]:.1f} | {scores[2, 0]:.1f} | {scores[2].mean():.1f}" in card
    assert arm not in card and r"\<b\>\|\[x\](y)" in card
    assert not any(str(study.folder.parent).encode() in content for content in files.values())
    assert json.loads(files["adapter_config.json"])["base_model_name_or_path"] == f"./{Path(qwen.checkpoint.path).name}"


@pytest.mark.parametrize("arm", ["hcl", "evo", "memo"])
def test_a_rival_gives_its_harness_and_any_adapter_but_no_agent(study, arm):
    files = contents(folder := export(study, "--arm", arm))
    trial = next(trial for trial in hamo.load(study.results).summary["trials"] if trial["arm"] == arm)
    assert "example.py" not in files and json.loads(files.get("harness.json", "{}")) == trial["stages"]["2"]["harness"]
    assert ("adapter_model.safetensors" in files) == (arm == "evo")
    assert b"do not make the evaluated agent" in files["README.md"]
    with pytest.raises(hamo.InputError, match="Only `hamo run` plays"):
        hamo.Agent(folder)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--arm", "hammo"], "Did you mean hamo?"),
        (["--seed", 1], "It has 0, 5."),
        (["--stage", 0], "Choose from 1 to 2."),
        (["--stage", 3], "Choose from 1 to 2."),
        (["--arm", "base"], "no adapter, memory or harness"),
        (["--to", "s3://bucket/agent"], "a folder on this machine"),
        (["name=other"], "There is no study"),
    ],
)
def test_bad_input_is_refused(study, arguments, message):
    assert message in study.command("export", *arguments, status=2)


def test_it_replaces_nothing(study, tmp_path):
    before = contents(study.store.root)
    assert export(study, "--to", tmp_path) == tmp_path == export(study, "--to", tmp_path)
    (tmp_path / "README.md").write_text("mine")
    for taken in (tmp_path, tmp_path / "README.md"):
        assert "holds something else" in study.command("export", "--to", taken, status=2)
    assert (tmp_path / "README.md").read_text() == "mine" and contents(study.store.root) == before


@pytest.mark.parametrize("name", ["", "new"])
def test_a_failed_write_leaves_nothing(tmp_path, name):
    with pytest.raises(hamo.InputError, match="cannot write"):
        write_folder(tmp_path / name, {"a": b"", "a/b": b""})
    assert not any(tmp_path.iterdir())


def test_a_finished_stage_of_a_failed_study_exports_from_any_store(tmp_path, qwen, out, monkeypatch):
    class Failing(ScriptedCompute):
        async def train(self, job, store):
            if job.parent:
                raise InfrastructureError("The trainer died.")
            return await super().train(job, store)

    monkeypatch.chdir(tmp_path)
    (lab := Lab(tmp_path, qwen.checkpoint.path, out)).answer(compute=Failing())
    assert "--stage 1" in lab.command("export", status=1)
    files = contents(folder := export(lab, "--stage", 1))
    assert folder.is_relative_to(tmp_path) and len(files["memory/cards.jsonl"].splitlines()) == 8
    assert b"not all complete" in files["README.md"]
    with pytest.raises(hamo.IncompleteStudy, match="The trainer died") as caught:
        hamo.load("lab", out=out)
    assert list(caught.value.results.scores.stage) == [0, 1] == sorted({*caught.value.results.episodes("stage").stage})

    digest = caught.value.results.summary["trials"][0]["stages"]["1"]["training"]["adapter"]
    (lab.store.folder(digest) / "adapter_model.safetensors").write_bytes(b"damaged")
    assert "damaged" in lab.command("export", "--stage", 1, "--to", "again", status=1)
    assert not (tmp_path / "again").exists()


def test_another_machine_needs_no_models_and_only_a_memory_needs_the_data(tmp_path, qwen, other_qwen):
    model = shutil.copytree(qwen.checkpoint.path, tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 3000}))
    (file := tmp_path / "plays.json").write_text(json.dumps([record(door) for door in range(6)]))
    lab, trajectories = Lab(tmp_path, model), "scienceworld.trajectories"
    lab.answer(f"{trajectories}={file}", f"cards.model={other_qwen}", "vary.method=[hamo,model_only]")
    shutil.rmtree(model)
    moved = file.rename(tmp_path / "moved.json")

    assert "adapter_model.safetensors" in contents(export(lab, "--arm", "model_only"))
    assert "There is no trajectory file plays.json" in lab.command("export", status=2)
    assert len(hamo.Agent(export(lab, f"{trajectories}={moved}")).memory.cards) == 6
    moved.write_text(json.dumps([record(door) for door in range(5)]))
    assert f"{trajectories} differs" in lab.command("export", f"{trajectories}={moved}", status=2)


def test_plug_ins_export_without_their_files_and_their_code_runs_only_if_trusted(lab, qwen):
    folder = shutil.copytree(Path(__file__).parents[2] / "examples", lab.folder / "own")
    lab.answer(f"method={folder}/weakest.py", f"stream={folder}/locks.py", "locks.highest=5", "weakest.share=0.25")
    shutil.rmtree(folder)
    files = contents(exported := export(lab))
    assert {"adapter_model.safetensors", "memory/vectors.npy"} < files.keys() and b"trust_code" in files["example.py"]
    assert not any(str(lab.folder.parent).encode() in content for content in files.values())
    with pytest.raises(hamo.InputError, match="trust_code=True"):
        hamo.Agent(exported)
    with (agent := hamo.Agent(exported, trust_code=True)).environment("locks") as world:
        assert "from 1 to 5" in world.reset(agent.tasks(world, "locks")[0]).observation


def test_an_agent_refuses_what_it_cannot_play(study, tmp_path):
    with pytest.raises(hamo.InputError, match="no readable agent"):
        hamo.Agent(tmp_path)
    agent, opening = hamo.Agent(export(study, "--arm", "joint")), Opening(Task("a", "b"), "", "")
    with pytest.raises(hamo.InputError, match="no domain 'webshop'"):
        agent.start(opening, "webshop")
    with pytest.raises(hamo.InputError, match="neither a folder nor"):
        agent.start(opening, "scienceworld")


@pytest.mark.parametrize("name", ["evl.temperature", "locks.highest", "seeds"])
def test_an_agent_passes_over_no_override(study, name):
    with pytest.raises(hamo.InputError, match=f"{name} is not"):
        hamo.Agent(export(study, "--arm", "joint"), {name: 1})


def test_an_endpoint_loses_its_address_and_its_models_folder():
    stored = {"roles.judge": "/srv/models/big@http://10.0.0.1/v1", "cards.model": "org/big@https://host/v1"}
    assert portable(stored, {}) == {"roles.judge": "./big", "cards.model": "org/big"}
