"""MDPs as dense arrays, each with a logging policy, and logs drawn from them."""

from dataclasses import dataclass
from importlib.metadata import distribution

import numpy as np
from numba import njit


@dataclass
class World:
    transitions: np.ndarray  # [S, A, S]
    rewards: np.ndarray  # [S, A, S]
    terminal: np.ndarray  # [S]: entering one of these ends the episode
    start: np.ndarray
    discount: float
    reward_range: tuple
    time_limit: int
    logger: np.ndarray = None
    coin_rewards: bool = False  # a reward is 1 with the probability in `rewards`, and otherwise 0

    @property
    def declarations(self) -> dict:
        returns = {"return_range": (0, 1)} if self.discount == 1 else {}
        return {
            "discount": self.discount,
            "reward_range": self.reward_range,
            "states": len(self.start),
            **returns,
        }

    @property
    def mean_rewards(self):
        return (self.transitions * self.rewards).sum(axis=2)

    def values(self, policy):
        flow = np.einsum("sa,sat->st", policy, self.transitions) * ~self.terminal
        return np.linalg.solve(
            np.eye(len(flow)) - self.discount * flow, (policy * self.mean_rewards).sum(axis=1)
        )

    def value(self, policy) -> float:
        return float(self.start @ self.values(policy))

    def optimal(self, randomness: float = 0.0):
        actions, values, rewards = self.rewards.shape[1], np.zeros(len(self.start)), self.mean_rewards
        for _ in range(30):
            worth = rewards + self.discount * self.transitions @ (values * ~self.terminal)
            policy = np.eye(actions)[worth.round(12).argmax(axis=1)]
            values = self.values(policy)
        return (1 - randomness) * policy + randomness / actions

    def log(self, steps: int, seed: int) -> dict:
        sums = [np.cumsum(table, axis=-1) for table in (self.start, self.logger, self.transitions)]
        sums = [table / table[..., -1:] for table in sums]
        rng = np.random.default_rng(seed)
        episode, state, action, successor = _walk(*sums, self.terminal, self.time_limit, steps, rng)
        reward = self.rewards[state, action, successor]
        return {
            "episode": episode,
            "state": state,
            "action": action,
            "reward": (rng.random(steps) < reward).astype(float) if self.coin_rewards else reward,
            "next_state": successor,
            "terminated": self.terminal[successor],
        }


@njit(cache=True)
def _walk(start, logger, transitions, terminal, time_limit, steps, rng):
    rows, episode, age, state = np.empty((4, steps), np.int32), -1, time_limit, 0
    for step in range(steps):
        if age == time_limit or terminal[state]:
            episode, age, state = episode + 1, 0, np.searchsorted(start, rng.random(), "right")
        action = np.searchsorted(logger[state], rng.random(), "right")
        successor = np.searchsorted(transitions[state, action], rng.random(), "right")
        rows[0, step], rows[1, step], rows[2, step], rows[3, step] = episode, state, action, successor
        state, age = successor, age + 1
    return rows


def frozen_lake(size: str = "4x4") -> World:
    import gymnasium

    lake = gymnasium.make("FrozenLake-v1", map_name=size).unwrapped
    transitions, rewards = np.zeros((2, len(lake.P), 4, len(lake.P)))
    for state, choices in lake.P.items():
        for action, outcomes in choices.items():
            for chance, successor, reward, _ in outcomes:
                transitions[state, action, successor] += chance
                rewards[state, action, successor] = reward
    terminal = np.isin(lake.desc.ravel(), [b"H", b"G"])
    limit = {"4x4": 100, "8x8": 200}[size]
    world = World(transitions, rewards, terminal, lake.initial_state_distrib, 0.95, (0, 1), limit)
    world.logger = world.optimal(0.3)
    return world


def large_lake() -> World:
    return frozen_lake("8x8")


def riverswim() -> World:
    """Strehl and Littman's six states. Swimming upstream mostly fails, and pays only at the far end."""
    transitions, rewards = np.zeros((2, 6, 2, 6))
    for state in range(6):
        transitions[state, 0, max(state - 1, 0)] = 1
    for state in range(1, 5):
        transitions[state, 1, state - 1 : state + 2] = 0.1, 0.6, 0.3
    transitions[0, 1, :2], transitions[5, 1, 4:] = (0.7, 0.3), (0.7, 0.3)
    rewards[0, 0, 0], rewards[5, 1, 5] = 5, 10_000
    start, logger = np.array([0, 0.5, 0.5, 0, 0, 0]), np.tile([0.2, 0.8], (6, 1))
    return World(transitions, rewards, np.zeros(6, bool), start, 0.95, (0, 10_000), 200, logger)


def random_mdp(states: int = 12, actions: int = 3, seed: int = 0) -> World:
    """Some successors, starts and actions are very rare, and rewards are coin flips."""
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.full(states, 3 / states), (states, actions))
    rewards = np.repeat(rng.random((states, actions, 1)), states, axis=2)
    start, logger = rng.dirichlet(np.full(states, 0.3)), rng.dirichlet(np.ones(actions), states)
    return World(
        transitions, rewards, np.zeros(states, bool), start, 0.9, (0, 1), 50, logger, coin_rewards=True
    )


def icu_sepsis() -> World:
    """Logged by the clinicians' policy. State 713 is death and 714 survival, which pays 1."""
    with np.load(distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz")) as arrays:
        transitions, rewards, start, clinicians = (
            arrays[key] for key in ("tx_mat", "r_mat", "d_0", "expert_policy")
        )
    clinicians[clinicians.sum(axis=1) == 0, 0] = 1
    return World(transitions, rewards, np.arange(716) >= 713, start, 1.0, (0, 1), 10_000, clinicians)
