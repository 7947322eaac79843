"""From an exploited Pendulum model to a confirmed gain in real return.

    python examples/pendulum_remedies.py

Five small models learn from gentle torques only, and a planner drives them at full torque. Every remedy is
then tried, and the reports go to out/remedies/.
"""

import gymnasium
import numpy as np

import wmaudit
from wmaudit.models import Ensemble

FEATURES = 200


def collect(torque, episodes=100, steps=30, seed=0):
    """Real transitions under random torques, in the form in which `train` is given new ones."""
    rng, rows = np.random.default_rng(seed), []
    with gymnasium.make("Pendulum-v1") as pendulum:
        for _ in range(episodes):
            obs, _ = pendulum.reset(seed=int(rng.integers(2**31)))
            for action in rng.uniform(-torque, torque, (steps, 1)).astype(np.float32):
                rows.append((obs, action, obs := pendulum.step(action)[0]))
    names = ("observations", "actions", "next_observations")
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def fit(data, seed=0, features=FEATURES):
    """Ridge regression on random cosine features, with Pendulum's own reward formula."""
    rng = np.random.default_rng(seed)
    inputs = np.concatenate([data["observations"], data["actions"]], axis=1)
    directions = (rng.normal(0, 0.5, (4, features)) / inputs.std(axis=0)[:, None]).astype(np.float32)
    phases = rng.uniform(0, 2 * np.pi, features).astype(np.float32)

    def basis(rows):
        return np.cos(rows.astype(np.float32) @ directions + phases)

    design, changes = basis(inputs).astype(float), data["next_observations"] - data["observations"]
    penalty = 1e-6 * len(design) * np.eye(features)
    weights = np.linalg.solve(design.T @ design + penalty, design.T @ changes).astype(np.float32)

    def learned_pendulum(obs, action):
        angle = np.arctan2(obs[:, 1], obs[:, 0])
        reward = -(angle**2 + 0.1 * obs[:, 2] ** 2 + 0.001 * action[:, 0] ** 2)
        return obs + basis(np.concatenate([obs, action], axis=1)) @ weights, reward

    return learned_pendulum


def ensemble(data, members=5):
    return Ensemble([fit(data, seed) for seed in range(members)])


def main(out="out/remedies", members=5, budget=256, cases=60, remedies=None):
    gentle = collect(torque=0.5)
    model = ensemble(gentle, members)

    def train(transitions):  # a new model, from the old data and the new
        return ensemble({name: np.concatenate([gentle[name], transitions[name]]) for name in gentle}, members)

    problem = {"model": model, "reference": "Pendulum-v1", "planner": "cem,iterations=4", "horizon": 30}
    audit = wmaudit.audit_planner(**problem, budgets=[budget], cases=cases)
    print(f"{audit.verdict}: {audit.summary}\n")
    audit.save(f"{out}/audit")

    report = wmaudit.compare(**problem, budget=budget, cases=cases, remedies=remedies, train=train)
    print(report)
    report.save(f"{out}/compare")
    return audit, report


if __name__ == "__main__":
    main()
