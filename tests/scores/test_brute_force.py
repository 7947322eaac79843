"""Every figure against its definition, written out with loops, and against SciPy."""

from fractions import Fraction
from itertools import combinations, permutations
from math import comb
from statistics import mean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from wmaudit import audit_scores
from wmaudit.stats.inversions import count_inversions
from wmaudit.stats.rankings import Pool, expected, peak

tied_scores = st.lists(st.tuples(st.integers(-3, 3), st.integers(-3, 3)), min_size=2, max_size=6)


def group(model, reference, **options):
    return audit_scores(model=model, reference=reference, **options).to_dict()["groups"][0]


@given(tied_scores)
def test_the_metrics(rows):
    m, r = zip(*rows, strict=True)
    found, every = group(m, r, top=[1, 2, 9], tolerance=1), range(len(m))
    rules = {
        "mmrv": lambda i, j: (m[i] > m[j]) != (r[i] > r[j]),
        "mmrv_less_than": lambda i, j: (m[i] < m[j]) != (r[i] < r[j]),
        "mmrv_strict": lambda i, j: (m[i] - m[j]) * (r[i] - r[j]) < 0,
    }
    for key, rule in rules.items():
        assert found[key] == pytest.approx(
            mean(max(abs(r[i] - r[j]) * rule(i, j) for j in every) for i in every)
        )
    for key, peer in {
        "pearson": stats.pearsonr,
        "spearman": stats.spearmanr,
        "kendall": stats.kendalltau,
    }.items():
        if len(set(m)) > 1 and len(set(r)) > 1:
            assert found[key] == pytest.approx(peer(m, r).statistic, abs=1e-12)
        else:
            assert found[key] is None
            assert "same score" in found["undefined"][key]
    rankings = [sorted(order, key=lambda i: -m[i]) for order in permutations(every)]
    for regret in found["regret"]:
        each = [max(r) - max(r[i] for i in ranking[: regret["k"]]) for ranking in rankings]
        assert [regret[key] for key in ("value", "least", "most")] == pytest.approx(
            [mean(each), min(each), max(each)]
        )


@given(tied_scores)
def test_best_of_n_is_the_mean_over_all_subsets(rows):
    found, curve = group(*zip(*rows, strict=True)), []
    for point in found["best_of_n"]:
        subsets = list(combinations(rows, point["n"]))
        curve.append(mean(mean(Fraction(r) for m, r in subset if m == max(subset)[0]) for subset in subsets))
        assert point["executed"] == pytest.approx(float(curve[-1]))
        assert point["predicted"] == pytest.approx(mean(max(subset)[0] for subset in subsets))
    assert len(curve) == len(rows)
    assert curve[found["peak"]["n"] - 1] == max(curve)
    assert found["peak"]["loss_beyond"] == pytest.approx(float(max(curve) - curve[-1]))


@pytest.mark.parametrize("size", [7, 200, 201, 700])
@pytest.mark.parametrize("ranks", [False, True])
@pytest.mark.parametrize(("levels", "tolerance"), [(5, 0), (40, 3), (10**6, 0), (10**6, 10**5)])
def test_inversions(size, ranks, levels, tolerance):
    m, r = np.random.default_rng(size).integers(levels, size=(2, size))
    by_model, by_reference = m[:, None] - m, r - r[:, None]
    sizes = by_reference * (by_model > 0) if ranks else np.minimum(by_model, by_reference)
    found = group(m, r, name=np.arange(size), tolerance=tolerance, different_scales=ranks)
    assert found["gap"] == sizes.max()
    assert found["inversions"]["observed"] == (sizes > tolerance).sum()
    assert found["inversions"]["established"] == 0
    assert [pair["size"] for pair in found["worst_pairs"]] == sorted(sizes[sizes > tolerance], reverse=True)[
        :20
    ]
    for pair in found["worst_pairs"]:
        assert (
            sizes[int(pair["model_prefers"]["name"]), int(pair["reference_prefers"]["name"])] == pair["size"]
        )
    assert found["kendall"] == pytest.approx(stats.kendalltau(m, r).statistic)


@given(tied_scores, st.lists(st.tuples(st.integers(-3, 3), st.integers(-3, 3)), min_size=1, max_size=40))
def test_counting_between_two_sets(ours, rivals):
    count = count_inversions(*np.array(ours, dtype=float).T, *np.array(rivals, dtype=float).T)
    assert count == sum(m > rival_m and rival_r > r for m, r in ours for rival_m, rival_r in rivals)


@pytest.mark.parametrize("seed", range(12))
def test_the_peak_of_a_large_pool_is_the_highest_of_all_n(seed):
    rng, size = np.random.default_rng(seed), 900
    ranked = rng.normal(size=size) + np.sin(np.log(np.arange(1, size + 1)) * rng.uniform(0.3, 3))
    curve = expected(ranked, range(1, size + 1))
    assert peak(lambda sizes: expected(ranked, sizes), size) == curve.argmax() + 1


def test_weights_of_a_pool_too_large_for_one_matrix():
    size, rng = 5000, np.random.default_rng(0)
    ranked = rng.normal(size=size)
    for n in (1, 2, 300, 4999, 5000):
        exact = sum(comb(size - 1 - rank, n - 1) / comb(size, n) * value for rank, value in enumerate(ranked))
        assert expected(ranked, [n])[0] == pytest.approx(exact, abs=1e-12)


def test_the_closed_form_curve_with_a_peak_at_12():
    u, scale = (np.arange(50_000) + 0.5) / 50_000, (12 / 13) ** 12 / 13
    found = group(u, u**12 * (1 - u) / scale)
    for point in found["best_of_n"][:12]:
        n = point["n"]
        assert point["executed"] == pytest.approx(n / (scale * (n + 12) * (n + 13)), abs=2e-4)
    assert found["peak"]["n"] in {12, 13} & {point["n"] for point in found["best_of_n"]}
    assert found["peak"]["executed"] == pytest.approx(0.679389, abs=2e-4)


def test_the_jackknife_is_leaving_out_each_candidate():
    m, r = np.random.default_rng(0).normal(size=(2, 40))
    pools = [Pool(model=np.delete(m, i), reference=np.delete(r, i)) for i in range(40)]
    se = np.sqrt(39 * np.var([expected(pool.shared, [1, 4]) for pool in pools], axis=0))
    widths = Pool(model=m, reference=r).fresh_width([1, 4, 5], 0.025)
    assert widths[:2] == pytest.approx(stats.t.isf(0.025, [39, 9]) * se)
    assert np.isnan(widths[2])


def test_the_jackknife_of_a_pool_whose_light_weights_are_cut():
    size, n = 4200, 400
    r = np.random.default_rng(0).normal(size=size)
    weights = np.array([comb(size - 2 - rank, n - 1) / comb(size - 1, n) for rank in range(size - 1)])
    se = np.sqrt((size - 1) * np.var([weights @ np.delete(r, i) for i in range(size)]))
    width = Pool(model=-np.arange(float(size)), reference=r).fresh_width([n], 0.025)
    assert width == pytest.approx([stats.t.isf(0.025, size / n - 1) * se])
