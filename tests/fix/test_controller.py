import gymnasium
import numpy as np
import pytest
from fix.plants import BOX, Rig, cart, exact, loop, mpc, windy

import wmaudit
from wmaudit.models import Ensemble, JaxModel, LatentModel, Rewired, TorchModel

pytestmark = pytest.mark.usefixtures("without_conventions")


def in_torch():
    import torch

    return TorchModel(lambda obs, action: windy(obs, action, torch))


def in_jax():
    import jax.numpy as jnp

    return JaxModel(lambda obs, action: windy(obs, action, jnp))


def smoothing():
    return LatentModel(encode=lambda obs: obs, observe=lambda state, _, obs: (state + obs) / 2, step=exact)


def own_planner(score, space, budget, rng):
    plans = space.sample(rng, budget)
    return plans[score(plans).argmax()]


AGENTS = {
    **{name: lambda name=name: mpc(windy, name) for name in ("shooting", "cem", "icem", "mppi")},
    "own planner": lambda: mpc(windy, own_planner),
    "gradient": lambda: mpc(in_torch(), "gradient"),
    "jax": lambda: mpc(in_jax(), horizon=4),
    "recurrent": lambda: mpc(smoothing()),
    "ensemble": lambda: mpc(Ensemble([exact, windy])),
    "delayed": lambda: mpc(Rewired(exact, delay=1)),
    "scorer": lambda: mpc(wmaudit.PlanScorer(lambda obs, plans: -np.abs(obs[0] + plans.sum(axis=(1, 2))))),
}


@pytest.mark.parametrize("name", AGENTS)
def test_it_earns_what_the_audit_did_in_each_case(name):
    agent, options = AGENTS[name](), {"seed": 3, "episode_steps": 10}
    audited = wmaudit.audit_agent(
        agent=agent, reference=Rig, budgets=[16], cases=3, yardstick=0, diagnose=False, **options
    ).to_dict()["cases"]
    act = agent.controller(BOX, 16, **options)
    for case in audited:
        act.reset()
        assert loop(act, case["seed"], 10)[0] == pytest.approx(case["executed"][0], rel=1e-4)
    act = agent.controller(BOX, 16, **options)
    act.reset(case=2)
    assert loop(act, audited[2]["seed"], 10)[0] == pytest.approx(audited[2]["executed"][0], rel=1e-4)


def test_the_same_observations_give_the_same_decisions_and_another_seed_others():
    def noisy(obs, action, rng):
        return cart(obs, action, wind=rng.normal(0, 0.1, len(obs)))

    act = mpc(noisy, repeats=2).controller(BOX, 16)
    first = loop(act, 0)[1]
    act.reset()
    assert np.array_equal(loop(act, 0)[1], first)
    assert not np.array_equal(loop(mpc(noisy, repeats=2).controller(BOX, 16, seed=1), 0)[1], first)


def test_it_balances_a_pole_with_an_environment_as_its_model():
    with gymnasium.make("CartPole-v1") as pole:
        act = wmaudit.MPC("CartPole-v1", "shooting", horizon=16, replan_every=4).controller(
            pole.action_space, 24
        )
        total, actions = loop(act, 0, 30, pole)
    assert total == 30
    assert all(map(pole.action_space.contains, actions))


def test_a_goal_is_given_beside_the_observation_and_kept():
    def seeking(obs, action, goal):
        return obs + action, -np.abs(obs + action - goal)[:, 0]

    act = mpc(seeking, "cem", horizon=1, replan_every=1).controller(BOX)
    assert act([0.0], goal=np.array([0.5])) == pytest.approx(0.5, abs=0.1)
    assert act([1.0]) == pytest.approx(-0.5, abs=0.1)


def test_bad_input_is_named():
    with pytest.raises(wmaudit.InputError, match="unbounded"):
        mpc(exact).controller(gymnasium.spaces.Box(-np.inf, np.inf, (1,)))
    with pytest.raises(wmaudit.InputError, match="budget"):
        mpc(exact).controller(BOX, 0)
    act = mpc(exact).controller(BOX, 4, episode_steps=1)
    with pytest.raises(wmaudit.InputError, match="not finite"):
        act([np.nan, 0.0])
    act([0.0, 0.0])
    with pytest.raises(wmaudit.InputError, match=r"Call reset"):
        act([0.0, 0.0])
