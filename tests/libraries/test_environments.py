"""Other libraries' environments, against a plain loop over the library or its own evaluation."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import MaxAndSkipObservation, RepeatAction, TimeLimit

import wmaudit
from wmaudit import Batched, InputError, Policy
from wmaudit.simulators import Environment

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

BOX = gymnasium.spaces.Box(-1, 1, (1,), np.float64)


def audit(agent, reference, **options):
    return wmaudit.audit_agent(agent=agent, reference=reference, **{"cases": 3} | options).to_dict()


def earned(stored):
    return [case["executed"][-1] for case in stored["cases"]]


def own_loop(environment, act, seed):
    (obs, _), total, steps, is_over = environment.reset(seed=seed), 0.0, 0, False
    while not is_over:
        obs, reward, terminated, truncated, _ = environment.step(act(obs))
        total, steps, is_over = total + reward, steps + 1, terminated or truncated
    return total, steps


class Line(gymnasium.Env):
    """A push moves a point, which earns more the nearer it is to 0."""

    action_space, observation_space, is_closed = BOX, gymnasium.spaces.Box(-99, 99, (1,), np.float64), False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 1)
        return self.x, {}

    def step(self, action):
        self.x = self.x + 0.1 * action
        return self.x, 2 - abs(self.x[0]), False, False, {}

    def close(self):
        self.is_closed = True


class Skipping(gymnasium.Wrapper):
    """An action repeat as people write their own."""

    def step(self, action):
        steps = [self.env.step(action) for _ in range(2)]
        return steps[1][0], steps[0][1] + steps[1][1], *steps[1][2:]


def exact(repeat):
    def step(obs, action):
        path = [obs + 0.1 * t * action for t in range(1, repeat + 1)]
        return path[-1], sum(2 - np.abs(x[:, 0]) for x in path)

    return step


def in_a_vector(make):
    return lambda: gymnasium.vector.SyncVectorEnv([make] * 2)


# Each has episodes of 40 steps, of this many of the line's own.
LIMITED = {
    "a limit alone": (lambda: TimeLimit(Line(), 40), 1),
    "a limit inside a repeat": (lambda: RepeatAction(TimeLimit(Line(), 160), 4), 4),
    "a limit in the middle of a step": (lambda: RepeatAction(TimeLimit(Line(), 158), 4), 4),
    "a limit outside a repeat": (lambda: TimeLimit(RepeatAction(Line(), 4), 40), 4),
    "limits on both sides": (lambda: TimeLimit(RepeatAction(TimeLimit(Line(), 80), 2), 50), 2),
    "the user's own repeat": (lambda: Skipping(TimeLimit(Line(), 80)), 2),
    "two repeats": (lambda: Skipping(RepeatAction(TimeLimit(Line(), 160), 2)), 4),
    "a vector of them": (in_a_vector(lambda: RepeatAction(TimeLimit(Line(), 158), 4)), 4),
}


@pytest.mark.parametrize(("make", "repeat"), LIMITED.values(), ids=LIMITED)
def test_an_exact_model_predicts_an_episode_of_the_real_length(make, repeat, monkeypatch):
    monkeypatch.setattr("wmaudit.checks.conventions.check_conventions", lambda *_: ([], 0.0, None))
    policies = {"home": lambda obs: -obs, "still": lambda obs: 0 * obs}
    plain = RepeatAction(TimeLimit(Line(), 40 * repeat), repeat)
    for model in exact(repeat), Environment(make):
        stored = wmaudit.audit_policies(model=model, reference=make, policies=policies, cases=2).to_dict()
        for case in stored["cases"]:
            assert case["executed"][0] == pytest.approx(own_loop(plain, np.negative, case["seed"])[0])
            assert case["predicted"] == pytest.approx(case["executed"])


@pytest.mark.parametrize("skip", [2, 7])
def test_a_registered_limit_under_a_frame_skip_that_need_not_divide_it(skip):
    def make():
        return MaxAndSkipObservation(gymnasium.make("Pendulum-v1"), skip)

    def act(obs):
        return np.zeros(1, np.float32)

    stored = audit(lambda: act, make, cases=2)
    total, steps = own_loop(make(), act, stored["cases"][0]["seed"])
    assert (earned(stored)[0], stored["budgets"][0]["episode_steps"]) == (pytest.approx(total), steps)


@pytest.mark.slow
@pytest.mark.parametrize("limit", [24, 23])
def test_an_exact_model_is_not_accused_by_plans_that_reach_the_limit(limit):
    report = wmaudit.audit_planner(
        model=exact(4), reference=lambda: RepeatAction(TimeLimit(Line(), limit), 4), budgets=[8, 32], cases=60
    )
    assert report.verdict == "clean"


def test_old_gyms_limit_under_a_repeat():
    import gym

    class Twice(gym.Wrapper):
        def step(self, action):
            self.env.step(action)
            return self.env.step(action)

    stored = audit(lambda: lambda obs: 1, lambda: Twice(gym.make("MountainCar-v0", disable_env_checker=True)))
    assert (stored["budgets"][0]["episode_steps"], earned(stored)) == (100, [-100] * 3)


class Doors(gymnasium.Env):
    """One of four doors is open, and the observation says which. It pays 1, and the others cost 1."""

    action_space, observation_space = gymnasium.spaces.Discrete(4), gymnasium.spaces.Box(0, 4, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.open = int(self.np_random.integers(4))
        return np.float32([self.open]), {}

    def step(self, action):
        reward, self.open = 1.0 if action == self.open else -1.0, (self.open + 1) % 4
        return np.float32([self.open]), reward, False, False, {}

    def action_masks(self):
        return np.arange(4) == self.open


def doors():
    return TimeLimit(Doors(), 30)


@pytest.fixture(scope="module")
def maskable():
    from sb3_contrib import MaskablePPO

    return MaskablePPO("MlpPolicy", doors(), seed=0, policy_kwargs={"net_arch": [4]})


@pytest.mark.parametrize(
    ("reference", "options", "steps"),
    [(doors, {}, 30), (in_a_vector(doors), {}, 30), (doors, {"warm_up": 3}, 27)],
)
def test_maskable_ppo_earns_what_its_own_evaluation_says(maskable, reference, options, steps):
    from sb3_contrib.common.maskable.evaluation import evaluate_policy

    assert evaluate_policy(maskable, doors(), 3, warn=False) == (30, 0)
    assert evaluate_policy(maskable, doors(), 3, warn=False, use_masking=False)[0] < 15
    for agent in (
        maskable,
        Policy(maskable, batched=False),
        lambda: lambda obs, action_masks: maskable.predict(obs, action_masks=action_masks)[0],
        Batched(lambda: lambda obs, action_masks: action_masks.argmax(axis=1)),
    ):
        assert earned(audit(agent, reference, **options)) == [steps] * 3


def test_a_maskable_policy_is_masked_in_the_model_too(maskable, monkeypatch):
    monkeypatch.setattr("wmaudit.checks.conventions.check_conventions", lambda *_: ([], 0.0, None))

    def step(obs, action):
        return (obs + 1) % 4, np.where(action == obs[:, 0], 1.0, -1.0)

    def played(model, policy):
        stored = wmaudit.audit_policies(
            model=model, reference=doors, policies=[policy] * 2, cases=3
        ).to_dict()
        return {total for case in stored["cases"] for total in (*case["predicted"], *case["executed"])}

    assert played(step, Policy(maskable, action_masks=lambda obs: np.arange(4) == obs)) == {30}
    assert played(Environment(doors), maskable) == {30}
    with pytest.raises(InputError, match="action_masks=fn"):
        played(step, maskable)


class Flattened:
    """A dm_env wrapper, which has no way to take a seed."""

    def __init__(self):
        from dm_control import suite

        self._env = suite.load("pendulum", "swingup", task_kwargs={"time_limit": 0.1})

    def action_spec(self):
        return self._env.action_spec()

    def reset(self):
        return self._flat(self._env.reset())

    def step(self, action):
        return self._flat(self._env.step(action))

    def _flat(self, step):
        seen = np.concatenate([*step.observation.values()])
        return step._replace(observation=seen, reward=seen[0])


class Unseeded(gymnasium.Env):
    """Gymnasium's API around that, which drops the seed."""

    action_space = BOX

    def __init__(self):
        self.inner = Flattened()

    def reset(self, *, seed=None, options=None):
        return self.inner.reset().observation, {}

    def step(self, action):
        step = self.inner.step(action)
        return step.observation, step.reward, False, step.last(), {}


@pytest.mark.parametrize("make", [Flattened, Unseeded])
def test_dm_control_is_seeded_through_the_users_wrappers(make):
    first, again, other = (earned(audit(lambda: lambda obs: 0.5, make, seed=seed)) for seed in (0, 0, 1))
    assert first == again
    assert len({*first, *other}) == 6


class Bare:
    is_closed = False

    def reset(self):
        return np.zeros(1)

    def step(self, action):
        return np.zeros(1), 1.0, False

    def close(self):
        self.is_closed = True


@pytest.mark.parametrize("kind", [Bare, Line])
def test_the_users_object_is_left_as_it_came(kind):
    def place(environment, start):
        environment.x = start
        return start

    own, narrow = kind(), gymnasium.spaces.Box(0, 0.5, (1,))
    reference = Environment(own, action_space=narrow, set_state=place)
    audit(lambda: lambda obs: 0.25, reference, episode_steps=3, starts=[[0.0], [1.0]])
    assert not own.is_closed
    assert not {"reset", "action_space"} & set(vars(own))


@pytest.mark.slow
def test_atari_in_a_vector_shows_the_same_frames_in_every_reset_mode():
    from ale_py.vector_env import AtariVectorEnv

    def frames(mode):
        seen = {}

        def make():
            def act(obs, running):
                for row in np.flatnonzero(running):
                    seen.setdefault((len(made), row), []).append(int(obs[row].sum()))
                return np.array([1, 0])  # the first row serves, and loses its life while the second waits

            made.append(None)
            return act

        made, options = [], {"autoreset_mode": mode, "episodic_life": True, "use_fire_reset": False}
        audit(Batched(make), lambda: AtariVectorEnv("breakout", 2, **options), cases=2, episode_steps=40)
        return seen[1, 0], seen[1, 1]

    serving, waiting = frames(AutoresetMode.NEXT_STEP)
    assert len(serving) < len(waiting) == 40
    assert frames(AutoresetMode.SAME_STEP) == (serving, waiting)


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_a_vector_environment_whose_infos_are_a_list(mode):
    def make():
        vector = gymnasium.make_vec("CartPole-v1", 2, "sync", vector_kwargs={"autoreset_mode": mode})
        return gymnasium.wrappers.vector.DictInfoToList(vector)

    stored = audit(Batched(lambda: lambda obs: np.ones(len(obs), int)), make, cases=4)
    single = gymnasium.make("CartPole-v1")
    assert earned(stored) == [own_loop(single, lambda obs: 1, case["seed"])[0] for case in stored["cases"]]


def libraries_own_returns(wrapped, stored, rows, action):
    """Each case's episode in the library's batch, in the row that its seed names."""
    import jax

    reset, step, totals = jax.jit(wrapped.reset), jax.jit(wrapped.step), []
    for case in stored["cases"]:
        state, row, total = (
            reset(np.tile(jax.random.PRNGKey(case["seed"]), (rows, 1))),
            case["seed"] % rows,
            0,
        )
        while not state.done[row]:
            state = step(state, np.tile(action, (rows, 1)))
            total += float(state.reward[row])
        totals.append(total)
    return totals


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compiling")
def test_brax_keeps_its_randomised_physics_and_the_users_wrappers():
    base, training = map(pytest.importorskip, ("brax.envs.base", "brax.envs.wrappers.training"))
    import jax.numpy as jnp

    class Paying(base.Env):
        """A step pays its gain, times the steps so far."""

        action_size = observation_size = 1
        backend = "none"

        def __init__(self):
            self.sys = {"gain": jnp.float32(1), "bonus": jnp.float32(0.5)}

        def reset(self, rng):
            return base.State(None, jnp.zeros(1), jnp.float32(0), jnp.float32(0))

        def step(self, state, action):
            return state.replace(
                obs=state.obs + 1, reward=self.sys["gain"] * state.obs[0] + self.sys["bonus"]
            )

    class Doubled(base.Wrapper):
        def step(self, state, action):
            state = self.env.step(state, action)
            return state.replace(reward=2 * state.reward)

    def randomised(physics):
        return physics | {"gain": jnp.float32([2, 3, 5])}, {"gain": 0, "bonus": None}

    wrapped = Doubled(training.wrap(Paying(), episode_length=6, action_repeat=2, randomization_fn=randomised))
    stored = audit(lambda: lambda obs: 0.0, wrapped, cases=12)
    assert earned(stored) == libraries_own_returns(wrapped, stored, 3, np.zeros(1))
    assert set(earned(stored)) == {2 * (15 * gain + 3) for gain in (2, 3, 5)}
    assert (stored["budgets"][0]["episode_steps"], stored["endings"]["ended"]) == (3, 0)


@pytest.mark.slow
@pytest.mark.parametrize("is_randomised", [False, True])
@pytest.mark.usefixtures("quick_compiling")
def test_playground_as_its_trainer_wraps_it(is_randomised, monkeypatch):
    playground = pytest.importorskip("mujoco_playground")
    import jax
    from mujoco import mjtDisableBit, mjx

    def without_joint_limits(model, put=mjx.put_model, **options):
        model.opt.disableflags |= mjtDisableBit.mjDSBL_CONSTRAINT.value
        return put(model, **options)

    # Compiling MJX takes most of the time, so it runs in the harder case alone, and without its solver.
    monkeypatch.setattr(mjx, "put_model", without_joint_limits)
    monkeypatch.setattr(mjx, "forward", lambda model, data: data)
    if not is_randomised:
        monkeypatch.setattr(mjx, "step", lambda model, data: data.replace(qpos=data.qpos + 0.05 * data.ctrl))

    def randomised(model):
        axes = jax.tree.map(lambda _: None, model).tree_replace({"actuator_gear": 0})
        return model.tree_replace({"actuator_gear": model.actuator_gear * np.float32([[[0.1]], [[5]]])}), axes

    options = {"impl": "jax", "action_repeat": 3, "episode_length": 30}
    wrapped = playground.wrapper.wrap_for_brax_training(
        playground.registry.load("CartpoleBalance", config_overrides=options),
        episode_length=30,
        action_repeat=3,
        randomization_fn=randomised if is_randomised else None,
    )
    by_id = "playground/CartpoleBalance,impl=jax,action_repeat=3,episode_length=30"
    stored = audit(lambda: lambda obs: 0.5, wrapped if is_randomised else by_id, cases=2, seed=1)
    assert {case["seed"] % 2 for case in stored["cases"]} == {0, 1}
    # Beneath the automatic reset, which would draw the start from a split of the key.
    assert earned(stored) == pytest.approx(
        libraries_own_returns(wrapped.env, stored, 2, np.float32([0.5])), rel=1e-4
    )
    assert stored["budgets"][0]["episode_steps"] == 10
