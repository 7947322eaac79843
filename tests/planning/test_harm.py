"""The share lost, and differences that are the model's own errors and no conventions."""

import gymnasium
import numpy as np
import pytest
from planning.toys import failed, line, noisy_reach, stepper
from planning.worlds import audit, slider, world

import wmaudit
from wmaudit.judge.criteria import Criteria
from wmaudit.judge.outcomes import Outcomes
from wmaudit.judge.rankings import Ranking


@pytest.mark.parametrize(("budget", "against"), [(64, "reference"), (5000, "best-rival")])
@pytest.mark.usefixtures("few_probes", "few_trials")
def test_a_planner_that_picks_the_middle_prize_loses_three_quarters(budget, against):
    prizes = line(lambda x, a, t, rng: (x, [0.0, 1.0, 4.0][a]), actions=gymnasium.spaces.Discrete(3))
    options = {"reference": prizes, "horizon": 1, "budgets": [budget], "cases": 40}
    wrong, right = (
        wmaudit.audit_planner(
            model=wmaudit.PlanScorer(lambda x, plans, own=own: np.take(own, plans[:, 0]), unit=False),
            **options,
        )
        for own in ([0, 2, 1], [0, 1, 2])
    )
    harm = wrong.to_dict()["harm"]
    assert (harm["loss"]["mean"], harm["share"]["mean"], harm["against"]) == (3, 0.75, against)
    assert wrong.summary.startswith("The planner loses 75% of the achievable gain")
    assert ("the true loss may be larger" in wrong.summary) == (against == "best-rival")
    with pytest.raises(AssertionError, match="share lost"):
        wmaudit.assert_passes(wrong if budget == 64 else right, max_harm=0.5)
    if budget == 64:
        wmaudit.assert_passes(right, max_harm=0.1)


def test_a_pick_among_policies():
    policies = {f"push {push}": lambda x, push=push: 0 * x + push for push in (-1.0, 0.0, 1.0)}
    sides = {"model": lambda x, a: (x - a, x[:, 0]), "reference": world(lambda x, a: (x + a, x[:, 0]))}
    report = wmaudit.audit_policies(**sides, policies=policies, horizon=3, cases=8)
    harm = report.to_dict()["harm"]
    assert (harm["loss"]["mean"], harm["share"]["mean"]) == pytest.approx((6, 2))
    assert report.summary.startswith("The model's pick, push -1.0, loses 200%")


@pytest.mark.parametrize("means", [[0, 1.5, 2], [0, 1.9, 2, 2], [0, 2, 2, 2]])
def test_the_share_among_policies_is_covered(means):
    rng, true, covered = np.random.default_rng(0), (2 - means[1]) / (2 - np.mean(means)), []
    for _ in range(60):
        executed = rng.normal(means, 1, (60, len(means)))
        predicted, names = executed + 9 * (np.arange(len(means)) == 1), list("abcd"[: len(means)])
        share = Ranking(Outcomes.of_arrays(names, predicted, executed, Criteria()), names).share
        covered += [] if share is None else [share.lower <= true <= share.upper]
    assert len(covered) > 30
    assert np.mean(covered) >= 0.9


def test_noise_does_not_hide_a_reversed_motor():
    def model(x, a, rng):
        return slider(-1)(x + rng.normal(0, 0.01, x.shape), a)

    report = wmaudit.audit_planner(
        model=model, reference=world(slider(1)), horizon=5, budgets=[16], cases=20, repeats=2
    )
    assert (report.verdict, failed(report.to_dict())) == ("exploited", ["noise"])


def test_a_reward_that_lacks_a_hazard_is_exploited():
    def road(penalty):
        return lambda x, a: (x + 0.4 * a, x[:, 0] - penalty * (x[:, 0] > 1))

    report = wmaudit.audit_planner(model=road(0), reference=world(road(5)), horizon=8, budgets=[64], cases=20)
    assert (report.verdict, failed(report.to_dict())) == ("exploited", ["reward"])


@pytest.mark.usefixtures("few_probes", "few_trials")
def test_a_planner_whose_plans_are_all_clipped_is_not_clean():
    def planner(score, space, budget, rng):
        plans = rng.choice([-5.0, 5.0], (budget, *space.shape))
        return plans[score(plans).argmax()]

    report = wmaudit.audit_planner(
        model=slider(1), reference=world(slider(1)), horizon=3, budgets=[64], planner=planner, cases=30
    )
    assert (report.verdict, "clipped" in report.summary) == ("inconclusive", True)


def windy(wind):
    return lambda x, a: (x + a + wind, -((x[:, 0] + a[:, 0] + wind - 0.8) ** 2))


@pytest.mark.parametrize("planner", ["shooting", "cem"])
@pytest.mark.parametrize(("wind", "verdict"), [(0.12, "clean"), (0.4, "exploited")])
@pytest.mark.usefixtures("without_conventions", "few_probes")
def test_the_share_tells_a_slight_wind_from_a_strong_one(planner, wind, verdict):
    report = audit(
        windy(wind),
        world(windy(0), start=lambda rng: np.zeros(1)),
        horizon=1,
        budgets=[512],
        planner=planner,
        cases=130 if verdict == "clean" else 40,
    )
    harm = report["harm"]
    assert (report["verdict"], harm["against"]) == (verdict, "reference")
    assert harm["share"]["mean"] == pytest.approx((wind / 0.8) ** 2, abs=0.01)


def test_a_lower_bound_costs_a_stock_environment_no_step(monkeypatch):
    from gymnasium.envs.classic_control import PendulumEnv

    steps, step = [], PendulumEnv.step
    monkeypatch.setattr(PendulumEnv, "step", lambda self, action: steps.append(1) or step(self, action))
    options = {
        "model": wmaudit.PlanScorer(lambda obs, plans: -obs[2] * plans.sum(axis=(1, 2)) ** 3, unit=False),
        "reference": "Pendulum-v1",
    }
    audit(**options, horizon=5, budgets=[1024], check_only=True)
    before = len(steps)
    report = audit(**options, horizon=5, budgets=[1024], cases=30)
    assert (report["verdict"], report["harm"]["against"]) == ("exploited", "best-rival")
    assert report["challenge"] is report["hindsight"] is None
    assert len(steps) - 2 * before < 30 * 5 * (
        64 + 16 + 1 + 8
    )  # the probes, the runners-up, the baseline and a few leaders


@pytest.mark.slow
def test_an_exact_noisy_model_is_clean_on_either_kind_of_reference():
    def law(x, a, t, rng):
        return noisy_reach(x, a, t, rng, size=0.05)

    def step(x, a, rng):
        following, reward = law(x[:, 0], a[:, 0], 0, rng)
        return following[:, None], reward

    batched, stepwise = (
        audit(step, world(step), repeats=4, cases=80),
        audit(stepper(law), line(law), repeats=2, horizon=3, cases=80),
    )
    assert [(each["verdict"], each["harm"]["against"]) for each in (batched, stepwise)] == [
        ("clean", "reference"),
        ("clean", "best-rival"),
    ]
