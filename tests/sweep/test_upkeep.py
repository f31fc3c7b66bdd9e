"""Studies in a folder and on S3, and the commands that look after their store."""

import json
import pickle
import shutil
import sys
import time
from dataclasses import replace

import pytest

from hamo.analysis.archive import Archive, Pulse
from hamo.core.errors import InfrastructureError
from hamo.store.places import listing, publish
from hamo.sweep import upkeep
from hamo.sweep.trial import Trial
from tests.scripted import Lab, ScriptedCompute, hamo

SMALL = "method=model_only", "data.train_per_task=2", "data.eval_per_task=1"
FASTER = "train.learning_rate=1e-3"


@pytest.fixture
def lab(tmp_path, qwen, out):
    return Lab(tmp_path, qwen.checkpoint.path, out)


def store(lab, *arguments, status=0):
    return hamo("store", *arguments, "--out", lab.out, status=status)


def computes(lab, *overrides):
    lab.computed = {}
    lab.answer(*SMALL, *overrides)
    return dict(lab.computed)


def adapters(lab):
    return len(listing(lab.store.root / "folders"))


def give_up(lab, name):
    for file in listing(lab.results.parent / name):
        file.place.unlink(missing_ok=True)


@pytest.mark.wandb
def test_every_command_works_on_it_and_no_key_is_kept(lab, s3):
    printed = lab.command("run", *SMALL, "seeds=2")
    scores = (lab.results / "scores.csv").read_bytes()
    (lab.results / "scores.csv").unlink(missing_ok=True)
    printed += lab.command("report") + lab.command("status") + hamo("status", lab.results)
    assert (lab.results / "scores.csv").read_bytes() == scores
    assert "Everything is stored" in lab.command("plan", *SMALL, "seeds=2")
    assert computes(lab, "seeds=3") == {"train": 2, "evaluate": 3}
    files = [*listing(lab.store.root.parent), *listing(Archive(lab.results).desk)]
    assert any(file.place.name.endswith(".wandb") for file in files)
    assert not any(s3.secret.encode() in text for text in (printed.encode(), *(f.place.read_bytes() for f in files)))


def test_verify_finds_each_kind_of_damage_and_a_run_mends_it(lab):
    computes(lab)
    assert "2 adapters; 0 damaged" in store(lab, "verify")
    record = json.loads(listing(lab.store.root / "steps" / "evaluate")[0].place.read_bytes())
    cut = listing(lab.store.root / "steps" / "expert")[0].place, lab.store.content(record["content"])
    for file in (*cut, adapter := listing(lab.store.root / "folders")[0].place):
        file.write_bytes(file.read_bytes()[:9])
    found = store(lab, "verify", status=1)
    assert str(cut[0]) in found and str(adapter.parent) in found
    store(lab, "verify", "--repair")
    assert computes(lab).keys() == {"expert", "evaluate", "train"}
    assert "0 damaged" in store(lab, "verify")


def test_clean_frees_only_what_no_study_uses(lab):
    computes(lab)
    lab.command("run", *SMALL, "name=dropped", "vary.train.learning_rate=[2e-4, 1e-3]")
    assert "with 0 steps" in store(lab, "clean") and adapters(lab) == 4
    give_up(lab, "dropped")
    assert "Would free" in store(lab, "clean", "--dry-run") and adapters(lab) == 4
    assert "with 4 steps" in store(lab, "clean") and adapters(lab) == 2
    store(lab, "verify")
    assert "Everything is stored" in lab.command("plan", *SMALL)
    assert "Everything is stored" not in lab.command("plan", *SMALL, FASTER)
    assert computes(lab) == {}
    assert computes(lab, FASTER) == {"train": 2, "evaluate": 2}


def test_earlier_runs_are_freed_only_on_request_and_the_first_never(lab):
    for rate in (1e-3, 2e-3, 3e-3):
        computes(lab, f"train.learning_rate={rate}")
    assert "with 0 steps" in store(lab, "clean")
    assert "with 4 steps" in store(lab, "clean", "--superseded")
    assert computes(lab, "train.learning_rate=3e-3") == computes(lab, "train.learning_rate=1e-3") == {}


def test_clean_keeps_what_a_killed_run_stored_but_never_listed(lab, monkeypatch):
    class Killed(ScriptedCompute):
        async def train(self, job, store):
            if self.jobs:
                monkeypatch.setattr(Trial, "save", lambda *_: None)
                raise InfrastructureError("killed")
            return await super().train(job, store)

    lab.answer(*SMALL, compute=Killed())
    monkeypatch.undo()
    publish(lab.store.snapshot("unfinished"), b"state")
    time.sleep(1.1)
    Archive(lab.results).save_study(Archive(lab.results).study())  # as the end of a run does
    assert "Freed 0 bytes" in store(lab, "clean", "--superseded")
    assert computes(lab) == {"train": 1, "evaluate": 1, "expert": 2}
    assert "Freed 5 bytes" in store(lab, "clean")


def test_clean_keeps_the_later_steps_of_a_trial_that_lost_an_early_one(lab, monkeypatch):
    class NoExperts(ScriptedCompute):
        async def expert(self, environment, task):
            raise InfrastructureError("no Java")

    computes(lab)
    for record in listing(lab.store.root / "steps" / "expert"):
        record.place.write_bytes(b"{")
    lab.answer(*SMALL, compute=NoExperts())
    monkeypatch.setattr(upkeep, "IN_FLIGHT_S", -3600)  # as if the adapters were much older than that launch
    assert "with 0 steps" in store(lab, "clean")
    assert computes(lab).keys() == {"expert"}


def test_a_run_completes_when_a_damaged_adapter_is_trained_again_with_other_rounding(lab):
    class Rounding(ScriptedCompute):
        async def train(self, job, store):
            return await super().train(replace(job, seed=-1), store)

    computes(lab)
    launch = lab._walk

    def damaged_meanwhile(trials, compute):
        for file in listing(lab.store.root / "folders"):
            file.place.unlink(missing_ok=True)
        return launch(trials, compute)

    lab._walk = damaged_meanwhile
    lab.answer(*SMALL, "eval.temperature=0", compute=Rounding())
    assert "is complete" in lab.command("status")


def test_clean_refuses_while_a_study_runs_or_cannot_be_read(lab):
    computes(lab)
    archive = Archive(lab.results)
    archive.save_pulse(replace(archive.pulse(), running=True))
    assert "lab is running" in store(lab, "clean", status=2)
    archive.save_pulse(Pulse(0, running=False))
    listing(lab.results / "trials")[0].place.write_bytes(b"PAR1")
    assert "is damaged" in store(lab, "clean", status=1)
    assert adapters(lab) == 2


def test_loading_stored_results_unpickles_nothing(tmp_path, qwen):
    lab, found = Lab(tmp_path, qwen.checkpoint.path), []
    lab.answer("method=eto", *SMALL[1:])
    sys.addaudithook(lambda event, details: found.append(details) if event == "pickle.find_class" else None)
    shutil.rmtree(lab.results)
    lab.answer("method=eto", *SMALL[1:])
    store(lab, "verify")
    assert found == []
    pickle.loads(pickle.dumps(Pulse(0, False)))
    assert found, "the hook would have seen it"
