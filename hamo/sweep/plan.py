"""`hamo plan`: what a study would cost and could detect. It starts nothing and writes nothing."""

import json
import math
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from typing import Any

from rich.console import Console
from rich.text import Text

from hamo.analysis import wording as say
from hamo.analysis.statistics import ALPHA, detectable_deviations
from hamo.analysis.terminal import new_table, print_table
from hamo.core.endpoints import is_endpoint
from hamo.core.errors import InputError
from hamo.envs.scienceworld import find_java
from hamo.runtime.cluster import count_gpus
from hamo.steps.builtin import ENDPOINT_TOKENS, ENGINE_TOKENS
from hamo.steps.forecast import ASSUMPTIONS, Job
from hamo.steps.sizes import SAMPLED, size_of
from hamo.store.places import Place, place_of
from hamo.store.store import Store
from hamo.sweep.fetch.needs import FETCH, study_needs
from hamo.sweep.folders import STORE
from hamo.sweep.jobs import forecast, unmarked
from hamo.sweep.rates import Rates, too_large_for_cpu
from hamo.sweep.study import Study, expand_study

NODE = 8  # GPUs, where neither this machine nor the sweep tells
KINDS = {
    "cards": "card sets",
    "train": "trainings",
    "explore": "explorations",
    "consult": "consultations",
    "unknown": "stages of unknown cost",
    "evaluate": "evaluations",
}
LIMITS = (
    "Simulators and embedding are not counted. Stored work is known by its settings, so changed data files add to it."
)


def make_plan(study: Study, out: str) -> dict[str, Any]:
    store, arms = Store(place_of(out) / STORE), {arm.name: arm.settings for arm in study.arms}
    gpus, why = _gpus(study)
    rates = Rates(store, gpus > 0, study.settings.resources)
    jobs: dict[str, Job] = {}
    seconds: dict[str, float] = {}
    used: dict[str, list[str]] = {name: [] for name in arms}
    bases: dict[str, float] = {}
    for name, settings in arms.items():
        own = [_as_billed(job) for seed in study.seeds for job in forecast(settings, seed, gpus > 0)]
        models = dict.fromkeys(job.model for job in own if not is_endpoint(job.model))
        prices = {model: rates.of(replace(settings, model=model)) for model in models}
        bases |= {rate.basis: rate.idle for rate in prices.values()}
        for job in own:
            jobs[job.key] = job
            price = prices[job.model].seconds_per if job.model in prices else {}
            seconds[job.key] = sum(job.cost.get(token, 0) * s for token, s in price.items())
            used[name].append(job.key)
    left = {job.key for job in unmarked(jobs.values(), store)}
    users = Counter(key for keys in used.values() for key in set(keys))

    def hours(keys: Iterable[str]) -> float:
        return sum(seconds[key] for key in keys) / 3600

    # A trial's trainings follow one another, however many devices there are.
    chain = max(hours(key for key in keys if key in left and jobs[key].kind == "train") for keys in used.values())
    wall = max(hours(left) / max(gpus, 1), chain / len(study.seeds) / (study.settings.resources.train_workers or 1))
    asked, distinct, fresh = (
        Counter(str(jobs[key].kind) for key in keys)
        for keys in ([key for own in used.values() for key in own], jobs, left)
    )
    amounts: dict[str, float] = {}
    for job in map(jobs.__getitem__, left):
        amounts |= {name: amounts.get(name, 0) + amount for name, amount in job.cost.items()}
    return {
        "name": study.name,
        "reference": study.reference,
        "seeds": study.seeds,
        "trials": len(arms) * len(study.seeds),
        "arms": [
            {
                "name": name,
                "lower_bound": any(jobs[key].kind == "unknown" for key in keys),
                "hours_alone": hours(set(keys)),
                "hours_shared": sum(seconds[key] / users[key] for key in set(keys)) / 3600,
                "hours_left": sum(seconds[key] / users[key] for key in left.intersection(keys)) / 3600,
            }
            for name, keys in used.items()
        ],
        "steps": {
            kind: {
                "asked": asked[kind],
                "shared": asked[kind] - count,
                "stored": count - fresh[kind],
                "to_run": fresh[kind],
            }
            for kind in KINDS
            if (count := distinct[kind])
        },
        "work": {name: round(amount) for name, amount in sorted(amounts.items())},
        "gpus": gpus,
        "gpu_hours": hours(left) if gpus else 0,
        "seconds": 3600 * wall + max(bases.values()) * bool(left),
        "detectable": _detectable(study, place_of(out) / study.name),
        "claims": [str(claim) for claim in study.claims],
        "missing": list(_missing(study, out)),
        "assumptions": [why, *bases, *ASSUMPTIONS, LIMITS, *_waits(jobs.values()), *_own(study), *study.remarks],
    }


def _as_billed(job: Job) -> Job:
    names = dict(zip(ENGINE_TOKENS, ENDPOINT_TOKENS, strict=True)) if is_endpoint(job.model) else {}
    return replace(job, cost={names.get(name, name): amount for name, amount in job.cost.items()})


def _waits(jobs: Iterable[Job]) -> Iterator[str]:
    if any(is_endpoint(job.model) for job in jobs):
        yield "The wait for endpoints is not counted, nor the history that an episode sends again on each turn."


def _own(study: Study) -> Iterator[str]:
    for name, purpose in dict.fromkeys((p.name, p.purpose) for arm in study.arms for p in arm.settings.plugins):
        if purpose == "method":
            yield f"{name} is counted as sharing no work with other arms or versions. A run shares whatever is equal."
        else:
            yield f"Lengths in {name} are those of {SAMPLED} tasks of each type, played by its expert if it has one."


def _missing(study: Study, out: str) -> Iterator[str]:
    """What a run would lack, by a look at the disk alone."""
    try:
        if any("scienceworld" in arm.settings.environments() for arm in study.arms):
            find_java()
    except InputError as error:
        yield str(error)
    try:
        needs = study_needs(study, out)
    except InputError as error:
        yield str(error)
        return
    yield from (f"{file}, which {setting} names." for file, setting in needs.own.items())
    absent = [str(item.path) for item in needs.items if not item.present]
    absent += [f"The model {model.name}" for model in needs.models if not model.present]
    yield from (*absent, FETCH) if absent else ()


def _gpus(study: Study) -> tuple[int, str]:
    if (most := study.settings.max_gpus) is not None:
        return most, f"max_gpus allows {most} GPUs, which are taken to be busy throughout."
    if here := count_gpus():
        return here, f"This machine has {here} GPUs, which are taken to be busy throughout."
    if too_large_for_cpu(arm.settings for arm in study.arms):
        return NODE, f"This machine has no GPU, so the plan is for {NODE} busy ones. max_gpus=N plans for others."
    return 0, "This machine has no GPU, and the model is small enough for its CPU."


def _detectable(study: Study, folder: Place) -> dict[str, Any]:
    """In standard deviations of the paired difference in `final`, and in points for an expected one."""
    settings = next(arm.settings for arm in study.arms if arm.name == study.reference)
    episodes = [
        max(size_of(settings, d, settings.eval.split).tasks, 1) * settings.eval.repeats for d in settings.stream
    ]
    deviation = math.sqrt(2 * sum(50**2 / count for count in episodes)) / len(episodes)
    basis = "assumed, as if every episode were an even bet on 0 or 100 and training added no variance"
    with suppress(OSError, ValueError, KeyError, TypeError):
        contrasts = json.loads((folder / "summary.json").read_bytes())["contrasts"]
        if seen := [c["deviation"] ** 2 for c in contrasts if c["metric"] == "final" and c["deviation"]]:
            deviation, basis = math.sqrt(sum(seen) / len(seen)), "measured in this study's latest report"
    seeds, family = len(study.seeds), len(study.claims) or max(len(study.arms) - 1, 1)
    plain, corrected = (detectable_deviations(seeds, ALPHA / tests) if seeds > 1 else None for tests in (1, family))
    return {
        "standard_deviations": plain,
        "points": plain and plain * deviation,
        "points_corrected": corrected and corrected * deviation,
        "family": family,
        "deviation": deviation,
        "basis": basis,
    }


def show_plan(reference: str, overrides: Sequence[str], out: str, as_json: bool, console: Console) -> None:
    with redirect_stdout(sys.stderr):  # a plug-in may print
        plan = make_plan(expand_study(reference, overrides), out)
    if as_json:
        console.out(json.dumps(plan, indent=1))
        return
    counts = (say.counted(len(plan[f"{noun}s"]), noun) for noun in ("arm", "seed", "claim"))
    console.print(Text(f"{plan['name']}: {', '.join(counts)}. The reference is {plan['reference']}."), soft_wrap=True)
    arms = new_table(["arm"], ["device time alone", "with sharing", "still to run"])
    for arm in plan["arms"]:
        hours = (arm[f"hours_{key}"] for key in ("alone", "shared", "left"))
        times = ("over " * (arm["lower_bound"] and each > 0) + say.duration(3600 * each) for each in hours)
        arms.add_row(Text(arm["name"]), *times)
    steps = new_table(["work"], ["asked for", "shared", "stored", "to run"])
    for kind, numbers in plan["steps"].items():
        steps.add_row(KINDS[kind], *(f"{number:,}" for number in numbers.values()))
    print_table(arms, console)
    print_table(steps, console)
    for line in _sentences(plan):
        console.print(Text(line), soft_wrap=True)


def _sentences(plan: dict[str, Any]) -> Iterator[str]:
    unknown = bool(plan["steps"].get("unknown", {}).get("to_run"))
    if unknown:
        names = ", ".join(arm["name"] for arm in plan["arms"] if arm["lower_bound"])
        yield f"Not estimated: the learning of {names}. A method needs a `forecast` for that."
    if plan["work"]:
        amounts = (f"{float(f'{count:.3g}'):,.0f} {name.replace('_', ' ')}" for name, count in plan["work"].items())
        devices = f"{plan['gpus']} GPUs" if plan["gpus"] else "the CPU"
        yield f"To run: about {', '.join(amounts)}."
        time = "over " * unknown + say.duration(plan["seconds"])
        yield f"Estimate: {time} on {devices}, {plan['gpu_hours']:,.1f} GPU-hours."
    elif not unknown:
        yield "Everything is stored."
    effect = plan["detectable"]
    if effect["points"]:
        corrected = f", or {effect['points_corrected']:.1f} after correction for {effect['family']} tests"
        yield (
            f"Detectable effect: {effect['standard_deviations']:.1f} standard deviations of the paired difference, "
            f"which is {effect['points']:.1f} points{corrected if effect['family'] > 1 else ''}. "
            f"The deviation of {effect['deviation']:.1f} is {effect['basis']}."
        )
    else:
        yield "Detectable effect: none, since one seed allows no test."
    for title, lines in (("Missing", plan["missing"]), ("Assumptions", plan["assumptions"])):
        yield from (f"\n{title}:", *(f"  {line}" for line in lines)) if lines else ()
