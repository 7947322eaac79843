import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from wmaudit.stats.intervals import estimate

pytestmark = pytest.mark.quick


def test_symmetric_data_give_students_interval():
    values = np.array([1.0, 2, 4, 6, 7])
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (estimate(values).lower, estimate(values).upper) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("draw", "truth", "cases"),
    [
        (lambda rng, n: rng.normal(size=n), 0, 10),
        (lambda rng, n: rng.exponential(size=n), 1, 20),
        (lambda rng, n: -rng.exponential(size=n), -1, 20),
        (lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.3), 0.3, 60),
    ],
)
def test_coverage_by_simulation(draw, truth, cases):
    rng = np.random.default_rng(0)
    figures = [estimate(draw(rng, cases)) for _ in range(2000)]
    assert 0.93 <= np.mean([figure.lower <= truth <= figure.upper for figure in figures]) <= 0.98


@given(st.lists(st.integers(-1000, 1000), min_size=2, max_size=30), st.sampled_from([1e-200, -3.0, 1e250]))
def test_an_interval_follows_a_change_of_units(values, unit):
    plain, scaled = estimate(np.array(values, float)), estimate(unit * np.array(values, float))
    assert plain.lower <= plain.mean <= plain.upper
    assert sorted([scaled.lower / unit, scaled.upper / unit]) == pytest.approx(
        [plain.lower, plain.upper], abs=1e-6
    )
