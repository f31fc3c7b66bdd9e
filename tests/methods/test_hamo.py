from dataclasses import replace

import pytest

from hamo.rollout.renderer import load_renderer
from tests.scripted import VARIATIONS, ScriptedCompute


def texts(job):
    return [load_renderer(job.backbone.checkpoint.path).decode(example.tokens) for example in job.examples]


def cards_and_task(text):
    """The goals in a training prompt: first those of its cards, then its own."""
    *cards, own = [line.removeprefix("Task: ") for line in text.splitlines() if line.startswith("Task: ")]
    return cards, own


def goal(task_id):
    _, kind, number = task_id.split("/")
    return f"Reach door {number} of {kind}."


def taught(lab):
    """The tasks of each stage, which are those of an arm that takes all of them as anchors."""
    trial = lab.trial("anchors.select=all")
    return [set(trial.notes[stage]["anchors"]["ids"]) for stage in (1, 2)]


def test_a_stage_trains_one_adapter_on_its_anchors_and_on_replay_from_all_earlier_tasks(lab):
    notes = lab.trial("replay.ratio=100").notes
    first, second = lab.compute.jobs
    stages = taught(lab)
    assert first.parent is None and second.parent.digest == notes[1]["training"]["adapter"]
    assert set(notes[1]["anchors"]["ids"]) < stages[0] and set(notes[2]["anchors"]["ids"]) < stages[1]
    assert (notes[1]["replay"], set(notes[2]["replay"])) == ([], stages[0])
    for job, stage in ((first, notes[1]), (second, notes[2])):
        expected = [goal(task) for task in (*stage["anchors"]["ids"], *stage["replay"])]
        assert [cards_and_task(text)[1] for text in texts(job)] == expected


def test_replay_is_conditioned_afresh_on_the_grown_memory(lab):
    lab.trial("anchors.select=all", "retrieval.k=3")
    replayed = texts(lab.compute.jobs[1])[8:]
    new_goals = {goal(task) for task in taught(lab)[1]}
    assert any(new_goals & set(cards_and_task(text)[0]) for text in replayed)


@pytest.mark.parametrize(("conditioning", "count", "own"), [("leave_one_out", 2, 0), ("self", 2, 1), ("none", 0, 0)])
def test_pitfall_11_an_example_gets_its_own_card_only_when_asked(lab, conditioning, count, own):
    lab.trial(f"conditioning={conditioning}", "retrieval.k=2", "anchors.select=all")
    for text in (text for job in lab.compute.jobs for text in texts(job)):
        cards, task = cards_and_task(text)
        assert (len(cards), cards.count(task)) == (count, own)


@pytest.mark.parametrize("method", ["hamo", "harness_only"])
def test_pitfall_11_memory_holds_only_training_tasks_of_stages_so_far(lab, method):
    trial = lab.trial(f"method={method}", "retrieval.k=100")
    stages = taught(lab)
    assert all(int(task.rpartition("/")[2]) in VARIATIONS["train"] for task in set.union(*stages))
    for evaluation, known in zip(trial.evaluations, [set(), stages[0], set.union(*stages)], strict=True):
        assert all(set(episode.cards) == known for episode in evaluation.episodes)


def test_pitfall_12_retrieved_cards_are_shown_logged_and_counted(lab):
    trial = lab.trial()
    assert [trial.notes[stage]["cards"] for stage in (1, 2)] == [{"scienceworld": 8}, {"scienceworld": 16}]
    assert all(len(episode.cards) == 1 for evaluation in trial.evaluations[1:] for episode in evaluation.episodes)
    informed = [rollout.agent for rollout in lab.compute.rollouts if rollout.agent.adapter]
    assert len(informed) == 12 and all(goal(agent.cards[0]) in agent.experience for agent in informed)


def test_pitfall_12_an_empty_retrieval_is_an_error(lab):
    [trial] = lab.run("release=true", "anchors.select=100").trials
    assert "No card could be retrieved" in trial.failure.message
    assert [evaluation.stage for evaluation in trial.evaluations] == [0]


def test_release_deletes_anchor_cards_but_their_trajectories_are_still_replayed(lab):
    trial = lab.trial("release=true", "retrieval.k=100", "replay.ratio=100")
    released = set(trial.notes[1]["anchors"]["ids"])
    assert trial.notes[1]["cards"] == {"scienceworld": 8 - len(released)}
    assert not any(released & set(e.cards) for evaluation in trial.evaluations for e in evaluation.episodes)
    assert released < set(trial.notes[2]["replay"])


def test_the_baselines_are_hamo_with_parts_removed(lab):
    model_only = lab.trial("method=model_only")
    assert not {"ask", "embed"} & set(lab.computed)
    stripped = lab.trial("anchors.select=all", "replay.ratio=0", "conditioning=none", "eval.cards=none")
    assert stripped.evaluations == model_only.evaluations
    assert not {"train", "evaluate"} & set(lab.computed)
    lab.trial("method=harness_only")
    assert not lab.compute.jobs
    assert lab.compute.rollouts and all(r.agent.cards and not r.agent.adapter for r in lab.compute.rollouts)


def test_outlines_come_from_the_frozen_model_or_from_the_actions(lab):
    lab.trial("method=harness_only", "cards.outline=actions")
    assert "ask" not in lab.computed
    assert "Strategy:\n1. go on\n2. go on" in lab.compute.rollouts[-1].agent.experience
    lab.trial()
    outlines = [request for request in lab.compute.requests if request.decoding.max_tokens == 256]
    assert len(outlines) == 16 and all(r.adapter is None and r.decoding.temperature == 0 for r in outlines)


class Wordy(ScriptedCompute):
    """Answers are long, and the expert loses one task."""

    async def expert(self, environment, task):
        play = await super().expert(environment, task)
        exchanges = [replace(e, outcome=replace(e.outcome, observation="a b " * 75)) for e in play.exchanges]
        return replace(play, exchanges=tuple(exchanges[: 1 if task.id.endswith("boil/0") else None]))


def test_a_trajectory_too_long_for_the_distiller_keeps_every_action(lab):
    short = ("context=512", "scienceworld.rules=Play.")
    lab.trial("method=harness_only", *short, "data.train_per_task=null", compute=Wordy())
    renderer = load_renderer(lab.compute.rollouts[0].served.backbone.checkpoint.path)
    prompts = [renderer.decode(r.prompt) for r in lab.compute.requests if r.decoding.max_tokens == 256]
    assert len(prompts) == 23 and {prompt.count("go on ->") for prompt in prompts} == {2, 3, 4}


def test_pitfall_7_long_demonstrations_and_the_experts_capped_score_are_reported(lab):
    everything = ("method=model_only", "parts=1", "data.train_per_task=null", "data.eval_per_task=null")
    trial = lab.trial(*everything, "eval.max_turns=3", "train.max_tokens=800", compute=Wordy())
    demonstrations, training = trial.notes[1]["demonstrations"], trial.notes[1]["training"]
    assert demonstrations["lost"] == ["scienceworld/boil/0"]
    assert sorted(int(task.rpartition("/")[2]) for task in demonstrations["over_turn_limit"]) == sorted(
        [2, 5, 8, 11] * 2
    )
    assert trial.ceilings == {"scienceworld": pytest.approx((100 + 100 + 75) / 3)}
    [job] = lab.compute.jobs
    whole = sum(text.count("go on") == 2 + int(cards_and_task(text)[1].split()[2]) % 3 for text in texts(job))
    assert 0 < training["shortened"] == 23 - whole
    assert all(len(example.tokens) <= 800 and example.mask[-1] for example in job.examples)
