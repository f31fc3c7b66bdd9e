"""Cards or weights, and what became of retrieval, in scripted studies."""

from dataclasses import replace

import numpy as np
import pytest

from hamo.analysis.tables import tables
from tests.staged import Staged

TWO_DOMAINS = ("stream=scienceworld/*", "parts=1")


def test_the_gain_is_split_into_parts_that_add_up(lab):
    vary = "vary={eval.cards: [none, random, other_domain], eval.adapter: [none]}"
    printed = lab.command("run", *TWO_DOMAINS, "seeds=3", "eval.loss=true", "design=one_at_a_time", vary)
    summary = lab.summary
    split = {each["metric"]: {k: v["mean"] for k, v in each["parts"].items()} for each in summary["attribution"]}
    assert len(split) == 6
    for parts in split.values():
        assert parts["memory"] + parts["weights"] + parts["interaction"] == pytest.approx(parts["gain"])
    assert (split["loss"]["weights"], split["loss"]["memory"], split["loss"]["random card"]) == (-1.5, 0, 0)
    final = {name: arm["metrics"]["final"]["mean"] for name, arm in summary["arms"].items()}
    start = np.mean([each["mean"] for each in summary["arms"]["hamo"]["scores"] if not each["stage"]])
    assert split["final"]["weights"] == pytest.approx(final["hamo eval.cards=none"] - start)
    assert f"the weights alone give {split['final']['weights']:+.1f} [" in printed
    assert "| hamo | loss, nats | weights | -1.500 |" in (lab.results / "tables" / "attribution.md").read_text()
    assert 'id="cards-or-weights"' in (lab.results / "report.html").read_text()


def test_each_part_has_its_own_cell(lab):
    def script(prompt, request):
        """Cards alone reach the first step, the adapter alone nothing, and both the end."""
        cards = "another task" in prompt
        return "go on" if cards and (request.adapter or "at step 1." not in prompt.partition("own task")[2]) else "sing"

    arms = "arms={weights: {eval.cards: none}, memory: {method: harness_only}}"
    answer = lab.answer("parts=1", arms, compute=Staged(script))
    [split] = answer.attributions
    memory = answer.scores.arms["memory"].final.mean
    assert 0 < memory <= 50
    assert [split.parts[part].mean for part in ("gain", "weights", "memory", "interaction")] == pytest.approx(
        [100, 0, memory, 100 - memory]
    )


@pytest.mark.parametrize(
    ("both", "weights", "memory", "paired"),
    [
        ("conditioning=self", "", "method: harness_only, replay.ratio: 0", True),
        ("conditioning=self", ", conditioning: none", "eval.adapter: none", False),
        ("conditioning=self", "", "eval.adapter: none, conditioning: none", False),
        ("conditioning=self", "", "method: harness_only, retrieval.k: 2", False),
        ("release=true", "", "method: harness_only", False),
        ("memory.cap=4", "", "method: harness_only, anchors.neighbours: 1", False),
        ("method=model_only", "", "eval.adapter: none", False),
    ],
)
def test_only_arms_with_the_same_learner_are_paired(lab, both, weights, memory, paired):
    arms = f"arms={{weights: {{eval.cards: none{weights}}}, memory: {{{memory}}}}}"
    assert bool(lab.answer("parts=1", "anchors.select=2", "data.eval_per_task=1", both, arms).attributions) == paired


def test_controls_may_leave_untaught_domains_untested(lab):
    cheap = "eval.untaught: false"
    arms = f"arms={{weights: {{eval.cards: none, {cheap}}}, memory: {{method: harness_only, {cheap}}}}}"
    [split] = lab.answer("parts=1", "anchors.select=2", "data.eval_per_task=1", arms).attributions
    assert set(split.cells) == {"both", "weights", "memory"}


def test_conduct_counts_missing_cards_new_retrievals_and_cut_outlines(lab):
    class Rambling(Staged):
        async def generate(self, served, request):
            completion = await super().generate(served, request)
            return replace(completion, tokens=completion.tokens[:-1], logprobs=completion.logprobs[:-1])

    arms = "arms={strict: {retrieval.threshold: 1}, stalling: {eval.stall: 2}}"
    made = tables(lab.answer("parts=1", arms, compute=Rambling(lambda *_: "sing")))
    strict, stalling = made["retrieval"].rows
    assert strict[:5] == ["strict", "scienceworld", "6", "100.0%", "-"] and strict[5].count(",") == 4
    assert stalling[2:] == ["6", "0.0%", "100.0%", "-"]
    assert (made["conduct"].header[-1], made["conduct"].rows[0][-1]) == ("cut-off outlines", "100.0%")
    assert "discarded ends" in made["tokens"].caption and "replies" not in made


def test_an_episode_whose_first_card_comes_at_its_stall_has_retrieved_again(lab):
    class Lost(Staged):
        async def embed(self, embedder, text):
            """Cards and the first step are alike, and unlike any opening."""
            return np.eye(2, dtype="<f4")[int(text.startswith("You are in"))].tobytes()

    settings = "method=harness_only", "cards.outline=actions", "retrieval.query={observation}", "eval.repeats=2"
    stalls = "retrieval.threshold=0.5", "eval.stall=2", "eval.stall_limit=1"
    compute = Lost(lambda prompt, _: "sing" if "at step 1." in prompt else "go on")
    [each] = lab.answer("parts=1", *settings, *stalls, compute=compute).retrievals
    assert (each.episodes, each.no_card, each.again) == (12, 0, 12)
