"""`summary.json`: the answer as plain data, unrounded."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from hamo.analysis.answer import Answer, Orders
from hamo.analysis.contrasts import Contrast
from hamo.analysis.findings import findings
from hamo.analysis.scores import ArmScores
from hamo.analysis.statistics import Estimate, Floats


def _estimate(estimate: Estimate) -> dict[str, Any]:
    return {"n": estimate.n, "mean": estimate.mean, **estimate.bounds}


def contrast_record(contrast: Contrast) -> dict[str, Any]:
    difference = contrast.difference
    numbers = {"n": difference.n, "difference": difference.mean, **difference.bounds}
    power = {"deviation": difference.deviation, "detectable": difference.detectable(contrast.family)}
    return vars(contrast) | {"paired": difference.paired} | numbers | power


def _by_stage(arm: ArmScores, values: Floats) -> list[dict[str, Any]]:
    return [
        {"domain": domain, "stage": stage, **_estimate(estimate)}
        for domain, curves in sorted(zip(arm.domains, values.T, strict=True), key=lambda pair: pair[0])
        for stage, estimate in zip(arm.stages, map(Estimate.of, curves), strict=True)
        if estimate.n
    ]


def _estimates(estimates: Mapping[str, Estimate]) -> dict[str, dict[str, Any]]:
    return {name: _estimate(estimate) for name, estimate in estimates.items()}


def _orders(group: Orders) -> dict[str, Any]:
    effects = [vars(effect) | {"levels": _estimates(effect.levels)} for effect in group.effects]
    return {"arms": group.names, "p": group.p, "effects": effects}


def summarise(answer: Answer) -> dict[str, Any]:
    scores, study = answer.scores, answer.study
    summary: dict[str, Any] = {"name": answer.name, "reference": scores.reference, "seeds": scores.seeds}
    arms: dict[str, dict[str, Any]] = {
        name: {
            "scores": _by_stage(arm, arm.matrix),
            **({} if arm.loss is None else {"loss": _by_stage(arm, arm.loss)}),
            "metrics": {metric: _estimate(Estimate.of(values)) for metric, values in arm.metrics.items()},
        }
        for name, arm in scores.arms.items()
    }
    summary |= {
        "findings": findings(answer),
        "remarks": study.study.remarks if study else answer.remarks,
        "arms": arms,
        "contrasts": [contrast_record(contrast) for contrast in answer.contrasts],
        "orders": [_orders(group) for group in answer.orders],
        "variance": [asdict(part) for part in answer.variance],
    }
    if not study:
        return summary
    for name, arm in arms.items():
        trials = study.trials[name]
        arm |= {
            "settings": study.arms[name].settings,
            "cost": asdict(study.costs[name]),
            "ceiling": {domain: score for trial in trials for domain, score in trial.ceilings.items()},
            "conduct": study.conduct(name),
            "trajectories": {domain: asdict(report) for trial in trials for domain, report in trial.recordings.items()},
        }
    provenance = study.study.provenance
    return {
        **summary,
        "complete": study.complete,
        **provenance,
        "costs": {"study": study.total_cost, **provenance["costs"]},
        "claims": [
            vars(ruling)
            | vars(ruling.claim)
            | {"claim": str(ruling.claim), "contrast": contrast_record(ruling.contrast)}
            for ruling in answer.rulings
        ],
        "changes": answer.changes,
        "attribution": [vars(each) | {"parts": _estimates(each.parts)} for each in answer.attributions],
        "retrieval": [vars(each) for each in answer.retrievals],
        "published": [vars(comparison) | {"ours": _estimate(comparison.ours)} for comparison in answer.published],
        "trials": [
            {
                "arm": trial.arm,
                "seed": trial.seed,
                "complete": trial.complete,
                "failure": trial.failure and asdict(trial.failure),
                "stages": {stage: notes for stage, notes in trial.notes.items() if notes},
            }
            for trial in study.records
        ],
    }
