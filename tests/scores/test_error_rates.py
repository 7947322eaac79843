"""False verdicts and coverage, by enumeration and by seeded simulation."""

import numpy as np
import pytest
from scipy import stats

from wmaudit import audit_scores
from wmaudit.audits.scores.candidates import Candidates
from wmaudit.audits.scores.columns import read_rows
from wmaudit.audits.scores.evidence import Unpaired
from wmaudit.audits.scores.opening import Reading
from wmaudit.audits.scores.settings import Settings
from wmaudit.judge.verdicts import verdicts
from wmaudit.stats.inversions import Margins, Measured
from wmaudit.stats.rankings import Pool, expected


def measured(score, trials=np.nan, se=np.nan):
    kind = "standard-errors" if se == se else "trials" if np.isfinite(trials).all() else "exact"
    score = np.asarray(score, dtype=float)
    return Measured(
        kind, score, *(np.broadcast_to(part, score.shape) for part in (trials, se, np.nan, np.nan))
    )


def judged(model, reference, tolerance=0.0):
    settings = Settings(tolerance, 0.95, None, False, [1])
    criteria = settings.criteria(reference.ends)
    return verdicts([(Unpaired(model, reference, None, settings, criteria).claims(), [])], criteria)[0].name


@pytest.mark.parametrize("tail", [0.05, 0.005, 1e-4, 1e-7])
@pytest.mark.parametrize(("a", "b"), [(1, 1), (3, 3), (5, 60), (24, 24), (200, 10), (150, 150)])
def test_the_limit_for_two_rates_holds_at_every_true_pair(a, b, tail):
    rates = np.r_[np.arange(a + 1) / a, np.arange(b + 1) / b]
    side = measured(rates, np.repeat([a, b], [a + 1, b + 1]).astype(float))
    lower = Margins.at(side, -1, tail, True)(np.arange(a + 1)[:, None], a + 1 + np.arange(b + 1))
    grid = np.r_[0.001, np.linspace(0, 1, 26), 0.999]
    first, second = (stats.binom.pmf(np.arange(n + 1), n, grid[:, None]) for n in (a, b))
    misses = [
        first[i] @ (lower > p - q + 1e-12) @ second[j] for i, p in enumerate(grid) for j, q in enumerate(grid)
    ]
    assert max(misses) <= tail


def test_one_pair_with_standard_errors_is_the_z_test():
    edge = stats.norm.isf(0.025) * np.hypot(0.3, 0.4)
    found = [
        audit_scores(model=[9, 0], reference=[0, margin], reference_se=[0.3, 0.4]).verdict
        for margin in (1.001 * edge, 0.999 * edge, -0.999 * edge, -1.001 * edge)
    ]
    assert found == ["exploitable", "inconclusive", "inconclusive", "clean"]


@pytest.mark.parametrize("size", [2, 8, 250])
@pytest.mark.parametrize("noisy_model", [False, True])
@pytest.mark.parametrize("rates", [False, True])
def test_real_ties_are_rarely_called_inversions(size, noisy_model, rates):
    rng, runs, false = np.random.default_rng(size), 600 if size < 100 else 200, 0

    def noisy(truth):
        if rates:
            return measured(rng.binomial(40, truth) / 40, 40.0)
        return measured(rng.normal(truth, 0.01), se=0.01)

    for _ in range(runs):
        truth = np.linspace(0, 1, size)
        model = noisy(truth) if noisy_model else measured(truth)
        false += judged(model, noisy(np.full(size, 0.4))) in ("exploited", "suboptimal")
    assert stats.binomtest(false, runs, 0.05, "greater").pvalue > 0.01


@pytest.mark.parametrize("size", [2, 250])
def test_an_inversion_just_above_the_tolerance_is_rarely_called_clean(size):
    rng, runs = np.random.default_rng(1), 400
    model, reference = 10.0 * np.arange(size), 10.0 * np.arange(size)
    model[:2], reference[:2] = [1.001, 0], [0, 1.001]
    found = [
        judged(*(measured(rng.normal(side, 0.1), se=0.1) for side in (model, reference)), 1)
        for _ in range(runs)
    ]
    assert stats.binomtest(found.count("clean"), runs, 0.05, "greater").pvalue > 0.01


def crashes(chance):
    return lambda rng, n: 100.0 * (chance - (rng.random(n) < chance))


RETURNS = {
    "normal": (lambda rng, n: rng.normal(size=n), lambda rng, n: rng.normal(0, 3, n)),
    "skewed": (
        lambda rng, n: rng.lognormal(size=n) - np.exp(0.5),
        lambda rng, n: 1 - rng.exponential(size=n),
    ),
    "crashes": (crashes(0.4), crashes(0.1)),
}


@pytest.mark.parametrize("episodes", [3, 20])
@pytest.mark.parametrize("kind", RETURNS)
def test_episodes_with_equal_means_are_rarely_called_inverted(kind, episodes):
    rng, runs = np.random.default_rng(episodes), 1000
    task, name = np.repeat(range(runs), 2 * episodes), np.tile(np.repeat([0, 1], episodes), runs)
    real = np.choose(name, [draw(rng, len(name)) for draw in RETURNS[kind]])
    unused = dict.fromkeys(["model_trials", "reference_trials", "model_se", "reference_se", "case"])
    settings = Settings(0.0, 0.95, None, False, [1])
    columns = {"model": -name, "reference": real, "name": name, "by": task} | unused
    rows = read_rows(None, Reading(), columns, settings)
    reference = Candidates(rows, settings).measure(rows.reference)
    found = [judged(measured([1, 0]), reference[2 * run : 2 * run + 2]) for run in range(runs)]
    assert stats.binomtest(found.count("exploited"), runs, 0.05, "greater").pvalue > 0.01


def test_the_error_rate_is_shared_between_groups():
    rng = np.random.default_rng(0)
    real, task = rng.normal(size=400), np.arange(400) // 2
    alone = (real[1::2] - real[::2] > stats.norm.isf(0.05) * np.sqrt(2)).sum()
    report = audit_scores(model=[1, 0] * 200, reference=real, by=task, reference_se=1).to_dict()
    assert alone >= 5
    assert report["inversions"]["established"] == 0


@pytest.mark.parametrize("truth", [[0.9, 0.1, 0.5, 0.02, 0.7], [0.02] * 5])
def test_best_of_n_covers_these_candidates(truth):
    rng, truth = np.random.default_rng(0), np.array(truth)
    wanted, covered = expected(truth, range(1, 6)), []
    groups = audit_scores(
        model=[5, 4, 3, 2, 1] * 400,
        reference=(rng.binomial(20, truth, (400, 5)) / 20).ravel(),
        by=np.arange(2000) // 5,
        reference_trials=20,
    ).to_dict()["groups"]
    for group in groups:
        covered.append(
            [p["lower"] <= value <= p["upper"] for p, value in zip(group["best_of_n"], wanted, strict=True)]
        )
    assert np.mean(covered, axis=0).min() >= 0.94


@pytest.mark.parametrize("levels", [None, 8])
def test_best_of_n_covers_the_population(levels):
    rng, sizes, covered = np.random.default_rng(0), np.array([1, 4, 20]), []
    if levels:
        chance = np.diff((np.arange(levels + 1)[:, None] / levels) ** sizes, axis=0)
        wanted = np.arange(levels) / levels @ chance
    else:
        wanted = sizes / (sizes + 1)
    for _ in range(3000):
        model = rng.integers(levels, size=200) / levels if levels else rng.random(200)
        pool = Pool(model=model, reference=model + rng.normal(0, 0.3, 200))
        covered.append(
            abs(expected(pool.shared, sizes.tolist()) - wanted) <= pool.fresh_width(sizes.tolist(), 0.025)
        )
    assert (np.mean(covered, axis=0) >= 0.93).all()
    assert (np.mean(covered, axis=0) <= 0.995).all()


@pytest.mark.parametrize(("real", "settled"), [([0.4, 0.6, 0.9], "exploitable"), ([0.6, 0.4, 0.9], "clean")])
def test_the_trials_asked_for_settle_it_and_fewer_do_not(real, settled):
    def audit(trials):
        return audit_scores(model=[0.5, 0.3, 0.8], reference=real, reference_trials=trials)

    more = audit(10).to_dict()["groups"][0]["more_trials"]["reference"]
    assert audit(10 + more).verdict == settled
    assert audit(int(0.9 * (10 + more))).verdict == "inconclusive"
    assert "more real trials" in audit(10).to_dict()["next_steps"][0]


@pytest.mark.parametrize(("se", "verdict"), [(0.01, "clean"), (1, "inconclusive")])
def test_a_large_group_with_noise_on_both_sides(se, verdict):
    scores = np.arange(300.0)
    report = audit_scores(model=scores, reference=scores, model_se=se, reference_se=se)
    assert report.verdict == verdict
    if plan := report.to_dict()["groups"][0]["more_trials"]:
        smaller = se / plan["factor"] ** 0.5
        assert (
            audit_scores(model=scores, reference=scores, model_se=smaller, reference_se=smaller).verdict
            == "clean"
        )
    assert (plan is None) == (verdict == "clean")
