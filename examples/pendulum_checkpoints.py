"""Train a policy inside a learned Pendulum model, and find where real return stops following.

    python examples/pendulum_checkpoints.py

The model has seen gentle torques only. The report goes to out/checkpoints/.
"""

import numpy as np
from pendulum_remedies import collect, fit

import wmaudit

HORIZON = 40
HIDDEN = 16


def torque(weights, obs):
    """A network with one hidden layer. Leading axes of `weights` hold a population of them."""
    first = weights[..., : 3 * HIDDEN].reshape(*weights.shape[:-1], 3, HIDDEN)
    hidden = np.tanh((obs / [1, 1, 4]) @ first + weights[..., None, 3 * HIDDEN : 4 * HIDDEN])
    return 2 * np.tanh(hidden @ weights[..., 4 * HIDDEN :, None] / 4)


def train_in(model, starts, saved_at, population=24, seed=0):
    """Evolution strategies on imagined episodes. The policy never meets the real pendulum."""
    rng = np.random.default_rng(seed)
    weights = np.concatenate([rng.normal(size=4 * HIDDEN), np.zeros(HIDDEN)])
    checkpoints = {}
    for update in range(max(saved_at) + 1):
        if update in saved_at:
            checkpoints[f"update {update}"] = lambda obs, weights=weights: torque(weights, obs)
        half = rng.normal(size=(population // 2, len(weights)))
        noise = np.concatenate([half, -half])
        obs, returns = np.tile(rng.choice(starts, 24), (population, 1, 1)), np.zeros(population)
        for _ in range(HORIZON):
            following, reward = model(obs.reshape(-1, 3), torque(weights + 0.3 * noise, obs).reshape(-1, 1))
            obs, returns = following.reshape(obs.shape), returns + reward.reshape(population, -1).mean(axis=1)
        weights = weights + (returns - returns.mean()) / returns.std() @ noise / population
    return checkpoints


def main(out="out/checkpoints", saved_at=(0, 2, 4, 8, 16, 32, 64, 128), **sizes):
    data = collect(torque=0.5)
    model = fit(data)
    checkpoints = train_in(model, data["observations"][::30], saved_at)

    report = wmaudit.audit_policies(
        model=model, reference="Pendulum-v1", policies=checkpoints, horizon=HORIZON, **sizes
    )
    print(report)
    report.save(out)
    return report


if __name__ == "__main__":
    main()
