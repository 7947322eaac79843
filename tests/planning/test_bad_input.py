import gymnasium
import numpy as np
import pytest
from planning.toys import Line, audit, line, reach, stepper

import wmaudit

pytestmark = pytest.mark.quick

UNBOUNDED = line(reach, actions=gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": lambda obs, action: (obs, action)}, r"reward has shape \(64, 1\).*\(64,\)"),
        ({"model": lambda obs, action: (obs[:, :1], action[:, 0])}, "next_obs has shape"),
        ({"model": lambda obs, action: (obs, 1.0)}, r"reward has shape \(\)"),
        ({"model": lambda obs, action: (obs, None)}, "reward is None"),
        ({"model": lambda obs, action: obs}, "PlanScorer"),
        ({"model": lambda obs, action: (obs, action[:, 0], False, False, {})}, "5 values"),
        ({"model": lambda obs, action: (obs, action[:, 0], action[:, 0])}, "true or false"),
        ({"model": lambda obs: obs}, r"step\(obs, action\)"),
        ({"model": "model.py"}, "must be a function"),
        ({"model": wmaudit.PlanScorer(lambda obs, plans: plans.sum(axis=1))}, "returns has shape"),
        ({"reference": UNBOUNDED}, "unbounded"),
        ({"reference": "Pendelum-v1"}, "Did you mean: `Pendulum`"),
        ({"reference": "Pendulum-v0"}, "Pendulum-v1"),
        ({"reference": "Pendulum-v1,gravity=3"}, "gravity"),
        ({"reference": object()}, "reset and step"),
        ({"reference": lambda: None}, "gymnasium.Env"),
        ({"reference": line(reach, actions=gymnasium.spaces.Text(3))}, "action space"),
        (
            {"reference": lambda: gymnasium.wrappers.Autoreset(gymnasium.wrappers.TimeLimit(Line(reach), 2))},
            "Autoreset",
        ),
        ({"baseline": [0, 0, 0]}, r"shape \(4, 1\)"),
        ({"baseline": 2}, "leaves"),
        ({"baseline": np.nan}, "not finite"),
        ({"baseline": 0.5, "reference": line(reach, actions=gymnasium.spaces.Discrete(2))}, "whole numbers"),
        ({"action_bounds": (1, 0)}, "low at most high"),
        ({"action_bounds": 3}, r"\(low, high\)"),
        ({"budgets": []}, "budgets"),
        ({"budgets": [0]}, "budgets"),
        ({"budgets": 8}, "list"),
        ({"budgets": [10**12]}, "10,000,000"),
        ({"budgets": [10**7], "horizon": 10**4}, "past the limit"),
        ({"horizon": 2.5}, "horizon"),
        ({"cases": 0}, "cases"),
        ({"seed": -1}, "seed"),
        ({"discount": 1.5}, "discount"),
        ({"tolerance": -1}, "tolerance"),
        ({"tolerance": np.nan}, "tolerance"),
        ({"replan_every": 5}, "replan_every"),
        ({"episode_steps": 5}, "needs replan_every"),
    ],
)
def test_refused_before_the_long_work(arguments, message):
    with pytest.raises(wmaudit.InputError, match=message):
        audit(**{"model": stepper(reach), "reference": line(reach), "cases": 100_000} | arguments)


def test_an_unbounded_box_can_be_given_bounds():
    assert (
        audit(model=stepper(reach), reference=UNBOUNDED, action_bounds=(-1, 1), cases=60, horizon=2)[
            "verdict"
        ]
        == "clean"
    )


@pytest.mark.parametrize("side", ["model", "reference"])
def test_the_users_exception_is_kept(side):
    def broken(*_):
        raise KeyError("mass")

    sides = {"model": stepper(reach), "reference": line(reach)} | {
        side: broken if side == "model" else line(broken)
    }
    with pytest.raises(wmaudit.UserCodeError, match=f"The {side}.* raised KeyError") as caught:
        audit(**sides)
    assert isinstance(caught.value.__cause__, KeyError)


def test_model_and_reference_must_be_named():
    with pytest.raises(TypeError):
        wmaudit.audit_planner(stepper(reach), line(reach))
