"""Rechecking a certificate of the upper end. On purpose, it shares no code with the bounds or the solvers.

If one backup raises no entry of a table by more than r, the fixed point is at most the table plus h r.
So the tables need no trust: a wrong one gives a bound that is larger, and never one that is false.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from wmaudit.core.stored import Json
from wmaudit.mdp.packing import unpacked
from wmaudit.mdp.process import Process
from wmaudit.mdp.tables import Floats

_BLOCK = 2**16  # numbers worked on at a time, so that they stay in the processor's cache

Backup = Callable[[Floats], Floats]


class Recheck:
    """Wherever two things go together, the reference's comes first."""

    def __init__(self, sides: tuple[Process, Process], horizon: int | None, certificate: Json) -> None:
        self._sides, self._horizon, self._certificate = sides, horizon, certificate
        self._available, self._discount, self._start = sides[0].available, sides[0].discount, sides[0].start
        self._durations = self._checked_durations()
        self.duration = max(self._durations)

    def bound(self, slack: float | None) -> float:
        """`slack` is that of a near-optimal policy set."""
        name = self._certificate["bound"]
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
        for side, times in zip(self._sides, self._tables("durations", 2), strict=True):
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
        """A backup of each side's best values, and of its worst ones negated."""
        roles = [(side, sign) for side in self._sides for sign in (1, -1)]
        return np.array(
            [
                self._best(sign * side.rewards + self._ahead(side.transitions, values))
                for (side, sign), values in zip(roles, table, strict=True)
            ]
        )

    def _bounded_extremes(self) -> Floats:
        return self._above(self._extremes, "extremes", (4, len(self._start)), np.repeat(self._durations, 2))

    def _overlap(self) -> float:
        weight = float(self._certificate["weight"])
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
            return np.array(
                [
                    self._best(own + self._ahead(common, table))
                    for own, table in zip(paid, values, strict=True)
                ]
            )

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
        scales, beliefs = (np.array(self._certificate[key], float) for key in ("scales", "beliefs"))
        at = range(len(beliefs)).index(self._certificate["belief"])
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
        """For blocks of rows: where each transition takes each belief, between two points of the grid."""
        joint = sparse.csr_array(self._sides[0].transitions + self._sides[1].transitions.astype(complex) * 1j)
        filled, widths = np.flatnonzero(np.diff(joint.indptr)), np.diff(beliefs)
        for rows in (
            np.array_split(filled, min(1 + joint.nnz * len(beliefs) // _BLOCK, len(filled)))
            if len(filled)
            else ()
        ):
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
        """At least the fixed point of the backup or, with a horizon, what so many backups give."""
        if self._horizon is not None:
            tables = np.zeros(shape)
            for _ in range(self._horizon):
                tables = backup(tables)
            return tables
        tables = unpacked(self._certificate[key], *shape)
        rises = np.maximum((backup(tables) - tables).reshape(len(tables), -1).max(axis=1), 0.0)
        return np.array([table + h * rise for table, h, rise in zip(tables, durations, rises, strict=True)])

    def _tables(self, key: str, count: int) -> Floats:
        return unpacked(self._certificate[key], count, len(self._start))

    def _ahead(self, kernel: Any, values: Floats) -> Floats:
        return np.asarray(self._discount * (kernel @ values)).reshape(self._available.shape)

    def _best(self, worth: Floats) -> Floats:
        return np.asarray(np.where(self._available, worth, -np.inf).max(axis=1))
