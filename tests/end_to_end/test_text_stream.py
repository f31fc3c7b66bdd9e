"""`hamo run` on a text stream, with the real small model."""

import pytest

from tests.command import User
from tests.texts import write_stream


@pytest.mark.slow
def test_a_small_model_learns_to_give_bare_answers(tmp_path, smollm):
    write_stream(tmp_path / "questions")
    (user := User(tmp_path, smollm.checkpoint.path)).run(
        *("stream=text/*", "text.manifest=questions/stream.json", "parts=1", "data.train_per_task=12"),
        *("data.eval_per_task=6", "anchors.select=all", "cards.outline=actions", "retrieval.k=1"),
        *("train.steps=6", "train.learning_rate=1e-3", "train.pack_tokens=1024"),
        *("eval.temperature=0", "eval.max_tokens=12"),
    )
    scores = {(row["stage"], row["domain"]): float(row["score"]) for row in user.scores}
    assert list(scores) == [(stage, f"text/{name}") for stage in "012" for name in ("sums", "capitals")]
    assert {len(episode["transcript"]) for episode in user.episodes} == {1}
    sums = [episode for episode in user.episodes if episode["domain"] == "text/sums"]
    bare = [sum(episode["transcript"][0]["valid"] for episode in sums if episode["stage"] == stage) for stage in (0, 1)]
    assert bare == [0, 6]
    assert scores["2", "text/capitals"] > scores["0", "text/capitals"]
