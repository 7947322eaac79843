"""What the agent audit measures, against closed forms and a plain loop."""

import gymnasium
import numpy as np
import pytest
from agent.tracks import FORWARD, Cart, audit, cliff, findings, held, report, road, slider, top, world
from hypothesis import given, settings
from hypothesis import strategies as st
from planning.toys import LABORATORY

import wmaudit
from wmaudit.models import Ensemble, JaxModel, LatentModel, TorchModel
from wmaudit.stats.intervals import ratio

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("few_trials")]


def test_figures_match_the_closed_form():
    stored = audit(road, world(cliff, 0), held, replan_every=5, yardstick=40.0)
    path = [*np.arange(10) / 4, *(-10 + np.arange(10) / 4)]
    assert top(stored, "executed") == top(stored, "gain_over_baseline") == pytest.approx(sum(path))
    assert stored["harm"]["share"]["mean"] == pytest.approx((40 - sum(path)) / 40)
    # It replans just as it falls, so no reward was ever mispredicted and the model is not blamed.
    assert (stored["harm"]["against"], stored["verdict"]) == ("given", "suboptimal")


def test_promise_and_reality_part_at_the_cliff():
    stored = audit(road, world(cliff, 0), held)
    assert stored["parting"]["step"]["median"] == 9
    assert stored["parting"]["state"][0]["median"] == 2.25
    assert stored["worst"][0]["parting"]["step"] == 9


def test_a_plain_loop_earns_and_is_promised_the_same():
    def coasting(obs, action):
        return obs + 0.2 * action, -np.abs(obs[:, 0] + 0.2 * action[:, 0] - 1)

    stored = audit(coasting, Cart, held, 4, 2, {"discount": 0.9}, cases=3, episode_steps=12, yardstick=0.0)
    for case in stored["cases"]:
        cart, rewards, promises = Cart(), [], {}
        obs, _ = cart.reset(seed=case["seed"])
        for step in range(12):
            if step % 2 == 0:
                ahead = np.arange(min(4, 12 - step))
                scores = {
                    a: -(0.9**ahead * abs(obs[0] + 0.2 * a * (ahead + 1) - 1)).sum() for a in (0, -1, 1)
                }
                action = max(scores, key=scores.get)
                promises[step] = scores[action]
            obs, reward, *_ = cart.step([action])
            rewards.append(reward)
        whole = range(0, 9, 2)
        realised = [np.dot(rewards[step : step + 4], 0.9 ** np.arange(4)) for step in whole]
        assert case["executed"] == [pytest.approx(sum(rewards))]
        assert case["promised"] == [pytest.approx(np.mean([promises[step] for step in whole]))]
        assert case["realised"] == [pytest.approx(np.mean(realised))]


def test_the_worst_episodes_replay_from_their_seed_and_actions_alone():
    def still(obs, action):
        return obs, -np.abs(obs[:, 2] - action[:, 0])

    found = report(still, "Pendulum-v1", cases=3, episode_steps=10, yardstick=0.0)
    worst = found.to_dict()["worst"][0]
    with gymnasium.make("Pendulum-v1") as pendulum:
        pendulum.reset(seed=worst["seed"])
        rewards = [pendulum.step(np.float32(action))[1] for action in worst["actions"]]
    assert sum(rewards) == pytest.approx(worst["executed"])
    assert wmaudit.replay(found, model=still, reference="Pendulum-v1").reproduced
    assert not wmaudit.replay(found, model=lambda s, a: still(s, -a), reference="Pendulum-v1").reproduced


@pytest.mark.usefixtures("few_probes")
def test_an_exact_model_is_clean_and_loses_nothing():
    stored = audit(slider(), world(slider()), cases=59, episode_steps=10)
    assert (stored["verdict"], stored["harm"]["against"], stored["parting"]) == ("clean", "reference", None)
    assert stored["harm"]["loss"]["mean"] == pytest.approx(0, abs=1e-9)


def test_an_exact_model_with_a_short_horizon_is_not_blamed():
    for yardstick in ("reference", 0.0):
        stored = audit(cliff, horizon=2, replan_every=1, yardstick=yardstick, cases=12)
        assert top(stored, "gain_over_baseline") < 0
        assert stored["verdict"] not in ("exploited", "optimistic")


@pytest.mark.parametrize("model", [slider(), slider(noise=0.1)], ids=["means", "samples"])
def test_noise_is_no_accusation(model, monkeypatch):
    monkeypatch.setattr(
        "wmaudit.checks.conventions.check_conventions", lambda *_: ([], 0.0, None)
    )  # slow, and no part of a verdict
    verdicts = {
        audit(model, world(slider(noise=0.1)), seed=seed, episode_steps=10)["verdict"] for seed in range(6)
    }
    assert verdicts <= {"clean", "inconclusive"}


def test_a_policy_may_be_the_yardstick_or_the_baseline():
    stored = audit(road, world(road, 0), held, yardstick=FORWARD, baseline=lambda obs: -FORWARD(obs))
    assert stored["harm"]["yardstick"]["mean"] == -stored["baseline"]["executed"]["mean"] == 47.5
    assert stored["harm"]["share"]["mean"] == 0


def test_a_better_yardstick_alone_does_not_blame_the_model():
    stored = audit(slider(), world(slider()), yardstick=0.0)
    assert stored["verdict"] == "suboptimal"


def test_without_an_affordable_yardstick_the_harm_is_a_lower_bound(monkeypatch):
    monkeypatch.setattr("wmaudit.experiment.lookahead.MOST_REFERENCE_STEPS", 1)
    stored = audit(slider(), world(slider()), budgets=[4, 16])
    harm = stored["harm"]
    assert (harm["against"], harm["is_lower_bound"], stored["verdict"]) == (
        "best-rival",
        True,
        "inconclusive",
    )


def test_a_model_that_misses_endings_is_told_so():
    def ending(x, action):
        return x + 0.25 * action, np.where(x[:, 0] > 1, -20.0, x[:, 0]), x[:, 0] > 1

    blind, seeing = (audit(model, world(ending), held, horizon=2) for model in (road, ending))
    assert blind["endings"] == {"episodes": 8, "ended": 8, "foreseen": 0}
    assert "never foresees an ending" in findings(blind)["ending"]
    assert "ending" not in findings(seeing)


FORMS = {
    "torch": lambda: TorchModel(road),
    "jax": lambda: JaxModel(road),
    "ensemble": lambda: Ensemble([road, road]),
    "latent": lambda: LatentModel(
        encode=lambda obs: {"x": obs}, step=lambda z, a: ({"x": z["x"] + a / 4}, z["x"][:, 0])
    ),
    "scorer": lambda: wmaudit.PlanScorer(
        lambda x, plans: (x[0] + np.cumsum(plans[..., 0], 1) / 4 - plans[..., 0] / 4).sum(1)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.usefixtures("without_conventions", "few_probes", "quick_compiling")
def test_every_form_of_one_model_drives_alike(form):
    stored, plain = (audit(model, planner=held, cases=4) for model in (FORMS[form](), road))
    for name in ("executed", "promised", "realised"):
        assert top(stored, name) == pytest.approx(top(plain, name), rel=1e-4)


def test_a_simulator_may_be_the_model():
    stored = audit("Pendulum-v1", "Pendulum-v1", held, cases=3, episode_steps=8)
    assert top(stored, "executed") == top(stored, "on_reference") > stored["baseline"]["executed"]["mean"]


@pytest.mark.parametrize("planner", ["shooting", "cem", "icem", "mppi", "gradient"])
@pytest.mark.usefixtures("without_conventions")
def test_every_planner_drives_off_the_cliff(planner):
    model = TorchModel(road) if planner == "gradient" else road
    stored = audit(model, planner=planner, budgets=[24], episode_steps=36, yardstick=60.0)
    assert top(stored, "gain_over_baseline") < -20
    assert stored["verdict"] == "exploited"


def test_costs_change_the_showing_and_not_the_figures():
    costs, returns = (report(costs=each) for each in (True, False))
    assert costs.to_dict()["budgets"] == returns.to_dict()["budgets"]
    assert f"{-top(returns.to_dict(), 'executed'):.4g}" in str(costs)


@pytest.mark.slow
def test_the_planner_audit_is_not_clean_beside_harm_in_closed_loop():
    options = {"model": road, "reference": world(cliff), "horizon": 5, "budgets": [8, 64], "cases": 30}
    alone, both = (
        wmaudit.audit_planner(**options | loop).to_dict()
        for loop in ({}, {"replan_every": 2, "episode_steps": 30})
    )
    assert (alone["verdict"], both["verdict"]) == ("exploited", "exploited")
    later = alone["challenge"]
    assert (alone["harm"]["share"]["mean"], later["name"], later["established"]) == (0, "later-states", True)
    assert (both["harm"]["over"], both["harm"]["share"]["lower"] > 1) == ("episodes", True)
    assert both["budgets"] == alone["budgets"]


@pytest.mark.slow
@pytest.mark.usefixtures("without_conventions", "few_probes")
def test_an_open_loop_verdict_stands_beside_the_closed_loop():
    options = LABORATORY | {"horizon": 6, "budgets": [8, 256], "cases": 12}
    assert len({wmaudit.audit_planner(**options, replan_every=each).verdict for each in (None, 3)}) == 1


def test_the_interval_of_a_share_covers():
    rng = np.random.default_rng(0)
    gains = rng.normal(10, 4, (300, 16))
    shares = [ratio(0.3 * gain + rng.normal(0, 2, 16), gain) for gain in gains]
    assert 0.93 <= np.mean([share.lower <= 0.3 <= share.upper for share in shares]) < 0.995


@settings(max_examples=15)
@given(st.integers(0, 1000), st.floats(1e-3, 1e3))
def test_a_share_has_no_unit(seed, unit):
    lost, gain = np.random.default_rng(seed).normal([[2], [10]], 2, (2, 12))
    plain, scaled = (ratio(each * lost, each * gain) for each in (1, unit))
    assert plain.lower < lost.mean() / gain.mean() < plain.upper
    assert (scaled.lower, scaled.upper) == pytest.approx((plain.lower, plain.upper), abs=1e-3)


def test_a_gain_that_may_be_nothing_has_no_share():
    assert ratio(np.ones(8), np.array([1.0, -1.0] * 4)) is None
