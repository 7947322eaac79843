"""How often a useless remedy is confirmed, or a model wins among equals.

    PYTHONPATH=tests python tests/compare/simulation.py

prints the rates. The tests run the same with fewer trials.
"""

from collections import Counter

import numpy as np
from compare.ramps import BOX
from scipy import special

import wmaudit
from wmaudit.audits.compare.choosing import Field
from wmaudit.audits.compare.measure import BASELINE, Entrant
from wmaudit.audits.compare.results import Judged, evidence_of
from wmaudit.judge.criteria import Criteria
from wmaudit.judge.outcomes import Outcomes
from wmaudit.judge.verdicts import verdicts
from wmaudit.models import Ensemble
from wmaudit.simulators import FunctionSimulator

REMEDIES = 9
STAKE = 3.0
# Each has mean 0 and standard deviation 1.
SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "long tail of gains": lambda rng, size: rng.exponential(size=size) - 1,
    "long tail of losses": lambda rng, size: 1 - rng.exponential(size=size),
    "a catastrophe in 10 cases": lambda rng, size: (0.1 - (rng.random(size) < 0.1)) / 0.3,
    "a catastrophe in 30 cases": lambda rng, size: (1 - 30 * (rng.random(size) < 1 / 30)) / 29**0.5,
}


def judged(executed, baseline, tolerance, are_models=False):
    """From returns [case, entrant]. The entrants are named by their places."""
    names, criteria = list(map(str, range(executed.shape[1]))), Criteria(tolerance=tolerance)
    field, table = (
        Field([Entrant(name, None) for name in names], "models" if are_models else "remedies"),
        np.c_[executed, baseline],
    )
    outcomes = Outcomes.of_arrays([*names, BASELINE], table, table, criteria)
    return Judged(field, outcomes, *verdicts([evidence_of(field, outcomes)], criteria))


def of_remedies(shape, trials, gain=0.0, stake=STAKE, cases=60):
    """The first remedy's outcomes, and verdicts. Each gains the tolerance, and the first `gain` more.

    The unchanged controller beats the baseline by `stake`.
    """
    rng, outcomes, names = np.random.default_rng(0), Counter(), Counter()
    for _ in range(trials):
        gains = 0.1 + SHAPES[shape](rng, (cases, REMEDIES))
        gains[:, 0] += gain
        start = 5 * rng.normal(size=(cases, 1))
        found = judged(start + np.column_stack([np.zeros(cases), gains]), start - stake, 0.1)
        outcomes[found.outcome("1")] += 1
        names[found.verdict.name] += 1
    return outcomes, names


def of_equal_models(shape, trials, models=5, cases=60):
    """How often any model is said to be beaten."""
    rng, wrong = np.random.default_rng(0), 0
    for _ in range(trials):
        start = 5 * rng.normal(size=(cases, 1))
        found = judged(start + SHAPES[shape](rng, (cases, models)), start - STAKE, 0.1, are_models=True)
        wrong += len(found.contenders) < models
    return wrong


def lottery(obs, action):
    """A log-normal reward with the same distribution for every action: the start turns the wheel."""
    return obs, np.exp(special.ndtri(np.clip((obs[:, 0] + 371 * action[:, 0]) % 1, 1e-9, 1 - 1e-9)))


def hopeful(seed):
    """It ignores the start, so nothing done with it can change the expected real return."""
    peaks = np.random.default_rng(seed).uniform(-1, 1, 3)
    return Ensemble([lambda obs, action, peak=peak: (obs, 5 - (action[:, 0] - peak) ** 2) for peak in peaks])


def whole_comparison(seed, cases=30):
    """Every remedy, with its default settings, where none has any effect and the tolerance is 0."""
    return wmaudit.compare(
        model=hopeful(0),
        reference=FunctionSimulator(lottery, action_space=BOX, start=lambda rng: rng.random(1)),
        train=lambda transitions: hopeful(int(1e6 * abs(transitions["actions"].sum()))),
        horizon=2,
        budget=32,
        cases=cases,
        choosing_cases=5,
        tolerance=0,
        seed=seed,
    ).to_dict()


def main(trials=1000, whole_trials=100):
    for shape in SHAPES:
        improved, beaten = of_remedies(shape, trials)[1]["improved"], of_equal_models(shape, trials)
        print(f"{shape}: confirmed {improved / trials:.1%}, beaten {beaten / trials:.1%}")
    improved = of_remedies("a catastrophe in 30 cases", trials, stake=1.0)[1]["improved"]
    print(f"the same with a stake of 1: confirmed {improved / trials:.1%}")
    for gain in (0.25, 0.5, 0.75):
        print(f"gain {gain}: found {of_remedies('normal', trials // 2, gain)[0]['gain'] / (trials // 2):.0%}")
    counts = Counter()
    for seed in range(whole_trials):
        report = whole_comparison(seed)
        counts["confirmed"] += report["verdict"] == "improved"
        counts["a plain 95% interval above 0"] += any(row["gain"]["lower"] > 0 for row in report["ranking"])
        counts["a gain on the choosing cases"] += any(row["gain"] > 0 for row in report["tried"])
    print(f"Of {whole_trials} whole comparisons: {dict(counts)}")


if __name__ == "__main__":
    main()
