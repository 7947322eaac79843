"""From the adapters that each kind of fault proposes, to the few that may be claimed."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations, takewhile
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import optimize

from wmaudit.checks.margins import EXACT
from wmaudit.checks.wiring.adapters import BYTE, FAMOUS, IGNORED, LEAVES, UNPAID, Adapter, Chain
from wmaudit.checks.wiring.evidence import Evidence, Spent
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.errors import InputError

State = TypeVar("State")

_BEND = 0.3  # past this, a miss counts by its logarithm
_MOST_GROWTH = 8.0  # of a scale's logarithm in one fit: a model may loop for long over a wild angle
_NUMBERS = 2048  # misses that are enough to fit on
_LEAST_ROWS = 24  # to fit on, however many columns there are
_MOST_DENSE = 100  # numbers; for more, an iterative solver is quicker
_MOST_SINGLY = 16  # numbers tidied one at a time; more go in blocks
# The factors by which dropping a number, and rounding one, may add to the error.
_SIMPLER, _ROUNDER = 1.15, 1.04
_NEAR_HALF_A_BYTE = 0.05  # of 255: it only chooses which offset is tried
# For slopes. The first is well above float32's rounding. A model with a generator of its own is rough, and so
# is a total that an ending cuts short.
_STEP, _ROUGH_STEP = 2e-3, 0.03
_LEAST_GAIN = 1e-3  # in roughness, so that a climb does not follow rounding

Proposer = Callable[[Evidence, Chain], Iterator[Chain]]

# A repaired model must be good, and not just better. This is its most error, by its adapters' freedom.
_GOOD = (0.6, 0.3, 0.25)
_SEEDS = 3  # single adapters on which a second is tried
_SMALL = 5  # columns
_FINALISTS = 3  # chains that are tidied, by error and again by score
_OVER_IGNORING = 0.85  # the most that it may leave of the error with no actions at all
_FOR_REWARDS = 0.05  # the most that other units may leave of an error that is in the rewards alone
_TIE = 1.2  # times the best error: another fault within it is named too
_NEAR = 1.5  # times the best score: the next best may be claimed if that one does not hold
_MOST_TIES = 2
_MOST_ADAPTERS = 3  # more would fit ordinary model error
_RARER = 1.1  # among equal fits, a fault in the actions is named first
# These two only choose what is tried next. Whatever is claimed must still hold on the other half.
_SEED_GAIN, _FOR_FREEDOM = 0.05, 0.2
_LEVEL = 0.02  # a difference in error that is too small to choose between faults where neither is exact
_WITH_WILD_ROWS = 1.5  # times a good error, for the root mean square, which is never below the mean


def fitted(evidence: Evidence, base: Chain, chain: Chain, steps: int = 8, only: str | None = None) -> Chain:
    """Fits the numbers of all its adapters at once, or `only` each "scale" or "offset". Signs stay."""
    units = {
        adapter: _unit_of_offset(evidence, adapter)[: None if only != "scale" else 0]
        for adapter in chain
        if adapter.remade
    }
    sizes = [
        (len(adapter.values["scale"]) * (only != "offset"), len(unit)) for adapter, unit in units.items()
    ]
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

        return tuple(moved(adapter) if adapter.remade else adapter for adapter in chain)

    last: dict[bytes, Floats] = {}

    def residuals(x: Floats) -> Floats:
        if (key := x.tobytes()) not in last:
            last.clear()
            last[key] = np.arcsinh(evidence.misses((*base, *at(x))).values.ravel() / _BEND)
        return last[key]

    step = _ROUGH_STEP if evidence.experiment.model_draws or evidence.measures == "returns" else _STEP
    solver: Any = {} if size <= _MOST_DENSE else {"tr_solver": "lsmr", "tr_options": {"maxiter": 40}}

    def slopes(x: Floats) -> Floats:
        here = residuals(x)
        return np.transpose([residuals(x + move) - here for move in step * np.eye(size)]) / step

    found = optimize.least_squares(
        residuals, np.zeros(size), slopes, max_nfev=steps, ftol=0.01, xtol=1e-7, **solver
    )
    return at(found.x)


def _unit_of_offset(evidence: Evidence, adapter: Adapter) -> Floats:
    """Returns the likely size of each offset, or none if the adapter has no offset to fit."""
    size = len(adapter.values["offset"])
    if adapter.kind == "feature-scale":
        spread = adapter.parts[0].of(evidence.seen).reshape(-1, size).std(axis=0, dtype=float)
        return np.where(spread > 0, spread, 1.0)
    if adapter.kind == "action-scale":
        return np.resize(np.maximum(evidence.space.high.astype(float) - evidence.space.low, 1e-9) / 2, size)
    return np.ones(size * (adapter.kind == "reward-scale" and evidence.measures != "returns"))


def tidied(evidence: Evidence, base: Chain, adapter: Adapter) -> Adapter:
    """Returns the adapter with as few and as round numbers as fit about as well."""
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
    takes(_SIMPLER, offset=np.where(np.abs(offset / BYTE - 0.5) < _NEAR_HALF_A_BYTE, BYTE / 2, 0.0))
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
        any(takes(_ROUNDER, **{name: rounded}) for rounded in _roundings(adapter.values[name]))
    return adapter


def _roundings(values: Floats) -> Iterator[Floats]:
    """Yields roundings, the roundest first. A quarter is as round as its reciprocal, 4."""
    is_kept = np.isin(values, (*FAMOUS, 0.0, BYTE / 2))
    for digits in range(1, 6):
        for power in (1, -1):
            rounded = [
                float(f"{value**power:.{digits}g}") ** power if value else 0.0 for value in values.tolist()
            ]
            yield np.where(is_kept, values, rounded)


def climbed(cost: Callable[[State], float], start: State, moves: Callable[[State], Iterable[State]]) -> State:
    """Takes the best move each time, while any gains."""
    best, least = start, cost(start)
    while options := [(cost(moved), place, moved) for place, moved in enumerate(moves(best))]:
        found, _, state = min(options)
        if not found < least - _LEAST_GAIN:
            break
        best, least = state, found
    return best


def swaps(order: Array, among: Iterable[int]) -> Iterator[Array]:
    for a, b in combinations(among, 2):
        swapped = order.copy()
        swapped[[a, b]] = order[[b, a]]
        yield swapped


def layouts(size: int) -> Iterator[Array]:
    """Yields the orders that come from joining the same arrays in another way."""
    places = np.arange(size)
    orders = [places[::-1], *(np.roll(places, by) for by in (1, -1, size // 2, -(size // 2)))]
    orders += [
        places.reshape(rows, -1).T.ravel()
        for rows in (2, 3, size // 2, size // 3)
        if rows and size % rows == 0
    ]
    return map(np.array, dict.fromkeys(tuple(order) for order in orders if np.any(order != places)))


def matched(costs: Floats) -> Array:
    """Returns each row's column in the cheapest assignment."""
    return optimize.linear_sum_assignment(np.nan_to_num(costs, nan=1e12, posinf=1e12, neginf=-1e12))[1]


def is_moved(order: Array) -> bool:
    return bool(np.any(order != np.arange(len(order))))


@dataclass(frozen=True)
class Found:
    chain: Chain
    ties: Sequence[Chain]  # other faults that fit as well


class _Fit(NamedTuple):
    error: float
    roughness: float
    is_settled: bool


class Search:
    """A chain competes by its error, raised for each adapter in it."""

    def __init__(self, fit: Evidence, judge: Evidence) -> None:
        self._fit, self._judge = fit, judge
        self._fits: dict[Chain, _Fit] = {}
        self._tidy: set[Adapter] = set()

    def run(
        self, proposers: Sequence[Proposer], costly: Sequence[Proposer] = (), *, pairs: bool = True
    ) -> Found | None:
        """Returns the fault that may be claimed. `costly` proposers are asked only while error is left."""
        with suppress(Spent):
            if self._measured(()).is_settled:
                return None
            self._extend((), proposers)
            # In a small system, other units may fit just as a fitted adapter does.
            is_plain = any(
                fit.is_settled and (chain[0].is_decoy or not chain[0].freedom)
                for chain, fit in self._fits.items()
                if chain
            )
            if not (is_plain or (self._is_settled and self._fit.shape[1] > _SMALL)):
                self._extend((), costly)
            for asked in (proposers, costly) if pairs else ():
                for seed in () if self._is_settled else self._seeds():
                    self._extend(seed, asked)
                self._refit()
        self._fit.allowance.left = math.inf
        return self._chosen()

    def _extend(self, seed: Chain, proposers: Sequence[Proposer]) -> None:
        for propose in proposers:
            # The model may refuse what an adapter gives it, or answer with what is no number.
            with suppress(InputError, LookupError, TypeError, ValueError):
                for chain in propose(self._fit, seed):
                    if len(seed) + len(chain) <= _MOST_ADAPTERS:
                        self._add((*seed, *chain))

    def _measured(self, chain: Chain) -> _Fit:
        if chain not in self._fits:
            misses = self._fit.misses(chain)
            self._fits[chain] = _Fit(misses.error, misses.roughness, misses.is_settled)
        return self._fits[chain]

    def _error(self, chain: Chain) -> float:
        return self._measured(chain).error

    def _add(self, chain: Chain) -> None:
        """Measures a chain with its parts, so that each adapter has to earn its place."""
        if self._is_hopeful(chain):
            for size in range(1, len(chain)):
                for part in combinations(chain, size):
                    self._measured(part)

    def _is_hopeful(self, chain: Chain) -> bool:
        return self._error(chain) < LEAVES[0] * self._error(())

    def _score(self, chain: Chain) -> float:
        weights = (
            LEAVES[adapter.freedom] / (1 if adapter.kind.startswith("action") else _RARER)
            for adapter in chain
        )
        return self._error(chain) / math.prod(weights)

    @property
    def _is_settled(self) -> bool:
        return any(fit.is_settled for fit in self._fits.values())

    def _seeds(self) -> list[Chain]:
        """Returns the adapters to build on. One fault can hide another's gain, so partial gains count."""
        as_given, by_kind = self._fits[()], dict[str, Chain]()
        singles = [chain for chain in self._fits if len(chain) == 1 and not chain[0].is_decoy]
        for chain in sorted(
            singles, key=lambda single: self._fits[single].roughness + _FOR_FREEDOM * single[0].freedom
        ):
            fit = self._fits[chain]
            if (
                fit.roughness < as_given.roughness - _SEED_GAIN
                or fit.error < (1 - _SEED_GAIN) * as_given.error
            ):
                by_kind.setdefault(chain[0].kind, chain)
        return list(by_kind.values())[:_SEEDS]

    def _refit(self) -> None:
        """Fits the best pairs again, since their first adapter was fitted under the second fault."""
        pairs = [
            chain for chain in self._fits if len(chain) > 1 and chain[0].remade and self._is_hopeful(chain)
        ]
        by_kinds = {_kinds(chain): chain for chain in sorted(pairs, key=self._error, reverse=True)}
        for chain in sorted(by_kinds.values(), key=self._error)[:2]:
            if not self._is_settled:
                self._add(fitted(self._fit, (), chain, steps=15))

    def _chosen(self) -> Found | None:
        hopeful = [chain for chain in self._fits if self._is_hopeful(chain) and self._error(chain) < _GOOD[0]]
        by_kinds = {_kinds(chain): chain for chain in sorted(hopeful, key=self._error, reverse=True)}
        finalists = [
            chain
            for key in (self._error, self._score)
            for chain in sorted(by_kinds.values(), key=key)[:_FINALISTS]
        ]
        for chain in dict.fromkeys(finalists):
            self._add(self._tidied(chain))
        ranked = sorted(filter(self._is_tidy, self._fits), key=self._score)
        near = [chain for chain in ranked if self._score(chain) <= _NEAR * self._score(ranked[0])]
        ahead = takewhile(lambda chain: chain and not any(adapter.is_decoy for adapter in chain), near)
        if not (best := next(filter(self._holds, ahead), None)):
            return None
        ties = {_kinds(best): best}
        for chain in ranked:
            slack = EXACT if self._fits[best].is_settled else _LEVEL
            is_level = self._error(chain) <= _TIE * self._error(best) + slack and len(chain) <= len(best)
            if chain and is_level and _kinds(chain) not in ties and self._holds(chain):
                ties[_kinds(chain)] = chain
        return Found(best, list(ties.values())[1 : 1 + _MOST_TIES])

    def _is_tidy(self, chain: Chain) -> bool:
        return all(not adapter.remade or adapter in self._tidy for adapter in chain)

    def _tidied(self, chain: Chain) -> Chain:
        adapters = list(chain)
        for place, adapter in enumerate(chain):
            if adapter.remade:
                adapters[place] = tidied(self._fit, (*adapters[:place], *adapters[place + 1 :]), adapter)
        self._tidy.update(adapters)
        return tuple(adapters)

    def _holds(self, chain: Chain) -> bool:
        """Says whether the chain holds on the evidence that nothing was fitted to."""
        judge, good = self._judge, _GOOD[max(adapter.freedom for adapter in chain)] * self._judge.strictness
        before, after = judge.misses(()), judge.misses(chain)
        leaves = math.prod(LEAVES[adapter.freedom] for adapter in chain)
        if any(adapter.is_decoy for adapter in chain) or after.error > min(good, leaves * before.error):
            return False
        # The error passes over a few wild rows, and with a sparse reward those are all that there is.
        if after.size > min(_WITH_WILD_ROWS * good, math.sqrt(leaves) * before.size) or judge.spoils(chain):
            return False
        # A delay or a small scale also improves a model whose actions are better ignored.
        others = tuple(adapter for adapter in chain if not adapter.kind.startswith("action"))
        if others != chain and after.error > _OVER_IGNORING * judge.error((*others, IGNORED)):
            return False
        # Other units also improve a reward that is better ignored, and cannot mend states that were right.
        if any(adapter.kind == "feature-scale" for adapter in chain) and (
            after.error > _OVER_IGNORING * judge.error((UNPAID,))
            or (judge.has_right_states and after.error > _FOR_REWARDS * before.error)
        ):
            return False
        return all(
            after.error
            <= LEAVES[adapter.freedom] * judge.error(tuple(other for other in chain if other is not adapter))
            for adapter in chain
        )


def _kinds(chain: Chain) -> tuple[str, ...]:
    return tuple(sorted(adapter.kind for adapter in chain))
