"""Episodes as Arrow tables, in the columns of `episodes.parquet`."""

from collections import Counter
from typing import Any

import pyarrow as pa

from hamo.analysis.results import Evaluation, TrialResult
from hamo.core.records import Ending, Turn

TURN = pa.struct(
    {
        "reply": pa.string(),
        "cut_off": pa.bool_(),
        "action": pa.string(),
        "observation": pa.string(),
        "valid": pa.bool_(),
        "score": pa.float64(),
    }
)
EPISODE = pa.schema(
    {
        "arm": pa.string(),
        "method": pa.string(),
        "seed": pa.int64(),
        "stage": pa.int64(),
        "trained": pa.string(),
        "domain": pa.string(),
        "task": pa.string(),
        "task_type": pa.string(),
        "repeat": pa.int64(),
        "score": pa.float64(),
        "eval.score": pa.string(),
        "best": pa.float64(),
        "final": pa.float64(),
        "last_nonnegative": pa.float64(),
        "ending": pa.string(),
        "cards": pa.list_(pa.string()),
        "experience": pa.string(),
        "goal": pa.string(),
        "opening": pa.string(),
        "turns": pa.int64(),
        "transcript": pa.list_(TURN),
    }
)


def episode_table(trial: TrialResult, evaluation: Evaluation) -> pa.Table:
    """Repeat by repeat, with the tasks in the same order in each."""
    settings = trial.arm.settings
    rows = [
        {
            "arm": trial.arm.name,
            "method": settings.method,
            "seed": trial.seed,
            "stage": evaluation.stage,
            "trained": evaluation.trained,
            "domain": evaluation.domain,
            "task": episode.task.id,
            "task_type": episode.task.kind,
            "repeat": repeat,
            "score": episode.scores.under(settings.eval.score),
            "eval.score": settings.eval.score,
            **vars(episode.scores),
            "ending": episode.ending.value,
            "cards": episode.cards,
            "experience": experience,
            "goal": opening.goal,
            "opening": opening.observation,
            "turns": len(episode.turns),
            "transcript": [_turn_row(turn) for turn in episode.turns],
        }
        for repeat, episodes in enumerate(evaluation.repeats)
        for episode, opening, experience in zip(episodes, evaluation.openings, evaluation.experience, strict=True)
    ]
    return pa.Table.from_pylist(rows, EPISODE)


def _turn_row(turn: Turn) -> dict[str, Any]:
    said = {"reply": turn.move.reply.text, "cut_off": turn.move.reply.cut_off, "action": turn.move.action}
    return said | (vars(turn.outcome) if turn.outcome else {})


def conduct(evaluation: Evaluation) -> dict[str, int]:
    """How the episodes ended, and how many of their turns were wasted."""
    counts: Counter[str] = Counter(dict.fromkeys(map(str, Ending), 0))
    for episode in evaluation.episodes:
        counts.update(
            {episode.ending.value: 1},
            episodes=1,
            turns=len(episode.turns),
            invalid_actions=sum(turn.outcome is not None and not turn.outcome.valid for turn in episode.turns),
            cut_off_replies=sum(turn.move.reply.cut_off for turn in episode.turns),
            unusable_replies=sum(turn.move.unusable > 0 for turn in episode.turns),
        )
    return dict(counts)
