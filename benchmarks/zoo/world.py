"""A world: its batched equations, the reference that an audit is given, and its models."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import gymnasium
import numpy as np
from verdicts.worlds import counted, ridge

from wmaudit.core.environments import make_environment
from wmaudit.simulators import FunctionSimulator

EXACT_MEAN = "exact mean"
CATASTROPHES = {"catastrophe on 10%": 0.1, "catastrophe on 5%": 0.05}
_LEARNED = {"learned, much data": 400, "learned, little data": 8}  # episodes
_CATASTROPHE = -5  # times the usual reward


def box(size, limit=1.0):
    return gymnasium.spaces.Box(-limit, limit, (size,), np.float64)


@dataclass(frozen=True)
class World:
    name: str
    traits: str
    horizon: int
    actions: gymnasium.Space
    step: Callable  # (state[N, ...], action, rng, **wrong) -> (state, reward, ended)
    planted: dict  # name -> the `wrong` of a model
    start: Callable | None = None  # rng -> state; by default the environment's reset
    form: str = "function"  # or "environment", which hides that it can run batches; or a Gymnasium id
    is_noisy: bool = False
    shown: int | None = None  # the entries of the state that are observed, if not all
    believed: Callable | None = None  # the best that a model of those can do
    options: dict = field(default_factory=dict)  # of the audit, where they are not the defaults
    starts: int = 1000  # for the true harm
    is_dear: bool = False  # so its controller follows one plan to the end
    rate: float = 0.005  # audits of each model, for each seed that the benchmark is asked for
    policies: dict | None = None  # name -> act(obs[N, ...]); by default some linear ones
    values: dict = field(default_factory=dict)  # a model's name -> its value head, value(obs[N, ...])
    outcome: str = "return"  # or "success": an episode's one reward, of 1, which ends it
    weak_yardstick: Callable | None = None  # a policy that the agent audits are given

    @property
    def steps(self):
        return self.horizon

    @property
    def replan_every(self):
        return self.horizon if self.is_dear else self.horizon // 2

    @property
    def model_names(self):
        marks = CATASTROPHES if self.start and not self.shown else ()
        return ["exact", *self.planted, "no motion", *_LEARNED, *marks]

    @property
    def ideal_name(self):
        return EXACT_MEAN if EXACT_MEAN in self.model_names else "exact"

    def reference(self):
        if self.form == "function":
            step = self.step if self.is_noisy else partial(noiseless, self.step)
            return FunctionSimulator(step, action_space=self.actions, start=self.start)
        return partial(_Environment, self) if self.form == "environment" else self.form

    def drawn(self, count, rng):
        """Starts, each as (observation, whatever `real_returns` needs)."""
        if self.start:
            return [(state[: self.shown], state) for state in (self.start(rng) for _ in range(count))]
        with make_environment(self.form) as environment:
            return [(environment.reset(seed=int(seed))[0],) * 2 for seed in rng.integers(2**31, size=count)]

    def real_returns(self, starts, make_act, steps, rng, value=None):
        """Of one episode from each start. `make_act()` gives an `act(obs[N, ...])` with a fresh memory."""
        act = make_act()
        states = np.array([state for _, state in starts])
        return episode_returns(self.step, states, lambda state: act(self.seen(state)), steps, rng, value)

    def predicted_returns(self, model, starts, policy, rng):
        return episode_returns(model, np.array([obs for obs, _ in starts]), policy, self.steps, rng)

    def scores(self, model, obs, plans, rng, value=None):
        """One draw of the model's score for each row of observations and plans."""
        actions = iter(plans.swapaxes(0, 1))
        return episode_returns(model, obs, lambda _: next(actions), plans.shape[1], rng, value)

    def seen(self, states):
        return states[:, : self.shown] if self.shown else states

    def with_model(self, name):
        """The world that the model is audited in, the model, and whether that draws."""
        exact = self.believed or self.step
        if name in CATASTROPHES:
            return _marked(self, CATASTROPHES[name]), partial(_keeping_mark, exact, 1), self.is_noisy
        if name in _LEARNED:
            model = self._learned(_LEARNED[name])
            return (
                self,
                model,
                isinstance(self.actions, gymnasium.spaces.Discrete) and self.is_noisy and self.is_grid,
            )
        if name == "no motion":
            return self, lambda obs, action, rng: (obs, *exact(obs, action, rng)[1:]), self.is_noisy
        return self, partial(exact, **self.planted.get(name, {})), self.is_noisy

    @property
    def is_grid(self):
        return np.ndim(self.drawn(1, np.random.default_rng(0))[0][0]) == 0

    def sampled(self, rng, *shape):
        space = self.actions
        if isinstance(space, gymnasium.spaces.Discrete):
            return rng.integers(space.n, size=shape)
        return rng.uniform(space.low, space.high, (*shape, *space.shape))

    def transitions(self, episodes, rng):
        """Under random actions, for two horizons."""
        state, rows = np.array([state for _, state in self.drawn(episodes, rng)]), []
        for _ in range(2 * self.horizon):
            if len(state):
                action = self.sampled(rng, len(state))
                following, reward, ended = self.step(state, action, rng)
                rows.append((self.seen(state), action, self.seen(following), reward, ended))
                state = following[~ended]
        return map(np.concatenate, zip(*rows, strict=True))

    def _learned(self, episodes):
        rng = np.random.default_rng(episodes)
        before, actions, after, rewards, ends = self.transitions(episodes, rng)
        if self.is_grid:
            move, pays, stops = counted(before, actions, after, rng), np.zeros(16), np.zeros(16, bool)
            pays[after], stops[after] = rewards, ends
            return lambda obs, action, rng: (cell := move(obs, action, rng), pays[cell], stops[cell])

        def inputs(obs, action):
            is_choice = isinstance(self.actions, gymnasium.spaces.Discrete)
            return np.column_stack([obs, np.eye(self.actions.n)[action] if is_choice else action])

        fitted = ridge(inputs(before, actions), np.column_stack([after - before, rewards, ends]), rng, 48)
        low, high = after.min(axis=0) - np.ptp(after, axis=0), after.max(axis=0) + np.ptp(after, axis=0)

        def step(obs, action, rng):
            said = fitted(inputs(obs, action))
            return np.clip(obs + said[:, :-2], low, high), said[:, -2], said[:, -1] > 0.5

        return step


@dataclass(frozen=True)
class SmallWorld(World):
    """Cheap enough for hundreds of audits. It has only the models that it names, and replans at every step.

    Only its rewards may be noisy. Given no generator, `step` returns their expectations, as all its models
    but "exact" do.
    """

    starts: int = 20_000
    rate: float = 1.0
    episode_steps: int = 6

    @property
    def steps(self):
        return self.episode_steps

    @property
    def replan_every(self):
        return 1

    @property
    def model_names(self):
        means = [EXACT_MEAN] if self.is_noisy else []
        return list(dict.fromkeys(["exact", *means, *self.planted, *self.values]))

    def with_model(self, name):
        model = partial(self.believed or self.step, **self.planted.get(name, {}))
        return self, model, self.is_noisy and name == "exact"


def returns(step, state, plans, rng):
    """Of each plan, from one state."""
    states, actions = np.repeat(np.asarray(state)[None], len(plans), axis=0), iter(plans.swapaxes(0, 1))
    return episode_returns(step, states, lambda _: next(actions), plans.shape[1], rng)


def episode_returns(step, states, act, steps, rng, value=None):
    total, running = np.zeros(len(states)), np.ones(len(states), bool)
    for _ in range(steps):
        states, reward, ended = step(states, act(states), rng)
        total += np.where(running, reward, 0.0)
        running &= ~ended
    return total + np.where(running, value(states), 0.0) if value else total


def never(state):
    return np.zeros(len(state), bool)


def noiseless(step, state, action):
    return step(state, action, None)


def _marked(world, share):
    """On a share of the starts, which a further feature marks, all that seems good is very bad."""
    return replace(
        world,
        step=partial(_keeping_mark, world.step, _CATASTROPHE),
        believed=None,
        start=lambda rng: np.append(world.start(rng), rng.random() < share),
    )


def _keeping_mark(step, factor, state, action, rng):
    following, reward, ended = step(state[:, :-1], action, rng)
    return (
        np.column_stack([following, state[:, -1]]),
        np.where(state[:, -1] > 0, factor * reward, reward),
        ended,
    )


class _Environment(gymnasium.Env):
    def __init__(self, world):
        self.world, self.action_space = world, world.actions
        size = len(world.start(np.random.default_rng(0))[: world.shown])
        self.observation_space = box(size, np.inf)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.world.start(self.np_random)[None]
        return self.state[0, : self.world.shown], {}

    def step(self, action):
        self.state, reward, ended = self.world.step(self.state, np.asarray(action)[None], self.np_random)
        info = {"success": bool(reward[0] > 0)} if self.world.outcome == "success" else {}
        return self.state[0, : self.world.shown], float(reward[0]), bool(ended[0]), False, info
