"""Planners that improve their plans in rounds: CEM, iCEM, MPPI and gradient ascent."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import fft, special

from wmaudit.core.arrays import Array, Floats
from wmaudit.core.errors import InputError
from wmaudit.planners import priors
from wmaudit.planners.base import BREACH, Best, Generators, Objective, Planner, round_sizes
from wmaudit.planners.space import PlanSpace

_BLOCK = 2**15  # numbers worked on at a time, so that they stay in the processor's cache
_TABLE_BITS = 14  # 2^14 quantiles reach 4 standard deviations, and fit in the cache
_RUN = 4  # numbers in a row of the table

_ROUNDS = 8
_LEAST_POPULATION = 16  # so that the fewest elites are a quarter of a round
_LEAST_ELITES = 4  # with fewer, the fitted deviation collapses
_LEAST_TO_COMPARE = 4  # plans in a budget, of which comparing the prior's with the first takes two
_DECAY = 1.25  # of iCEM's population, from round to round
_KEPT_SHARE = 0.3  # of its elites, which compete again in the next round

_STEPS = 32  # of ascent, for each restart
_MOST_RESTARTS = 32
_MOMENTUM = 0.7  # below Adam's usual 0.9, as there are few steps
_MEMORY = 0.9  # of the squared gradient; short, as there are few steps


class Box:
    """Plans as flat rows of numbers, in single precision unless the actions are double."""

    def __init__(self, space: PlanSpace) -> None:
        self.space = space
        self.dtype = np.promote_types(space.low.dtype, np.float32)
        self.low, self.high = (
            np.broadcast_to(limit, space.shape).astype(self.dtype).ravel()
            for limit in (space.low, space.high)
        )
        self.width = self.high - self.low
        self._drawn: Floats = np.empty(0, self.dtype)
        is_cube = np.ptp(self.low) == 0 and np.ptp(self.high) == 0
        self._limits = (self.low[0], self.high[0]) if is_cube else (self.low, self.high)

    def rows(self, plans: Array) -> Floats:
        return plans.reshape(len(plans), -1).astype(self.dtype)

    def plans(self, rows: Floats) -> Array:
        return rows.reshape(*rows.shape[:-1], *self.space.shape).astype(self.space.low.dtype, copy=False)

    def clipped(self, rows: Floats) -> Floats:
        return np.asarray(rows.clip(*self._limits, out=rows))

    def around(
        self, mean: Floats, deviation: Floats, count: int, rngs: Generators, colour: float = 0.0
    ) -> Floats:
        """Draws [case, plan, number] inside the box, into reused memory. A case's first plan is its mean."""
        size = mean.shape[1]
        if self._drawn.shape != (len(rngs), count, size):
            self._drawn = np.empty((len(rngs), count, size), self.dtype)
        rows = self._drawn
        at_once = max(1, _BLOCK // size)
        for case, rng in enumerate(rngs):
            for done in range(0, count, at_once):
                block = rows[case, done : done + at_once]
                fill_normal(block, rng)
                if colour:
                    block[:] = coloured(block.reshape(len(block), self.space.horizon, -1), colour).reshape(
                        block.shape
                    )
                block *= deviation[case]
                block += mean[case]
                self.clipped(block)
        rows[:, 0] = self.clipped(mean.copy())
        return rows


def fill_normal(block: Floats, rng: np.random.Generator) -> None:
    """Draws four numbers at a time from a table, which is ten times faster and as good for a search."""
    whole, rest = divmod(block.size, _RUN)
    picks = rng.bit_generator.random_raw(whole // 4 + 1).view(np.uint16) >> (16 - _TABLE_BITS)
    table, flat = _table(block.dtype), block.reshape(-1)
    table.take(picks[:whole], axis=0, out=flat[: block.size - rest].reshape(whole, _RUN), mode="wrap")
    flat[block.size - rest :] = table[picks[whole], :rest]


def coloured(white: Floats, exponent: float) -> Floats:
    """Filters unit noise [plan, step, action] so that its power falls as frequency ** -exponent."""
    horizon = white.shape[1]
    if horizon > 128:
        return _filtered(white, exponent)
    return np.asarray(_filter_matrix(horizon, exponent, white.dtype) @ white)


def _filtered(white: Floats, exponent: float) -> Floats:
    horizon = white.shape[1]
    gain = np.maximum(np.abs(fft.fftfreq(horizon)), 1 / horizon) ** (-exponent / 2)
    gain = gain[: horizon // 2 + 1, None] / math.sqrt(np.mean(gain**2))
    return np.asarray(fft.irfft(fft.rfft(white, axis=1) * gain, horizon, axis=1))


@cache
def _filter_matrix(horizon: int, exponent: float, dtype: np.dtype[np.floating]) -> Floats:
    return np.asarray(_filtered(np.eye(horizon)[None], exponent)[0], dtype)


@cache
def _table(dtype: np.dtype[np.floating]) -> Floats:
    """Returns columns that each hold every quantile of the normal distribution, in an order of their own."""
    quantiles = special.ndtri((np.arange(2**_TABLE_BITS) + 0.5) / 2**_TABLE_BITS)
    shuffled = np.random.default_rng(0).permuted(np.tile(quantiles[:, None], _RUN), axis=0)
    return np.ascontiguousarray(shuffled, dtype)


@dataclass(frozen=True, kw_only=True)
class InRounds(Planner):
    """A planner that spends its budget in rounds, each drawn around what the last one found."""

    population: int | None = None
    iterations: int | None = None
    deviation: float = 0.3
    from_prior: bool = True

    def __post_init__(self) -> None:
        self._check_count("population", 2)
        self._check_count("iterations")
        self._check_size("deviation")
        if self.population and self.iterations:
            raise InputError(f"{self.kind}: give population or iterations; the budget sets the other.")

    def rounds(self, space: PlanSpace, budget: int) -> list[int]:
        iterations = self.iterations or min(max(budget // _LEAST_POPULATION, 1), _ROUNDS)
        return round_sizes(space, budget, self.population or max(-(-budget // iterations), 2))

    def width(self, space: PlanSpace, budget: int) -> int:
        return max(self.rounds(space, budget))

    def _is_guided(self, score: Objective) -> bool:
        return bool(self.from_prior and score.stepping and score.stepping.has_prior)

    def _opening(
        self, score: Objective, space: PlanSpace, budget: int, first: Array
    ) -> tuple[Array, list[int]]:
        """Returns where to begin, and the rounds. A prior's plan replaces `first` unless it scores lower."""
        if not self._is_guided(score):
            return first, self.rounds(space, budget)
        with score.begun() as cursor:
            guided = priors.continued(cursor, space, first, np.zeros(len(first), int))
        if budget < _LEAST_TO_COMPARE:
            return guided, self.rounds(space, budget)
        best, both = Best(guided), np.stack([guided, first], axis=1)
        best.update(both, score(both))
        return best.plans, self.rounds(space, budget - 2)


@dataclass(frozen=True, kw_only=True)
class CEM(InRounds):
    """The cross-entropy method: fit a distribution to each round's best plans, and draw the next from it.

    Args:
        population: Plans in a round. Or give `iterations`, the number of rounds: the budget sets the
            other. By default up to 8 rounds, of at least 16 plans.
        deviation: The first round's standard deviation, as a share of the box's width.
        from_prior: Start from the plan of the model's `prior`, if it has one.
        elites: The share of a round that the distribution is fitted to; at least 4 plans.
        smoothing: The share of the old distribution that is kept.
        returns_mean: Return the last distribution's mean, and not the best plan that was scored.
    """

    kind = "cem"

    elites: float = 0.1
    smoothing: float = 0.2
    returns_mean: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_size("elites", 1)
        self._check_size("smoothing", 1, zero=True)

    def check(self, space: PlanSpace, differentiable: bool) -> None:
        if self.returns_mean and not space.is_continuous:
            raise InputError("returns_mean needs continuous actions: choices have no mean.")

    def search(
        self, score: Objective, space: PlanSpace, budget: int, rngs: Generators, first: Array
    ) -> Array:
        first, sizes = self._opening(score, space, budget, first)
        if not space.is_continuous:
            return self._search_choices(score, space, sizes, rngs, first)
        box, best = Box(space), Best(first)
        mean = box.rows(first)
        deviation = np.tile(self.deviation * box.width, (len(first), 1))
        kept, kept_scores = mean[:, None][:, :0], mean[:, :0]
        for size in sizes:
            rows = box.around(mean, deviation, size, rngs, self._colour)
            scores = score(plans := box.plans(rows))
            best.update(plans, scores)
            elites, elite_scores = _top(rows, scores, self._elite_count(sizes[0], size))
            if kept.size:
                joined = np.hstack([kept, elites]), np.hstack([kept_scores, elite_scores])
                elites, elite_scores = _top(*joined, elites.shape[1])
            keep = math.ceil(self._kept_share * elites.shape[1])
            kept, kept_scores = elites[:, :keep].copy(), elite_scores[:, :keep]
            mean, deviation = self._refitted(mean, deviation, elites, elite_scores)
        return box.plans(box.clipped(mean)) if self.returns_mean else best.plans

    @property
    def _colour(self) -> float:
        return 0.0

    @property
    def _kept_share(self) -> float:
        return 0.0

    def _elite_count(self, population: int, size: int) -> int:
        return min(max(math.ceil(self.elites * population), _LEAST_ELITES), max(size // 2, 1))

    def _refitted(
        self, mean: Floats, deviation: Floats, elites: Floats, scores: Floats
    ) -> tuple[Floats, Floats]:
        """Moves the distribution towards the elites with finite scores. A case with none keeps its own."""
        usable = np.isfinite(scores)
        weights = (usable / np.maximum(usable.sum(axis=1, keepdims=True), 1)).astype(mean.dtype)[:, None]
        centre = weights @ elites
        elites -= centre
        spread = np.sqrt(weights @ np.square(elites, out=elites))
        rate = ((1 - self.smoothing) * usable.any(axis=1, keepdims=True)).astype(mean.dtype)
        return mean + rate * (centre[:, 0] - mean), deviation + rate * (spread[:, 0] - deviation)

    def _search_choices(
        self, score: Objective, space: PlanSpace, sizes: list[int], rngs: Generators, first: Array
    ) -> Array:
        """Searches discrete actions. A random elite's action is a draw from the law fitted to the elites."""
        best, elites = Best(first), first[:, None][:, : int(self._is_guided(score))]
        for turn, size in enumerate(sizes):
            plans = np.array([space.sample(rng, size) for rng in rngs])
            if elites.size:
                for own, chosen, rng in zip(plans, elites, rngs, strict=True):
                    inherited = np.take_along_axis(chosen, rng.integers(len(chosen), size=own.shape), axis=0)
                    np.copyto(own, inherited, where=rng.random(own.shape) >= self.smoothing)
            if not turn:
                plans[:, 0] = first
            scores = score(plans)
            best.update(plans, scores)
            elites, _ = _top(plans, scores, self._elite_count(sizes[0], size))
        return best.plans


@dataclass(frozen=True, kw_only=True)
class ICEM(CEM):
    """CEM with noise that is correlated in time, elites that are kept, and rounds that shrink.

    It follows Pinneri et al., "Sample-efficient Cross-Entropy Method for Real-time Planning". It takes
    `CEM`'s arguments, and `colour`: the noise's power falls as frequency to the power of -`colour`.
    With `population` given, the rounds do not shrink.
    """

    kind = "icem"

    colour: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_size("colour", 10, zero=True)

    def check(self, space: PlanSpace, differentiable: bool) -> None:
        self._need_continuous(space)

    def rounds(self, space: PlanSpace, budget: int) -> list[int]:
        even = super().rounds(space, budget)
        if self.population:
            return even
        shares = np.cumsum(np.maximum(_DECAY ** -np.arange(len(even)), 0.2))
        sizes = np.diff(np.round(budget * shares / shares[-1]), prepend=0).astype(int)
        return [part for size in sizes.tolist() if size for part in round_sizes(space, size, size)]

    @property
    def _colour(self) -> float:
        return self.colour

    @property
    def _kept_share(self) -> float:
        return _KEPT_SHARE


def _top(plans: Array, scores: Floats, count: int) -> tuple[Array, Floats]:
    """Returns each case's best plans, the best first."""
    cases, places = np.arange(len(scores))[:, None], np.argsort(-scores, axis=1, kind="stable")[:, :count]
    return plans[cases, places], scores[cases, places]


@dataclass(frozen=True, kw_only=True)
class MPPI(InRounds):
    """Draw plans around a mean, and move it to their average weighted by exp(score / temperature).

    It returns that mean, which it has not scored.

    Args:
        population: Plans in a round. Or give `iterations`, the number of rounds: the budget sets the
            other. By default up to 8 rounds, of at least 16 plans.
        deviation: The standard deviation of every round, as a share of the box's width.
        from_prior: Start from the plan of the model's `prior`, if it has one.
        temperature: In the scores' units. By default, half the distance from a round's best score to
            the end of its best tenth, which suits scores of any scale.
    """

    kind = "mppi"

    temperature: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.temperature is not None:
            self._check_size("temperature")

    def check(self, space: PlanSpace, differentiable: bool) -> None:
        self._need_continuous(space)

    def search(
        self, score: Objective, space: PlanSpace, budget: int, rngs: Generators, first: Array
    ) -> Array:
        box, (first, sizes) = Box(space), self._opening(score, space, budget, first)
        mean = box.rows(first)
        deviation = np.tile(self.deviation * box.width, (len(first), 1))
        for size in sizes:
            rows = box.around(mean, deviation, size, rngs)
            scores = score(box.plans(rows))
            if score.is_constrained:  # a plan that breaks one has no weight beside any that keeps them all
                keeps = scores > -BREACH / 2
                scores[~keeps & keeps.any(axis=1, keepdims=True)] = -np.inf
            mean = (self._weights(scores).astype(box.dtype)[:, None] @ rows)[:, 0]
        return box.plans(box.clipped(mean))

    def _weights(self, scores: Floats) -> Floats:
        with np.errstate(all="ignore"):
            below = scores.max(axis=1, keepdims=True) - scores
            usable = np.isfinite(below)
            place = min(max(scores.shape[1] // 10, 1), scores.shape[1] - 1)
            reach = np.minimum(
                np.partition(below, place, axis=1)[:, place, None],
                below.max(axis=1, keepdims=True, where=usable, initial=0.0),
            )
            weights = np.where(below == 0, 1.0, np.exp(-below / (self.temperature or reach / 2)))
        # Weights too small for single precision would slow the product that follows many times over.
        weights[~usable | (weights < 1e-20)] = 0.0
        weights[~usable.any(axis=1), 0] = 1.0  # the first plan is the mean, which then stays
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))


@dataclass(frozen=True, kw_only=True)
class GradientAscent(Planner):
    """Adam, kept inside the box, from several plans at once. It returns the best plan that it scored.

    A plan's score with its gradient counts as one of the budget.

    Args:
        restarts: Plans that climb side by side: the baseline, and uniform ones. By default one for
            every 32 of the budget, up to 32.
        step_size: The first step, as a share of the box's width. Later ones shrink in a line towards 0.
    """

    kind = "gradient"

    restarts: int | None = None
    step_size: float = 0.15

    def __post_init__(self) -> None:
        self._check_count("restarts")
        self._check_size("step_size")

    def check(self, space: PlanSpace, differentiable: bool) -> None:
        self._need_continuous(space)
        if not differentiable:
            raise InputError(
                "The gradient planner needs a step-wise model in PyTorch or JAX, scored by its return."
            )

    def width(self, space: PlanSpace, budget: int) -> int:
        restarts = self.restarts or min(max(budget // _STEPS, 1), _MOST_RESTARTS)
        return round_sizes(space, budget, restarts)[0]

    def search(
        self, score: Objective, space: PlanSpace, budget: int, rngs: Generators, first: Array
    ) -> Array:
        box, best = Box(space), Best(first)
        sizes = round_sizes(space, budget, self.width(space, budget))
        rows = np.array([box.rows(space.sample(rng, sizes[0])) for rng in rngs])
        rows[:, 0] = box.rows(first)
        drift, power = np.zeros((2, *rows.shape))
        for step, size in enumerate(sizes, 1):
            rows, drift, power = rows[:, :size], drift[:, :size], power[:, :size]
            scores, gradient = score.gradient(plans := box.plans(rows))
            best.update(plans, scores)
            gradient = np.where(np.isfinite(gradient), gradient, 0.0).reshape(rows.shape).astype(float)
            drift += (1 - _MOMENTUM) * (gradient.clip(-1e100, 1e100) - drift)
            power += (1 - _MEMORY) * (gradient.clip(-1e100, 1e100) ** 2 - power)
            direction = drift / (1 - _MOMENTUM**step) / (np.sqrt(power / (1 - _MEMORY**step)) + 1e-30)
            length = self.step_size * (1 - (step - 1) / len(sizes))
            rows = box.clipped((rows + length * box.width * direction).astype(box.dtype))
        return best.plans
