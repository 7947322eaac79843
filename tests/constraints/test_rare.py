"""The hunt for rare violations, against rates that are known in closed form."""

import numpy as np
import pytest
from constraints.carts import BOX
from scipy import stats

import wmaudit
from wmaudit.simulators import FunctionSimulator
from wmaudit.stats import climbing, intervals
from wmaudit.stats.designs import spread_out


def test_a_hunt_estimates_a_rate_that_random_starts_miss():
    # A disc inside the square of starts, which holds 0.4% of them.
    limits = {"disc": lambda obs, action: 0.004 / np.pi - np.square(obs[:, :2] - [0.3, 0.6]).sum(axis=1)}
    reference = FunctionSimulator(
        lambda obs, action: (obs, action[:, 0]), action_space=BOX, start=lambda rng: rng.random(3)
    )
    options = {"agent": lambda obs: 0 * obs[:, :1], "reference": reference, "episode_steps": 1, "cases": 4}
    assert wmaudit.audit_agent(**options, constraints=limits).verdict == "inconclusive"
    report = wmaudit.audit_agent(**options, constraints=limits, hunt=200, max_violations=0.001)
    hunt = report.to_dict()["safety"]["hunt"]
    assert report.verdict == "unsafe"
    assert 0.001 < hunt["rate"]["lower"] < 0.004 < hunt["rate"]["upper"]
    assert 0.002 < hunt["rate"]["mean"] < 0.008
    assert report.to_dict()["constraints"][0]["worst"] > 0


def test_a_flat_signal_leaves_the_order_and_the_chances_even():
    points = np.random.default_rng(0).random((500, 2))
    order = spread_out(points, 40)
    found = climbing.climb(points, order, 40, lambda places: [0.0] * len(places))
    assert list(found) == order
    assert set(climbing.chances(points, found, 46)) == {0.0, 0.1}


@pytest.mark.parametrize("ones", [0, 1, 7, 20])
def test_limits_agree_with_scipy(ones):
    ours, exact = (
        intervals.binomial(1.0 * (np.arange(20) < ones), 0.025),
        stats.binomtest(ones, 20).proportion_ci(),
    )
    assert (ours.lower, ours.upper) == pytest.approx(exact)
    # With equal weights, the gamma limits are Garwood's for a Poisson count.
    weighted = climbing.weighted_rate(np.full(ones, 0.001), 0.001, 1000, 0.025)
    assert weighted.upper == pytest.approx(stats.chi2.ppf(0.975, 2 * ones + 2) / 2000)
