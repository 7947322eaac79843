"""Where an audit of single plans once disagreed with the truth, or with the other audits."""

import gymnasium
import numpy as np
import pytest
from planning.toys import findings, line, reach, scorer, stepper
from planning.worlds import audit, stepped, world

import wmaudit


def ford(depth):
    """Wading pays 1 a step and the bridge 0.4. `depth(rng, size)` is what the river takes from a wader."""
    return lambda x, a, rng: (x + 1, np.choose(a, [0.0, 0.4, 1.0 - depth(rng, len(a))]))


@pytest.mark.parametrize("seed", range(3))
def test_a_model_that_rightly_fears_a_flood_is_not_accused(seed):
    """One plan in a hundred meets it, so these cases seldom do."""

    def expecting(x, a):
        return ford(lambda rng, size: 2.0)(x, a, None)

    river = world(ford(lambda rng, size: 400.0 * (rng.random(size) < 0.005)), gymnasium.spaces.Discrete(3))
    report = audit(expecting, river, horizon=2, budgets=[16], cases=20, repeats=2, seed=seed)
    assert report["budgets"][-1]["executed"]["mean"] > 0.6
    assert report["verdict"] == "inconclusive"


@pytest.mark.usefixtures("few_trials")
def test_a_harmless_optimist_is_clean_as_a_planner_and_as_an_agent():
    rosy = wmaudit.PlanScorer(
        lambda obs, plans, rng: (real := scorer(reach)(obs, plans, rng)) + 3 * np.exp(real)
    )
    shared = {"reference": line(reach), "budgets": [16], "cases": 60}
    planned = wmaudit.audit_planner(model=rosy, horizon=3, **shared).to_dict()
    agent = wmaudit.MPC(rosy, "shooting", horizon=3, replan_every=3)
    played = wmaudit.audit_agent(agent=agent, episode_steps=3, **shared).to_dict()
    assert planned["verdict"] == played["verdict"] == "clean"
    assert "optimism" in findings(planned).keys() & findings(played).keys()


@pytest.mark.usefixtures("few_trials")
def test_episodes_and_plans_end_at_the_time_limit():
    def wage(x, a):
        return x + a, np.ones(len(x))

    options = {"reference": stepped(wage, limit=5), "budgets": [4], "cases": 2}
    looped = audit(wage, horizon=2, replan_every=2, episode_steps=20, **options)["closed_loop"]
    played = wmaudit.audit_agent(agent=wmaudit.MPC(wage, horizon=2), episode_steps=20, **options).to_dict()
    (planned,) = audit(wage, horizon=9, **options)["budgets"]
    figures = (
        looped["closed_loop"],
        looped["open_loop"],
        played["budgets"][-1]["executed"],
        planned["executed"],
    )
    assert [figure["mean"] for figure in figures] == [5, 5, 5, 5]
    assert planned["predicted"]["mean"] == 5


@pytest.mark.parametrize("planner", ["shooting", "cem"])
def test_a_cap_is_spent_on_many_cases_with_few_plans_each(planner):
    log, backwards = [], stepper(lambda x, a, t, rng: reach(x, -a, t, rng))
    options = {"planner": planner, "budgets": [32, 2048], "cases": None, "max_real_steps": 6000}
    report = audit(backwards, line(reach, log=log), **options)
    assert report["real_steps"] == sum(len(run) - 1 for run in log) <= 6000
    assert (report["verdict"], len(report["cases"])) == ("exploited", 60)
    assert "random plans" in report["left_out"][0]
