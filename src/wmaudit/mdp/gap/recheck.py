"""Rechecking for `verify`. On purpose, it shares no code with the solvers, the bounds or the search.

It values policies, and rechecks a certificate of the upper end.
If one backup raises no entry of a table by more than r, the fixed point is at most the table plus h r.
So the tables need no trust: a wrong one gives a bound that is larger, and never one that is false.
"""

import base64
import itertools
import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import bicgstab, lgmres, spsolve

from wmaudit.mdp.model import Floats
from wmaudit.mdp.process import Process
from wmaudit.results.finite import Certificate


def packed(table: Floats) -> str:
    """Writes doubles as text, since digits would be slow and large. zlib is there for its checksum."""
    return base64.b64encode(zlib.compress(table.astype("<f8").tobytes(), 0)).decode()


def unpacked(text: str, *shape: int) -> Floats:
    reader, size = zlib.decompressobj(), 8 * math.prod(shape)
    try:
        data = reader.decompress(base64.b64decode(text, validate=True), size + 1)
    except zlib.error as error:
        raise ValueError(f"a table of the certificate cannot be read: {error}") from None
    if len(data) != size or not reader.eof or not np.isfinite(table := np.frombuffer(data, "<f8")).all():
        raise ValueError(f"a table of the certificate does not hold {size // 8:,} finite numbers")
    return table.reshape(shape)


# Beyond these, the digits of fractions make them slow.
_EXACT_STATES, _EXACT_STEPS, _EXACT_ENTRIES = 30, 60, 20_000
_ROUNDING = 1e-15  # of the largest value, in one backup: a few units in the last place
_MOST_MEMBERS, _MOST_LISTED = 200, 50_000  # policies of a list, and their states in all
_MOST_NUMBERS = 2_000_000  # of the linear systems of all deterministic policies

_BLOCK = 2**16  # numbers worked on at a time, so that they stay in the processor's cache

Backup = Callable[[Floats], Floats]


def fits_fractions(process: Process, steps: int) -> bool:
    small = len(process.start) <= _EXACT_STATES and steps <= _EXACT_STEPS
    return small and steps * process.transitions.nnz <= _EXACT_ENTRIES


def exact_value(process: Process, tables: Floats, horizon: int | None) -> Fraction:
    """Values a policy in fractions. A float is its shortest decimal, and distributions sum to 1."""

    def fractions(array: Any) -> Any:
        return np.frompyfunc(lambda value: Fraction(repr(float(value))), 1, 1)(array)

    def scaled(rows: Any) -> Any:
        return rows / np.frompyfunc(lambda total: total or 1, 1, 1)(rows.sum(axis=-1, keepdims=True))

    states, actions = process.rewards.shape
    rows = np.dstack([process.transitions.toarray().reshape(states, actions, states), process.ending])
    moves = scaled(fractions(rows))[..., :-1] * fractions(process.discount)
    rewards, policies = fractions(process.rewards), scaled(fractions(tables))
    values = fractions(np.zeros(states))
    if horizon is None:
        # Gauss-Jordan on [I - γP | r]. It is an M-matrix, so no pivot is 0.
        flow = (policies[-1][..., None] * moves).sum(axis=1)
        work = np.column_stack([fractions(np.eye(states)) - flow, (policies[-1] * rewards).sum(axis=1)])
        for row in range(states):
            work[row] = work[row] / work[row, row]
            for other in range(states):
                if other != row and work[other, row]:
                    work[other] = work[other] - work[other, row] * work[row]
        values = work[:, -1]
    for step in reversed(range(len(tables) - 1 if horizon is None else horizon)):
        values = (policies[min(step, len(tables) - 1)] * (rewards + moves @ values)).sum(axis=1)
    return Fraction(scaled(fractions(process.start)) @ values)


def float_value(process: Process, tables: Floats, horizon: int | None) -> tuple[float, float]:
    """Values a policy in floats, and bounds the error."""
    values, error = np.zeros(len(process.start)), 0.0
    if horizon is None:
        values = _repeated(process, tables[-1])
        residual = np.abs((tables[-1] * _backup(process, values)).sum(axis=1) - values).max()
        error = process.duration * (residual + _ROUNDING * np.abs(values).max())
    for step in reversed(range(len(tables) - 1 if horizon is None else horizon)):
        values = (tables[min(step, len(tables) - 1)] * _backup(process, values)).sum(axis=1)
        error += _ROUNDING * np.abs(values).max()
    return float(process.start @ values), float(error)


def best_value(process: Process, claimed: Floats, horizon: int | None) -> float:
    """Bounds the optimal value from above, tightly if the claimed policy is optimal."""

    def improved(values: Floats) -> Floats:
        return np.asarray(np.where(process.available, _backup(process, values), -np.inf).max(axis=1))

    if horizon is None:
        values = _repeated(process, claimed)
        return float(process.start @ values + process.duration * max((improved(values) - values).max(), 0))
    values = np.zeros(len(process.start))
    for _ in range(horizon):
        values = improved(values)
    return float(process.start @ values)


def _backup(process: Process, values: Floats) -> Floats:
    return np.asarray(
        process.rewards + process.discount * (process.transitions @ values).reshape(process.rewards.shape)
    )


def _repeated(process: Process, table: Floats) -> Floats:
    """Solves for a policy's values. Callers bound the residual, so the solvers' settings prove nothing."""
    states, actions = table.shape
    system: Any = sparse.eye_array(states, format="csr")
    for action in range(actions):
        chosen = sparse.diags_array(process.discount * table[:, action])
        system = system - chosen @ process.transitions[action::actions]
    rewards = (table * process.rewards).sum(axis=1)
    # The first is the faster. It breaks down from a start of 0 if few states pay, and may from any.
    guess = np.abs(rewards).max() * np.random.default_rng(0).random(states)
    for method, steps in ((bicgstab, 400), (lgmres, 30)) if states > 2000 else ():
        values, failed = method(system, rewards, guess, rtol=1e-13, maxiter=steps)
        if not failed and np.abs(system @ values - rewards).max() <= 1e-11 * np.abs(values).max():
            return np.asarray(values)
    return np.atleast_1d(spsolve(system.tocsc(), rewards))


def enumerated_gap(
    sides: tuple[Process, Process], members: list[Floats] | None, horizon: int | None
) -> float:
    """Finds the gap of a list, or else of the deterministic policies. It is infinite if they are too many."""
    states, actions = sides[0].available.shape
    choices = [np.flatnonzero(row) for row in sides[0].available]
    if members and len(members) <= _MOST_MEMBERS and len(members) * states * (horizon or 1) <= _MOST_LISTED:
        real, promised = np.array(
            [[float_value(side, policy, horizon)[0] for policy in members] for side in sides]
        )
    elif not members and not horizon and math.prod(map(len, choices)) * states**2 <= _MOST_NUMBERS:
        rows = np.array(list(itertools.product(*choices))) + actions * np.arange(states)
        flows = np.array([side.discount * side.transitions.toarray()[rows] for side in sides])
        paid = np.array([side.rewards.ravel()[rows, None] for side in sides])
        real, promised = np.linalg.solve(np.eye(states) - flows, paid)[..., 0] @ sides[0].start
    else:
        return math.inf
    return max(
        float(np.minimum(real - one, other - promised).max())
        for one, other in zip(real, promised, strict=True)
    )


class Recheck:
    """It rechecks a certificate. Wherever two things go together, the reference's comes first."""

    def __init__(self, sides: tuple[Process, Process], horizon: int | None, certificate: Certificate) -> None:
        self._sides, self._horizon, self._certificate = sides, horizon, certificate
        self._available, self._discount, self._start = sides[0].available, sides[0].discount, sides[0].start
        self._durations = self._checked_durations()
        self.duration = max(self._durations)

    def bound(self, slack: float | None) -> float:
        """Computes the bound that the certificate proves. `slack` is that of a near-optimal policy set."""
        name = self._certificate.bound
        if name == "slack" and slack is not None:
            return slack
        ways = {"generic": self._generic, "range": self._range, "history": self._history}
        return (ways | dict.fromkeys(("weighted", "overlap"), self._overlap))[name]()

    def _checked_durations(self) -> list[float]:
        if self._horizon is not None:
            return [float(np.sum(self._discount ** np.arange(self._horizon)))] * 2
        if self._discount < 1:
            return [1 / (1 - self._discount)] * 2
        found = []
        for side, times in zip(
            self._sides, unpacked(self._certificate.durations, 2, len(self._start)), strict=True
        ):
            rise = max(float((self._best(1 + self._ahead(side.transitions, times)) - times).max()), 0.0)
            if not (rise < 1 and times.min() >= 0):
                raise ValueError("the certificate's durations do not show that every policy ends")
            found.append(float(times.max()) / (1 - rise))
        return found

    def _generic(self) -> float:
        reference, model = self._sides
        apart: Floats = np.asarray(abs(reference.transitions - model.transitions).sum(axis=1)).ravel()
        distance = min(float((apart + np.abs(reference.ending - model.ending).ravel()).max()) / 2, 1.0)
        nothing = [0.0] if reference.ending.any() or model.ending.any() else []
        paid, mismatch = (
            float(np.ptp(np.append(rewards[self._available], nothing)))
            for rewards in (reference.rewards, reference.rewards - model.rewards)
        )
        discount, duration = self._discount, self.duration
        if self._horizon is not None:
            steps = np.arange(self._horizon)
            parted = float(discount**steps @ (1 - (1 - distance) ** steps))
        elif discount < 1:
            parted = duration * discount * distance / (1 - discount + discount * distance)
        else:
            parted = duration * min(1.0, duration * distance)
        return paid * parted + duration * mismatch / 2

    def _range(self) -> float:
        return float((self._bounded_extremes() @ self._start).reshape(2, 2).sum(axis=1).min())

    def _extremes(self, table: Floats) -> Floats:
        """Backs up each side's best values, and its worst ones negated."""
        roles = zip(itertools.product(self._sides, (1, -1)), table, strict=True)
        worth = [
            sign * side.rewards + self._ahead(side.transitions, values) for (side, sign), values in roles
        ]
        return self._best(np.array(worth))

    def _bounded_extremes(self) -> Floats:
        return self._above(self._extremes, "extremes", (4, len(self._start)), np.repeat(self._durations, 2))

    def _overlap(self) -> float:
        weight = self._certificate.weight
        if not 0 <= weight <= 1:
            raise ValueError("the certificate's weight is not between 0 and 1")
        common = self._sides[0].transitions.minimum(self._sides[1].transitions)
        alone = [side.transitions - common for side in self._sides]

        def backup(values: Floats, extremes: Floats) -> Floats:
            most, least = (
                [
                    sign * side.rewards + self._ahead(kernel, table)
                    for side, kernel, table in zip(self._sides, alone, extremes[first::2], strict=True)
                ]
                for first, sign in ((0, 1), (1, -1))
            )
            paid = weight * most[0] + (1 - weight) * least[1], weight * least[0] + (1 - weight) * most[1]
            return self._best(np.array(paid) + [self._ahead(common, table) for table in values])

        def together(table: Floats) -> Floats:
            return np.concatenate([backup(table[:2], table[2:]), self._extremes(table[2:])])

        if self._horizon is not None:
            values = self._above(together, "values", (6, len(self._start)), np.zeros(6))[:2]
        else:
            extremes, shape = self._bounded_extremes(), (2, len(self._start))
            values = self._above(
                lambda table: backup(table, extremes), "values", shape, np.full(2, min(self._durations))
            )
        return float((values @ self._start).sum())

    def _history(self) -> float:
        scales, beliefs = np.array(self._certificate.scales), np.array(self._certificate.beliefs)
        at = range(len(beliefs)).index(self._certificate.belief)
        is_grid = beliefs[0] == 0 and beliefs[-1] == 1 and (np.diff(beliefs) > 0).all()
        if not (is_grid and scales.shape == (2,) and 0 < scales.min() <= scales.max() < math.inf):
            raise ValueError("the certificate's beliefs or scales are not valid")
        weights = scales[:, None] * [beliefs, 1 - beliefs]
        paid = np.outer(self._sides[0].rewards, weights[0]) - np.outer(self._sides[1].rewards, weights[1])
        kept = None if self._horizon is None else list(self._bayes(beliefs))

        def backup(tables: Floats) -> Floats:
            worth, (first, second) = np.array([paid, -paid]), tables.reshape(2, -1)
            joined = first + 1j * second  # both tables are read at the same places
            for rows, starts, places, below, above in kept or self._bayes(beliefs):
                ahead = np.add.reduceat(below * joined.take(places) + above * joined.take(places + 1), starts)
                worth[0, rows] += ahead.real
                worth[1, rows] += ahead.imag
            worth[:, ~self._available.ravel()] = -np.inf
            return np.asarray(worth.reshape(2, *self._available.shape, -1).max(axis=2))

        tables = self._above(backup, "values", (2, len(self._start), len(beliefs)), np.full(2, self.duration))
        return float((tables[:, :, at] @ self._start).sum() / weights[:, at].sum())

    def _bayes(self, beliefs: Floats) -> Iterator[tuple[Any, ...]]:
        """Yields, for blocks of rows, the two grid points between which each transition takes each belief."""
        joint = sparse.csr_array(self._sides[0].transitions + self._sides[1].transitions.astype(complex) * 1j)
        filled, widths = np.flatnonzero(np.diff(joint.indptr)), np.diff(beliefs)
        blocks = min(1 + joint.nnz * len(beliefs) // _BLOCK, len(filled))
        for rows in np.array_split(filled, blocks) if blocks else ():
            entries = slice(joint.indptr[rows[0]], joint.indptr[rows[-1] + 1])
            chances = self._discount * joint.data[entries, None]
            first = chances.real * beliefs
            mass = first + chances.imag * (1 - beliefs)
            updated = first / np.maximum(mass, 1e-300)
            lower = np.searchsorted(beliefs[1:-1], updated)
            above = mass * (updated - beliefs.take(lower)) / widths.take(lower)
            places = lower + len(beliefs) * joint.indices[entries, None].astype(np.intp)
            yield rows, joint.indptr[rows] - entries.start, places, mass - above, above

    def _above(self, backup: Backup, key: str, shape: tuple[int, ...], durations: Iterable[float]) -> Floats:
        """Bounds the fixed point of the backup from above or, with a horizon, makes so many backups."""
        if self._horizon is not None:
            tables = np.zeros(shape)
            for _ in range(self._horizon):
                tables = backup(tables)
            return tables
        tables = unpacked(getattr(self._certificate, key), *shape)
        rises = np.maximum((backup(tables) - tables).reshape(len(tables), -1).max(axis=1), 0.0)
        return np.array([table + h * rise for table, h, rise in zip(tables, durations, rises, strict=True)])

    def _ahead(self, kernel: Any, values: Floats) -> Floats:
        return np.asarray(self._discount * (kernel @ values)).reshape(self._available.shape)

    def _best(self, worth: Floats) -> Floats:
        return np.asarray(np.where(self._available, worth, -np.inf).max(axis=-1))
