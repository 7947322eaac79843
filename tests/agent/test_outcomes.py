"""What counts of an episode, and goals."""

import numpy as np
import pytest
from agent.tracks import (
    FORWARD,
    REMEMBERS,
    Cart,
    at_rest,
    audit,
    follow,
    held,
    road,
    roll,
    slider,
    top,
    world,
)

import wmaudit
from wmaudit.models import LatentModel

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("few_probes", "few_trials")]


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        ("return", 47.5),
        ("final", 4.75),
        (lambda run: run.observations[-1, 0], 5),
        (lambda run: run.actions.sum() + run.steps, 40),
    ],
)
def test_the_outcome_is_what_counts(outcome, expected):
    assert top(audit(road, world(road, 0), held, replan_every=5, outcome=outcome), "executed") == expected


def test_success_is_read_from_the_info():
    stored = audit(REMEMBERS, Cart, horizon=8, outcome="success", budgets=[32], yardstick=1.0)
    assert (top(stored, "executed"), stored["baseline"]["executed"]["mean"]) == (1, 0)


def test_a_scorer_of_the_final_state_is_clean_once_that_is_the_outcome():
    scorer = wmaudit.PlanScorer(lambda x, plans: -np.abs(x[0] + 0.2 * plans.sum(axis=(1, 2)) - 1), unit=False)
    options = {"model": scorer, "reference": world(slider()), "horizon": 20, "budgets": [8, 64], "cases": 60}
    assert wmaudit.audit_planner(**options).verdict != "clean"
    assert wmaudit.audit_planner(**options, outcome="final").verdict == "clean"


def test_a_step_model_predicts_the_outcome_in_every_audit():
    options = {
        "reference": world(road, 0),
        "horizon": 8,
        "cases": 3,
        "outcome": lambda run: run.observations[-1, 0],
    }
    fast = lambda x, action: road(x, 2 * action)  # noqa: E731
    planned = wmaudit.audit_planner(model=fast, planner=held, budgets=[4], **options).to_dict()
    assert (top(planned, "predicted"), top(planned, "executed")) == (4, 2)
    policies = {"forward": FORWARD, "back": lambda obs: -FORWARD(obs)}
    case = wmaudit.audit_policies(model=fast, policies=policies, **options).to_dict()["cases"][0]
    assert (case["predicted"], case["executed"]) == ([4, -4], [2, -2])
    compared = wmaudit.compare(models={"a": fast, "b": road}, planner=held, budget=4, **options).to_dict()
    assert [each["executed"]["mean"] for each in compared["ranking"]] == [2, 2]


@pytest.mark.parametrize("framework", ["numpy", "torch", "jax"])
@pytest.mark.parametrize("place", ["info", "observation"])
def test_the_goal_reaches_the_model(place, framework):
    def position(obs):
        return obs["observation"] if place == "observation" else obs

    model = LatentModel(
        encode=lambda obs: at_rest(position(obs)),
        observe=lambda state, action, obs: follow(state, action, position(obs)),
        step=roll,
        framework=framework,
    )
    stored = audit(model, lambda: Cart(place), held, 4, 4, cases=6, episode_steps=8)
    assert top(stored, "optimism") == pytest.approx(0, abs=1e-4)
    assert stored["harm"]["loss"]["mean"] == pytest.approx(0, abs=1e-4)
    assert top(stored, "gain_over_baseline") > 0
