"""Faults in the actions: their scale, offset, sign, order and delay."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from wmaudit.checks.conventions.trials import LAGS
from wmaudit.checks.wiring.adapters import (
    ACTION_ORDER,
    ACTION_UNITS,
    DELAY,
    Adapter,
    Chain,
    numbers,
    standardised,
)
from wmaudit.checks.wiring.evidence import Evidence, Steps
from wmaudit.checks.wiring.search import climbed, fitted, is_moved, layouts, matched, swaps
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.text import count, listing
from wmaudit.planners.space import PlanSpace

_MOST_CLIMBED = 8  # actions, whose 28 swaps each cost a call
_MOST_CHOICES = 64  # each costs a call
# These only shape what is proposed, as do the starting values of fits. `Search` decides what is claimed.
_STAYING = 1e-3  # a little for staying put, so that actions which do nothing keep their places
_RIDGE = 0.01  # so that actions with the same effect can be solved for


def delay(steps: int) -> Adapter:
    return Adapter(
        "action-delay",
        DELAY,
        lambda: f"The reference applies each action {count(steps, 'step')} later than the model does.",
        confounder="Observations that arrive that late give the same data.",
        delay=steps,
    )


def reordered(order: Array) -> Adapter:
    words = f"The model takes its actions in the order {numbers(order)}."
    return Adapter(
        "action-order",
        ACTION_ORDER,
        lambda: words,
        {"action": "action[..., {order}]"},
        {"order": order.tolist()},
    )


def renumbered(numbering: Array) -> Adapter:
    def words() -> str:
        theirs, ours = (numbers(labels) for labels in (np.arange(len(numbering)), numbering))
        return f"The model numbers its actions in another order: the reference's {theirs} are its {ours}."

    confounder = "A force of the wrong sign gives the same data." if len(numbering) == 2 else ""
    return Adapter(
        "action-order",
        ACTION_ORDER,
        words,
        {"action": "{numbering}[action]"},
        {"numbering": numbering},
        confounder=confounder,
    )


def flipped(signs: Floats) -> Adapter:
    def words() -> str:
        names = [f"action[{place}]" for place in np.flatnonzero(signs < 0)] if np.any(signs > 0) else []
        which = listing(names) or ("every action" if len(signs) > 1 else "the action")
        return f"The sign of {which} is reversed: the model pushes the other way."

    template = "action * {signs}" if np.any(signs > 0) else "-action"
    return Adapter("action-sign", ACTION_UNITS, words, {"action": template}, {"signs": signs})


def rescaled(space: PlanSpace, scale: Floats, offset: Floats) -> Adapter:
    (there, _, values), is_scaled = standardised("action", scale, offset), np.any(scale != 1)

    def words() -> str:
        low, high = ((limit.ravel().astype(float) - offset) / scale for limit in (space.low, space.high))
        how = [f"act {numbers(scale)} times as strongly in the model"] if is_scaled else []
        how += [f"are offset by {numbers(offset)}"] if offset.any() else []
        ends = [
            f"{numbers(a)} to {numbers(b)}" for a, b in ((low, high), (space.low * 1.0, space.high * 1.0))
        ]
        return f"Actions {' and '.join(how)}: it takes {ends[0]} for the reference's {ends[1]}."

    confounders = ["A wrong mass or motor gain gives the same data as another scale."] if is_scaled else []
    confounders += ["A steady force on one side gives the same data as an offset."] if offset.any() else []
    return Adapter(
        "action-scale",
        ACTION_UNITS,
        words,
        {"action": there},
        values,
        confounder=" ".join(confounders),
        remade=partial(rescaled, space),
    )


def _saturating(space: PlanSpace, scale: Floats, offset: Floats) -> Adapter:
    """Makes the decoy of a motor's limit, which a smaller scale would also go some way to explain."""
    middle, half = _box(space)
    values = {"scale": scale, "offset": offset, "low": middle - scale * half, "high": middle + scale * half}
    templates = {"action": "{xp}.clip(action, {low}, {high})"}
    return Adapter(
        "limit", ACTION_UNITS, str, templates, values, remade=partial(_saturating, space), is_decoy=True
    )


def orders_and_delays(evidence: Evidence, base: Chain) -> Iterator[Chain]:
    space, kinds = evidence.space, {adapter.kind for adapter in base}
    if "action-delay" not in kinds:
        yield from ((delay(steps),) for steps in range(1, min(LAGS, space.horizon)))
    if "action-order" in kinds:
        return
    if space.low.ndim == 0 and not space.is_continuous and space.low == 0 and space.high < _MOST_CHOICES:
        yield from _renumberings(evidence, base, int(space.high) + 1)
    if space.low.ndim != 1:
        return
    size = space.low.size
    if isinstance(evidence, Steps) and space.is_continuous:
        yield from _from_effects(evidence, base)
    if size <= _MOST_CLIMBED or not isinstance(evidence, Steps):
        can_flip = space.is_continuous and not kinds & {"action-sign", "action-scale"}
        yield _climbed(evidence.few, base, size, can_flip)


def scales(evidence: Evidence, base: Chain) -> Iterator[Chain]:
    space = evidence.space
    if not space.is_continuous or any(adapter.kind == "action-scale" for adapter in base):
        return
    (middle, half), one = _box(space), np.ones(1)
    make = partial(rescaled, space)
    # From the box to [-1, 1] or [0, 1], and the other way round.
    starts = [
        make(one, 0 * one),
        make(half, middle),
        make(1 / half, -middle / half),
        make(2 * half, middle - half),
    ]
    yield from (
        (adapter,)
        for adapter in starts[1:]
        if np.any(adapter.values["scale"] != 1) or adapter.values["offset"].any()
    )
    start = min([make(gain * one, 0 * one) for gain in (0.25, 1, 4)], key=partial(_error, evidence, base))
    (common,) = fitted(evidence, base, (start,), only="scale")
    yield (common,)
    if space.low.ndim > 1:
        return
    best = min([common, *starts], key=partial(_error, evidence, base))
    yield fitted(evidence, base, (make(*(best.values[name] + 0 * half for name in ("scale", "offset"))),))
    if common.values["scale"][0] > 1:
        yield fitted(evidence, base, (_saturating(space, 0.7 / common.values["scale"], 0 * one),))


def _error(evidence: Evidence, base: Chain, adapter: Adapter) -> float:
    return evidence.few.error((*base, adapter))


def _box(space: PlanSpace) -> tuple[Floats, Floats]:
    low, high = (
        limit.astype(float).ravel()[: space.low.shape[-1] if space.low.ndim else 1]
        for limit in (space.low, space.high)
    )
    return (low + high) / 2, np.where(high > low, (high - low) / 2, 1.0)


def _signed(order: Array, signs: Floats) -> Chain:
    """Returns the adapters for an order and for signs, which are in the model's order."""
    moved = (reordered(order),) if is_moved(order) else ()
    return (*moved, flipped(signs)) if np.any(signs < 0) else moved


def _climbed(evidence: Evidence, base: Chain, size: int, can_flip: bool) -> Chain:
    def moves(state: tuple[Array, Floats]) -> Iterator[tuple[Array, Floats]]:
        order, signs = state
        if can_flip:
            yield from ((order, signs * flip) for flip in 1 - 2 * np.eye(size))
        if can_flip and size > 1:
            yield order, -signs
        orders = [*swaps(order, range(size))] if size <= _MOST_CLIMBED else []
        orders += [*layouts(size)] if size > 2 and not is_moved(order) else []
        yield from ((other, signs) for other in orders)

    start: tuple[Array, Floats] = np.arange(size), np.ones(size)
    return _signed(*climbed(lambda state: evidence.misses((*base, *_signed(*state))).roughness, start, moves))


def _from_effects(evidence: Steps, base: Chain) -> Iterator[Chain]:
    """Matches what each of the model's actions does with what the real ones did, at each delay.

    It takes a call for each action, however many orders there are.
    """
    (middle, half), dtype = _box(evidence.space), evidence.space.low.dtype
    held = np.tile(middle, (evidence.count, 1))
    idle = evidence.predicted(base, held.astype(dtype))
    effects = np.array(
        [evidence.predicted(base, (held + push).astype(dtype)) - idle for push in np.diag(half / 2)]
    )
    effects, wanted = (
        np.nan_to_num(values, nan=0.0, posinf=0.0, neginf=0.0) for values in (effects, evidence.real - idle)
    )
    flat = effects.reshape(len(half), -1)
    overlap, pulls = flat @ flat.T, np.einsum("krc,rc->kr", effects, wanted - wanted.mean(axis=0))
    ridge = _RIDGE * np.diag(np.diag(overlap) + 1e-12)
    # For each delay, [the model's action, the reference's].
    mixes = [
        np.linalg.solve(overlap + ridge, np.linalg.lstsq((actions - middle) / half, pulls.T)[0].T)
        for actions in evidence.rows.actions.swapaxes(0, 1)
    ]
    for lag, late in _likely_lags([np.sum(mix * (overlap @ mix)) for mix in mixes], base):
        mix = mixes[lag] * np.sqrt(np.diag(overlap))[:, None]
        order = matched(-np.abs(mix) - _STAYING * np.abs(mix).max() * np.eye(len(mix)))
        for tried in (order, np.arange(len(mix))) if is_moved(order) else (order,):
            signs = np.where(mix[np.arange(len(mix)), tried] < 0, -1.0, 1.0)
            yield (*late, *_signed(tried, signs))


def _likely_lags(strengths: list[float], base: Chain) -> list[tuple[int, Chain]]:
    """Returns the delays to try, each with the adapter that `base` lacks for it."""
    if known := sum(adapter.delay for adapter in base):
        return [(known, ())]
    return [(0, ()), (best, (delay(best),))] if (best := int(np.argmax(strengths))) else [(0, ())]


def _renumberings(evidence: Evidence, base: Chain, size: int) -> Iterator[Chain]:
    dtype = evidence.space.low.dtype
    if not isinstance(evidence, Steps):

        def moves(order: Array) -> list[Array]:
            return [
                *swaps(order, range(size) if size <= _MOST_CLIMBED else ()),
                *(order[layout] for layout in layouts(size)),
            ]

        numbering = climbed(
            lambda tried: evidence.misses((*base, renumbered(tried))).roughness, np.arange(size), moves
        )
        yield (renumbered(numbering),) if is_moved(numbering) else ()
        return
    predicted = np.array(
        [evidence.predicted(base, np.full(evidence.count, choice, dtype)) for choice in range(size)]
    )
    misses = np.square(predicted - evidence.real).mean(axis=-1)  # [the model's action, row]
    # For each delay, [the reference's action, the model's].
    costs = [np.eye(size)[actions].T @ misses.T for actions in evidence.rows.actions.T]
    numberings = [matched(cost * (1 - _STAYING * np.eye(size))) for cost in costs]
    totals = [
        cost[np.arange(size), numbering].sum() for cost, numbering in zip(costs, numberings, strict=True)
    ]
    for lag, late in _likely_lags([-total for total in totals], base):
        yield (*late, renumbered(numberings[lag])) if is_moved(numberings[lag]) else late
