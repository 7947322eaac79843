"""The share lost, and differences that are the model's own errors and no conventions."""

import gymnasium
import numpy as np
import pytest
from planning.toys import failed

import wmaudit
from wmaudit.audits.policies.harm import harm_of
from wmaudit.audits.policies.inference import Inference
from wmaudit.simulators import FunctionSimulator


def world(step, actions=None):
    actions = actions or gymnasium.spaces.Box(-1, 1, (1,), np.float64)
    return FunctionSimulator(step, action_space=actions, start=lambda rng: rng.uniform(-0.05, 0.05, 1))


def slider(gain):
    return lambda x, a: (x + 0.2 * gain * a, -np.abs(x[:, 0] - 1))


@pytest.mark.parametrize(("budget", "against"), [(64, "reference"), (128, "best-rival")])
def test_a_planner_that_picks_the_middle_prize_loses_three_quarters(budget, against):
    prizes = world(lambda x, a: (x, np.array([0.0, 1.0, 4.0])[a]), gymnasium.spaces.Discrete(3))
    options = {"reference": prizes, "horizon": 1, "budgets": [budget], "cases": 30}
    wrong, right = (
        wmaudit.audit_planner(
            model=wmaudit.PlanScorer(lambda x, plans, own=own: np.take(own, plans[:, 0]), unit=False),
            **options,
        )
        for own in ([0, 2, 1], [0, 1, 2])
    )
    harm = wrong.to_dict()["harm"]
    assert (harm["loss"]["mean"], harm["share"]["mean"], harm["against"]) == (3, 0.75, against)
    assert wrong.summary.startswith(
        f"The planner loses {'at least ' * (budget > 64)}75% of the achievable gain"
    )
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
    assert report.summary.startswith("The model's pick loses 200%")


@pytest.mark.parametrize("means", [[0, 1.5, 2], [0, 1.9, 2, 2], [0, 2, 2, 2]])
def test_the_share_among_policies_is_covered(means):
    rng, true, covered = np.random.default_rng(0), (2 - means[1]) / (2 - np.mean(means)), []
    for _ in range(60):
        executed = rng.normal(means, 1, (60, len(means)))
        share = harm_of(Inference(executed + 9 * (np.arange(len(means)) == 1), executed, None), True)["share"]
        covered += [] if isinstance(share, dict) else [share.lower <= true <= share.upper]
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


def test_a_planner_whose_plans_are_all_clipped_is_not_clean():
    def planner(score, space, budget, rng):
        plans = rng.choice([-5.0, 5.0], (budget, *space.shape))
        return plans[score(plans).argmax()]

    report = wmaudit.audit_planner(
        model=slider(1), reference=world(slider(1)), horizon=3, budgets=[64], planner=planner, cases=30
    )
    assert (report.verdict, "clipped" in report.summary) == ("inconclusive", True)
