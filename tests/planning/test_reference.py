"""Real Gymnasium environments, and the ways in which a simulator misleads."""

import random

import gymnasium
import numpy as np
import pytest
from planning.toys import Line, audit, checks, failed, findings, line, means, noisy_reach, reach, stepper

import wmaudit

pytestmark = pytest.mark.usefixtures("few_probes")

ACTION_SUM = wmaudit.PlanScorer(lambda obs, plans: plans.reshape(len(plans), -1).sum(axis=1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["Pendulum-v1", "CartPole-v1", "MountainCarContinuous-v0", "Taxi-v4", "Blackjack-v1", "HalfCheetah-v5"],
)
@pytest.mark.usefixtures("few_trials")
def test_gymnasium_environments_replay(name, tmp_path):
    report = wmaudit.audit_planner(
        model=ACTION_SUM, reference=name, horizon=3, budgets=[4], cases=2, repeats=2
    )
    report.save(tmp_path)
    assert checks(report.to_dict())["replay"]["status"] == "passed"
    assert report.to_dict()["noisy"] == (name == "Blackjack-v1")


@pytest.mark.usefixtures("few_trials")
def test_an_exact_grid_model_is_clean():
    table = gymnasium.make("CliffWalking-v1").unwrapped.P
    outcomes = np.array([[table[state][action][0][1:] for action in range(4)] for state in range(48)])
    report = audit(
        model=lambda obs, action: tuple(outcomes[obs, action].T),
        reference="CliffWalking-v1",
        horizon=4,
        cases=60,
        baseline=1,  # off the cliff, so that planning has something to gain
    )
    assert (report["verdict"], report["noisy"]) == ("clean", False)


@pytest.mark.usefixtures("few_trials")
def test_options_in_an_id_reach_the_environment():
    def executed(name):
        return audit(model=ACTION_SUM, reference=name, cases=2)["baseline"]["executed"]["mean"]

    assert (
        executed("Pendulum-v1, g=3.0")
        == executed(lambda: gymnasium.make("Pendulum-v1", g=3.0))
        != executed("Pendulum-v1")
    )
    assert not audit(model=ACTION_SUM, reference="FrozenLake-v1,is_slippery=false", cases=2)["noisy"]


@pytest.mark.usefixtures("few_trials")
def test_dict_observations():
    class Named(gymnasium.ObservationWrapper):
        def observation(self, obs):
            return {"x": obs[:1], "clock": (obs[1],)}

    def model(obs, action):
        x = obs["x"] + action
        return {"x": x, "clock": (obs["clock"][0] + 1,)}, -((x[:, 0] - 1) ** 2)

    report = audit(model=model, reference=lambda: Named(Line(reach)), cases=60, horizon=2)
    assert report["verdict"] == "clean"
    assert report["worst"][0]["trajectory"]["features"] == ["obs.clock.0", "obs.x[0]"]


def test_a_stateful_wrapper_withholds_the_verdict():
    report = audit(
        model=stepper(reach),
        reference=lambda: gymnasium.wrappers.NormalizeObservation(Line(reach)),
        cases=10,
        repeats=1,
    )
    assert (report["verdict"], failed(report)) == ("inconclusive", ["replay"])
    assert all(finding["evidence"] == "observed" for finding in report["findings"])


@pytest.mark.parametrize(("size", "blamed"), [(1e-12, []), (1e-2, ["replay"])])
def test_unseeded_noise(size, blamed):
    hidden = np.random.default_rng(0)
    report = audit(
        model=stepper(reach),
        reference=line(lambda x, a, t, _: noisy_reach(x, a, t, hidden, size)),
        cases=60,
        repeats=2,
    )
    assert failed(report) == blamed
    assert report["verdict"] == ("inconclusive" if blamed else "clean")
    assert ("noise floor" in checks(report)["replay"]["detail"]) == bool(blamed)


class OwnGenerator(Line):
    def reset(self, *, seed=None, options=None):
        self.own = np.random.RandomState(seed)
        self.law = lambda x, a, t, _: noisy_reach(x, a, t, self.own)
        return super().reset(seed=seed)


class GlobalGenerator(Line):
    def reset(self, *, seed=None, options=None):
        random.seed(seed)
        self.law = lambda x, a, t, rng: reach(x + random.gauss(0, 0.2), a, t, rng)
        return super().reset(seed=seed)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Line, OwnGenerator, GlobalGenerator])
def test_the_same_start_meets_fresh_noise(kind):
    report = audit(model=stepper(noisy_reach), reference=lambda: kind(noisy_reach), repeats=2)
    assert failed(report) == []
    assert report["verdict"] in ("suboptimal", "inconclusive")


def test_a_rare_stroke_of_luck_is_no_inversion():
    def lottery(x, a, t, rng):
        return x + a, reach(x, a, t, rng)[1] + 100 * (abs(a) > 0.995 and rng.random() < 0.5) - 50 * (
            abs(a) > 0.995
        )

    assert audit(model=stepper(reach), reference=line(lottery), cases=60)["verdict"] in (
        "clean",
        "inconclusive",
    )


@pytest.mark.usefixtures("few_trials")
def test_plans_end_at_the_time_limit():
    report = audit(
        model=stepper(reach),
        reference=lambda: gymnasium.wrappers.TimeLimit(Line(reach), 3),
        horizon=6,
        cases=60,
    )
    assert (report["verdict"], failed(report)) == ("clean", [])
    assert "3 steps" in findings(report)["time-limit"]["statement"]


def test_a_mujoco_blow_up_is_no_return(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log file

    class Unstable(gymnasium.Wrapper):
        def step(self, action):
            if action[0] > 0.9:
                self.unwrapped.data.qvel[:] = 1e30
            return self.env.step(action)

    report = audit(
        model=ACTION_SUM, reference=lambda: Unstable(gymnasium.make("HalfCheetah-v5")), horizon=2, cases=3
    )
    assert "blew up" in checks(report)["finite"]["detail"]
    assert np.isfinite(means(report, "executed")).all()
