"""Faults in what a step returns: a change for a state, another time step, wrapped angles, and the reward."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from wmaudit.checks.conventions.repeats import TIMES
from wmaudit.checks.wiring.adapters import (
    MOTION,
    REWARD,
    TIME,
    WRAP,
    Adapter,
    Chain,
    Part,
    numbers,
    standardised,
)
from wmaudit.checks.wiring.evidence import REWARDS, Evidence, Steps
from wmaudit.checks.wiring.features import regressed
from wmaudit.checks.wiring.search import fitted
from wmaudit.core.arrays import Floats
from wmaudit.core.text import listing, number

_PERIODS = {2 * math.pi: "2 pi (6.28)", 360.0: "360", math.pi: "pi (3.14)"}
_JUMP = 0.5  # of a feature's range: a wrap crosses nearly all of it, and ordinary error little
_NEAR = 0.15  # of a period: room for the model's own error beside a whole turn
_MOSTLY = 0.8  # of features or of rows, so that a few that the model gets wrong do not hide a fault
_CHANGED = 0.2  # in a slope's logarithm, or about a fifth: less passes for a learned model's own error
_LARGE = 0.5  # in the same logarithm: a factor of 1.65
_UNALIKE = 1.25  # times the smallest slope: slopes that are nearer are one time step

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


def _delta(parts: Sequence[Part], is_missing: bool) -> Adapter:
    where = parts[0].where if len(parts) == 1 else ""
    words = (
        f"The model returns the change of state{where}, and not the next state: add obs to it."
        if is_missing
        else f"The model adds obs{where} to what is already the next state: take obs off it."
    )
    template = "{obs} + {next_obs}" if is_missing else "{next_obs} - {obs}"
    return Adapter("delta", MOTION, lambda: words, {"next_obs": template}, parts=parts)


def _stretched(parts: Sequence[Part], is_even: bool, scale: Floats, offset: Floats) -> Adapter:
    def words() -> str:
        ratio = float(scale[0])
        longer, shorter = ("reference", "model") if ratio > 1 else ("model", "reference")
        return (
            f"The time steps differ: a step of the {longer} lasts {number(max(ratio, 1 / ratio))} times as "
            f"long as one of the {shorter}. The lines below only stretch each step, so set the model's own "
            "time step if you can."
        )

    confounder = (
        f"A model that predicts too {'little' if scale[0] > 1 else 'much'} motion in every feature gives "
        "the same data."
    )
    template = {"next_obs": "{obs} + {scale} * ({next_obs} - {obs})"}
    values = {"scale": scale, "offset": offset}
    return Adapter(
        "time-step",
        TIME,
        words,
        template,
        values,
        parts,
        confounder,
        partial(_stretched, parts, is_even),
        is_flexible=not is_even,
        is_evident=is_even,
    )


def _repeated(times: int) -> Adapter:
    words = f"The time steps differ: a step of the reference is {times} steps of the model."
    return Adapter("time-step", MOTION, lambda: words, is_flexible=True, repeat=times)


def _change_rescaled(part: Part, scale: Floats, offset: Floats) -> Adapter:
    def words() -> str:
        shifted = f" and the offset {numbers(offset)}" if offset.any() else ""
        return (
            f"The change that the model predicts{part.where} is left normalised, with the scale "
            f"{numbers(scale)}{shifted}."
        )

    _, back, values = standardised("", scale, offset)
    template = {"next_obs": "{obs} + " + back.format("({next_obs} - {obs})")}
    confounder = "Wrong physical constants can give the same data."
    return Adapter(
        "change-scale",
        TIME,
        words,
        template,
        values,
        [part],
        confounder,
        partial(_change_rescaled, part),
        is_flexible=True,
    )


def _wrapped(part: Part, periods: Floats, low: float | None) -> Adapter:
    """Makes the adapter that wraps angles from `low`. With no `low`, it undoes the model's own wrapping."""
    period = float(periods.max())
    which = listing([part.names[at] for at in np.flatnonzero(periods).tolist()])
    how = f"with the period {_PERIODS.get(period, number(period))}"
    if low is None:
        words = f"The model wraps the angle {which}, {how}, and the reference lets it run on."
        template = "{next_obs} - {periods} * {xp}.round(({next_obs} - {obs}) / {period})"
    else:
        ends = f"{number(low)} to {number(low + period)}"
        words = f"The reference wraps the angle {which} into {ends}, {how}, and the model does not."
        shifted = "({next_obs} + {shift})" if low else "{next_obs}"
        template = f"{{next_obs}} - {{periods}} * {{xp}}.floor({shifted} / {{period}})"
    values = {"periods": periods, "period": period, "shift": -(low or 0.0)}
    return Adapter(
        "angle-wrap", MOTION if low is None else WRAP, lambda: words, {"next_obs": template}, values, [part]
    )


def deltas(evidence: Evidence, base: Chain) -> Iterator[Chain]:
    parts = [part for part in evidence.parts if part.kind in "if"]
    if isinstance(evidence, Steps) and parts and not any(adapter.kind == "delta" for adapter in base):
        for chosen in [parts, *([part] for part in parts if len(parts) > 1)]:
            yield from ((_delta(chosen, is_missing),) for is_missing in (True, False))


def time_steps(evidence: Evidence, base: Chain) -> Iterator[Chain]:
    parts = [part for part in evidence.parts if part.kind == "f" and len(part.shape) <= 1]
    if not isinstance(evidence, Steps) or any(
        adapter.kind in ("time-step", "change-scale") for adapter in base
    ):
        return
    yield from ((_repeated(times),) for times in TIMES)
    motions, slopes = [evidence.motion(base, part) for part in parts], []
    for part, (before, after, predicted) in zip(parts, motions, strict=True):
        slope, level = regressed(after - before, predicted - before)
        slopes += slope[np.any(after != before, axis=0) & (slope > 0)].tolist()
        # A wrong constant changes a few features, a time step all alike, and a normalisation all unalike.
        is_changed = (slope > 0) & (np.abs(np.log(np.abs(slope))) > _CHANGED)
        is_general = is_changed.sum() >= max(_MOSTLY * np.any(after != before, axis=0).sum(), 2)
        if (
            is_general
            and slope.min() > 0
            and slope.max() > _UNALIKE * slope.min()
            and np.isfinite(level).all()
        ):
            yield (_change_rescaled(part, slope, level),)
    if slopes:
        # A stretched step is only near another, and keeps the model's own error. So it is enough if every
        # feature that moves is off by one large factor, which neither constants nor poor training give.
        moving = sum(np.any(after != before, axis=0).sum() for before, after, _ in motions)
        is_even = 1 < len(slopes) == moving and max(slopes) < _UNALIKE * min(slopes)
        is_even = bool(is_even and abs(np.log(np.median(slopes))) > _LARGE)
        yield fitted(evidence, base, (_stretched(parts, is_even, np.median(slopes)[None], np.zeros(1)),))


def wraps(evidence: Evidence, base: Chain) -> Iterator[Chain]:
    if not isinstance(evidence, Steps) or any(adapter.kind == "angle-wrap" for adapter in base):
        return
    for part in evidence.parts:
        if part.kind != "f" or len(part.shape) > 1:
            continue
        # Where an episode ends, a jump is more likely a reset that the model has learned.
        _, after, predicted = (level[~evidence.rows.ended] for level in evidence.motion(base, part))
        misses, lows, widths = np.abs(predicted - after), after.min(axis=0), np.ptp(after, axis=0)
        jumps = [
            np.median(miss[miss > _JUMP * width])
            for miss, width in zip(misses.T, widths, strict=True)
            if np.any(miss > _JUMP * width)
        ]
        others = {
            float(f"{jump:.2g}")
            for jump in jumps
            if not any(abs(jump / known - 1) < _NEAR for known in _PERIODS)
        }
        for period in (*_PERIODS, *sorted(filter(None, others))[:3]):
            turns = misses / period
            # A feature that is ever off by whole turns, and hardly ever by anything else, small or large.
            is_whole, is_large = np.abs(turns - np.round(turns)) < _NEAR, turns > 0.5
            chosen = (is_whole & is_large).sum(axis=0) > _MOSTLY * is_large.sum(axis=0)
            chosen &= is_whole.mean(axis=0) > _MOSTLY
            if chosen.any():
                low = 0.0 if lows[chosen].min() >= 0 else -period / 2
                yield from ((_wrapped(part, period * chosen, start),) for start in (low, None))


def _unsquashed(name: str) -> Adapter:
    words = f"The model's reward is left squashed by {name}."
    return Adapter("reward-squashed", REWARD, lambda: words, {"reward": _UNSQUASHED[name]})


def _rescaled(scale: Floats, offset: Floats) -> Adapter:
    def words() -> str:
        how = [f"is {numbers(1 / scale)} times the reference's"] if scale[0] != 1 else []
        how += [f"has an offset of {numbers(-offset / scale)} a step"] if offset[0] else []
        is_cost = scale[0] == -1 and not offset[0]
        return f"The model's reward {'is a cost: its sign is reversed' if is_cost else ' and '.join(how)}."

    _, back, values = standardised("", scale, offset)
    return Adapter("reward-scale", REWARD, words, {"reward": back.format("reward")}, values, remade=_rescaled)


def squashes(evidence: Evidence, base: Chain) -> Iterator[Chain]:
    if any(adapter.depth == REWARD for adapter in base):
        return
    if isinstance(evidence, Steps) and evidence.measuring(REWARDS).misses(base).is_settled:
        return
    if not evidence.ever_pays:  # whatever shrinks a reward would fit
        return
    is_stepwise, one = evidence.measures != "returns", np.ones(1)
    if is_stepwise:
        yield from ((_unsquashed(name),) for name in _UNSQUASHED)
    starts = [_rescaled(factor * one, 0 * one) for factor in (1, -1, 0.1, 10)]
    if isinstance(evidence, Steps):
        predicted = evidence.stepped(base).rewards.reshape(evidence.count, -1).mean(axis=1, keepdims=True)
        starts.append(_rescaled(*regressed(evidence.rows.rewards[:, None], np.nan_to_num(predicted))))
    start = min(starts, key=lambda adapter: evidence.error((*base, adapter)))
    yield fitted(evidence, base, (start,))
