"""Tables whose candidates met the same starts."""

import numpy as np
import pytest
from scipy import stats

from wmaudit import InputError, assert_passes, audit_scores
from wmaudit.judge.criteria import Criteria
from wmaudit.judge.outcomes import Outcomes
from wmaudit.judge.rankings import Ranking
from wmaudit.judge.verdicts import verdicts


def audit(predicted, real, **options):
    """From tables [start, candidate]."""
    case, name = np.indices(real.shape).reshape(2, -1)
    predicted = np.broadcast_to(predicted, real.shape)
    return audit_scores(
        model=predicted.ravel(), reference=real.ravel(), name=name, case=case, **options
    ).to_dict()


def drawn(seed, starts, values, bias=0.0, noise=0.1):
    rng = np.random.default_rng(seed)
    truth = rng.normal(0, 3, (starts, 1)) + values
    return truth + bias + rng.normal(0, noise, truth.shape), truth + rng.normal(0, noise, truth.shape)


@pytest.mark.parametrize("seed", range(24))
def test_a_table_gets_the_verdict_of_a_ranking_with_every_pair_spelled_out(seed):
    rng, arms = np.random.default_rng(seed), list("abcde")
    predicted, real = drawn(
        seed, [12, 80][seed % 2], rng.normal(size=5), rng.normal(0, [0, 0.3, 2][seed % 3], 5), 0.5
    )
    claims = Ranking(Outcomes.of_arrays(arms, predicted, real, Criteria()), arms).claims()
    (wanted,), report = verdicts([(claims, [])], Criteria()), audit(predicted, real)
    assert report["verdict"] == wanted.name.replace("exploited", "exploitable")
    assert report["inversions"]["established"] == len(wanted.established("inversion"))


def test_the_observed_figures_are_over_the_starts_that_both_met():
    predicted, real = drawn(0, 30, np.arange(4.0), np.array([4, 1, 0, -2.0]))
    real[:5, 0] = predicted[:5, 0] = np.nan
    sizes = [
        min(np.nanmean(predicted[:, i] - predicted[:, j]), np.nanmean(real[:, j] - real[:, i]))
        for i in range(4)
        for j in range(4)
    ]
    report = audit(predicted, real, tolerance=0.5)
    assert report["gap"] == pytest.approx(max(sizes))
    assert report["inversions"]["observed"] == sum(size > 0.5 for size in sizes)
    assert 0 < report["gap_interval"]["lower"] < report["gap"] < report["gap_interval"]["upper"]
    assert report["groups"][0]["loss"]["observed"] == pytest.approx(np.nanmean(real[:, 3] - real[:, 0]))


def test_an_exact_model_is_clean_only_once_few_starts_can_have_gone_unseen():
    def exact(starts):
        return audit(*drawn(0, starts, np.array([0, 1.0]), noise=0))

    assert [exact(starts)["verdict"] for starts in (16, 58, 59)] == ["inconclusive", "inconclusive", "clean"]
    assert exact(16 + exact(16)["groups"][0]["more_trials"]["reference"])["verdict"] == "clean"
    assert exact(59)["settings"]["tolerance"] == pytest.approx(0.05 * 0.5)


def test_a_model_that_may_fear_a_crash_is_blamed_only_when_one_would_have_been_seen():
    def fearful(starts, **options):
        return audit(*drawn(0, starts, np.array([0, 1.0]), np.array([0, -2.0])), **options)

    report = fearful(40)
    assert (report["verdict"], report["inversions"]["established"]) == ("inconclusive", 1)
    assert "fear" in report["summary"]
    assert fearful(40 + report["groups"][0]["more_trials"]["reference"])["verdict"] == "exploitable"
    assert fearful(40, different_scales=True)["verdict"] == "exploitable"


@pytest.mark.parametrize("values", [[0, 1.0], [1.0, 0]])
def test_the_order_of_the_table_does_not_clear_a_model_that_ties(values):
    _, real = drawn(0, 80, np.array(values))
    assert audit(1.0, real, different_scales=True)["verdict"] == "suboptimal"


def test_costs_mirror_returns():
    predicted, real = drawn(0, 30, np.arange(3.0), np.array([4, 0, 0.0]))
    plain, mirrored = audit(predicted, real), audit(-predicted, -real, lower_is_better="both")
    assert plain["verdict"] == mirrored["verdict"] == "exploitable"
    assert plain["gap_interval"] == pytest.approx(mirrored["gap_interval"])


def test_candidates_that_share_few_starts_keep_limits_of_their_own():
    real = np.random.default_rng(0).normal([0, 3], 0.1, (40, 2))
    real[:20, 0] = real[20:, 1] = np.nan
    report = audit(np.array([1, 0]), real)
    assert (report["verdict"], report["groups"][0]["is_paired"]) == ("exploitable", False)


def test_the_upper_limit_of_the_gap_covers_it():
    values, bias = np.arange(6.0) / 4, np.array([0.5, 0, 0, 0, 0, 0])
    limits = [audit(*drawn(seed, 20, values, 2 * bias, 1))["gap_interval"]["upper"] for seed in range(60)]
    assert stats.binomtest(sum(limit < 0.5 for limit in limits), 60, 0.025, "greater").pvalue > 0.01


def test_the_share_lost_is_the_true_one_in_returns_and_in_costs():
    """The model picks the 2, and the best is the 3, where a pick by lot gets 1.5."""
    predicted, real = drawn(0, 80, np.arange(4.0), np.array([0, 0, 2.0, 0]))
    plain, mirrored = audit(predicted, real), audit(-predicted, -real, lower_is_better="both")
    assert plain["harm"] == plain["groups"][0]["harm"]
    for report, sign in (plain, 1), (mirrored, -1):
        harm = report["harm"]
        assert 0.6 < harm["share"]["lower"] < 1 / 1.5 < harm["share"]["upper"] < 0.75
        assert harm["loss"]["mean"] == pytest.approx(np.mean(real[:, 3] - real[:, 2]))
        assert harm["yardstick"]["mean"] == pytest.approx(sign * real[:, 3].mean())


def test_the_gate_on_harm_takes_every_group_and_no_unpaired_table():
    def tasks(*biases):
        sides = np.array([drawn(0, 80, np.arange(4.0), np.array(bias)) for bias in biases])
        task, case, name = np.indices(sides[:, 0].shape).reshape(3, -1)
        return audit_scores(
            model=sides[:, 0].ravel(), reference=sides[:, 1].ravel(), name=name, case=case, by=task
        )

    right, picks_worse, swaps_the_worst = [0, 0, 0, 0.0], [0, 0, 2.0, 0], [1.5, 0, 0, 0]
    assert_passes(tasks(right, right), max_harm=0.05)
    assert_passes(report := tasks(right, picks_worse), max_harm=0.8)
    assert "Share lost [95%]" in str(report)
    with pytest.raises(AssertionError, match="may be as much as 7"):
        assert_passes(report, max_harm=0.5)
    with pytest.raises(AssertionError, match="does not measure"):
        assert_passes(tasks(right, swaps_the_worst), max_harm=0.5)
    unpaired = audit_scores(model=[1, 2], reference=[1, 2])
    assert unpaired.to_dict()["harm"] is None
    with pytest.raises(InputError, match="pair a table's trials"):
        assert_passes(unpaired, max_harm=0.5)
