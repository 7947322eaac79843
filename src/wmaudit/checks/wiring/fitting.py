"""Choosing an adapter's numbers, or its order, on the evidence."""

from collections.abc import Callable, Iterable, Iterator
from itertools import combinations
from typing import Any, TypeVar

import numpy as np
from scipy import optimize

from wmaudit.checks.wiring.adapters import BYTE, FAMOUS, Adapter, Chain
from wmaudit.checks.wiring.evidence import Evidence
from wmaudit.core.arrays import Array, Floats

State = TypeVar("State")

_BEND = 0.3  # past this, a miss counts by its logarithm
_MOST_GROWTH = 8.0  # of a scale's logarithm in one fit: a model may loop for long over a wild angle
_NUMBERS = 2048  # misses that are enough to fit on
_LEAST_ROWS = 24
_MOST_DENSE = 100
_MOST_SINGLY = 16
_SIMPLER, _ROUNDER = (
    1.15,
    1.04,
)  # the factors by which dropping a number, and rounding one, may add to the error


def fitted(evidence: Evidence, base: Chain, chain: Chain, steps: int = 8, only: str | None = None) -> Chain:
    """The numbers of all its adapters at once, or `only` each one's "scale" or "offset". Signs stay."""
    units = {
        each: _unit_of_offset(evidence, each)[: None if only != "scale" else 0]
        for each in chain
        if each.remade
    }
    sizes = [(len(each.values["scale"]) * (only != "offset"), len(unit)) for each, unit in units.items()]
    ends = np.cumsum(sizes)
    size, few = int(ends[-1]), evidence.few
    evidence = few if few.experiment.is_noisy else few.sampled(max(_NUMBERS // few.shape[1], _LEAST_ROWS))

    def at(x: Floats) -> Chain:
        pieces = iter(np.split(x, ends))

        def moved(adapter: Adapter) -> Adapter:
            assert adapter.remade
            growth, shift = np.exp(np.clip(next(pieces), -_MOST_GROWTH, _MOST_GROWTH)), next(pieces)
            scale, offset = adapter.values["scale"], adapter.values["offset"]
            return adapter.remade(
                scale * growth if len(growth) else scale,
                offset + units[adapter] * shift if len(shift) else offset,
            )

        return tuple(moved(each) if each.remade else each for each in chain)

    last: dict[bytes, Floats] = {}

    def residuals(x: Floats) -> Floats:
        if (key := x.tobytes()) not in last:
            last.clear()
            last[key] = np.arcsinh(evidence.misses((*base, *at(x))).values.ravel() / _BEND)
        return last[key]

    # A model with a generator of its own is rough, and so is a total that an ending cuts short.
    step = 0.03 if evidence.experiment.model_draws or evidence.measures == "returns" else 2e-3
    solver: Any = {} if size <= _MOST_DENSE else {"tr_solver": "lsmr", "tr_options": {"maxiter": 40}}

    def slopes(x: Floats) -> Floats:
        here = residuals(x)
        return np.transpose([residuals(x + move) - here for move in step * np.eye(size)]) / step

    found = optimize.least_squares(
        residuals, np.zeros(size), slopes, max_nfev=steps, ftol=0.01, xtol=1e-7, **solver
    )
    return at(found.x)


def _unit_of_offset(evidence: Evidence, adapter: Adapter) -> Floats:
    """The likely size of each; none if the adapter has no offset to fit."""
    size = len(adapter.values["offset"])
    if adapter.kind == "feature-scale":
        spread = adapter.parts[0].of(evidence.seen).reshape(-1, size).std(axis=0, dtype=float)
        return np.where(spread > 0, spread, 1.0)
    if adapter.kind == "action-scale":
        return np.resize(np.maximum(evidence.space.high.astype(float) - evidence.space.low, 1e-9) / 2, size)
    return np.ones(size * (adapter.kind == "reward-scale" and evidence.measures != "returns"))


def tidied(evidence: Evidence, base: Chain, adapter: Adapter) -> Adapter:
    """With as few and as round numbers as fit about as well."""
    evidence = evidence.few
    remade, least = adapter.remade, evidence.error((*base, adapter))
    assert remade

    def takes(slack: float, scale: Floats | None = None, offset: Floats | None = None) -> bool:
        nonlocal adapter, least
        now = adapter.values["scale"], adapter.values["offset"]
        new = now[0] if scale is None else scale, now[1] if offset is None else offset
        if all(map(np.array_equal, now, new)):
            return True
        if not np.all(new[0]) or (error := evidence.error((*base, other := remade(*new)))) > slack * least:
            return False
        adapter, least = other, min(least, error)
        return True

    scale, offset = adapter.values["scale"], adapter.values["offset"]
    takes(_SIMPLER, offset=np.where(np.abs(offset / BYTE - 0.5) < 0.05, BYTE / 2, 0.0))
    nearest = np.array(FAMOUS)[np.abs(scale[:, None] / FAMOUS - 1).argmin(axis=1)]
    _ = takes(_SIMPLER, np.ones_like(scale)) or takes(_SIMPLER, nearest)
    takes(_SIMPLER, np.full_like(scale, np.median(scale)))
    for name, plain in (("scale", nearest), ("offset", 0 * offset)):
        apart = np.abs(scale / nearest - 1) if name == "scale" else np.abs(offset)
        # The nearest first: singly, or else in as few blocks.
        for places in np.array_split(np.argsort(apart), min(len(apart), _MOST_SINGLY)):
            changed = adapter.values[name].copy()
            changed[places] = plain[places]
            if len(set(adapter.values[name].tolist())) > 1:
                takes(_SIMPLER, **{name: changed})
    for name in ("scale", "offset"):
        any(takes(_ROUNDER, **{name: each}) for each in _roundings(adapter.values[name]))
    return adapter


def _roundings(values: Floats) -> Iterator[Floats]:
    """The roundest first. A quarter is as round as its reciprocal, 4."""
    is_kept = np.isin(values, (*FAMOUS, 0.0, BYTE / 2))
    for digits in range(1, 6):
        for power in (1, -1):
            rounded = [
                float(f"{each**power:.{digits}g}") ** power if each else 0.0 for each in values.tolist()
            ]
            yield np.where(is_kept, values, rounded)


def climbed(cost: Callable[[State], float], start: State, moves: Callable[[State], Iterable[State]]) -> State:
    """By the best move each time, while any gains."""
    best, least = start, cost(start)
    while options := [(cost(each), place, each) for place, each in enumerate(moves(best))]:
        found, _, state = min(options)
        if not found < least - 1e-3:
            break
        best, least = state, found
    return best


def swaps(order: Array, among: Iterable[int]) -> Iterator[Array]:
    for a, b in combinations(among, 2):
        swapped = order.copy()
        swapped[[a, b]] = order[[b, a]]
        yield swapped


def layouts(size: int) -> Iterator[Array]:
    """The orders that come from joining the same arrays in another way."""
    places = np.arange(size)
    orders = [places[::-1], *(np.roll(places, by) for by in (1, -1, size // 2, -(size // 2)))]
    orders += [
        places.reshape(rows, -1).T.ravel()
        for rows in (2, 3, size // 2, size // 3)
        if rows and size % rows == 0
    ]
    return map(np.array, dict.fromkeys(tuple(each) for each in orders if np.any(each != places)))


def matched(costs: Floats) -> Array:
    """For each row, its column."""
    return optimize.linear_sum_assignment(np.nan_to_num(costs, nan=1e12, posinf=1e12, neginf=-1e12))[1]


def is_moved(order: Array) -> bool:
    return bool(np.any(order != np.arange(len(order))))
