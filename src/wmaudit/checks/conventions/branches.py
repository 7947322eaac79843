"""Both sides drawn many times from the same real state and action."""

from dataclasses import dataclass

import numpy as np

from wmaudit.checks.conventions.trials import Trials
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Floats


@dataclass(frozen=True)
class Draws:
    """Arrays are [point, draw, ...]."""

    states: Floats
    rewards: Floats
    terminated: Floats


def branch(trials: Trials, points: Array, draws: int) -> tuple[Draws, Draws]:
    """The reference's draws and the model's at each point, a row of (case, plan, repeat, step)."""
    experiment = trials.experiment
    model, features = experiment.step_model, experiment.features
    assert model is not None
    origins, actions, ends, rewards, terminated = [], [], [], [], []
    for number, (case, plan, repeat, t) in enumerate(points.tolist()):
        whole = trials.plans[case, plan]
        for draw in range(draws):
            fresh = experiment.seed(case, f"branch {number} {draw}")
            run = trials.run(case, whole, repeat, until=t + 1, branch={t: fresh})
            # A reference that does not replay reaches its own state each time; the model follows it there.
            last = run.steps - 1
            origins.append(run.observations[last])
            actions.append(whole[last])
            ends.append(run.observations[-1])
            rewards.append(run.rewards[last])
            terminated.append(run.terminated[last])
    step = model.step(observations.stack(origins), np.array(actions), experiment.rng(0, "branch model noise"))

    def grouped(states: Floats, rewards: Array, terminated: Array) -> Draws:
        shape = (len(points), draws)
        return Draws(
            states.reshape(*shape, -1), rewards.reshape(shape), terminated.reshape(shape).astype(float)
        )

    return (
        grouped(features.of(observations.stack(ends)), np.array(rewards), np.array(terminated)),
        grouped(features.of(step.observations), step.rewards, step.terminated),
    )
