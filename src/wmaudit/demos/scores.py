"""Controllers that park a cart, scored by two simulators and on the real cart, whose motor lags.

One simulator leaves the lag out, so it favours the high gains that make the real cart oscillate.
"""

import numpy as np

import wmaudit
from wmaudit.core.arrays import Floats
from wmaudit.core.seeds import generator

GAINS = np.array([0.7, 1.2, 2.0, 3.0, 5.0, 8.0, 12.0, 16.0])
TIME_STEP, STEPS, REAL_LAG = 0.05, 60, 0.25
SIMULATED_TRIALS, REAL_TRIALS = 1000, 60


def success_rates(lag: float, trials: int, rng: np.random.Generator) -> Floats:
    """Return, for each gain, the share of trials that end near the mark and nearly at rest."""
    position = rng.uniform(-1, 1, (len(GAINS), trials))
    velocity, force = np.zeros_like(position), np.zeros_like(position)
    for _ in range(STEPS):
        command = -GAINS[:, None] * position - 1.4 * np.sqrt(GAINS[:, None]) * velocity
        force += (command - force) * TIME_STEP / (lag + TIME_STEP)
        velocity += TIME_STEP * (force + rng.normal(0, 0.5, position.shape))
        position += TIME_STEP * velocity
    return np.asarray(((np.abs(position) < 0.05) & (np.abs(velocity) < 0.15)).mean(axis=1))


def parking(seed: int) -> wmaudit.Report:
    lags = {"no lag": 0.0, "measured lag": 0.9 * REAL_LAG}
    return wmaudit.audit_scores(
        model={
            label: success_rates(lag, SIMULATED_TRIALS, generator(seed, 0, label))
            for label, lag in lags.items()
        },
        reference=success_rates(REAL_LAG, REAL_TRIALS, generator(seed, 0, "real")),
        name=[f"gain {gain:g}" for gain in GAINS],
        model_trials=SIMULATED_TRIALS,
        reference_trials=REAL_TRIALS,
    )
