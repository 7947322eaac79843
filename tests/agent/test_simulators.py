"""The field's simulators, each against a plain loop over the library itself."""

import random
from unittest import mock

import gymnasium
import numpy as np
import pytest
from agent.planted import pole
from gymnasium.vector import AutoresetMode

import wmaudit
from wmaudit import Batched, InputError
from wmaudit.simulators import Environment

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


def audit(act, reference, **options):
    agent = act if isinstance(act, Batched | wmaudit.MPC) else lambda: act
    return wmaudit.audit_agent(agent=agent, reference=reference, **{"cases": 3} | options).to_dict()


def earned(stored):
    return [case["executed"][-1] for case in stored["cases"]]


def own_loop(environment, act, stored, steps=10_000):
    totals = []
    for case in stored["cases"]:
        (obs, _), total = environment.reset(seed=case["seed"]), 0.0
        for _ in range(steps):
            obs, reward, terminated, truncated, _ = environment.step(act(obs))
            total += reward
            if terminated or truncated:
                break
        totals.append(total)
    return totals


def leaning(obs):
    return (obs[..., 2] > 0).astype(int)


class OldGym:
    """Four values from a step, a seed method, and a time limit that is told in the info."""

    def __init__(self):
        self.inner = gymnasium.make("CartPole-v1", max_episode_steps=30)
        self.action_space = mock.Mock(spec=["n"], n=2)

    def seed(self, seed):
        self.next_seed = seed

    def reset(self):
        return self.inner.reset(seed=self.next_seed)[0]

    def step(self, action):
        obs, reward, ended, cut, _ = self.inner.step(action)
        return obs, reward, ended or cut, {"TimeLimit.truncated": cut and not ended}


def test_old_gyms_interface():
    stored = audit(leaning, OldGym, episode_steps=100, cases=6)
    assert earned(stored) == own_loop(gymnasium.make("CartPole-v1", max_episode_steps=30), leaning, stored)
    assert stored["endings"]["ended"] == sum(each < 30 for each in earned(stored)) < 6


class Bare:
    """No seed, no spaces, and three values from a step."""

    def reset(self):
        self.x = random.random()
        return [self.x]

    def step(self, action):
        return [self.x], self.x * action[0], False


def test_any_object_with_reset_and_step():
    reference = Environment(Bare(), action_space=gymnasium.spaces.Box(0, 1, (1,)))
    first, second = (audit(lambda obs: 1.0, reference, episode_steps=4) for _ in range(2))
    assert earned(first) == earned(second) == pytest.approx([2 * case["baseline"] for case in first["cases"]])
    assert len(set(earned(first))) == 3
    with pytest.raises(InputError, match="action_space="):
        audit(lambda obs: 1.0, Bare, episode_steps=4)


def test_dm_control_by_id_and_as_an_object():
    from dm_control import suite

    def act(obs):
        return np.clip(3 * obs["position"][2:], -1, 1)

    stored = audit(act, "dm_control/cartpole-balance-v0", episode_steps=30)
    assert earned(audit(act, lambda: suite.load("cartpole", "balance"), episode_steps=30)) == earned(stored)
    own = suite.load("cartpole", "balance", task_kwargs={"random": stored["cases"][0]["seed"]})
    step, total = own.reset(), 0.0
    for _ in range(30):
        total += (step := own.step(act(step.observation))).reward
    assert earned(stored)[0] == pytest.approx(total)


@pytest.mark.slow
def test_atari_with_pixels_a_frame_stack_and_action_repeat():
    shapes = set()

    def make():
        game = gymnasium.wrappers.RepeatAction(gymnasium.make("ale_py:ALE/Pong-v5", obs_type="grayscale"), 2)
        return gymnasium.wrappers.FrameStackObservation(game, 3)

    def act(obs):
        shapes.add((obs.shape, obs.dtype.name))
        return 1 + int(obs.sum() // 7) % 3

    stored = audit(act, make, episode_steps=40, cases=2)
    assert earned(stored) == own_loop(make(), act, stored, 40)
    assert min(earned(stored)) < 0
    assert shapes == {((3, 210, 160), "uint8")}


def test_a_time_limit_inside_an_action_repeat():
    def make():
        return gymnasium.wrappers.RepeatAction(gymnasium.make("Pendulum-v1", max_episode_steps=60), 2)

    def act(obs):
        return np.clip(-obs[2:], -2, 2)

    stored = audit(act, make)
    assert (earned(stored), stored["budgets"][0]["episode_steps"]) == (
        pytest.approx(own_loop(make(), act, stored)),
        30,
    )


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_a_vector_environment_gives_single_episodes_in_one_batch(mode):
    def make():
        return gymnasium.make_vec("CartPole-v1", 4, "sync", vector_kwargs={"autoreset_mode": mode})

    sizes = set()
    stored = audit(Batched(lambda: lambda obs: sizes.add(len(obs)) or leaning(obs)), make, cases=8)
    assert (
        earned(stored)
        == own_loop(gymnasium.make("CartPole-v1"), leaning, stored)
        == earned(audit(leaning, make, cases=8))
    )
    assert sizes == {4}


def test_a_native_vector_environment_steps_once_for_all_its_episodes():
    vector = gymnasium.make_vec("CartPole-v1", 16, "vector_entry_point")
    calls, steps = [], []

    def act(obs):
        calls.append(len(steps))
        return leaning(obs)

    with mock.patch.object(
        vector, "step", lambda actions, step=vector.step: steps.append(1) or step(actions)
    ):
        stored = audit(Batched(lambda: act), vector, cases=16)
    longest = int(max(earned(stored)))
    assert calls[longest - 1] - calls[0] == longest - 1
    (obs, _), alive, totals = vector.reset(seed=stored["cases"][0]["seed"]), np.ones(16, bool), np.zeros(16)
    while alive.any():
        obs, rewards, ended, *_ = vector.step(leaning(obs))
        totals, alive = totals + alive * rewards, alive & ~ended
    assert earned(stored) == totals.tolist()


def test_mpc_on_a_vector_environment_is_that_on_the_reference():
    agent = wmaudit.MPC(lambda obs, action: pole(obs, action), "shooting", horizon=6, replan_every=3)
    stored = audit(
        agent,
        lambda: gymnasium.make_vec("CartPole-v1", 2, "sync"),
        budgets=[8],
        cases=4,
        episode_steps=24,
        diagnose=False,
    )
    assert (stored["harm"]["against"], earned(stored)) == (
        "reference",
        [case["yardstick"] for case in stored["cases"]],
    )


@pytest.mark.usefixtures("quick_compiling")
def test_gymnax_runs_in_one_batch_and_as_its_own_loop():
    import gymnax
    import jax

    environment, params = gymnax.make("CartPole-v1")
    stored = audit(Batched(lambda: leaning), "gymnax/CartPole-v1,max_steps_in_episode=40", cases=6)
    totals = []
    for case in stored["cases"]:
        (obs, state), total, ended = environment.reset(jax.random.PRNGKey(case["seed"]), params), 0, False
        while not ended and total < 40:
            obs, state, reward, ended, *_ = environment.step(
                jax.random.PRNGKey(0), state, leaning(obs), params
            )
            total += reward
        totals.append(total)
    assert (
        earned(stored) == totals == earned(audit(leaning, (environment, params), cases=6, episode_steps=40))
    )
    assert 40 in totals
    assert min(totals) < 40


@pytest.mark.usefixtures("quick_compiling")
def test_the_planner_on_gymnax_is_the_planner_on_an_exact_model():
    agent = wmaudit.MPC(lambda obs, action: pole(obs, action), "shooting", horizon=8, replan_every=4)
    stored = audit(agent, "gymnax/CartPole-v1", budgets=[20], episode_steps=32, diagnose=False)
    assert (stored["harm"]["against"], earned(stored)) == (
        "reference",
        [case["yardstick"] for case in stored["cases"]],
    )


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compiling")
def test_brax_by_its_name(monkeypatch):
    jax = pytest.importorskip("jax")
    # MJX takes most of a minute to compile, and Playground's test runs it. Here a push only tilts the pole.
    monkeypatch.setattr("mujoco.mjx.forward", lambda model, data: data)
    monkeypatch.setattr(
        "mujoco.mjx.step", lambda model, data: data.replace(qpos=data.qpos + 0.01 * data.ctrl)
    )
    environment = pytest.importorskip("brax.envs").get_environment("inverted_pendulum", backend="mjx")

    def act(obs):
        return np.clip(np.asarray(obs)[..., :1] + 0.1, -1, 1)

    stored = audit(Batched(lambda: act), "brax/inverted_pendulum,backend=mjx", episode_steps=40)
    reset, step, totals = jax.jit(environment.reset), jax.jit(environment.step), []
    for case in stored["cases"]:
        state, total = reset(jax.random.PRNGKey(case["seed"])), 0.0
        for _ in range(40):
            if not state.done:
                total += float((state := step(state, act(state.obs))).reward)
        totals.append(total)
    assert earned(stored) == pytest.approx(totals, rel=1e-4)
    assert min(totals) < max(totals)


@pytest.mark.parametrize(
    ("reference", "said"),
    [
        ("gymnax/Nothing-v0", "gymnax cannot make"),
        (lambda: 3, "an object with reset and step"),
        (3, "reference must be"),
    ],
)
def test_what_is_no_simulator(reference, said):
    with pytest.raises(InputError, match=said):
        audit(leaning, reference)
