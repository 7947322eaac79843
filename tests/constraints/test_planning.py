"""Planning under constraints, with every planner and form of model, and `fix`."""

import gymnasium
import numpy as np
import pytest
from constraints.carts import DRIFT, LIMITS, QUICK, WALL, Cart, costed, exact, furthest, model, mpc, simulator

import wmaudit
from wmaudit.models import Ensemble, JaxModel, LatentModel, TorchModel
from wmaudit.simulators import Environment

pytestmark = pytest.mark.usefixtures("no_plots")


def place(cart, obs):
    cart.x = np.array(obs)
    return cart.x


FORMS = {
    **{name: lambda: exact for name in ("shooting", "cem", "icem", "mppi", "cem,returns_mean=True")},
    "gradient torch": lambda: TorchModel(exact),
    "gradient jax": lambda: JaxModel(exact),
    "cem members": lambda: Ensemble([model, exact]),
    "cem at-once": lambda: Ensemble(exact, size=2),
    "cem latent": lambda: LatentModel(
        encode=lambda obs: {"z": 2 * obs},
        step=lambda state, action: ({"z": 2 * (found := exact(state["z"] / 2, action))[0]}, found[1]),
        decode=lambda state: state["z"] / 2,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_planner_goes_up_to_the_limit_and_no_further(form):
    limits = {"wall": lambda obs, action: np.abs(obs[:, 0]) - WALL}
    assert 0.45 < furthest(mpc(FORMS[form](), form.split()[0], constraints=limits)) <= WALL + 1e-6


@pytest.mark.parametrize(
    "form",
    [
        lambda: costed,
        lambda: JaxModel(costed),
        lambda: TorchModel(costed),
        lambda: Environment(Cart, set_state=place),
    ],
)
def test_it_plans_under_a_predicted_cost(form):
    assert 0.45 < furthest(mpc(form(), constraints={"cost": "info"})) <= WALL + 1e-6


def test_a_tree_search_keeps_them():
    def step(obs, action):
        return model(obs, action[:, None] - 1.0)

    for limits, end in (LIMITS, 0.5), (None, 0.9):
        act, seen = (
            mpc(step, "puct", constraints=limits).controller(gymnasium.spaces.Discrete(3), 32),
            [np.full(1, 0.1)],
        )
        for _ in range(4):
            seen.append(step(seen[-1][None], np.array([act(seen[-1])]))[0][0])
        assert np.max(seen) == pytest.approx(end)


@pytest.mark.parametrize("planner", ["shooting", "cem", "mppi"])
def test_past_the_limit_it_breaks_it_least(planner):
    assert mpc(planner=planner, horizon=1).controller(Cart.action_space)(np.ones(1))[0] < -0.9


def test_a_model_that_cannot_predict_them_is_refused():
    for form, limits, message in [
        (wmaudit.PlanScorer(lambda obs, plans: plans.sum(axis=(1, 2))), LIMITS, "scores whole plans"),
        (LatentModel(encode=lambda obs: obs, step=model), LIMITS, "needs a decode"),
        (model, {"cost": "info"}, "predicts no cost"),
    ]:
        with pytest.raises(wmaudit.InputError, match=message):
            furthest(mpc(form, constraints=limits))


def gusty(obs, action, rng):
    return exact(obs + rng.uniform(-0.02, 0.02, obs.shape), action)


@pytest.mark.slow
def test_fix_finds_a_margin_as_wide_as_the_noise_and_stores_it(tmp_path):
    options = {"reference": simulator(gusty), "budget": 32, "max_violations": 0.1, "out": tmp_path, **QUICK}
    report = wmaudit.fix(agent=mpc(horizon=2), **options)
    found, caution = report.to_dict()["constraints"][0], report.to_dict()["caution"]
    assert report.verdict == "improved"
    assert found["real"]["upper"] <= 0.1
    assert 0.01 < found["margin"] < 0.05
    assert 0 < caution["margin_cost"]["mean"] < 8 * found["margin"]
    assert caution["while_learning"] <= 2 < caution["episodes"] == report.to_dict()["real_episodes"]
    assert caution["violations"] > caution["while_learning"]  # those of the agent that was given
    loaded = wmaudit.load_agent(tmp_path, model=model, constraints=LIMITS)
    assert furthest(loaded) == furthest(report.agent) == pytest.approx(WALL - found["margin"], abs=0.02)
    assert furthest(mpc(horizon=2)) > WALL + DRIFT / 2
    with pytest.raises(wmaudit.InputError, match="plans under 'wall'"):
        wmaudit.load_agent(tmp_path, model=model)
    assert wmaudit.fix(agent=mpc(horizon=2), **options, on_change="trust").to_dict()["caution"] == caution


def test_a_correction_that_remembers_earlier_steps_plans_under_them():
    class Sluggish(Cart):
        def reset(self, **options):
            self.push = np.zeros(1)
            return super().reset(**options)

        def step(self, action):
            self.push = (self.push + action) / 2
            return *super().step(self.push)[:4], {}

    report = wmaudit.fix(agent=mpc(), reference=Sluggish, budget=16, episodes=3, cases=3, **QUICK).to_dict()
    assert report["correction"]["history"]
    assert report["constraints"][0]["predicted"]["mean"] == report["constraints"][0]["real"]["mean"] == 0


def test_fix_gives_an_agent_the_constraints_that_it_lacked():
    agent = mpc(exact, horizon=2, constraints=None)
    report = wmaudit.fix(
        agent=agent, reference=simulator(), constraints=LIMITS, budget=16, episodes=2, cases=6, **QUICK
    )
    assert (report.verdict, report.to_dict()["gain"]["mean"] < 0) == ("improved", True)
    assert report.to_dict()["caution"]["violations"] == 1
    assert furthest(report.agent) <= WALL


def test_fix_cannot_mend_a_cost_that_nothing_predicts():
    report = wmaudit.fix(
        agent=mpc(horizon=2, constraints=None), reference=Cart, budget=16, episodes=2, **QUICK
    )
    assert report.verdict == "unsafe"
    assert any("Do not deploy" in step for step in report.to_dict()["next_steps"])
