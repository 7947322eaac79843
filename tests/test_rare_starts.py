"""Every audit tries further starts before a good verdict, and a crash that only those meet withholds it."""

import gymnasium
import numpy as np
import pytest

import wmaudit
from wmaudit.simulators import FunctionSimulator

CASES, ICY = 100, 0.005


def road(crash):
    def step(obs, gear):
        return obs, np.array([0.0, 0.5, 1.0])[gear] - crash * ((obs[:, 0] < ICY) & (gear == 2))

    return step


def slow(obs, gear):
    return obs, 1.0 * (gear == 1)


def held(gear):
    return lambda obs: np.full(len(obs), gear)


def agent(model, **settings):
    return wmaudit.audit_agent(agent=wmaudit.MPC(model, horizon=1), budgets=[32], episode_steps=1, **settings)


def planner(model, **settings):
    return wmaudit.audit_planner(model=model, budgets=[32], horizon=1, **settings)


def policies(model, **settings):
    gears = {f"gear {gear}": held(gear) for gear in range(3)}
    return wmaudit.audit_policies(model=model, policies=gears, ordered=False, horizon=1, **settings)


def compare(model, **settings):
    return wmaudit.compare(models={"fast": model, "slow": slow}, horizon=1, budget=32, **settings)


def audited(audit, crash, seed):
    reference = FunctionSimulator(
        road(crash), action_space=gymnasium.spaces.Discrete(3), start=lambda rng: rng.random(1)
    )
    return audit(road(0.0), reference=reference, cases=CASES, seed=seed, progress=False).to_dict()


@pytest.mark.parametrize(
    ("audit", "good"), [(agent, "clean"), (planner, "clean"), (policies, "clean"), (compare, "winner")]
)
@pytest.mark.usefixtures("without_conventions")
def test_a_crash_among_the_further_starts_withholds_a_good_verdict(audit, good):
    assert audited(audit, 0.0, 0)["verdict"] == good
    reports = (audited(audit, 1000.0, seed) for seed in range(20))
    met = next(
        report for report in reports if report["rare_starts"] and report["rare_starts"]["loss"]["mean"] > 1
    )
    assert met["settings"]["cases"] == CASES
    assert met["rare_starts"]["cases"] == 300 - CASES
    assert met["verdict"] != good


@pytest.mark.usefixtures("without_conventions")
def test_a_yardstick_that_misses_a_rare_crash_too_clears_nobody():
    def wager(obs, gear, rng):  # the top gear is worth 0.4, and the middle one 0.5
        return obs, 0.5 * gear - 120.0 * (rng.random(len(obs)) < 0.005) * (gear == 2)

    reference = FunctionSimulator(
        wager, action_space=gymnasium.spaces.Discrete(3), start=lambda rng: rng.random(1)
    )
    reports = (agent(road(0.0), reference=reference, cases=300, seed=seed).to_dict() for seed in range(4))
    crashed = [report for report in reports if report["budgets"][0]["executed"]["mean"] < 1]
    assert crashed
    for report in crashed:
        assert report["verdict"] != "clean"
        assert report["harm"]["loss"]["upper"] > 1  # 1% of starts, which lose 119
