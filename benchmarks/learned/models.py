"""Three usual kinds of learned model. Each is a function of a log, so that it can be trained again."""

import warnings

import numpy as np
from gymnasium.spaces import Discrete
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from verdicts.worlds import ridge

_MOST_SQUARED = 12  # inputs. With more, the polynomial is linear


def polynomial(inputs, targets, rng):
    powers = PolynomialFeatures(2 if inputs.shape[1] <= _MOST_SQUARED else 1).fit(inputs).powers_
    first, second = np.transpose([[*np.repeat(np.arange(len(row)), row), -1, -1][:2] for row in powers])

    def features(rows):
        rows = np.column_stack([rows, np.ones(len(rows))])
        return rows[:, first] * rows[:, second]

    design = features(inputs)
    weights = np.linalg.solve(design.T @ design + 1e-3 * np.eye(len(powers)), design.T @ targets)
    return lambda rows: features(rows) @ weights


def ramps(inputs, targets, rng):
    return ridge(inputs, targets, rng, 48)


def network(inputs, targets, rng):
    fitted = MLPRegressor(
        hidden_layer_sizes=(32, 32), learning_rate_init=0.01, max_iter=40, random_state=rng.integers(2**31)
    )
    with warnings.catch_warnings(action="ignore"):
        fitted.fit(inputs, targets)
    (one, two, three), (first, second, third) = fitted.coefs_, fitted.intercepts_
    return lambda rows: np.maximum(np.maximum(rows @ one + first, 0) @ two + second, 0) @ three + third


KINDS = {kind.__name__: kind for kind in (polynomial, ramps, network)}


def trained(kind, task, log, seed):
    """It learns the change of state and, unless the task's formula is known, the reward and the ending."""
    before, after = log["observations"], log["next_observations"]

    choices, reward = np.eye(task.actions.n) if isinstance(task.actions, Discrete) else None, task.reward

    def inputs(obs, action):
        return np.concatenate([obs, action if choices is None else choices[action]], axis=1)

    targets = np.column_stack([after - before, log["rewards"], log["terminals"]]).astype(float)
    given, wanted = (
        StandardScaler().fit(rows := inputs(before, log["actions"])),
        StandardScaler().fit(targets),
    )
    fitted = KINDS[kind](given.transform(rows), wanted.transform(targets), np.random.default_rng(seed))
    spread, room = np.sqrt(wanted.var_), 3 * np.ptp(after, axis=0)
    low, high = after.min(axis=0) - room, after.max(axis=0) + room

    def step(obs, action):
        said = fitted((inputs(obs, action) - given.mean_) / given.scale_) * spread + wanted.mean_
        following = np.minimum(np.maximum(obs + said[:, :-2], low), high)
        return (following, reward(following)) if reward else (following, said[:, -2], said[:, -1] > 0.5)

    step.__qualname__ = kind
    return step
