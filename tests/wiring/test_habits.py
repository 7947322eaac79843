import numpy as np
import pytest
from gymnasium.spaces import Box
from wiring.pucks import PUSHES, STATES, audit, mended, puck, repair_of, scorer_of

import wmaudit
from wmaudit.simulators import FunctionSimulator


class Smoothing:
    def __init__(self):
        self.last = 0.0

    def __call__(self, obs, action):
        earlier, self.last = self.last, action.mean(axis=0)
        return puck(obs, action + 3 * earlier)


class Resettable(Smoothing):
    def reset(self):
        self.last = 0.0


class Drifting:
    """Its memory is no part of its state, and encode leaves it as it was."""

    hidden = 0.0

    def step(self, state, action):
        self.hidden = 0.98 * self.hidden + action.mean()
        return puck(state, action + self.hidden)


def test_a_memory_with_a_reset_method():
    repair = repair_of(model := Resettable())
    assert (repair["kind"], "model.last" in repair["detail"]) == ("memory-not-reset", True)
    np.testing.assert_allclose(mended(model, repair)(STATES, PUSHES)[0], puck(STATES, PUSHES)[0])


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (Smoothing, "last"),
        (lambda: wmaudit.models.LatentModel(encode=lambda obs: obs, step=Drifting().step), "hidden"),
    ],
)
def test_a_memory_that_no_wrapper_can_reset(make, name):
    repair = repair_of(make())
    assert (repair["kind"], name in repair["detail"], repair["error_after"]) == (
        "memory-not-reset",
        True,
        None,
    )
    assert all(line.startswith("#") for line in repair["code"].splitlines())


def test_a_generator_or_a_counter_of_its_own_is_no_memory():
    own, calls = np.random.default_rng(0), []

    def model(obs, action):
        calls.append(len(obs))
        following, reward = puck(obs, action, drag=2)
        return following + 0.02 * own.normal(size=obs.shape), reward

    assert repair_of(model) is None


def _no_axis(obs, action):
    following, reward = puck(obs, action)
    return following, reward - np.abs(action).max() + np.abs(action).max(axis=1)


def test_a_reduction_with_no_axis():
    repair = repair_of(_no_axis)
    assert repair["kind"] == "rows-coupled"
    np.testing.assert_allclose(mended(_no_axis, repair)(STATES, PUSHES)[1], puck(STATES, PUSHES)[1])


def test_the_same_in_a_plan_scorer():
    repair = repair_of(scorer_of(_no_axis))
    assert (repair["kind"], repair["error_after"] < 1e-9) == ("rows-coupled", True)


def test_batch_statistics_are_named_though_one_row_has_none():
    repair = repair_of(
        lambda obs, action: puck(obs, action - action.mean(axis=0) + 0.3 * obs.std(axis=0)[:2])
    )
    assert repair["kind"] == "rows-coupled"


def test_a_state_that_is_never_advanced():
    report = audit(lambda obs, action: (obs, 20 * puck(obs, action)[1] + 50 * action[:, 0] ** 2)).to_dict()
    assert report["repair"]["kind"] == "state-not-advanced"
    assert report["repair"]["error_before"] == pytest.approx(1, abs=0.15)
    assert report["repair"]["gain"]["mean"] is None
    assert "dynamics agree" not in str(report)
    assert "train" not in str(report["next_steps"])


def test_a_part_of_the_state_that_is_never_advanced():
    def model(obs, action):
        following, reward = puck(obs, action)
        return np.column_stack([obs[:, :2], following[:, 2:]]), reward

    assert "next_obs == obs in x and y" in repair_of(model, feature_names=["x", "y", "u", "v"])["detail"]


def test_a_state_that_never_moves_in_reality_need_not_be_advanced():
    def bid(obs, action, best=0.5):
        return obs + 0.3 - 0.3, -((action[:, 0] - best * obs[:, 0] ** 2) ** 2)

    reference = FunctionSimulator(
        lambda obs, action: (obs, bid(obs, action, -0.5)[1]),
        action_space=Box(-1, 1, (1,)),
        start=lambda rng: rng.uniform(0.5, 1, 1),
    )
    report = wmaudit.audit_planner(model=bid, reference=reference, horizon=3, check_only=True).to_dict()
    assert (report["repair"] or {}).get("kind") != "state-not-advanced"
