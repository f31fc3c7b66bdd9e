import json
from dataclasses import replace

import pytest

from hamo.core.errors import InputError
from hamo.core.records import Match, Task
from hamo.rollout.renderer import load_renderer
from tests.scripted import ScriptedCompute, load_study, record


def given(lab, records, name="experts.jsonl"):
    (lab.folder / name).write_text("\n".join(map(json.dumps, records)))
    return f"scienceworld.trajectories={lab.folder / name}"


def trained_text(lab):
    renderer = load_renderer(lab.compute.jobs[0].backbone.checkpoint.path)
    return [renderer.decode(example.tokens) for job in lab.compute.jobs for example in job.examples]


def test_every_record_is_accounted_for(lab):
    records = [
        record(0),
        record(1, actions=["walk"] * 3),
        record(2, answer="An older wording."),
        record(3, actions=["go on"], reward=0.5),
        record(16),
        record(12),
        record(0, "freeze"),
        record(4, actions=["crawl", "go on", "go on", "go on"]),
        record(6, actions=["go on"]),
        record(9, actions=["go on"], reward=0.75),
        {"messages": [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "wait"}]},
        {"messages": []},
    ]
    results = lab.run("method=model_only", given(lab, records))
    report = results.trials[0].recordings["scienceworld"]
    assert (results.complete, report.records, report.kept, report.partial, report.translated) == (True, 12, 4, 1, 3)
    assert report.set_aside == {"removed as test tasks": 1, "removed as dev tasks": 1, "of task types not chosen": 1}
    reasons = {8: "rejects 'crawl'", 9: "50, short of 100", 10: "short of 75", 11: "no door", 12: "no list of turns"}
    assert {p.position: reasons[p.position] in p.reason for p in report.problems} == dict.fromkeys(reasons, True)

    texts = trained_text(lab)
    assert sorted(text.partition("Reach door ")[2][0] for text in texts) == ["0", "1", "2", "3"]
    assert not any(word in text for text in texts for word in ("older wording", "Onward", "\nwalk", "Action:"))
    remarks = " ".join(lab.answer("method=model_only", given(lab, records)).remarks)
    assert "experts.jsonl, line 8: the environment rejects" in remarks
    assert "3 actions were translated, such as `walk` to `go on`" in remarks


def test_a_stated_reward_of_zero_excuses_no_failure(lab):
    results = lab.run("method=model_only", given(lab, [record(0), record(1), record(3, actions=["go on"], reward=0)]))
    assert [problem.position for problem in results.trials[0].recordings["scienceworld"].problems] == [3]


def test_an_action_marked_loss_false_stays_in_the_history_without_loss(lab):
    flawed = record(0, actions=["go on", "sing", "go on"], answer="Go on.")
    flawed["messages"][3]["loss"] = False
    flawed["messages"][4]["content"] = "You are at step 1."
    lab.trial("method=model_only", "parts=1", given(lab, [flawed]))
    [job] = lab.compute.jobs
    taught = [token for token, own in zip(job.examples[0].tokens, job.examples[0].mask, strict=True) if own]
    assert "sing" in trained_text(lab)[0]
    assert load_renderer(job.backbone.checkpoint.path).decode(taught) == "go ongo on"


def test_a_long_list_is_cut_on_the_console_and_whole_in_the_summary(lab):
    printed = lab.command("run", "method=model_only", given(lab, [record(0), record(1), *[{}] * 25]))
    assert len(lab.summary["arms"]["model_only"]["trajectories"]["scienceworld"]["problems"]) == 25
    for part in printed.split("trials to run"):
        assert (part.count("Left out"), "And 15 more" in part) == (10, True)


def test_pitfall_1_a_grammar_that_does_not_fit_trains_nothing(lab):
    answer = lab.answer("method=model_only", given(lab, [record(n, actions=["crawl"] * 3) for n in range(4)]))
    assert (answer.study.complete, lab.compute.jobs) == (False, [])
    assert "rejects 'crawl'" in " ".join(answer.remarks)


def test_thoughts_are_taught_and_asked_for_only_when_chosen(lab):
    files = given(lab, [record(0), record(1)])
    lab.trial("method=model_only", files)
    lab.trial("method=model_only", files, "data.thoughts=true")
    assert not {"identify", "reenact"} & set(lab.computed)
    for text in trained_text(lab):
        assert "Thought: Onward 1.\nAction: go on" in text
        assert "nothing else" not in text
    assert all('"Thought:"' in rollout.agent.rules for rollout in lab.compute.rollouts)


class Budgets(ScriptedCompute):
    async def identify(self, environment, recording):
        task = (await super().identify(environment, recording)).task
        return Match(replace(task, id=f"{task.id}@{dict(recording.labels)['budget']}"), None)

    async def reenact(self, environment, task, recording):
        played = await super().reenact(environment, Task(task.id.partition("@")[0], task.kind), recording)
        opening = replace(played.trajectory.opening, task=task)
        return replace(played, trajectory=replace(played.trajectory, opening=opening))


@pytest.mark.parametrize("compute", [ScriptedCompute, Budgets])
def test_no_recording_gets_a_card_of_its_own_task(lab, compute):
    files = given(lab, [record(door, budget=budget) for door in range(3) for budget in (10, 20, 20)])
    trial = lab.trial(files, "parts=1", "anchors.select=all", "cards.outline=actions", compute=compute())
    assert trial.notes[1]["cards"] == {"scienceworld": 9}
    doors = [[piece[0] for piece in text.split("Reach door ")[1:]] for text in trained_text(lab)]
    assert len(doors) == 9
    assert all(card != own for card, own in doors)


def test_only_the_sample_is_replayed_and_a_moved_file_reuses_it(lab):
    records = [record(door, kind) for door in range(12) for kind in ("boil", "melt")]
    trial = lab.trial("method=model_only", given(lab, records), "data.train_per_task=2")
    assert (lab.computed["reenact"], lab.computed["train"]) == (4, 2)
    assert trial.recordings["scienceworld"].set_aside == {"beyond data.train_per_task": 20}
    lab.trial("method=model_only", given(lab, records, "moved.jsonl"), "data.train_per_task=2")
    assert not lab.computed
    lab.trial("method=model_only", given(lab, records), "data.train_per_task=3")
    assert lab.computed["reenact"] == 2


def test_joint_trains_on_the_recordings_of_every_stage(lab):
    lab.trial("method=joint", given(lab, [record(door) for door in range(5)]))
    assert [len(job.examples) for job in lab.compute.jobs] == [5]


def test_published_lists_limit_training_and_are_remarked_on(lab, third_party, monkeypatch):
    class Listed(Budgets):
        async def tasks(self, environment, kind, split):
            return (await super().tasks(environment, kind, split))[:3] if kind == "boil" else []

    monkeypatch.setenv("HAMO_DATA", str(third_party))
    files = given(lab, [record(door, budget=10) for door in range(5)])
    results = lab.run("method=model_only", "scienceworld.splits=eto", files, compute=Listed())
    report = results.trials[0].recordings["scienceworld"]
    assert (results.complete, report.kept, report.set_aside) == (True, 3, {"outside the published training list": 2})
    printed = lab.command("run", "method=model_only", "scienceworld.splits=eto", files, compute=Listed())
    assert lab.summary["remarks"][0] in printed


def test_files_are_found_and_read_before_any_work(lab, monkeypatch):
    def files(*overrides):
        return load_study(str(lab.sweep), overrides).arms[0].settings.scienceworld.trajectories

    monkeypatch.setenv("HAMO_DATA", str(lab.folder))
    monkeypatch.chdir(lab.folder)
    (lab.folder / "trajectories").mkdir()
    given(lab, [record(0)], "trajectories/a.jsonl")
    assert files("scienceworld.trajectories=a.jsonl") == (str(lab.folder / "trajectories" / "a.jsonl"),)
    given(lab, [record(0)], "a.jsonl")
    assert files("scienceworld.trajectories=[a.jsonl, ./a.jsonl]") == (str(lab.folder / "a.jsonl"),)
    assert files("scienceworld.trajectories=b.jsonl", "method=base") == ()
    for override, cause in [
        ("scienceworld.trajectories=b.jsonl", "no trajectory file b.jsonl"),
        (given(lab, [{}, {}]), "None of the 2 records"),
        ("data.thoughts=true", "needs recordings"),
    ]:
        with pytest.raises(InputError, match=cause):
            files(override)


def test_webshop_needs_experts_unless_the_method_uses_none(lab, third_party, monkeypatch):
    monkeypatch.setenv("WEBSHOP_DATA", str(third_party / "webshop"))
    monkeypatch.setenv("HAMO_DATA", str(lab.folder))
    shop = ("stream=webshop", "webshop.catalogue=small")
    with pytest.raises(InputError, match="no experts"):
        load_study(str(lab.sweep), shop)
    assert lab.trial(*shop, "method=base", "eval.max_turns=1").ceilings == {}
    assert "expert" not in lab.computed
