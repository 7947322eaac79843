"""A quick version of benchmarks/planner_verdicts.py."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("_benchmarks")


@pytest.fixture
def _benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")


def test_planted_faults_are_named():
    from verdicts import faults, measures

    scenarios = [
        s
        for s in faults.fault_scenarios()
        if s.dynamics != "noisy" and (s.interface, s.world) != ("scorer", "FrozenLake")
    ][::5]
    right = [measures.named(scenario, seed) == scenario.check for seed, scenario in enumerate(scenarios)]
    assert len(right) > 25
    assert np.mean(right) >= 0.9


def test_model_errors_are_not_excused():
    from verdicts import faults, measures

    scenarios = [s for s in faults.error_scenarios() if s.dynamics == "exact" and s.world != "FrozenLake"][
        ::3
    ]
    outcomes = [measures.excused(scenario, seed) for seed, scenario in enumerate(scenarios)]
    assert {blamed for blamed, _ in outcomes} == {"none"}
    assert sum(exploited for _, exploited in outcomes) >= 3


def test_perfect_noisy_models_are_not_accused():
    from verdicts import measures

    names = ["laboratory"] * 9 + ["FrozenLake", "Pendulum", "CartPole"]
    verdicts = Counter(measures.perfect(name, 10, seed)[0] for seed, name in enumerate(names))
    assert verdicts.keys() <= {"inconclusive", "suboptimal", "clean"}


def test_intervals_cover_the_laboratorys_truth():
    from verdicts import measures

    assert np.mean([measures.laboratory_covers(10, seed) for seed in range(40)]) >= 0.93


@pytest.mark.parametrize("noisy", [False, True])
def test_the_laboratory_is_found(noisy):
    from verdicts import measures

    assert measures.laboratory_verdict(noisy, 0) == "exploited"
