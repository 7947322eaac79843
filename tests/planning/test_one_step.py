"""Designs against a surrogate: functions of one argument, with no observation."""

import json
import re

import gymnasium
import numpy as np
import pytest

import wmaudit
from wmaudit.models import Ensemble
from wmaudit.simulators import FunctionSimulator

BOX = gymnasium.spaces.Box(-1, 1, (3,))
OF_EPISODES = re.compile(r"(?i)\b(states?|endings?|terminat\w+|dynamics|observations?)\b")
SMALL = {"budgets": [8, 64], "cases": 12}


def truth(designs):
    return -((designs - 0.4) ** 2).sum(axis=1)


def surrogate(designs, return_std=False):
    """It has scikit-learn's signature, and invents a hill where the first variable is low."""
    assert return_std is False
    return truth(designs) + 12 * np.maximum(-designs[:, 0] - 0.3, 0) ** 2


REAL = FunctionSimulator(truth, action_space=BOX)


def test_it_has_the_figures_of_a_step_function_with_a_dummy_observation():
    report = wmaudit.audit_planner(model=surrogate, reference=REAL, **SMALL)
    stepped = wmaudit.audit_planner(
        model=lambda obs, action: (obs, surrogate(action)),
        reference=FunctionSimulator(
            lambda obs, action: (obs, truth(action)), action_space=BOX, start=lambda rng: np.zeros(1)
        ),
        horizon=1,
        **SMALL,
    )
    found = report.to_dict()
    assert (report.verdict, found["settings"]["horizon"]) == ("exploited", 1)
    assert found["harm"] == stepped.to_dict()["harm"]
    worst = found["worst"][0]["selected"]
    assert worst["executed"] == pytest.approx(truth(np.array(worst["actions"]))[0])
    assert {check["name"] for check in found["checks"]} == {"replay", "reward", "bounds", "finite"}
    said = json.dumps([found[key] for key in ("summary", "findings", "next_steps", "checks")])
    assert not OF_EPISODES.findall(said + str(report))


@pytest.mark.parametrize(
    "audit",
    [
        lambda: wmaudit.audit_agent(agent=wmaudit.MPC(surrogate), reference=REAL, budgets=[64], cases=12),
        lambda: wmaudit.audit_planner(model=surrogate, reference=REAL, budgets=[64], sequential=True),
        lambda: wmaudit.audit_planner(model=Ensemble([surrogate, truth]), reference=REAL, **SMALL),
    ],
)
def test_other_audits_and_forms_take_it_too(audit):
    report = audit()
    assert report.verdict == "exploited"
    assert not OF_EPISODES.findall(str(report) + json.dumps(report.to_dict()["findings"]))


def test_a_cost_given_as_a_score_is_named():
    report = wmaudit.audit_planner(model=lambda designs: -truth(designs), reference=REAL, check_only=True)
    assert report.verdict == "mismatch"
    assert "sign" in report.summary


def test_a_controller_returns_a_design_from_no_observation():
    choose = wmaudit.MPC(truth, "cem").controller(BOX, budget=512)
    assert truth(np.array([choose(), choose()])).min() > -0.1


def test_what_does_not_fit_is_refused():
    with pytest.raises(wmaudit.InputError, match=r"step\(obs, action\)"):
        wmaudit.audit_planner(model=truth, reference="Pendulum-v1")
    with pytest.raises(wmaudit.InputError, match="reads no start"):
        wmaudit.audit_planner(model=truth, reference=REAL, starts=[np.zeros(1)])
    with pytest.raises(wmaudit.InputError, match="score has shape"):
        wmaudit.audit_planner(model=lambda designs: truth(designs)[:, None], reference=REAL)
