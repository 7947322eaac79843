import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from wmaudit.stats.designs import spread_out
from wmaudit.stats.intervals import FOR_RARE, estimate, lower_limit, ratio


def test_one_stake_on_equal_values_has_a_closed_form():
    assert lower_limit(np.full(10, 3.0), 0.01, [0.5]) == pytest.approx(3 / (2 * 100**0.1 - 1))


@pytest.mark.parametrize("chance", [0.01, 0.05, 0.3, 0.9])
def test_the_error_rate_by_enumeration(chance):
    limits = np.array([lower_limit((np.arange(60) < hits) * 1.0, 0.05) for hits in range(61)])
    assert stats.binom.pmf(np.flatnonzero(limits > chance), 60, chance).sum() <= 0.05


def test_it_finds_what_students_interval_cannot():
    values = np.append(np.zeros(57), [1000.0] * 3)
    assert lower_limit(values, 0.002, FOR_RARE) > 1 > estimate(values, alpha=0.002).lower


@given(st.lists(st.floats(0, 1e6), min_size=1, max_size=30), st.floats(1e-6, 1e6))
def test_the_limit_is_below_the_mean_and_follows_the_unit(values, unit):
    values = np.round(values, 6)
    limit = lower_limit(values, 0.05)
    assert 0 <= limit <= values.mean()
    assert lower_limit(unit * values, 0.05) == pytest.approx(unit * limit, rel=1e-6)


def test_a_range_covers_a_crash_that_goes_unseen():
    truth, covered = 0.98 * 1 - 0.02 * 100, {}
    for reach in (np.inf, 100):
        figures = [estimate(np.where(np.arange(60) < hits, -100.0, 1.0), bound=reach) for hits in range(61)]
        holds = [figure.lower <= truth <= figure.upper for figure in figures]
        covered[reach] = stats.binom.pmf(np.flatnonzero(holds), 60, 0.02).sum()
    assert covered[np.inf] < 0.75 < 0.95 <= covered[100]


def test_the_share_of_successes_is_covered_exactly():
    rng, holds = np.random.default_rng(0), []
    for _ in range(30):
        best, earned, baseline = (rng.random((3, 150)) < [[0.9], [0.7], [0.1]]) * 1.0
        share = ratio(best - earned, best - baseline, lambda sample, spans: estimate(sample, bound=spans))
        holds.append(share.lower <= 0.25 <= share.upper < 0.75)
    assert all(holds)


def test_points_that_are_spread_out_leave_no_wide_gap_and_take_a_rare_mark():
    rng = np.random.default_rng(0)
    points = np.column_stack([rng.random((2000, 2)), np.arange(2000) == 777])
    chosen = spread_out(points, 50)
    assert len(set(chosen)) == 50
    assert 777 in chosen
    assert np.diff(np.sort(points[chosen, :2], axis=0), axis=0).max() < 0.06  # random ones leave about 0.1
