"""Small MDPs as dense arrays, and logs of them. Nothing here uses wmaudit's solvers."""

from dataclasses import dataclass

import numpy as np

from wmaudit.mdp import MDP

COLUMNS = ("episode", "state", "action", "reward", "next_state", "terminated")


@dataclass
class Toy:
    transitions: np.ndarray  # [S, A, S + 1]; the last outcome ends the episode
    rewards: np.ndarray  # [S, A]: the chance of a reward of 1
    start: np.ndarray
    discount: float = 0.8

    @property
    def declared(self):
        return {"discount": self.discount, "reward_range": (0, 1), "states": len(self.start)}

    @property
    def uniform(self):
        return np.full(self.rewards.shape, 1 / self.rewards.shape[1])

    @property
    def mdp(self):
        """With a terminal state after the others."""
        transitions = np.concatenate([self.transitions, np.zeros_like(self.transitions[:1])])
        transitions[-1, :, -1] = 1
        rewards = np.vstack([self.rewards, 0 * self.rewards[:1]])
        return MDP.from_arrays(transitions, rewards, layout="quantecon", start=[*self.start, 0])

    def value(self, policy):
        policy = np.asarray(policy)[: len(self.start)]
        flow = np.einsum("sa,sat->st", policy, self.transitions[..., :-1])
        paid = (policy * self.rewards).sum(axis=1)
        return self.start @ np.linalg.solve(np.eye(len(flow)) - self.discount * flow, paid)

    def log(self, episodes, seed=0, policy=None, steps=15):
        rng, policy = np.random.default_rng(seed), self.uniform if policy is None else np.asarray(policy)

        def draw(rows):
            return (rows.cumsum(axis=1)[:, :-1] <= rng.random((len(rows), 1))).sum(axis=1)

        episode, state, parts = np.arange(episodes), draw(np.tile(self.start, (episodes, 1))), []
        for _ in range(steps):
            action = draw(policy[state])
            successor = draw(self.transitions[state, action])
            reward, ended = rng.random(len(state)) < self.rewards[state, action], successor == len(self.start)
            parts.append((episode, state, action, reward.astype(float), successor, ended))
            episode, state = episode[~ended], successor[~ended]
        columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
        order = np.argsort(columns[0], kind="stable")
        return {name: column[order] for name, column in zip(COLUMNS, columns, strict=True)}


def random_toy(seed, states=4, actions=2):
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.full(states + 1, 0.4), (states, actions))
    return Toy(transitions, rng.random((states, actions)), rng.dirichlet(np.ones(states)))


def bandit(*chances):
    """One state, in which every action ends the episode."""
    return Toy(np.tile([0.0, 1.0], (1, len(chances), 1)), np.array([chances]), np.ones(1))


def columns(rows):
    return dict(zip(COLUMNS, map(list, zip(*rows, strict=True)), strict=True))


def write(path, log):
    lines = [",".join(log), *(",".join(map(str, row)) for row in zip(*log.values(), strict=True))]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def by_name(report):
    return {each["name"]: each for each in report["policies"]}


def holds(interval, truth):
    return interval["lower"] - 1e-12 <= truth <= interval["upper"] + 1e-12


def width(interval):
    return interval["upper"] - interval["lower"]
