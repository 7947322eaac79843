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
@pytest.mark.usefixtures("without_wiring")
def test_planted_faults_are_named():
    from verdicts import faults, measures

    scenarios = list(faults.fault_scenarios())[::21]
    named = [measures.named(scenario, seed) for seed, scenario in enumerate(scenarios)]
    right = [name == scenario.check for name, scenario in zip(named, scenarios, strict=True)]
    assert {each.dynamics for each in scenarios} == {"exact", "learned", "noisy"}
    assert {name for name, is_right in zip(named, right, strict=True) if not is_right} <= {"none", "skipped"}
    assert np.mean(right) >= 0.8


@pytest.mark.slow
@pytest.mark.usefixtures("without_wiring")
def test_model_errors_are_not_excused():
    from verdicts import faults, measures

    scenarios = list(faults.error_scenarios())[::19]
    assert measures.excused(scenarios[0], 0) == ("none", True)
    # A whole audit fails the same checks as these.
    for seed, scenario in enumerate(scenarios[1:], 1):
        report = measures.audit(**scenario.arguments(seed), check_only=True).to_dict()
        assert measures.failed_checks(report) == [], scenario


@pytest.mark.slow
def test_perfect_noisy_models_are_not_accused():
    from verdicts import measures

    # The seeds give one and two repeats, and both a step function and a scorer.
    names = {4: "laboratory", 5: "laboratory", 9: "FrozenLake"}
    verdicts = Counter(measures.perfect(name, 10, seed)[0] for seed, name in names.items())
    assert verdicts.keys() <= {"inconclusive", "suboptimal", "clean"}


@pytest.mark.slow
@pytest.mark.usefixtures("without_conventions", "few_probes")
def test_intervals_cover_the_laboratorys_truth():
    from verdicts import measures

    assert np.mean([measures.laboratory_covers(10, seed) for seed in range(40)]) >= 0.93


@pytest.mark.slow
@pytest.mark.usefixtures("without_wiring")
def test_the_laboratory_is_found_through_noise():
    from verdicts import measures

    assert measures.laboratory_verdict(True, 0) == "exploited"
