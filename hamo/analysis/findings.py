"""The answer in sentences, the most important first."""

from collections.abc import Iterator
from itertools import islice

from hamo.analysis import wording as say
from hamo.analysis.answer import Answer
from hamo.analysis.attribution import CONTROLS
from hamo.analysis.claims import NATS, unit_of
from hamo.analysis.contrasts import Contrast, Ruling, inside
from hamo.analysis.gathered import Gathered
from hamo.analysis.harnesses import replies
from hamo.analysis.positions import OUTCOMES, Effect
from hamo.analysis.published import FAR
from hamo.analysis.scores import ArmScores
from hamo.analysis.statistics import ALPHA, MOST_SEEDS, Estimate, holm

MOST = 4  # sentences of one kind
MOST_CLAIMS = 8
WASTED = 0.25  # the share of `base`'s turns, or of a role's replies, above which its prompt or model is in doubt
WHERE = {"position": "at position", "predecessor": "after"}


def findings(answer: Answer) -> list[str]:
    return [
        *_cautions(answer),
        *(_claims(answer) if answer.rulings else _contrasts(answer)),
        *_reference(answer),
        *_loss(answer),
        *_attribution(answer),
        *_orders(answer),
        *_wasted(answer.study),
        *islice(_unusable(answer.study), MOST),
    ]


def _cautions(answer: Answer) -> Iterator[str]:
    if answer.study and not answer.study.complete:
        records = answer.study.records
        unfinished = sum(not trial.complete for trial in records)
        yield (
            f"Incomplete: {unfinished} of {say.counted(len(records), 'trial')} did not finish. "
            "Missing scores are left out, which can flatter an arm that fails often."
        )
    if len(counts := {arm.final.n for arm in answer.scores.arms.values()}) > 1:
        yield (
            f"Arms have from {min(counts)} to {max(counts)} seeds with a final score. A difference uses the seeds that "
            "both arms have, so it need not equal the gap between their means."
        )
    yield from () if answer.study else answer.remarks[:MOST]
    if answer.study and answer.study.first.claims and (stored := answer.study.first.provenance["stored_trials"]):
        yield f"Claims were declared with {say.counted(stored, 'trial')} already stored, perhaps with known scores."
    if len(answer.scores.seeds) == 1:
        yield "There is one seed, so there is no interval or test, and any difference may be luck."
    if answer.changes:
        yield "The sweep has changed since its first launch. What it did not declare then is exploratory."
    if far := [f"{c.domain} {say.number(c.ours.mean)} against {c.published}" for c in answer.published if c.far_base]:
        yield (
            f"The untrained base is more than {FAR} points from the paper's ({'; '.join(far)}), "
            "so gains over it cannot be compared with the paper's."
        )


def _wasted(study: Gathered | None) -> Iterator[str]:
    if not study:
        return
    for name in [name for name, arm in study.arms.items() if arm.settings["method"] == "base"][:1]:
        counts = study.conduct(name)
        if counts["invalid_actions"] > WASTED * counts["turns"]:
            share = counts["invalid_actions"] / counts["turns"]
            yield f"{share:.0%} of {name}'s actions are invalid, so a gain over it is partly a gain in format."


def _unusable(study: Gathered | None) -> Iterator[str]:
    for name, trials in study.trials.items() if study else ():
        shares = {role: own["unusable"] / own["asked"] for role, own in replies(trials).items()}
        if poor := [f"{share:.0%} of the {role}'s" for role, share in shares.items() if share > WASTED]:
            yield f"In {name}, {' and '.join(poor)} replies were unusable, so its score may understate the method."


def _claims(answer: Answer) -> Iterator[str]:
    yield from map(_ruling, answer.rulings[:MOST_CLAIMS])
    if rest := [ruling.verdict for ruling in answer.rulings[MOST_CLAIMS:]]:
        yield f"Further claims: {', '.join(f'{rest.count(verdict)} {verdict}' for verdict in dict.fromkeys(rest))}."


def _ruling(ruling: Ruling) -> str:
    label = ruling.verdict.capitalize() + ("" if ruling.standing == "declared" else f" ({ruling.standing})")
    margin = f"{ruling.claim.margin:g} {unit_of(ruling.claim.metric).name}"
    within = f" That is within the margin of {margin}." if ruling.verdict == "equivalent" else ""
    return f'{label}: "{ruling.claim}". The difference is {_evidence(ruling.contrast)}{within}'


def _contrasts(answer: Answer) -> Iterator[str]:
    final = [c for c in answer.contrasts if c.metric == "final" and c.difference.mean is not None]
    for contrast in sorted(final, key=lambda c: (not c.settled, -abs(c.difference.mean or 0)))[:MOST]:
        side = "above" if (contrast.difference.mean or 0) > 0 else "below"
        relation = f"ends {side}" if contrast.settled else "is not shown to differ from"
        if not contrast.settled and inside(contrast.difference, answer.margin):
            relation = f"ends within {answer.margin:g} points of"
        yield f"{contrast.arm} {relation} {contrast.reference} (exploratory): {_evidence(contrast)}"
    if len(final) > MOST:
        yield f"In all, {sum(c.settled for c in final)} of {len(final)} arms are shown to differ from the reference."


def _evidence(contrast: Contrast) -> str:
    unlike = f" The two are not measured alike ({', '.join(contrast.unlike)})." if contrast.unlike else ""
    return _difference(contrast) + unlike


def _difference(contrast: Contrast) -> str:
    difference, unit = contrast.difference, unit_of(contrast.metric)
    if difference.mean is None:
        return "unknown, since no seed has both scores."
    if difference.error is None:
        why = "from one seed" if difference.n == 1 else f"in all {difference.n} seeds, which allows no test"
        return f"{say.amount(difference.mean, unit, signed=True)} {why}."
    size = say.estimated(difference, signed=True, unit=unit) + " nats" * (unit == NATS)
    text = f"{size} over {difference.n} seeds, Holm {say.p_value(contrast.p_holm)}."
    if contrast.seeds_needed:
        needed = "about " * (contrast.seeds_needed <= MOST_SEEDS) + say.seeds_needed(contrast.seeds_needed)
        text += (
            f" These seeds can detect {say.amount(difference.detectable(contrast.family), unit)}."
            f" To settle it, a new study needs {needed} seeds."
        )
    return text


def _course(arm: ArmScores, metric: str) -> str:
    """Where `final` or `loss` ends, and where the same seeds began."""
    values, unit = arm.metrics[metric], unit_of(metric)
    end, start = Estimate.of(values), Estimate.of(arm.measures[metric][values >= 0, 0].mean(axis=1))
    text = f"ends at {say.estimated(end, len(values), unit=unit)}" + " nats per token" * (unit == NATS)
    known = start.n == end.n and len(arm.stages) > 1
    return text + (f", from {say.number(start.mean, unit=unit)} untrained." if known else ".")


def _reference(answer: Answer) -> Iterator[str]:
    if (arm := answer.scores.arms[answer.scores.reference]).final.n:
        text = f"{arm.name} {_course(arm, 'final')}"
        if (transfer := Estimate.of(arm.metrics.get("backward_transfer", ()))).n:
            text += f" Its earlier domains move by {say.estimated(transfer, signed=True)} after they are taught."
        yield text


def _loss(answer: Answer) -> Iterator[str]:
    """Of the reference, or else the first arm that has one."""
    arms = answer.scores.arms[answer.scores.reference], *answer.scores.arms.values()
    for arm in islice((arm for arm in arms if Estimate.of(arm.metrics.get("loss", ())).n), 1):
        text = f"{arm.name}'s held-out loss {_course(arm, 'loss')}"
        if (rise := Estimate.of(arm.metrics.get("loss_rise", ()))).n:
            change = say.estimated(rise, signed=True, unit=NATS)
            text += f" On earlier domains it moves by {change} after they are taught, where a rise is forgetting."
        yield text


def _attribution(answer: Answer) -> Iterator[str]:
    first = answer.attributions[0].arm if answer.attributions else None
    for each in (each for each in answer.attributions if each.arm == first and ":" not in each.metric):
        unit = unit_of(each.metric)
        said = {part: say.estimated(estimate, signed=True, unit=unit) for part, estimate in each.parts.items()}
        text = (
            f"Of {each.arm}'s {'change in loss' if unit == NATS else 'gain'} (exploratory), {said['gain']} {unit.name}"
        )
        text += f", the weights alone give {said['weights']}"
        if "memory" in said:
            text += f", the memory alone {said['memory']}, and their interaction {said['interaction']}"
        cards = [f"{card} {said[card]}" for card in ("retrieved card", *CONTROLS) if card in said]
        yield f"{text}." + f" Added to the weights: {'; '.join(cards)}." * (len(cards) > 1)


def _orders(answer: Answer) -> Iterator[str]:
    for group in [group for group in answer.orders if group.p is not None][:1]:
        means, matters = group.final.mean(axis=0), (group.p or 0) < ALPHA
        yield (
            f"Order {'matters' if matters else 'is not shown to matter'} (exploratory): {len(means)} orders of "
            f"{group.arms[0].name} end between {means.min():.1f} and {means.max():.1f}, {say.p_value(group.p)}."
        )
    for group in [group for group in answer.orders if any(effect.p is not None for effect in group.effects)][:1]:
        corrected = zip(group.effects, holm([effect.p for effect in group.effects]), strict=True)
        shown = [_effect(effect, p) for effect, p in corrected if p is not None and p < ALPHA]
        tested = " or ".join(dict.fromkeys(effect.factor for effect in group.effects if effect.p is not None))
        text = "; ".join(shown) or f"no effect of a stage's {tested} is shown"
        yield f"In the orders of {group.arms[0].name} (exploratory), {text}."


def _effect(effect: Effect, p: float) -> str:
    low, *_, high = sorted(effect.levels, key=lambda level: effect.levels[level].mean or 0)
    gap, where = (effect.levels[high].mean or 0) - (effect.levels[low].mean or 0), WHERE[effect.factor]
    size = f"{say.number(gap)} points higher {where} {high} than {where} {low}"
    return f"a domain's {OUTCOMES[effect.outcome]} is {size} (Holm {say.p_value(p)})"
