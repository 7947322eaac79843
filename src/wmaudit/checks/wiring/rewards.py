"""Faults in the reward: one that is left squashed, or has another sign, scale or offset."""

from collections.abc import Iterator

import numpy as np

from wmaudit.checks.wiring.adapters import REWARD, Adapter, Chain, numbers, standardised
from wmaudit.checks.wiring.evidence import Evidence
from wmaudit.checks.wiring.fitting import fitted
from wmaudit.checks.wiring.steps import REWARDS, Steps
from wmaudit.checks.wiring.units import regressed
from wmaudit.core.arrays import Floats

_UNSQUASHED = {
    "symlog, as in DreamerV3 and TD-MPC2": "{xp}.sign(reward) * {xp}.expm1(abs(reward))",
    "tanh": "{xp}.arctanh({xp}.clip(reward, -0.9999999, 0.9999999))",
    "a sigmoid": "2 * {xp}.arctanh({xp}.clip(2 * reward - 1, -0.9999999, 0.9999999))",
    "a signed square root": "reward * abs(reward)",
    # The root of a quadratic, in the form that keeps its precision.
    "MuZero's scaling": (
        "{xp}.sign(reward) * ((2 * (abs(reward) + 1.001) / (1 + (1.004004 + 0.004 * abs(reward)) ** 0.5)) "
        "** 2 - 1)"
    ),
}


def _unsquashed(name: str) -> Adapter:
    words = f"The model's reward is left squashed by {name}."
    return Adapter("reward-squashed", REWARD, lambda: words, {"reward": _UNSQUASHED[name]})


def _rescaled(scale: Floats, offset: Floats) -> Adapter:
    def words() -> str:
        how = [f"is {numbers(1 / scale)} times the reference's"] * bool(scale[0] != 1)
        how += [f"has an offset of {numbers(-offset / scale)} a step"] * bool(offset[0])
        is_cost = scale[0] == -1 and not offset[0]
        return f"The model's reward {'is a cost: its sign is reversed' if is_cost else ' and '.join(how)}."

    _, back, values = standardised("", scale, offset)
    return Adapter("reward-scale", REWARD, words, {"reward": back.format("reward")}, values, remade=_rescaled)


def squashes(evidence: Evidence, base: Chain) -> Iterator[Chain]:
    if any(adapter.depth == REWARD for adapter in base):
        return
    if isinstance(evidence, Steps) and evidence.measuring(REWARDS).misses(base).is_settled:
        return
    is_stepwise, one = evidence.measures != "returns", np.ones(1)
    if is_stepwise:
        yield from ((_unsquashed(name),) for name in _UNSQUASHED)
    starts = [_rescaled(each * one, 0 * one) for each in (1, -1, 0.1, 10)]
    if isinstance(evidence, Steps):
        said = evidence.stepped(base).rewards.reshape(evidence.count, -1).mean(axis=1, keepdims=True)
        starts.append(_rescaled(*regressed(evidence.rows.rewards[:, None], np.nan_to_num(said))))
    start = min(starts, key=lambda each: evidence.error((*base, each)))
    yield fitted(evidence, base, (start,))
