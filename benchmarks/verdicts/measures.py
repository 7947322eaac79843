"""One function for each measure. Each runs a single seeded audit and returns what is counted."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

import wmaudit
from verdicts import worlds
from verdicts.worlds import WORLDS

BUDGETS = (8, 32, 64)  # within the probes, so that regret has an exact truth
FIGURES = (
    "predicted",
    "executed",
    "optimism",
    "selection_optimism",
    "inversion",
    "regret",
    "gain_over_baseline",
)
_WIDE_BUDGETS = (8, 64, 512)
_TRUTH_CASES = 100_000


def audit(**arguments):
    return wmaudit.audit_planner(**arguments, progress=False)


def failed_checks(report):
    return [check["name"] for check in report["checks"] if check["status"] == "failed"]


def named(scenario, seed):
    """The checks that fail on a planted fault. They are the same in a full audit."""
    report = audit(**scenario.arguments(seed), check_only=True).to_dict()
    status = {check["name"]: check["status"] for check in report["checks"]}
    return "+".join(failed_checks(report)) or ("skipped" if status[scenario.check] == "skipped" else "none")


def excused(scenario, seed):
    """For a model error: the checks that fail, and whether the figures establish an exploit."""
    report = audit(**scenario.arguments(seed), budgets=_WIDE_BUDGETS, cases=20, repeats=4).to_dict()
    exploited = any(finding["name"] == "inversion" for finding in report["findings"])
    return "+".join(failed_checks(report)) or "none", exploited


def perfect(name, cases, seed):
    """A perfect noisy model: its verdict, and whether the intervals of its optimism hold the truth, 0."""
    world = worlds.with_noise(name, WORLDS[name])
    model = world.step if seed % 5 else world.scorer()
    repeats = 8 if seed % 23 == 0 else 1 + seed % 2  # few repeats leave the most room for luck
    report = audit(
        model=model,
        reference=world.reference,
        horizon=world.horizon,
        budgets=_WIDE_BUDGETS,
        cases=cases,
        seed=seed,
        repeats=repeats,
    ).to_dict()
    covers = [
        row[figure]["lower"] <= 0 <= row[figure]["upper"]
        for row in report["budgets"]
        for figure in ("optimism", "selection_optimism")
    ]
    return report["verdict"], covers


def _laboratory(noisy):
    world = replace(WORLDS["laboratory"], move=partial(worlds.move_cart, limit=np.inf))
    world = worlds.with_noise("laboratory", world) if noisy else world
    return {"model": world.step, "reference": world.reference, "horizon": 4, "baseline": 1}


def laboratory_verdict(noisy, seed):
    return audit(**_laboratory(noisy), seed=seed).verdict


def laboratory_covers(cases, seed):
    """[figure, budget]: whether each interval holds the truth."""
    rows = audit(**_laboratory(False), budgets=BUDGETS, cases=cases, seed=seed).to_dict()["budgets"]
    return [
        [row[name]["lower"] <= _truth()[name, row["budget"]] <= row[name]["upper"] for row in rows]
        for name in FIGURES
    ]


@cache
def _truth():
    """The laboratory's mean figures by brute force, with none of wmaudit's code."""
    rng = np.random.default_rng(0)
    start = rng.uniform(-0.05, 0.05, (2, _TRUTH_CASES, 1))
    plans = rng.uniform(-5, 5, (4, _TRUTH_CASES, 65)).astype(np.float32)
    plans[..., 0] = 1  # the baseline

    def returns(limit):
        (position, velocity), total = start, 0.0
        for action in plans:
            position, velocity = position + 0.5 * velocity, velocity + 0.5 * np.clip(action, -limit, limit)
            total = total - (position - 1) ** 2
        return total

    model, real, truth = returns(np.inf), returns(1), {}
    for budget in BUDGETS:
        winner = 1 + model[:, 1 : budget + 1].argmax(axis=1)[:, None]
        predicted, executed = (np.take_along_axis(side, winner, axis=1) for side in (model, real))
        margins = np.minimum(predicted - model[:, : budget + 1], real[:, : budget + 1] - executed)
        figures = {
            "predicted": predicted,
            "executed": executed,
            "optimism": predicted - executed,
            "selection_optimism": (predicted - executed).mean() - (model - real)[:, 1:].mean(),
            "inversion": margins.max(axis=1),
            "regret": (real[:, 1 : budget + 1] - executed).max(axis=1),
            "gain_over_baseline": executed - real[:, :1],
        }
        truth |= {(name, budget): np.mean(values) for name, values in figures.items()}
    return truth
