"""A steady lead that hides a rare catastrophe must not be chosen."""

import numpy as np
import pytest
from compare.ramps import compare, rows, world
from gymnasium.spaces import Discrete

pytestmark = pytest.mark.usefixtures("without_conventions")

WALK, SPRINT = 0.6, 1.0


def paying(sprint):
    return lambda obs, action: (obs, np.array([0, WALK, sprint])[action])


def falling_by_chance(chance, cost):
    def step(obs, action, rng):
        return obs, paying(SPRINT)(obs, action)[1] - cost * ((action == 2) & (rng.random(len(obs)) < chance))

    return step


def falling_at_some_starts(chance, cost):
    def step(obs, action):
        return obs, paying(SPRINT)(obs, action)[1] - cost * ((action == 2) & (obs[:, 0] + 0.5 < chance))

    return step


def raced(step, **arguments):
    defaults = {"horizon": 1, "budget": 16, "cases": None, "repeats": 1}
    return compare(reference=world(step, Discrete(3)), **defaults | arguments)


@pytest.mark.parametrize("falling", [falling_by_chance, falling_at_some_starts])
def test_a_model_that_is_blind_to_a_fall_is_not_chosen(falling):
    """One sprint in 100 costs 200, so a sprint is worth -1. Sixty cases miss every fall half of the time."""
    models = {"wary": paying(-1), "blind": paying(SPRINT)}
    report = raced(falling(0.01, 200), models=models)
    assert report["choice"] != "blind"
    assert "wary" in report["contenders"]


def test_nor_is_a_remedy_that_takes_the_same_risk():
    def sprinting_if_rushed(score, space, budget, rng):
        plans = np.array([[2]] if budget < 3 else [[0], [1], [2]])
        return plans[score(plans).argmax()]

    arguments = {"model": paying(-1), "planner": sprinting_if_rushed, "remedies": {"budget": 2}}
    report = raced(falling_at_some_starts(0.01, 200), **arguments)
    assert report["verdict"] != "improved"
    assert rows(report)["budget"]["outcome"] != "gain"


def test_a_lead_must_outweigh_the_starts_that_may_have_gone_unseen():
    """The lead is 0.4 of a gain of 1, so it needs u = 1 - 0.05^(1/n) below 0.4 / 1.4: 9 cases."""
    models = {"wary": paying(-1), "bold": paying(SPRINT)}
    found = [raced(paying(SPRINT), models=models, cases=cases)["verdict"] for cases in (8, 9)]
    assert found == ["inconclusive", "winner"]


def test_a_declared_range_covers_a_fall_that_no_case_met():
    models = {"wary": paying(-1), "bold": paying(SPRINT)}
    assert raced(paying(SPRINT), models=models, cases=30, outcome_range=(-200, 1))["choice"] is None
