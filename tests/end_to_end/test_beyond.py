"""The settings beyond the paper, together, with SmolLM2 on real Ray and in the real ScienceWorld."""

import pytest

from tests.command import User

OVERRIDES = (
    *("stream=scienceworld/*", "scienceworld.tasks=[lifespan-longest-lived, lifespan-shortest-lived]"),
    *("parts=1", "order=[1, 2, 1]", "memory.cap=4", "cards.outline=actions", "cards.layout={outline}"),
    *("scienceworld.rules=Reply with one action.", "data.eval_per_task=1", "eval.loss=true"),
    *("train={steps: 3, batch_size: 1, learning_rate: 1e-3}", "design=one_at_a_time"),
    "vary={eval.cards: [none, random, other_domain], eval.adapter: [none], eval.stall: [1], retrieval.threshold: [-1]}",
)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_one_line_of_adapters_is_tested_in_every_way(tmp_path, smollm):
    (user := User(tmp_path, smollm.checkpoint.path)).run(*OVERRIDES)
    assert user.computed["train"] == 3
    losses = {(row["arm"], int(row["stage"])): float(row["loss"]) for row in user.scores if "longest" in row["domain"]}
    assert losses["hamo", 3] < losses["hamo eval.adapter=none", 3] < losses["hamo", 0]

    usual = {(e["stage"], e["task"]): e for e in user.episodes if e["arm"] == "hamo"}
    resumed = [e for e in user.episodes if e["arm"] == "hamo eval.stall=1" and len(e["cards"]) > 1]
    assert resumed and all(e["transcript"][0] == usual[e["stage"], e["task"]]["transcript"][0] for e in resumed)
    assert "interaction" in (user.results / "report.html").read_text()
    user.run(*OVERRIDES)
    assert not user.computed
