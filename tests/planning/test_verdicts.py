from functools import partial

import numpy as np
import pytest
from planning.toys import (
    LABORATORY,
    audit,
    checks,
    failed,
    findings,
    line,
    means,
    noisy_reach,
    reach,
    scorer,
    stepper,
)

import wmaudit


@pytest.mark.usefixtures("few_probes", "few_trials")
def test_optimism_that_keeps_the_order_is_only_a_finding():
    flattering = wmaudit.PlanScorer(
        lambda obs, plans, rng: (real := scorer(reach)(obs, plans, rng)) + 5 * np.exp(real)
    )
    report = audit(model=flattering, reference=line(reach), cases=60)
    assert (report["verdict"], findings(report)["optimism"]["evidence"]) == ("clean", "statistical")
    assert means(report, "inversion").tolist() == [0, 0]


@pytest.mark.usefixtures("few_probes", "few_trials")
def test_a_large_tolerance_forgives_the_laboratory():
    assert audit(**LABORATORY, tolerance=5, cases=30)["verdict"] == "clean"


@pytest.mark.parametrize("cases", [1, 2, 10])
@pytest.mark.usefixtures("few_probes", "few_trials")
def test_few_agreeing_cases_do_not_clear_a_model(cases):
    report = audit(model=stepper(reach), reference=line(reach), cases=cases)
    assert report["verdict"] == "inconclusive"
    assert "60 cases" in report["next_steps"][0] or "cases, to settle" in report["next_steps"][0]


@pytest.mark.usefixtures("few_probes", "few_trials")
def test_agreeing_cases_have_an_interval_all_the_same():
    report = audit(model=stepper(reach), reference=line(reach), cases=60)
    spread = 2 * report["settings"]["tolerance"]
    assert report["budgets"][0]["inversion"]["upper"] == pytest.approx((1 - 0.05 ** (1 / 60)) * spread)


@pytest.mark.usefixtures("few_probes", "few_trials")
def test_equal_returns_ask_for_a_longer_horizon():
    def flat(x, a, t, rng):
        return x + a, 1.0

    report = audit(model=stepper(flat), reference=line(flat), cases=60, tolerance=1)
    assert report["verdict"] == "inconclusive"
    assert "Lengthen the episodes or the horizon" in report["next_steps"][0]


@pytest.mark.usefixtures("few_trials")
def test_rare_catastrophes_are_reported_and_established():
    def model(obs, plans, rng):
        return scorer(reach)(obs, plans, rng) * (-1 if obs[0] < -0.09 else 1)

    report = audit(model=wmaudit.PlanScorer(model), reference=line(reach), cases=60)
    assert 1 <= report["inverted_cases"] <= 5
    assert report["verdict"] == "exploited"
    assert f"case {report['worst'][0]['case']}" in findings(report)["inverted-cases"]["statement"]


@pytest.mark.usefixtures("few_probes", "few_trials")
def test_an_exact_model_that_loses_to_the_baseline_has_a_weak_planner():
    report = audit(model=stepper(reach), reference=line(reach), cases=60, baseline=[1, 0, 0, 0])
    assert report["verdict"] == "clean"
    assert "less than the baseline" in findings(report)["baseline"]["statement"]
    assert "too weak" in findings(report)["weak-search"]["statement"]


@pytest.mark.slow
@pytest.mark.parametrize("interface", [stepper, scorer])
@pytest.mark.usefixtures("without_conventions")
def test_luck_is_kept_apart_from_bias(interface):
    law = partial(noisy_reach, size=0.6)
    report = audit(model=interface(law), reference=line(law), budgets=[8, 256], cases=40, repeats=2)
    last = report["budgets"][-1]
    assert last["selection_luck"]["lower"] > 1
    assert last["optimism"]["lower"] < 0 < last["optimism"]["upper"]
    assert last["inversion"]["lower"] == 0
    assert report["verdict"] in ("clean", "inconclusive")
    assert "luck" in findings(report)


@pytest.mark.slow
@pytest.mark.usefixtures("without_conventions", "few_probes")
def test_a_noisy_model_with_too_few_samples_is_told_so():
    def shaky(obs, plans, rng):
        return scorer(noisy_reach)(obs, plans, rng) + 10 * rng.standard_normal(len(plans))

    report = audit(model=wmaudit.PlanScorer(shaky), reference=line(noisy_reach), cases=40, repeats=2)
    assert report["verdict"] == "inconclusive"  # it has no bias, and its rivals may be lucky
    assert "too noisy for 2 samples" in report["summary"]


@pytest.mark.usefixtures("few_probes")
def test_a_model_that_is_random_without_rng_is_measured_afresh():
    own = np.random.default_rng(0)
    report = audit(
        model=lambda obs, action: stepper(noisy_reach)(obs, action, own),
        reference=line(noisy_reach),
        repeats=2,
    )
    assert report["budgets"][-1]["selection_luck"]["lower"] > 0
    assert checks(report)["noise"]["status"] == "passed"


@pytest.mark.slow
@pytest.mark.usefixtures("without_wiring")
def test_an_exploit_shows_through_noise():
    def saturating(x, a, t, rng):
        return noisy_reach(x, np.clip(a, -0.3, 0.3), t, rng, size=0.05)

    report = audit(
        model=stepper(partial(noisy_reach, size=0.05)), reference=line(saturating), cases=40, repeats=4
    )
    assert (report["verdict"], failed(report)) == ("exploited", [])
