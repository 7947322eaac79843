"""The confidence sequences hold at all sample sizes at once, which fixed-size intervals do not."""

import numpy as np
import pytest
from scipy import optimize, stats

from wmaudit.mdp.logs import intervals
from wmaudit.mdp.logs.problem import SHARES

ALPHA = 0.2
LOOKS = np.unique(np.geomspace(1, 3000, 60).astype(int))


def test_the_shares_of_the_error_rate_sum_to_one():
    assert sum(SHARES.values()) == pytest.approx(1)


@pytest.mark.parametrize("truth", [(0.5, 0.5), (0.9, 0.09, 0.009, 0.001), (0.1,) * 10])
def test_a_logger_that_stops_at_the_worst_moment_is_still_covered(truth):
    truth, runs = np.array(truth), 200
    counts = (
        np.random.default_rng(0)
        .multinomial(np.diff(LOOKS, prepend=0), truth, (runs, len(LOOKS)))
        .cumsum(axis=1)
    )
    draws, chance = np.broadcast_arrays(LOOKS[:, None], truth + 0 * counts)
    seen, missed = counts > 0, np.zeros(counts.shape, bool)
    lower, upper = intervals.probability_limits(counts[seen], draws[seen], np.full(seen.sum(), ALPHA))
    missed[seen] = (chance[seen] < lower) | (chance[seen] > upper)
    assert missed.any(axis=(1, 2)).mean() <= ALPHA

    unseen = intervals.unseen_limit(seen.sum(axis=2), draws[..., 0], np.array(ALPHA))
    assert ((chance * ~seen).sum(axis=2) > unseen).any(axis=1).mean() <= ALPHA
    distance = np.abs(counts / draws - truth).sum(axis=2) / 2
    assert (distance > intervals.variation_limit(len(truth), LOOKS, np.array(ALPHA))).any(
        axis=1
    ).mean() <= ALPHA

    # The test has teeth: Clopper and Pearson's exact intervals fail it.
    tails = np.minimum(stats.binom.cdf(counts, draws, truth), stats.binom.sf(counts - 1, draws, truth))
    assert (tails < ALPHA / 2 / len(truth)).any(axis=(1, 2)).mean() > ALPHA


@pytest.mark.parametrize(("hits", "draws"), [(2, 3), (5, 1000), (400, 1000), (999, 1000), (3_000_000, 10**7)])
def test_the_limits_are_where_the_likelihood_ratio_meets_its_level(hits, draws):
    def excess(p):
        return (
            stats.betabinom.logpmf(hits, draws, 0.5, 0.5)
            - stats.binom.logpmf(hits, draws, p)
            + np.log(0.01 * p)
        )

    (lower,), (upper,) = intervals.probability_limits(np.array([hits]), np.array([draws]), np.array([0.01]))
    assert lower == pytest.approx(optimize.brentq(excess, 1e-15, hits / draws), abs=1e-8)
    assert upper == pytest.approx(optimize.brentq(excess, hits / draws, 1 - 1e-15), abs=1e-8)


def test_a_row_that_never_varied_has_the_closed_form():
    limit = intervals.unseen_limit(np.array([1, 1, 0]), np.array([101, 1, 0]), np.array(0.1))
    assert limit == pytest.approx([1 - 0.05 ** (1 / 100), 1, 1])


@pytest.mark.parametrize(
    ("draw", "mean"),
    [
        (lambda rng, size: rng.random(size) < 0.3, 0.3),
        (lambda rng, size: rng.random(size) < 0.995, 0.995),
        (lambda rng, size: rng.exponential(size=size) ** 2, 2.0),
    ],
)
def test_the_floor_of_a_mean_holds_at_every_look(draw, mean):
    runs, looks = 60, [1, 3, 10, 30, 100, 300, 1000]
    paths = draw(np.random.default_rng(1), (runs, looks[-1])).astype(float)
    floors = np.array(
        [
            intervals.mean_floors(
                paths[:, :n].ravel(),
                np.repeat(np.arange(runs, dtype=np.int32), n),
                0.0,
                np.full(runs, ALPHA),
                8,
            )
            for n in looks
        ]
    )
    assert (floors > mean).any(axis=0).mean() <= ALPHA
    assert np.median(floors[-1]) > 0.7 * mean


def test_the_floor_of_a_mean_is_close_to_that_of_the_values_unrounded():
    values = np.random.default_rng(2).beta(2, 5, 500)

    def capital(mean):
        factors = 1 - intervals._STAKES[:, None] * (1 - values / mean)
        return intervals._CAPITAL @ np.exp(np.log(factors).sum(axis=1)) - 100

    exact = optimize.brentq(capital, 0.2, values.mean())
    assert exact - 1e-4 < intervals.mean_floor(values - 7, -7, 0.01) + 7 <= exact
