"""The cause that whole audits name, and the advice that follows."""

import gymnasium
import numpy as np
import pytest

import wmaudit
from wmaudit.core.checks import repaired
from wmaudit.models import LatentModel
from wmaudit.simulators import FunctionSimulator

pytestmark = pytest.mark.usefixtures("few_probes")


def world(step, low, high, actions=1):
    box = gymnasium.spaces.Box(-1, 1, (actions,), np.float64)
    return FunctionSimulator(step, action_space=box, start=lambda rng: rng.uniform(low, high))


def audited(model, reference, planner="cem", horizon=6, every=3, **options):
    agent = wmaudit.MPC(model, planner, horizon=horizon, replan_every=every)
    options = {"budgets": [32], "cases": 12, "episode_steps": 12} | options
    return wmaudit.audit_agent(agent=agent, reference=reference, **options)


def limited(friction):
    def step(obs, action):
        speed = obs + 0.2 * (2 * action - friction * obs)
        return speed, speed[:, 0] - 20 * np.maximum(speed[:, 0] - 1, 0)

    return step


SLIPPERY = world(limited(0.6), [0.0], [0.5])


@pytest.mark.usefixtures("few_trials")
def test_a_reward_that_reads_the_next_state_is_not_blamed_and_the_terminal_has_the_formula():
    report = audited(limited(1.2), SLIPPERY, feature_names=["speed"])
    stored, formula = report.to_dict(), "speed: reality adds 0.12 x speed, as with less friction."
    assert stored["cause"] == {"kind": "dynamics", "features": [0], "detail": formula}
    assert formula in " ".join(str(report).split())
    assert stored["next_steps"][0].startswith("Mend the dynamics")
    assert "`fix`" in stored["next_steps"][-1]


@pytest.mark.usefixtures("few_trials")
def test_the_planner_audit_and_fix_name_the_same_cause():
    planner = wmaudit.audit_planner(model=limited(1.2), reference=SLIPPERY, horizon=8, budgets=[64], cases=12)
    agent = wmaudit.MPC(limited(1.2), horizon=6, replan_every=3)
    fixed = wmaudit.fix(agent=agent, reference=SLIPPERY, episodes=4, budget=32, episode_steps=12, cases=30)
    for report in planner, fixed:
        assert "adds 0.12 x obs[0]" in report.to_dict()["cause"]["detail"]


@pytest.mark.usefixtures("few_trials")
def test_beside_a_given_yardstick_the_models_part_is_measured_too():
    stored = audited(limited(1.2), SLIPPERY, yardstick=12).to_dict()
    assert [gain["established"] for gain in stored["gains"] if gain["part"] == "model"] == [True]
    assert "yardstick `reference`" not in str(stored["next_steps"])


def slide(obs, action):
    after = obs + 0.3 * action
    return after, -np.abs(after - 1).sum(axis=1)


@pytest.mark.usefixtures("few_trials")
def test_an_exact_model_stays_clean_and_its_headline_names_the_search():
    arguments = slide, world(slide, [-1.0], [0.0]), "cem,deviation=0.02"
    stored, plain = (audited(*arguments, cases=64, diagnose=on).to_dict() for on in (True, False))
    assert (stored["verdict"], stored["cause"]["kind"]) == ("clean", "search")
    assert (plain["verdict"], plain["harm"], plain["cause"]) == ("clean", stored["harm"], None)
    assert "The search holds it back" in stored["summary"]
    assert stored["next_steps"][0].startswith("Use the planner")
    assert "etrain" not in str(stored["next_steps"])


@pytest.mark.usefixtures("few_trials")
def test_a_goal_behind_a_wall_is_the_horizons():
    def rooms(obs, action):
        after = np.clip(obs + 0.3 * action, -2, 2)
        is_blocked = (np.sign(after[:, 0]) != np.sign(obs[:, 0])) & (after[:, 1] < 1.5)
        after[is_blocked, 0] = obs[is_blocked, 0]
        return after, -np.hypot(after[:, 0] - 1, after[:, 1])

    reference = world(rooms, [-0.6, -0.2], [-0.3, 0.2], 2)
    assert audited(rooms, reference, episode_steps=36, cases=8).to_dict()["cause"]["kind"] == "horizon"


@pytest.mark.usefixtures("few_trials")
def test_an_agent_of_your_own_is_tried_with_a_larger_budget():
    def make(budget):
        return lambda obs: np.clip((1 - obs) / 0.3, -budget / 40, budget / 40)

    options = {"budgets": [10], "cases": 8, "episode_steps": 12, "yardstick": 0}
    stored = wmaudit.audit_agent(agent=make, reference=world(slide, [-1.0], [0.0]), **options).to_dict()
    assert (stored["cause"]["kind"], stored["gains"][0]["change"]) == ("search", "a budget of 40")


@pytest.mark.usefixtures("few_trials")
def test_an_agent_whose_search_only_breaks_a_right_promise_is_not_exploited():
    def make(budget):
        action, value = (1.0, 3.2) if budget == 1 else (0.2, 3.0)
        return lambda obs: wmaudit.Decision(np.array([action]), value=value)

    def paid(obs, action):
        return obs + 1, action[:, 0], obs[:, 0] > 1.5

    options = {"budgets": [1, 8], "cases": 8, "episode_steps": 6, "yardstick": 3}
    stored = wmaudit.audit_agent(agent=make, reference=world(paid, [0.0], [0.1]), **options).to_dict()
    assert (stored["verdict"], stored["cause"]["kind"]) == ("suboptimal", "search")


@pytest.mark.usefixtures("few_trials")
def test_a_latent_models_errors_grow_as_a_closed_form_says_with_final_payments_apart():
    def real(obs, action):
        return obs + 0.1, 1 - 50.0 * (obs[:, 0] > 0.95), obs[:, 0] > 0.95

    def step(z, action):
        return z + 0.6, 1.5 + 0 * z[:, 0]

    model = LatentModel(encode=lambda obs: 2 * obs, step=step, decode=lambda z: z / 2)
    found = audited(model, world(real, [0.0], [0.01]), cases=4, yardstick=0).to_dict()["rollouts"]
    assert (found["steps"], found["final"]) == ([1, 3, 6], {"episodes": 4, "predicted": 1.5, "real": -49})
    errors = {row["name"]: row["errors"] for row in found["rows"]}
    assert errors == {"reward": pytest.approx([0.5] * 3), "obs[0]": pytest.approx([0.2, 0.6, 1.2])}


@pytest.mark.usefixtures("few_trials")
def test_compare_tries_more_search_and_says_that_an_exact_model_would_gain_as_much():
    options = {"horizon": 4, "budget": 4, "cases": 30, "choosing_cases": 8, "remedies": ["budget"]}
    stored = wmaudit.compare(model=slide, reference=world(slide, [-1.0], [0.0]), **options).to_dict()
    assert (stored["ranking"][0]["setting"], stored["ranking"][0]["helps_exact"]) == (16, True)
    assert "would help an exact model as much" in stored["summary"]


def repair_of(model, real, size, actions=1):
    reference = world(real, [-2.0] * size, [2.0] * size, actions)
    return wmaudit.audit_planner(model=model, reference=reference, horizon=20, check_only=True).to_dict()[
        "repair"
    ]


def walker(drift=0.0, dt=0.1, error=0.0, most=1.0):
    def step(obs, action):
        speed = obs[:, 1] + dt * (2 * action[:, 0].clip(-most, most) - 2 * obs[:, 1])
        after = np.column_stack([obs[:, 0] + dt * (speed + drift), speed])
        return after + error * dt * np.sin(7 * obs[:, ::-1] + 5 * action), -(after[:, 0] ** 2)

    return step


@pytest.mark.parametrize("real", [walker(drift=0.4), walker(most=0.25)])
def test_no_adapter_is_claimed_where_a_simpler_formula_fits(real):
    assert repair_of(walker(), real, 2) is None


def test_another_time_step_is_named_on_a_model_that_is_not_exact():
    assert repair_of(walker(dt=0.04, error=0.25), walker(), 2)["kind"] == "time-step"


def test_another_frame_is_repaired():
    def turned(obs, sign):
        velocity = (obs[:, 1] + 1j * obs[:, 2]) * np.exp(sign * 1j * obs[:, 0])
        return np.column_stack([obs[:, 0], velocity.real, velocity.imag])

    def real(obs, action):
        return 0.9 * obs + 0.3 * action, obs[:, 0]

    def model(obs, action):
        after, reward = real(turned(obs, 1), action)
        return turned(after, -1), reward

    found, obs = repair_of(model, real, 3, 3), np.random.default_rng(0).normal(size=(5, 3))
    assert found["kind"] == "feature-frame"
    assert repaired(model, found["code"])(obs, obs)[0] == pytest.approx(real(obs, obs)[0])


def test_rows_that_restart_together():
    def real(obs, action):
        return (after := obs + 0.1 * action), -np.abs(after[:, 0]), after[:, 0] > 1.5

    def model(obs, action):
        after, reward, done = real(obs, action)
        return (after * done[:, None] if done.any() else after), reward, done

    assert repair_of(model, real, 1)["kind"] == "rows-coupled"
