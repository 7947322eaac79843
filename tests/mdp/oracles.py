"""Dense MDPs and brute force, sharing no code with wmaudit."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from wmaudit import audit_mdp
from wmaudit.mdp import MDP


@dataclass(frozen=True)
class Dense:
    transitions: np.ndarray  # [S, A, S]
    rewards: np.ndarray  # [S, A]
    available: np.ndarray
    start: np.ndarray

    @property
    def mdp(self):
        rewards = np.where(self.available, self.rewards, -np.inf)
        return MDP.from_arrays(self.transitions, rewards, layout="quantecon", start=self.start)

    def state_values(self, policies, discount):
        policies = np.asarray(policies) * self.available
        flows = np.einsum("...sa,sat->...st", policies, self.transitions)
        paid = (policies * self.rewards).sum(axis=-1)[..., None]
        return np.linalg.solve(np.eye(len(self.start)) - discount * flows, paid)[..., 0]

    def values(self, policies, discount):
        return self.state_values(policies, discount) @ self.start

    def value(self, policy, discount, horizon=None):
        """Of one policy as a report holds it: a table, or a list of tables whose last one repeats."""
        tables = np.reshape(policy, (-1, *self.rewards.shape)) * self.available
        values = np.zeros(len(self.start)) if horizon else self.state_values(tables[-1], discount)
        for step in reversed(range(horizon or len(tables) - 1)):
            worth = self.rewards + discount * self.transitions @ values
            values = (tables[min(step, len(tables) - 1)] * worth).sum(axis=1)
        return values @ self.start

    def deterministic(self):
        options = [np.flatnonzero(row) if row.any() else [0] for row in self.available]
        return np.eye(self.available.shape[1])[list(itertools.product(*options))]

    def sampled(self, rng, count=600):
        weights = rng.gamma(0.3, size=(count, *self.available.shape)) * self.available + 1e-300
        return np.concatenate([self.deterministic(), weights / weights.sum(axis=-1, keepdims=True)])


def dense(transitions, rewards, start=None):
    transitions = np.asarray(transitions, dtype=float)
    states, actions = transitions.shape[:2]
    rewards = np.broadcast_to(np.reshape(rewards, (states, -1)), (states, actions)).astype(float)
    start = np.full(states, 1 / states) if start is None else np.asarray(start, dtype=float)
    return Dense(transitions, rewards, np.ones((states, actions), dtype=bool), start)


def random_pair(seed, *, plain=False, states=None):
    """(model, reference, discount). Unless plain, some have terminal states, unavailable actions, zeros,
    negative rewards, rewards of their own, or a discount near 1."""
    rng = np.random.default_rng(seed)
    states, actions = states or rng.integers(2, 5), rng.integers(2, 4)

    def dynamics():
        rows = rng.dirichlet(np.full(states, 0.5), (states, actions))
        rows *= plain | (rows > 0.15)
        return rows / rows.sum(axis=-1, keepdims=True)

    reference = dense(dynamics(), rng.random((states, actions)), rng.dirichlet(np.ones(states)))
    error = rng.choice([0.05, 0.3, 1.0])
    transitions = (1 - error) * reference.transitions + error * dynamics()
    if plain:
        return replace(reference, transitions=transitions), reference, 0.9
    available = rng.random((states, actions)) < 0.8
    available[:, 0], available[0] = True, True
    available[-1] &= rng.random() < 0.6
    reference = replace(
        reference, available=available, rewards=(reference.rewards - 0.5) * rng.choice([1, 100])
    )
    rewards = reference.rewards + rng.choice([0, 0.3]) * rng.normal(size=(states, actions))
    return (
        replace(reference, transitions=transitions, rewards=rewards),
        reference,
        rng.choice([0.3, 0.9, 0.999]),
    )


def brute_gap(model_values, reference_values):
    model_values, reference_values = np.asarray(model_values), np.asarray(reference_values)
    return np.minimum(
        model_values[:, None] - model_values, reference_values - reference_values[:, None]
    ).max()


def gap_on(policies, model, reference, discount):
    return brute_gap(model.values(policies, discount), reference.values(policies, discount))


def audit(model, reference, discount, **options):
    # The search stops by itself. Only tests that hold wherever it is cut off set a limit that bites.
    options.setdefault("time_limit", 60)
    return audit_mdp(model=model.mdp, reference=reference.mdp, discount=discount, **options).to_dict()


def margin(report, model, reference):
    """The smaller margin of the report's witness, recomputed."""
    first, second = (report["witness"][role] for role in ("model_prefers", "reference_prefers"))
    timing = report["settings"]["discount"], report["settings"]["horizon"]
    return min(
        model.value(first, *timing) - model.value(second, *timing),
        reference.value(second, *timing) - reference.value(first, *timing),
    )


# Appendix D of arXiv 2605.15960, as [S, A, S].
_TRUE = [
    [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]],
    [[0.5, 0.3, 0.2], [0.1, 0.2, 0.7]],
    [[0.4, 0.3, 0.3], [0.1, 0.1, 0.8]],
]
PAPER = dense(_TRUE, [1, 0, 0])
PANEL_A = dense([[[0.4, 0.3, 0.3]] * 2, [[0.2, 0.5, 0.3]] * 2, [[0.3, 0.3, 0.4]] * 2], [1, 0, 0])
PANEL_B = dense(0.7 * PAPER.transitions + 0.1, [1, 0, 0])


def theta(value, states=3):
    return np.tile([value, 1 - value], (states, 1))


def write_csv(path, mdp, states=None, actions=None):
    states, actions = states or range(len(mdp.start)), actions or range(mdp.rewards.shape[1])
    rows = [
        f"{states[s]},{actions[a]},{states[t]},{mdp.transitions[s, a, t]:.15g},{mdp.rewards[s, a]:.15g}\n"
        for s, a, t in np.argwhere(mdp.transitions * mdp.available[..., None])
    ]
    path.write_text("state,action,next_state,probability,reward\n" + "".join(rows), encoding="utf-8")
    return path
