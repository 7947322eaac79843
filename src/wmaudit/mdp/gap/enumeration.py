"""The gap on finite policy sets, by valuing every member, and on parametric families.

A family is certified on the line between two policies, and searched otherwise.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np

from wmaudit.mdp.gap.witness import Outcome, Point, Witness
from wmaudit.mdp.model import EPSILON, Floats, Indices, Mask
from wmaudit.mdp.pair import Pair
from wmaudit.mdp.scheduling import Deadline, run_jobs
from wmaudit.mdp.solving import Evaluation, Extremes
from wmaudit.stats.inversions import best_rivals, same_order, worst_inversion

_MOST_STATES, _MOST_ENTRIES = 600, 5_000_000  # elimination is cubic in the states, and cannot be cut short


@dataclass(frozen=True)
class Condensed:
    """Each side's table has a row for each choice in each of `states`, and a last one for the start.

    A row holds the discounted chance of meeting each of those states next, then the reward until then.
    """

    pair: Pair
    states: Indices
    choices: list[Indices]
    tables: Floats  # [side, row, column]
    sizes: Floats  # [side]: the largest reward plus the largest value
    errors: Floats  # [side]: bounds the rounding in a value, even after every state is eliminated

    def policy(self, weights: Floats) -> Floats:
        """Builds the pair's policy that gives these weights, [state, choice], to the choices."""
        available = self.pair.available
        policy = np.eye(available.shape[1])[available.argmax(axis=1)]
        for state, choices, row in zip(self.states, self.choices, weights, strict=True):
            policy[state, choices] = row[: len(choices)]
        return np.asarray(policy)


def condense(pair: Pair, known: tuple[Extremes, Extremes]) -> Condensed | None:
    """Eliminates the states where the action does not matter, or returns None if the pair is too large."""
    kept = pair.reachable
    passive, states = np.flatnonzero(kept & ~pair.decisive), np.flatnonzero(pair.decisive)
    if kept.sum() > _MOST_STATES or pair.available[states].sum() * kept.sum() > _MOST_ENTRIES:
        return None
    actions, columns = pair.available.shape[1], np.r_[passive, states]
    choices = [np.flatnonzero(pair.available[state]) for state in states]
    rows = np.concatenate(
        [passive * actions + pair.available[passive].argmax(axis=1)]
        + [state * actions + own for state, own in zip(states, choices, strict=True)]
    )
    tables, sizes = [], []
    for side, ends in zip(pair.sides, known, strict=True):
        rewards = side.rewards.ravel()[rows]
        table = np.c_[side.discount * side.transitions[rows][:, columns].toarray(), rewards]
        table = np.r_[table, [np.r_[side.start[columns], 0.0]]]
        for _ in passive:
            table = eliminate(table[1:], table[0])
        tables.append(table)
        sizes.append(np.abs(rewards).max() + np.abs([ends.ceiling[kept], ends.floor[kept]]).max())
    # An elimination rounds each entry four times, and no probability is subtracted from another.
    relative = [side.duration * (side.roundoff + 4 * EPSILON * len(columns)) for side in pair.sides]
    return Condensed(pair, states, choices, np.array(tables), np.array(sizes), np.multiply(sizes, relative))


def eliminate(rows: Floats, row: Floats) -> Floats:
    """Eliminates the state of the rows' first column, which follows `row`. Further axes are a batch."""
    return np.asarray(rows[:, 1:] + rows[:, :1] * (row[1:] / (1 - row[0])))


SIDES = ("reference", "model")
_MOST_POLICIES = 2**22  # 64 MB of values
_POLICIES_A_SECOND = 1e6  # with the sorting that follows, on a slow machine

_MOST_CELLS = 4000  # each costs six solves. Stopping there only leaves the interval wider
_CLOSED = 1e-4  # of the lower end: about the last of the four digits that are printed
_LEAST_RADIUS = 1e-9  # of a cell, so that halving ends. It too can only leave the interval wider


@dataclass(frozen=True)
class Valued:
    """It holds the members of a finite set that were valued, which is all of them unless time ran out."""

    values: Floats  # [member, side]
    errors: Floats
    policy: Callable[[int], Floats]
    complete: bool
    names: list[str] | None = None

    @property
    def picks(self) -> Mask:
        """Marks the members that the model rates highest, as far as floats can tell."""
        return np.asarray(self.values[:, 1] >= self.values[:, 1].max() - 2 * self.errors.max())

    def outcome(self, pair: Pair, rounding: float) -> Outcome:
        low, high = self.values - self.errors, self.values + self.errors
        _, first, second = worst_inversion(model=self.values[:, 1], reference=self.values[:, 0])
        named = {"names": [self.names[first], self.names[second]]} if self.names else {}
        witness = Witness(pair, Point(pair, self.policy(first)), Point(pair, self.policy(second)), named)
        if not self.complete:
            return Outcome(witness, stopped="time-limit")
        upper = float(best_rivals(high[:, 1], low[:, 0], low[:, 1], high[:, 0])[0].max())
        ties = 2 * self.errors.max(axis=0)
        # Values that floats cannot tell apart are ties only if the floats are precise.
        precise = bool(ties.min() <= rounding and upper <= rounding)
        trivial = tuple(compress(SIDES, np.ptp(self.values, axis=0) <= ties)) if precise else ()
        alike = precise and same_order(
            model=self.values[:, 1], reference=self.values[:, 0], model_tie=ties[1], reference_tie=ties[0]
        )
        return Outcome(witness, upper, "enumeration", trivial, alike)


def value_list(pair: Pair, members: dict[str, Floats], deadline: Deadline) -> Valued:
    policies, rows = list(members.values()), []

    def policy(index: int) -> Floats:
        return pair.stationary(policies[index])

    for index in range(len(policies)):
        point = Point(pair, policy(index))
        rows.append((point.values, point.errors))
        if deadline.passed():
            break
    values, errors = np.array(rows).transpose(1, 0, 2)
    return Valued(values, errors, policy, len(rows) == len(policies), list(members))


def value_deterministic(condensed: Condensed, deadline: Deadline) -> Valued | None:
    """Values every deterministic policy, or returns None if they are too many for the time left."""
    counts = [len(choices) for choices in condensed.choices]
    total = math.prod(counts)
    if total > min(_MOST_POLICIES, max(deadline.remaining, 0.05) * _POLICIES_A_SECOND):
        return None

    def values(table: Floats) -> Floats:
        # Policies that agree on the first states share those eliminations, so each costs a few operations.
        batch = table[..., None]
        for count in counts:
            batch = np.concatenate([eliminate(batch[count:], row) for row in batch[:count]], axis=-1)
        return np.asarray(batch[0, 0])

    def policy(index: int) -> Floats:
        taken = np.unravel_index(index, counts, order="F") if counts else ()
        return condensed.policy(np.eye(max(counts, default=1))[list(taken)])

    found = np.array(
        run_jobs((partial(values, table) for table in condensed.tables), worth_it=total > 10_000)
    ).T
    return Valued(found, np.broadcast_to(condensed.errors, found.shape), policy, complete=True)


@dataclass(frozen=True)
class _Cell:
    """It is an interval of θ, with each side's value and slope at its centre and how far each can stray."""

    centre: float
    radius: float
    figures: Floats  # [value, error, value_radius, slope, slope_radius] x side


class Segment:
    """It bounds the gap on the policies (1 - θ) first + θ second, by bisecting θ."""

    def __init__(self, pair: Pair, first: Floats, second: Floats) -> None:
        self._pair, self._first, self._second = pair, first, second
        self._change = second - first
        self._rates = [
            side.duration * side.discount * float(abs(side.flow(second) - side.flow(first)).sum(axis=1).max())
            for side in pair.sides
        ]
        self._cells = [self._cell(0.0, 0.0), self._cell(0.5, 0.5), self._cell(1.0, 0.0)]

    def policy(self, theta: float) -> Floats:
        return (1 - theta) * self._first + theta * self._second

    def _cell(self, centre: float, radius: float) -> _Cell:
        point = Point(self._pair, self.policy(centre))
        figures = [
            self._enclose(side, rate, radius) for side, rate in zip(point.sides, self._rates, strict=True)
        ]
        return _Cell(centre, radius, np.array(figures).T)

    def _enclose(self, at: Evaluation, rate: float, radius: float) -> list[float]:
        """Encloses V(θ + t), a geometric series in t (I - γP)⁻¹ γ ΔP. `rate` bounds that norm."""
        process = at.process

        def inverse_of(terms: Floats, doubt: float) -> tuple[Floats, float]:
            right = (self._change * terms).sum(axis=1)
            solution = at.solve(right)
            residual = np.abs(right + (at.policy * process.expected(solution)).sum(axis=1) - solution).max()
            noise = process.roundoff * (2 * np.abs(terms).max() + np.abs(solution).max())
            return solution, process.duration * (residual + noise) + doubt

        first, first_error = inverse_of(
            at.advantages, (rate + 2 * process.duration * process.roundoff) * at.error * 2
        )
        second, second_error = inverse_of(process.expected(first), rate * first_error)
        slope, ratio = float(process.start @ first), rate * radius
        if ratio >= 1:
            return [at.value, at.error, np.inf, slope, np.inf]
        curvature = np.abs(second).max() + second_error
        value_radius = at.error + radius * (abs(slope) + first_error) + curvature * radius**2 / (1 - ratio)
        slope_radius = first_error + curvature * radius * (2 - ratio) / (1 - ratio) ** 2
        return [at.value, at.error, value_radius, slope, slope_radius]

    def outcome(self, rounding: float, deadline: Deadline) -> Outcome:
        """Halves the cells that could hold a worse inversion, until the two ends of the gap meet."""
        while True:
            values, _, value_radius, slopes, slope_radius = self._figures()
            gap, first, second = worst_inversion(model=values[:, 1], reference=values[:, 0])
            low, high = values - value_radius, values + value_radius
            preferred = best_rivals(high[:, 1], low[:, 0], low[:, 1], high[:, 0])[0]
            rivals = best_rivals(high[:, 0], low[:, 1], low[:, 0], high[:, 1])[0]
            upper = max(float(preferred.max()), 0.0)
            directions = np.where(np.abs(slopes) > slope_radius, np.sign(slopes), 0)
            if abs(directions.sum()) == directions.size:
                return Outcome(upper=0.0, bound="equivalence", equivalent=True)
            flat = high.max(axis=0) - low.min(axis=0) <= rounding
            if flat.any():
                return Outcome(upper=0.0, bound="triviality", trivial=tuple(compress(SIDES, flat)))
            open_cells = np.maximum(preferred, rivals) > max(gap * (1 + _CLOSED), rounding)
            # With no inversion in sight, first try to settle the slopes' signs, which would end the matter.
            if gap <= rounding and (directions == 0).any() and len(self._cells) < _MOST_CELLS / 8:
                open_cells &= (directions == 0).any(axis=1)
            if not self._halve(open_cells, _MOST_CELLS, deadline):
                break
        thetas = [self._cells[index].centre for index in (first, second)]
        points = [Point(self._pair, self.policy(theta)) for theta in thetas]
        witness = Witness(self._pair, points[0], points[1], {"parameters": [[theta] for theta in thetas]})
        closed = upper <= max(gap * (1 + _CLOSED), rounding)
        stopped = "closed" if closed else "time-limit" if deadline.passed() else "stalled"
        return Outcome(witness, upper, "subdivision", stopped=stopped)

    def loss(self, precision: float, deadline: Deadline) -> tuple[float, float]:
        """Bounds what the model's best θ loses, by halving the cells that could hold either side's best."""
        most_cells = len(self._cells) + _MOST_CELLS
        while True:
            values, errors, value_radius = self._figures()[:3]
            attained, low, high = (values - errors).max(axis=0), values - value_radius, values + value_radius
            picks = high[:, 1] >= attained[1]
            lower = max(attained[0] - high[picks, 0].max(), 0.0)
            upper = high[:, 0].max() - low[picks, 0].min()
            if upper - lower <= precision or not self._halve(
                (high >= attained).any(axis=1), most_cells, deadline
            ):
                return lower, upper

    def _figures(self) -> Floats:
        """Gathers the cells' figures as [figure, cell, side], with a finite stand-in for no limit."""
        return np.minimum([cell.figures for cell in self._cells], 1e200).transpose(1, 0, 2)

    def _halve(self, chosen: Mask, most_cells: int, deadline: Deadline) -> bool:
        """Halves these cells, and returns whether there was anything to halve, and room and time for it."""
        chosen = chosen & [cell.radius > _LEAST_RADIUS for cell in self._cells]
        if not chosen.any() or len(self._cells) > most_cells or deadline.passed():
            return False
        cells = []
        for cell, halve in zip(self._cells, chosen, strict=True):
            if halve and not deadline.passed():
                cells += [
                    self._cell(cell.centre + sign * cell.radius / 2, cell.radius / 2) for sign in (-1, 1)
                ]
            else:
                cells.append(cell)
        self._cells = cells
        return True

    def valued(self) -> Valued:
        values, errors = self._figures()[:2]
        cells = self._cells
        return Valued(values, errors, lambda index: self.policy(cells[index].centre), complete=False)


def search_family(
    pair: Pair,
    member_at: Callable[[Floats], Floats],
    box: Floats,
    rng: np.random.Generator,
    deadline: Deadline,
) -> tuple[Outcome, Valued]:
    """Samples the whole box, then ever more closely around the best pair so far.

    The sizes decide how good a witness is found. No upper bound rests on them.
    """
    low, high = box.T
    tried: list[Floats] = []
    rows: list[tuple[Floats, Floats]] = []

    def policy(index: int) -> Floats:
        return pair.stationary(member_at(tried[index]))

    def sample(batch: Floats) -> tuple[int, int]:
        for parameters in np.clip(batch, low, high):
            if len(tried) >= 2 and deadline.passed():
                break
            tried.append(parameters)
            point = Point(pair, policy(-1))
            rows.append((point.values, point.errors))
        values = np.array([row[0] for row in rows])
        return worst_inversion(model=values[:, 1], reference=values[:, 0])[1:]

    # Overshooting the box puts some samples on its faces and corners.
    best = sample(np.r_[[low, high], low + (high - low) * rng.uniform(-0.1, 1.1, (300 * len(box), len(box)))])
    for width in 0.2 * 0.7 ** np.arange(36):
        around = np.repeat([tried[index] for index in best], 12 * len(box), axis=0)
        best = sample(around + width * (high - low) * rng.normal(size=around.shape))
    points = [Point(pair, policy(index)) for index in best]
    witness = Witness(pair, points[0], points[1], {"parameters": [tried[index].tolist() for index in best]})
    values, errors = np.array(rows).transpose(1, 0, 2)
    stopped = "time-limit" if deadline.passed() else "stalled"
    return Outcome(witness, stopped=stopped), Valued(values, errors, policy, complete=False)
