"""A Pendulum model learned from gentle torques only, which a planner then drives at full torque."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

import wmaudit
from wmaudit.core.arrays import Floats

Model = Callable[[Floats, Floats], tuple[Floats, Floats]]

EPISODES = 100
STEPS = 30
FEATURES = 200
NAMES = "cos(angle)", "sin(angle)", "speed"


def collect(torque: float, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return real inputs and changes of state, under random torques within ±`torque`."""
    inputs, changes = [], []
    with gymnasium.make("Pendulum-v1") as pendulum:
        for _ in range(EPISODES):
            obs, _ = pendulum.reset(seed=int(rng.integers(2**31)))
            for action in rng.uniform(-torque, torque, (STEPS, 1)).astype(np.float32):
                next_obs, *_ = pendulum.step(action)
                inputs.append(np.concatenate([obs, action]))
                changes.append(next_obs - obs)
                obs = next_obs
    return np.array(inputs), np.array(changes)


def reward(obs: Floats, action: Floats) -> Floats:
    """Apply pendulum's own formula, so that only the dynamics are learned."""
    angle = np.arctan2(obs[:, 1], obs[:, 0])
    return np.asarray(-(angle**2 + 0.1 * obs[:, 2] ** 2 + 0.001 * action[:, 0] ** 2))


def learn(torque: float, seed: int) -> Model:
    """Fit a ridge regression on random cosine features."""
    rng = np.random.default_rng(seed)
    inputs, changes = collect(torque, rng)
    centre, scale = inputs.mean(axis=0), inputs.std(axis=0)
    # Single precision makes the cosines, which are most of the work, several times faster.
    directions = rng.normal(0.0, 0.5, (inputs.shape[1], FEATURES)).astype(np.float32)
    phases = rng.uniform(0.0, 2 * np.pi, FEATURES).astype(np.float32)

    def features(rows: Floats) -> Floats:
        angles = ((rows - centre) / scale) @ directions
        angles += phases
        return np.asarray(np.cos(angles, out=angles))

    design = features(inputs).astype(float)
    penalty = 1e-6 * len(design) * np.eye(FEATURES)
    weights = np.linalg.solve(design.T @ design + penalty, design.T @ changes).astype(np.float32)

    def learned_pendulum(obs: Floats, action: Floats) -> tuple[Floats, Floats]:
        return obs + features(np.concatenate([obs, action], axis=1)) @ weights, reward(obs, action)

    return learned_pendulum


def narrow_range(seed: int) -> wmaudit.Report:
    return wmaudit.audit_planner(
        model=learn(0.5, seed), reference="Pendulum-v1", seed=seed, feature_names=NAMES, progress=True
    )


def full_range(seed: int) -> wmaudit.Report:
    """Audit a good model on fixed cases, since it would go on to 300 before it cleared it."""
    return wmaudit.audit_planner(
        model=learn(2.0, seed),
        reference="Pendulum-v1",
        cases=80,
        seed=seed,
        feature_names=NAMES,
        progress=True,
    )


def closed_loop(seed: int) -> wmaudit.Report:
    return wmaudit.audit_agent(**_controlled(seed))


def before_fixing(seed: int) -> wmaudit.Report:
    return wmaudit.audit_agent(**_controlled(seed), budgets=[64])


def fixed(seed: int) -> wmaudit.Report:
    return wmaudit.fix(**_controlled(seed), budget=64)


def _controlled(seed: int) -> dict[str, Any]:
    agent = wmaudit.MPC(learn(0.5, seed), horizon=20, replan_every=10)
    shared = {"seed": seed, "feature_names": NAMES, "progress": True}
    return {"agent": agent, "reference": "Pendulum-v1", "episode_steps": 100, **shared}
