"""Rewards and terminations into returns: one definition, for model and reference alike."""

import numpy as np

from wmaudit.core.arrays import Flags, Floats


def reached(terminated: Flags) -> Flags:
    """Marks the steps that take place, along the last axis. The step that terminates is the last one."""
    alive = np.ones_like(terminated)
    alive[..., 1:] = ~np.logical_or.accumulate(terminated[..., :-1], axis=-1)
    return alive


def earnings(rewards: Floats, terminated: Flags, discount: float) -> Floats:
    """Returns γ^t r_t for each step t that takes place, and 0 after those, whatever `rewards` holds there."""
    if terminated.any():
        rewards = np.where(reached(terminated), rewards, 0.0)
    if discount == 1:
        return rewards
    with np.errstate(invalid="ignore"):
        return np.asarray(rewards * discount ** np.arange(rewards.shape[-1]))


@np.errstate(over="ignore", invalid="ignore")
def total_return(rewards: Floats, terminated: Flags, discount: float) -> Floats:
    return np.asarray(earnings(rewards, terminated, discount).sum(axis=-1))
