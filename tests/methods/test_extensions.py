"""What goes beyond the paper: controls for cards, the threshold, stalls, the cap, revisits and the held-out loss."""

import numpy as np
import pytest

from hamo.core.errors import InputError
from hamo.core.records import Move, Opening, Outcome, Reply, Task, Turn
from hamo.memory.capacity import capped
from hamo.memory.cards import Card
from hamo.memory.retrieval import Memory
from hamo.methods.stalls import find_stall
from hamo.rollout.renderer import load_renderer
from hamo.steps.settings import EvalSettings, Settings
from hamo.sweep.jobs import forecast
from tests.staged import Staged

TWO_DOMAINS = ("stream=scienceworld/*", "parts=1")


def shown(trial, stage=2):
    return {e.task.id: e.cards for each in trial.evaluations if each.stage == stage for e in each.episodes}


def kind(id):
    return id.split("/")[1]


def test_one_adapter_is_tested_with_each_kind_of_card_and_nothing_more_is_trained(lab):
    retrieved = shown(lab.trial(*TWO_DOMAINS))
    found = {}
    for choice in ("none", "random", "other_domain"):
        found[choice] = shown(lab.trial(*TWO_DOMAINS, f"eval.cards={choice}"))
        assert not lab.compute.jobs and all(rollout.agent.adapter for rollout in lab.compute.rollouts)
    assert set(found["none"].values()) == {()}
    assert found["random"] != retrieved and all(kind(card) == kind(task) for task, [card] in found["random"].items())
    assert all(kind(card) != kind(task) for task, [card] in found["other_domain"].items())


def test_before_a_domain_is_taught_its_random_card_is_any_and_before_a_second_there_is_no_other(lab):
    assert {kind(card) for [card] in shown(lab.trial(*TWO_DOMAINS, "eval.cards=random"), 1).values()} == {"boil"}
    others = shown(lab.trial(*TWO_DOMAINS, "eval.cards=other_domain"), 1)
    assert {(kind(task), len(cards)) for task, cards in others.items()} == {("boil", 0), ("melt", 1)}


def test_without_its_adapter_hamo_is_the_memory_alone(lab):
    lab.trial()
    alone = lab.trial("method=harness_only")
    assert lab.trial("eval.adapter=none").evaluations == alone.evaluations and not lab.computed


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["eval.cards=other_domain"], "two domains or more"),
        (["eval.cards=random", "method=hcl"], "hcl has another memory"),
        (["eval.loss=true", "data.thoughts=true"], "bare actions"),
    ],
)
def test_a_test_that_would_mislead_is_refused(lab, overrides, message):
    with pytest.raises(InputError, match=message):
        lab.run(*overrides)


def test_a_threshold_rejects_cards_in_training_and_testing(lab):
    usual = lab.trial()
    lowest = lab.trial("retrieval.threshold=-1")
    assert lowest.evaluations == usual.evaluations and not lab.computed
    strict = lab.trial("retrieval.threshold=1")
    assert set(shown(strict).values()) == {()}
    assert strict.notes[1]["examples_without_card"] == strict.notes[1]["training"]["examples"]
    least, *_, most = lowest.notes[2]["similarity"]["scienceworld"]
    between = shown(lab.trial(f"retrieval.threshold={(least + most) / 2}"))
    assert {cards == shown(usual)[task] for task, cards in between.items()} == {True, False}
    assert all(cards in ((), shown(usual)[task]) for task, cards in between.items())


@pytest.mark.parametrize(
    ("answers", "after", "stall"),
    [
        ("abcd", 0, None),
        ("a!!b", 0, (3, "a")),
        ("ababc", 0, (4, "b")),
        ("a!b!c", 0, None),
        ("a!!", 0, None),
        ("aa+ab", 0, None),
        ("!!!!!", 2, (4, "start")),
    ],
)
def test_a_stall_is_turns_in_a_row_with_no_news_and_no_better_score(answers, after, stall):
    """`!` is an invalid action, and `+` an old answer with a better score."""
    outcomes = [Outcome(a.replace("+", "a"), 10 * ("+" in answers[: n + 1]), a != "!") for n, a in enumerate(answers)]
    turns = [Turn(Move(Reply("", False), ""), outcome) for outcome in outcomes]
    assert find_stall(Opening(Task("", ""), "", "start"), turns[:-1], 2, after) == stall


def test_a_stalled_episode_goes_on_from_its_stall_with_a_card_for_where_it_is(lab):
    settings = ("eval.max_turns=9", "cards.outline=actions", "method=harness_only")
    first = {}

    def script(prompt, request):
        """It takes one step, and no more with the first card that it gets for a task."""
        card, _, task = prompt.partition("Now your own task.")
        misled = first.setdefault(task.strip().partition("\n")[0], card) == card
        return "sing" if misled and "step 1" in task else "go on"

    usual = lab.trial(*settings, "parts=1", compute=Staged(script)).evaluations[-1]
    again = lab.trial(*settings, "parts=1", "eval.stall=2", compute=Staged(script)).evaluations[-1]
    assert usual.score("best") <= 50 and again.score("best") == 100
    for before, after in zip(usual.episodes, again.episodes, strict=True):
        assert after.turns[:3] == before.turns[:3] and after.turns[3].move.action == "go on"
        assert after.cards[0] == before.cards[0] and len(set(after.cards)) == 2
    assert len(lab.compute.requests) == sum(len(episode.turns) - 3 for episode in again.episodes)
    assert lab.computed["embed"] == len(again.openings)


def test_an_episode_retrieves_again_only_so_often_and_within_its_turns(lab):
    overrides = "eval.max_turns=9", "eval.stall=2", "eval.stall_limit=3"
    trial = lab.trial(*overrides, compute=Staged(lambda *_: "sing"))
    assert {(len(set(e.cards)), len(e.turns)) for e in trial.evaluations[-1].episodes} == {(4, 9)}


def test_a_cap_keeps_a_card_for_each_cluster_and_a_share_for_each_domain():
    rng = np.random.default_rng(0)
    places = [("new", axis) for axis in range(3) for _ in range(4)] + [("old", 3)] * 2
    vectors = np.array([np.eye(4)[axis] + rng.normal(0, 0.01, 4) for _, axis in places], np.float32)
    cards = tuple(Card(f"{row:02}", domain, str(axis), "", "") for row, (domain, axis) in enumerate(places))
    memory = Memory(cards, vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    assert [card.task for card in capped(memory, 5, 3).cards] == ["0", "1", "2", "3", "3"]
    assert capped(memory, 14, 3) is memory


@pytest.mark.parametrize("method", ["hamo", "harness_only"])
def test_a_capped_memory_stays_within_its_cap(lab, method):
    trial = lab.trial(*TWO_DOMAINS, f"method={method}", "memory.cap=4", "retrieval.k=100")
    assert [list(trial.notes[stage]["cards"].values()) for stage in (1, 2)] == [[4], [2, 2]]
    assert {len(cards) for cards in shown(trial).values()} == {4}


def test_a_long_stream_comes_back_to_its_domains_with_new_tasks(lab):
    trial = lab.trial("stream=scienceworld/*", "parts=6", "order=interleaved", "anchors.select=all")
    taught = [trial.notes[stage]["anchors"]["ids"] for stage in range(1, 13)]
    assert [kind(ids[0]) for ids in taught] == ["boil", "melt"] * 6
    assert len({id for ids in taught for id in ids}) == sum(map(len, taught)) == 16


def test_a_stage_that_comes_again_is_not_also_replayed(lab):
    notes = lab.trial("order=[1, 2, 1, 2]", "anchors.select=all", "replay.ratio=100").notes
    for stage in (2, 3, 4):
        assert notes[stage]["replay"] == list(notes[stage - 1]["anchors"]["ids"])
    assert notes[4]["cards"] == {"scienceworld": 16}


def test_joint_trains_once_on_a_stage_that_comes_again(lab):
    lab.trial("order=[1, 2, 1]", "method=joint", "train.steps=5")
    assert [(len(job.examples), job.train.steps) for job in lab.compute.jobs] == [(16, 15)]


def test_the_held_out_loss_is_of_the_experts_actions_under_the_test_prompt(lab, qwen):
    plain = lab.trial()
    measured = lab.trial("eval.loss=true")
    assert [each.loss for each in plain.evaluations] == [None] * 3 and set(lab.computed) == {"loss"}
    assert [each.loss for each in measured.evaluations] == [2, 0.5, 0.5]
    assert measured.spending.final_test.keys() == plain.spending.final_test.keys()
    renderer, last = load_renderer(qwen.checkpoint.path), measured.evaluations[-1]
    adapter = measured.notes[2]["training"]["adapter"]
    segments = [segment for segment, used in lab.compute.scored if used and used.digest == adapter]
    for segment, opening, experience in zip(segments, last.openings, last.experience, strict=True):
        assert f"{experience}Task: {opening.goal}" in renderer.decode(segment.tokens)
        own = [token for token, masked in zip(segment.tokens, segment.mask, strict=True) if masked]
        assert renderer.decode(own) == "go on" * (2 + int(opening.task.id[-2:]) % 3)
    lab.trial("eval.loss=true", "eval.temperature=0")
    assert "loss" not in lab.computed


def test_the_plan_replays_no_stage_beside_itself():
    settings = Settings(parts=1, order=("scienceworld",) * 2)
    first, second = (job.cost for job in forecast(settings, 0, on_gpu=False) if job.kind == "train")
    assert first == second


def test_the_plan_counts_the_untrained_models_loss_once_for_all_seeds():
    settings = Settings(parts=1, order=("scienceworld",), eval=EvalSettings(loss=True))
    ours, theirs = ({job.key: job for job in forecast(settings, seed, on_gpu=False)} for seed in (0, 1))
    shared = [job for key, job in ours.items() if key in theirs and job.kind == "evaluate"]
    assert [(job.stage, [*job.cost]) for job in shared] == [(0, ["tokens_encoded"])]
