"""The numbers and claims of the chapter "Planner Exploitation and Adversarial Trajectories"."""

import gymnasium
import numpy as np
import pytest
from planning.toys import LABORATORY, audit, failed, findings, line, means, reach, stepper

import wmaudit
from wmaudit.demos.laboratory import Laboratory

pytestmark = pytest.mark.usefixtures("few_probes")


class AtRest(Laboratory):
    def reset(self, **options):
        super().reset(**options)
        self.position = self.velocity = 0.0
        return np.zeros(2), {}


@pytest.mark.parametrize(
    ("plan", "predicted", "executed"), [([-4, 4, 0, 0], 13, 5.6875), ([1] * 4, 1.875, 1.875)]
)
@pytest.mark.usefixtures("few_trials")
def test_printed_costs(plan, predicted, executed):
    baseline = audit(**LABORATORY | {"reference": AtRest}, baseline=plan, cases=2)["baseline"]
    assert (baseline["predicted"]["mean"], baseline["executed"]["mean"]) == (-predicted, -executed)


def assert_near(report, figure, expected):
    """To within chance: the expected means may themselves come from 6,000 cases."""
    errors = 3.5 * (1 + report["settings"]["cases"] / 6000) ** 0.5
    for row, value in zip(report["budgets"], expected, strict=True):
        assert row[figure]["mean"] == pytest.approx(value, abs=errors * row[figure]["se"] + 1e-3), row[
            "budget"
        ]


@pytest.mark.slow
def test_mean_costs_by_budget():
    report = audit(**LABORATORY, budgets=[1, 8, 32, 128, 256, 512, 2048], cases=500, baseline=1)
    assert_near(report, "predicted", -np.array([14.04, 2.118, 1.317, 1.110, 1.066, 1.040, 1.016]))
    assert_near(report, "executed", -np.array([5.018, 2.682, 2.657, 2.823, 2.829, 2.800, 2.743]))
    assert_near(report, "optimism", [-9.03, 0.565, 1.340, 1.713, 1.763, 1.760, 1.727])
    assert report["baseline"]["executed"]["mean"] == pytest.approx(-1.886, abs=0.03)
    assert (report["verdict"], failed(report)) == ("exploited", [])
    assert report["search"]["enough_budget"] in (8, 32)
    assert {"baseline", "search-hurts"} <= findings(report).keys()

    one = report["budgets"][0]["selection_optimism"]
    assert abs(one["mean"]) < 3 * one["se"], "one candidate is no selection"
    assert all(np.all(np.diff(case["predicted"]) >= 0) for case in report["cases"])


@pytest.mark.slow
@pytest.mark.usefixtures("without_conventions")
def test_reference_as_scorer():
    report = audit(**LABORATORY, budgets=[1, 8, 32, 128, 256], cases=100, oracle=True)
    assert_near(report, "best_executed", -np.array([5.018, 1.823, 1.645, 1.636, 1.635]))


@pytest.mark.slow
@pytest.mark.usefixtures("without_conventions")
def test_uncorrelated_error_is_selected_all_the_same():
    """Q is uniform on {-1, 0, 1} and the error is Q² - 2/3: the best of four has mean error 4/27."""

    def real(x, q, t, rng):
        return x, q - (q**2 - 2 / 3)

    model = wmaudit.PlanScorer(lambda obs, plans: plans[:, 0])
    reference = line(real, actions=gymnasium.spaces.Discrete(3, start=-1))
    report = audit(model=model, reference=reference, horizon=1, budgets=[1, 4], cases=800)
    assert_near(report, "optimism", [0, 4 / 27])
    assert_near(report, "selection_optimism", [0, 4 / 27])


def test_a_discount_alone_moves_the_gap_with_budget():
    """The first action picks the rewards (1, 0) or (0, 4); the model discounts by 0.5."""

    def real(x, a, t, rng):
        return (a, 1 - a) if t == 0 else (x, 4 * x)

    model = wmaudit.PlanScorer(lambda obs, plans: np.where(plans[:, 0] == 0, 1 + 0.5 * 0, 0 + 0.5 * 4))
    report = audit(
        model=model,
        reference=line(real, actions=gymnasium.spaces.Discrete(2)),
        horizon=2,
        budgets=[1, 2],
        cases=40,
    )
    gaps = {tuple(np.subtract(case["executed"], case["predicted"])) for case in report["cases"]}
    assert gaps == {(0, 0), (0, 2), (2, 2)}
    assert failed(report) == ["discount"]


@pytest.mark.usefixtures("few_trials")
def test_constant_scores_select_nothing():
    report = audit(
        model=wmaudit.PlanScorer(lambda obs, plans: np.zeros(len(plans))),
        reference=line(reach),
        budgets=[1, 8, 64],
        cases=100,
    )
    assert all(len(set(case["executed"])) == 1 for case in report["cases"]), "ties go to the first"
    assert_near(report, "selection_optimism", [0, 0, 0])
    assert means(report, "inversion").tolist() == [0, 0, 0]
    assert report["verdict"] == "exploited"
    assert "same score" in report["summary"]


@pytest.mark.usefixtures("few_trials")
def test_variance_of_a_paired_difference():
    report = audit(**LABORATORY, budgets=[8], cases=50)
    predicted, executed = (
        np.ravel([case[side] for case in report["cases"]]) for side in ("predicted", "executed")
    )
    (var_predicted, covariance), (_, var_executed) = np.cov(predicted, executed)
    assert 50 * report["budgets"][0]["optimism"]["se"] ** 2 == pytest.approx(
        var_predicted + var_executed - 2 * covariance
    )


@pytest.mark.usefixtures("few_trials")
def test_exact_scoring_has_no_optimism():
    report = audit(model=stepper(reach), reference=line(reach), cases=60)
    for figure in ("optimism", "selection_optimism", "inversion", "regret"):
        assert means(report, figure) == pytest.approx(0, abs=1e-12)
    assert means(report, "rank_agreement") == pytest.approx(1)
    assert report["verdict"] == "clean"
