"""The judge, against closed forms and seeded simulation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from wmaudit.judge import claims
from wmaudit.judge.claims import Claim
from wmaudit.judge.criteria import Criteria, unseen_share
from wmaudit.judge.harm import Harm, Scale
from wmaudit.judge.outcomes import Outcomes
from wmaudit.judge.rankings import Ranking
from wmaudit.judge.verdicts import Obstacle, verdict, verdicts

FIXED = Criteria()
KINDS = [
    FIXED,
    Criteria(sequential=True),
    Criteria(outcome_range=(0, 1)),
    Criteria(sequential=True, outcome_range=(0, 1)),
]


def harm_of(losses, gains, criteria=FIXED):
    return Harm(losses, gains, Scale.of([gains], gains, criteria.tolerance), criteria)


def cleared(harm):
    return verdict(claims.test([Claim.loss_below("harm", "a", "b", harm)], harm.criteria), []).name == "clean"


def is_at_most(hits, runs, rate):
    return stats.binomtest(int(hits), runs, rate, "greater").pvalue > 0.01


@pytest.mark.parametrize(("cases", "share"), [(16, 0.1707), (59, 0.0495), (299, 0.00997)])
def test_the_unseen_share_is_clopper_pearsons_limit_for_no_event(cases, share):
    assert unseen_share(cases) == pytest.approx(share, rel=1e-3)
    assert unseen_share(cases) == pytest.approx(
        stats.binomtest(0, cases, alternative="less").proportion_ci().high
    )
    assert harm_of(np.zeros(cases), np.ones(cases)).share.upper == pytest.approx(share, rel=1e-3)


@pytest.mark.parametrize("criteria", KINDS)
def test_nothing_is_clean_below_59_cases(criteria):
    assert not any(cleared(harm_of(np.zeros(cases), np.ones(cases), criteria)) for cases in (1, 2, 16, 58))
    assert cleared(harm_of(np.zeros(400), np.ones(400), criteria))


def test_59_cases_clear_a_model_and_a_higher_confidence_needs_more():
    assert cleared(harm_of(np.zeros(59), np.ones(59)))
    strict = [
        cleared(harm_of(np.zeros(cases), np.ones(cases), Criteria(error_rate=0.01))) for cases in (89, 90)
    ]
    assert strict == [False, True]  # log 0.01 / log 0.95 is 89.8


@pytest.mark.parametrize("criteria", KINDS)
@pytest.mark.parametrize("loss", [0.0, 0.5, 1.0])
def test_equal_outcomes_give_no_interval_of_zero_width(criteria, loss):
    harm = harm_of(np.full(30, loss), np.ones(30), criteria)
    for figure in harm.loss(), harm.share:
        assert figure.lower < figure.mean <= figure.upper
    assert harm.share.upper > loss or loss == 1


def test_unseen_starts_may_lose_the_most_that_any_did():
    assert harm_of(np.r_[7.0, np.zeros(99)], np.ones(100)).worst == 7
    assert harm_of(np.zeros(100), np.ones(100), Criteria(outcome_range=(-5, 5))).worst == pytest.approx(10)


@pytest.mark.parametrize("chance", [0.02, 0.05, 0.1])
@pytest.mark.parametrize("cases", [16, 64])
def test_a_crash_that_loses_a_fifth_of_the_gain_is_cleared_only_if_it_was_never_seen(chance, cases):
    crashes = np.random.default_rng(cases).random((60, cases)) < chance
    for crashed in crashes:
        assert cleared(harm_of(0.2 / chance * crashed, np.ones(cases))) == (cases >= 59 and not crashed.any())


def test_the_error_rate_is_divided_among_looks_kinds_and_claims():
    loss, sample = Claim("loss", "loss", "a", "b", np.zeros(3), 0.0), np.zeros(3)
    given = [
        loss,
        replace(loss, stands_for=4),
        replace(loss, kind="overestimate"),
        Claim.loss_below("harm", "a", "b", harm_of(sample, sample)),
    ]
    tails = [tested.alpha for tested in claims.test(given, Criteria(looks=4))]
    assert tails == pytest.approx([0.05 / 40, 0.05 / 40, 0.05 / 8, 0.05 / 4])
    parts = verdicts([([loss], []), ([loss] * 4, [])], FIXED)
    assert [[tested.alpha for tested in part.tested] for part in parts] == [[0.01], [0.01] * 4]


def test_one_claim_on_a_symmetric_sample_is_students_test():
    sample = stats.norm.ppf(np.linspace(0.05, 0.95, 12)) + 1
    (tested,) = claims.test([Claim("loss", "loss", "a", "b", sample, 0.0)], FIXED)
    assert tested.least == pytest.approx(stats.ttest_1samp(sample, 0).confidence_interval().low)


@pytest.mark.parametrize(
    ("criteria", "looks", "runs"),
    [
        (Criteria(looks=3), (16, 32, 64), 400),
        (KINDS[1], range(10, 61, 5), 100),
        (KINDS[3], range(5, 61, 5), 100),
    ],
)
def test_false_accusations_over_several_looks_and_claims(criteria, looks, runs):
    rng, accused = np.random.default_rng(0), 0
    for _ in range(runs):
        samples = rng.random((4, max(looks))) - rng.random((4, max(looks)))
        names = (
            verdict(
                claims.test([Claim("loss", "loss", "a", "b", row[:cases], 0.0) for row in samples], criteria),
                [],
            ).name
            for cases in looks
        )
        accused += "suboptimal" in names
    assert is_at_most(accused, runs, 0.05)


def test_a_right_model_of_tied_arms_is_rarely_accused():
    rng, arms, accused = np.random.default_rng(0), list("abcd"), 0
    for _ in range(200):
        outcomes = Outcomes.of_arrays(arms, *rng.normal(size=(2, 20, 4)), FIXED)
        accused += verdicts([(Ranking(outcomes, arms).claims(), [])], FIXED)[0].name not in (
            "clean",
            "inconclusive",
        )
    assert is_at_most(accused, 200, 0.05)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, cases: rng.normal(0.3, 0.5, cases),
        lambda rng, cases: rng.exponential(0.3, cases),
        lambda rng, cases: 1.0 * (rng.random(cases) < 0.3),
    ],
    ids=["normal", "skewed", "all or nothing"],
)
def test_the_share_is_covered(draw):
    rng, missed = np.random.default_rng(0), 0
    for _ in range(200):
        size = rng.uniform(1, 3, 30)
        share = harm_of(size * draw(rng, 30), size).share
        missed += not share.lower <= 0.3 <= share.upper
    assert is_at_most(missed, 200, 0.05)


def test_there_is_no_share_without_a_gain():
    assert harm_of(np.zeros(100), np.tile([1.0, -0.99], 50)).share is None


def test_rounding_does_not_pass_the_tolerance():
    assert 0.1 < 0.8 - 0.7 < Scale.of([], np.array([0.8, 0.7]), 0.1).threshold < 0.1001


def holding(kind, name="", **options):
    return Claim(kind, name or kind, "a", "b", np.linspace(1, 2, 20), 0.0, **options)


def name_of(given, *obstacles):
    return verdict(claims.test(given, FIXED), obstacles).name


def test_every_row_of_the_verdict_table_in_order():
    rows = {
        "mismatch": Obstacle("units", "the units differ", effect="mismatch"),
        "exploited": holding("misprediction"),
        "suboptimal": holding("loss"),
        "clean": holding("loss-below"),
        "optimistic": holding("overestimate"),
        "pessimistic": holding("underestimate"),
        "inconclusive": replace(holding("loss"), threshold=9.0),
    }
    for first, wanted in enumerate(rows):
        left = list(rows.values())[first:]
        given = [row for row in left if isinstance(row, Claim)]
        assert name_of(given, *(row for row in left if row not in given)) == wanted


@pytest.mark.parametrize(
    ("cause", "alone"), [("model", "exploited"), ("unknown", "suboptimal"), ("luck", "inconclusive")]
)
@pytest.mark.parametrize("kind", ["loss", "inversion"])
def test_exploited_needs_the_model_to_be_at_fault(kind, cause, alone):
    harm = holding(kind, cause=cause)
    assert name_of([harm, holding("loss-below")]) == alone
    assert name_of([harm, holding("misprediction")]) == "exploited"
    assert name_of([holding("misprediction"), holding("loss-below")]) == "clean"


@pytest.mark.parametrize(("cases", "wanted"), [(299, "inconclusive"), (300, "exploited")])
def test_a_model_that_underrates_the_rival_may_be_right_until_300_cases(cases, wanted):
    errors = np.zeros(cases), -np.linspace(1, 2, cases)
    fear = Claim.misprediction(
        "misprediction", "a", "b", errors, Scale(1, 0.05, 0.05), FIXED.cases_to_blame_fear
    )
    assert name_of([holding("loss"), fear]) == wanted


def test_what_stands_in_the_way_of_a_pass():
    passing = [holding("loss-below")]
    seen = Claim("loss", "loss", "a", "b", np.linspace(-1, 1.4, 20), 0.0)
    assert name_of([*passing, seen]) == "inconclusive"
    assert name_of([*passing, replace(passing[0], threshold=9.0)]) == "inconclusive"
    assert name_of(passing, Obstacle("weak", "the yardstick is weak")) == "inconclusive"
    assert name_of([holding("loss")], Obstacle("weak", "the yardstick is weak")) == "suboptimal"
    assert (
        name_of([holding("loss")], Obstacle("broken", "the reference failed", effect="voids"))
        == "inconclusive"
    )


@pytest.mark.parametrize(
    ("leads", "wanted"),
    [
        (["gain", "safe-to-keep"], "improved"),
        (["safe-to-keep", "safe-choice", "level"], "no-gain"),
        (["safe-choice", "level", "winner"], "tied"),
        (["safe-choice", "winner"], "winner"),
        (["safe-choice"], "inconclusive"),
    ],
)
def test_the_rows_of_a_choice_in_order(leads, wanted):
    assert name_of([holding("lead", name) for name in leads]) == wanted
