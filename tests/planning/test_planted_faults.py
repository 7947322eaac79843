"""A quick version of benchmarks/planner_verdicts.py."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("_benchmarks")


@pytest.fixture
def _benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")


@pytest.mark.slow
def test_planted_faults_are_named():
    from verdicts import faults, measures

    scenarios = list(faults.fault_scenarios())[::7]
    named = [measures.named(scenario, seed) for seed, scenario in enumerate(scenarios)]
    right = [name == scenario.check for name, scenario in zip(named, scenarios, strict=True)]
    assert {each.dynamics for each in scenarios} == {"exact", "learned", "noisy"}
    assert {name for name, is_right in zip(named, right, strict=True) if not is_right} <= {"none", "skipped"}
    assert np.mean(right) >= 0.8


@pytest.mark.slow
def test_model_errors_are_not_excused():
    from verdicts import faults, measures

    scenarios = list(faults.error_scenarios())[::5]
    outcomes = [measures.excused(scenario, seed) for seed, scenario in enumerate(scenarios)]
    assert {blamed for blamed, _ in outcomes} == {"none"}
    assert sum(exploited for _, exploited in outcomes) >= 3


@pytest.mark.slow
def test_perfect_noisy_models_are_not_accused():
    from verdicts import measures

    names = ["laboratory"] * 9 + ["FrozenLake", "Pendulum", "CartPole"]
    verdicts = Counter(measures.perfect(name, 10, seed)[0] for seed, name in enumerate(names))
    assert verdicts.keys() <= {"inconclusive", "suboptimal", "clean"}


@pytest.mark.slow
def test_intervals_cover_the_laboratorys_truth():
    from verdicts import measures

    assert np.mean([measures.laboratory_covers(10, seed) for seed in range(40)]) >= 0.93


@pytest.mark.slow
@pytest.mark.parametrize("noisy", [False, True])
def test_the_laboratory_is_found(noisy):
    from verdicts import measures

    assert measures.laboratory_verdict(noisy, 0) == "exploited"
