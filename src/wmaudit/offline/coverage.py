"""Which steps a log can vouch for: those that lie as near to it as its own held-out steps do."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.transitions import Transitions
from wmaudit.corrections import regression
from wmaudit.data.reading import flat
from wmaudit.offline.opening import Opened
from wmaudit.results.estimates import Coverage

_NEAR = 0.99  # of the held-out steps. Exchangeable ones then lie outside once in a hundred
_MARGIN = 0.05  # of a logged range, by which a step may pass it
_TIED = 0.1  # of an action's spread. If the state leaves less of it open, other actions were never tried
_MOST_ROWS, _BLOCK, _DRAWN, _LISTED = 20_000, 256, 400, 12


@dataclass(frozen=True, eq=False)
class Placed:
    """Steps as [row, column]: the numbers of the state, and then those of the action."""

    values: Floats
    is_outside: Flags
    blamed: Flags  # the columns that take a step outside


class Support:
    """Distances are in logged deviations. An action counts by its distance from what the state implies."""

    def __init__(self, log: Opened, names: Sequence[str], rng: np.random.Generator) -> None:
        self._log, self.names = log, [*names, *log.action_names]
        self._stepper = log.worlds.stepper(log.worlds.drawn.tested)
        held, others = (rng.permutation(np.flatnonzero(side)) for side in (log.is_held, ~log.is_held))
        rows = np.sort(np.append(held[: _MOST_ROWS // 10], others[:_MOST_ROWS]))
        steps, is_held = log.steps.taken(rows), log.is_held[rows]
        states = flat(steps.before).astype(float)
        actions = self._stepper.taken(steps.actions, states)
        spread = actions.std(axis=0)
        floors = np.square(_TIED / 10 * spread) + 1e-30
        wanted = regression.Rows(states, actions, 0 * actions, np.ones(len(rows)), steps.runs, floors)
        self._policy, left = regression.fit(wanted, rng)[:2]
        is_tied = (np.sqrt(left) <= _TIED * spread) | (spread == 0)
        self.tied = [
            name for name, own in zip(log.action_names, self._by_action(is_tied), strict=True) if own.all()
        ]
        points = self._points(steps)
        self._centre, deviations = points.mean(axis=0), points.std(axis=0)
        least = np.append(1e-6 * np.abs(states).max(axis=0), _TIED / 10 * spread) + 1e-12
        self._scale = np.maximum(deviations, least)
        points = ((points - self._centre) / self._scale).astype(np.float32)
        self._known = points[~is_held]
        self._radius = float(np.quantile(self._offsets(points[is_held]).sum(axis=1), _NEAR))
        self._known = points

    @cached_property
    def _logged(self) -> Floats:
        return _columns(self._log.steps)

    @cached_property
    def _range(self) -> tuple[Floats, Floats]:
        steps = self._log.steps
        reached = _columns(steps._replace(before=steps.after))
        return np.minimum(self._logged, reached).min(axis=0), np.maximum(self._logged, reached).max(axis=0)

    def placed(self, steps: Transitions) -> Placed:
        """A step is outside if it begins far from every logged one, or ends beyond the logged ranges."""
        points = np.clip(
            np.nan_to_num((self._points(steps) - self._centre) / self._scale, nan=1e9), -1e9, 1e9
        )
        offsets, size = self._offsets(points.astype(np.float32)), self._log.worlds.typical.size
        is_far = offsets.sum(axis=1) > self._radius + 1e-6
        by_column = np.hstack([offsets[:, :size], self._by_action(offsets[:, size:]).sum(axis=-1)])
        values, (low, high) = _columns(steps._replace(before=steps.after)), self._range
        margin = _MARGIN * (high - low) + 1e-6 * np.abs(high)
        blamed = ~((low - margin <= values) & (values <= high + margin))
        blamed[np.flatnonzero(is_far), by_column[is_far].argmax(axis=1)] = True
        return Placed(values, np.asarray(blamed.any(axis=1)), blamed)

    def coverage(self, placed: Placed) -> Coverage:
        """List the columns that take steps outside, the worst first."""
        shares, (low, high), size = placed.blamed.mean(axis=0), self._range, self._log.worlds.typical.size
        order = np.argsort(-shares, kind="stable")
        features = [
            Coverage.Feature(
                name=self.names[at],
                is_action=at >= size,
                outside=shares[at],
                logged=(low[at], high[at]),
                planned=(np.nanmin(placed.values[:, at]), np.nanmax(placed.values[:, at])),
            )
            for at in order[: min(np.count_nonzero(shares), _LISTED)].tolist()
        ]
        return Coverage(outside=placed.is_outside.mean(), features=features)

    def points(self, placed: Placed) -> Coverage.Points:
        """Sample the steps in the two worst columns. Ties go to the last action and the first feature."""
        shares = np.roll(placed.blamed.mean(axis=0), 1)
        columns = np.sort((np.argsort(-shares, kind="stable")[:2] - 1) % len(shares))
        logged, planned = (_sample(len(values)) for values in (self._logged, placed.values))
        return Coverage.Points(
            names=[self.names[at] for at in columns],
            logged=self._logged[logged][:, columns],
            planned=placed.values[planned][:, columns],
            is_outside=placed.is_outside[planned],
        )

    def _points(self, steps: Transitions) -> Floats:
        states = flat(steps.before).astype(float)
        actions = self._stepper.taken(steps.actions, states)
        return np.hstack([states, actions - self._policy(states) if self._policy else actions])

    def _by_action(self, values: Array) -> Array:
        """Group the last axis by action, since a choice has a number for each of its values."""
        return values.reshape(*values.shape[:-1], len(self._log.action_names), -1)

    def _offsets(self, points: Floats) -> Floats:
        """Return the squared differences to the nearest known point. A tree is no help in 20 dimensions."""
        known, blocks = self._known, np.array_split(points, len(points) // _BLOCK + 1)
        halves = np.square(known).sum(axis=1) / 2
        nearest = np.concatenate([(halves - block @ known.T).argmin(axis=1) for block in blocks])
        return np.asarray(np.square(points - known[nearest], dtype=float))


def _columns(steps: Transitions) -> Floats:
    return np.hstack([flat(steps.before), flat(steps.actions)]).astype(float)


def _sample(rows: int) -> Array:
    return np.random.default_rng(0).permutation(rows)[:_DRAWN]
