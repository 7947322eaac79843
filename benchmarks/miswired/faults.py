"""Each fault wraps a model, `step(obs, action, rng)`, with none of wmaudit's code."""

from dataclasses import dataclass, field, replace

import gymnasium
import numpy as np

from wmaudit.core.environments import make_environment


@dataclass(frozen=True)
class Planted:
    step: object
    kinds: tuple = ()
    late: int = 0  # steps by which the reference delays actions
    data: tuple = field(default=(), repr=False)  # real states, before and after


class Late(gymnasium.Wrapper):
    def __init__(self, environment, steps):
        super().__init__(environment)
        self.steps = steps

    def reset(self, **options):
        self.waiting = [np.zeros(self.action_space.shape, self.action_space.dtype)[()]] * self.steps
        return self.env.reset(**options)

    def step(self, action):
        self.waiting = [*self.waiting, np.array(action)[()]]
        return self.env.step(self.waiting.pop(0))


def reference_of(world, late):
    if not late:
        return world.reference()
    if world.form in ("function", "environment"):
        return lambda: Late(replace(world, form="environment").reference()(), late)
    return lambda: Late(make_environment(world.form), late)


def _either_way(rng, least, most, size=None):
    return rng.uniform(least, most, size) ** rng.choice([-1, 1], size)


def _shuffled(rng, size):
    while np.all((order := rng.permutation(size)) == np.arange(size)):
        pass
    return order


def _actions(step, convert):
    return lambda obs, action, rng: step(obs, convert(action), rng)


def _results(step, convert):
    return lambda obs, action, rng: convert(obs, *step(obs, action, rng))


def _states(step, into, out_of):
    def wrapped(obs, action, rng):
        following, *rest = step(into(obs), action, rng)
        return out_of(following), *rest

    return wrapped


class _Remembering:
    """It smooths its predicted change from call to call, and so from one plan into the next."""

    def __init__(self, step):
        self.inner, self.last = step, None

    def __call__(self, obs, action, rng):
        following, *rest = self.inner(obs, action, rng)
        change = following - obs
        if self.last is not None:
            change = 0.6 * change + 0.4 * np.resize(self.last, change.shape)
        self.last = change
        return obs + change, *rest


def planted(name, model, world, rng):
    """The model with one more fault, or None if the world cannot have it."""
    step, (before, after), space = model.step, model.data, world.actions
    is_box, size = isinstance(space, gymnasium.spaces.Box), before.shape[1] if before.ndim == 2 else 0
    mean, spread = before.mean(axis=0), np.where(before.std(axis=0) > 0, before.std(axis=0), 1.0)

    def having(kind, step, **changes):
        return replace(model, step=step, kinds=(*model.kinds, kind), **changes)

    match name:
        case "action scale" if is_box:
            factor = _either_way(rng, 1.5, 3)
            return having("action-scale", _actions(step, lambda action: factor * action))
        case "actions from 0 to 1" if is_box:
            return having(
                "action-scale", _actions(step, lambda action: space.low + action * (space.high - space.low))
            )
        case "action sign" if is_box:
            signs = 1 - 2 * np.eye(space.shape[0])[rng.integers(space.shape[0])]
            return having("action-sign", _actions(step, lambda action: action * signs))
        case "action order" if not is_box:
            numbering = _shuffled(rng, space.n)
            return having("action-order", _actions(step, lambda action: numbering[action]))
        case "action order" if space.shape[0] > 1:
            order = _shuffled(rng, space.shape[0])
            return having("action-order", _actions(step, lambda action: action[:, order]))
        case "action delay":
            return having("action-delay", step, late=int(rng.integers(1, 3)))
        case "feature order" if size > 1:
            order = _shuffled(rng, size)
            return having(
                "feature-order",
                _states(step, lambda obs: obs[:, order], lambda obs: obs[:, np.argsort(order)]),
            )
        case "normalisation" if size:
            return having(
                "feature-scale",
                _states(step, lambda obs: obs * spread + mean, lambda obs: (obs - mean) / spread),
            )
        case "offset" if size:
            origin = spread * rng.choice([-1, 1], size) * rng.uniform(0.5, 1.5, size)
            return having("feature-scale", _states(step, lambda obs: obs + origin, lambda obs: obs - origin))
        case "degrees" if size:
            factor = np.where(rng.permutation(size) < min(size, 2), np.degrees(1), 1.0)
            return having("feature-scale", _states(step, lambda obs: obs / factor, lambda obs: obs * factor))
        case "change for state" if size:
            return having("delta", _results(step, lambda obs, following, *rest: (following - obs, *rest)))
        case "state added twice" if size:
            return having("delta", _results(step, lambda obs, following, *rest: (following + obs, *rest)))
        case "time step" if size:
            share = _either_way(rng, 1.5, 3)
            return having(
                "time-step",
                _results(step, lambda obs, following, *rest: (obs + share * (following - obs), *rest)),
            )
        case "wrapped angle" if world.name == "Boat":  # the only one with an angle that passes pi
            turn = np.array([0, 0, 2 * np.pi])
            return having(
                "angle-wrap",
                _states(step, lambda obs: obs, lambda obs: obs - turn * np.round(obs / (2 * np.pi))),
            )
        case "state not advanced":
            return having("state-not-advanced", _results(step, lambda obs, following, *rest: (obs, *rest)))
        case "squashed reward":
            return having(
                "reward-squashed",
                _results(
                    step,
                    lambda obs, following, reward, ended: (
                        following,
                        np.sign(reward) * np.log1p(np.abs(reward)),
                        ended,
                    ),
                ),
            )
        case "memory" if size:
            return having("memory-not-reset", _Remembering(step))
        case "coupled rows" if size:
            return having(
                "rows-coupled",
                _results(
                    step,
                    lambda obs, following, *rest: (
                        obs
                        + (following - obs) * np.abs(after - before).mean() / np.abs(following - obs).mean(),
                        *rest,
                    ),
                ),
            )
    return None


OF_ACTIONS = ("action scale", "actions from 0 to 1", "action sign", "action order", "action delay")
OF_STATES = (
    "feature order",
    "normalisation",
    "offset",
    "degrees",
    "change for state",
    "state added twice",
    "time step",
)
SINGLE = (
    *OF_ACTIONS,
    *OF_STATES,
    "wrapped angle",
    "state not advanced",
    "squashed reward",
    "memory",
    "coupled rows",
)
