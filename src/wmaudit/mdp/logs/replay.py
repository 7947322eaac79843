"""Bounds from whole episodes. They pay for uncertainty once, where the robust bounds pay at every step."""

import math

import numpy as np
from scipy import special

from wmaudit.core.arrays import Array
from wmaudit.core.kernels import kernel
from wmaudit.core.seeds import generator, integer_seed
from wmaudit.mdp.logs.intervals import mean_floor
from wmaudit.mdp.logs.log import Log, returns_to_go
from wmaudit.mdp.logs.problem import Problem
from wmaudit.mdp.logs.robust import Bounds
from wmaudit.mdp.model import END, Floats, Indices, Range
from wmaudit.mdp.solving import Evaluation

# Both lists are fixed in advance and share the error rate, so the log may pick from them.
SPLITS = [2**power for power in range(5, 31)]
_EPISODE_COUNTS = [round(2 ** (power / 2)) for power in range(6, 39)]

_FALSE_ALARMS = 1e-4  # of each check. An alarm costs a sound log its replay, so it must be rare
_FEWEST_VISITS = 30  # for a pair's slope to be about normal
_ROUNDING = 1e-9  # of an outcome, so that a task without chance shows no drift
_LEAST_WEIGHT = 0.25  # over √episodes. A tail that is cut ends in robust bounds, so any value is valid


@kernel()
def stitch(
    queues: tuple[Indices, Array],
    outcomes: tuple[Floats, Array],
    cumulative: Floats,
    starts: tuple[Indices, Indices],
    discount: float,
    seed: int,
) -> tuple[Floats, Floats, Indices]:
    """Plays a policy's episodes, each step of which is the next unused row with its state and action.

    `queues` lists each pair's rows in order, and `starts` each episode's first state and earliest row. An
    episode only moves forward in the log, and earlier episodes choose first. Returns what each
    collected, the discount that it reached (0 if it ended), and the pair at which it was left waiting.
    """
    np.random.seed(seed)  # noqa: NPY002 (Numba's own stream, not NumPy's)
    (bounds, rows), (reward, successor), (states, actions) = queues, outcomes, cumulative.shape
    episodes = len(starts[0])
    collected, weights, waiting = np.zeros(episodes), np.ones(episodes), np.zeros(episodes, np.intp)
    unused = np.arange(len(rows) + 1)  # a forest, in which each slot leads to the next that is unused
    for episode in range(episodes):
        state, now = starts[0][episode], starts[1][episode]
        while True:
            action, draw = 0, np.random.random()  # noqa: NPY002
            while action < actions - 1 and cumulative[state, action] <= draw:
                action += 1
            pair = waiting[episode] = state * actions + action
            # Rows are better spent on the early steps of later episodes than on a tail that weighs nothing.
            if weights[episode] < _LEAST_WEIGHT / math.sqrt(episode + 1):
                break
            slot, beyond = bounds[pair], bounds[pair + 1]
            while slot < beyond:
                middle = (slot + beyond) // 2
                slot, beyond = (middle + 1, beyond) if rows[middle] < now else (slot, middle)
            while unused[slot] != slot:
                unused[slot] = unused[unused[slot]]
                slot = unused[slot]
            if slot >= bounds[pair + 1]:
                break
            unused[slot], row = slot + 1, rows[slot]
            collected[episode] += weights[episode] * reward[row]
            weights[episode] *= discount
            state, now = successor[row], row + 1
            if state == states:
                weights[episode] = 0.0
                break
    return collected, weights, waiting


def logged_returns(problem: Problem, logger: Bounds) -> Range:
    """Bounds the logging policy's value by its episodes. One that was cut short ends in robust bounds."""
    log, discount = problem.log, problem.settings.discount
    assert log.first is not None
    begins, last = np.flatnonzero(log.first), np.r_[log.first[1:], True]
    collected = returns_to_go(log.reward, last, discount)[begins]
    reached, state = discount ** np.diff(np.r_[begins, log.rows]), log.outcome[last]
    (floor, ceiling), alpha = problem.value_range, problem.settings.alpha("episodes") / 2
    return (
        mean_floor(collected + reached * logger.below.states[state], floor, alpha),
        -mean_floor(-collected + reached * logger.above.states[state], -ceiling, alpha),
    )


class Replay:
    """It stitches the rows into fresh episodes of a policy that was chosen without those rows."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        bounds = np.r_[0, np.cumsum(problem.counts.visits.ravel())].astype(np.intp)
        self._queues = bounds, problem.log.by_pair

    def interval(self, policy: Floats, robust: Bounds, from_row: int, alpha: float) -> Range:
        problem, log, settings = self._problem, self._problem.log, self._problem.settings
        assert log.first is not None
        most = min(_EPISODE_COUNTS[-1], log.rows - from_row)
        if problem.given_start is None:
            rows = from_row + np.flatnonzero(log.first[from_row:])[:most]
            states = log.state[rows].astype(np.intp)
        else:
            rows = np.full(most, from_row, dtype=np.intp)
            states = generator(settings.seed, 0, "starts").choice(
                len(log.states), most, p=problem.given_start
            )
        cumulative = np.cumsum(policy, axis=1)
        collected, reached, waiting = stitch(
            self._queues,
            (log.reward, log.outcome),
            cumulative / cumulative[:, -1:],
            (states, rows),
            settings.discount,
            integer_seed(settings.seed, 0, "actions"),
        )
        (floor, ceiling), alpha = problem.value_range, alpha / 2 / len(_EPISODE_COUNTS)
        return (
            _best_floor(collected + reached * robust.below.pairs[waiting], floor, alpha),
            -_best_floor(-collected + reached * robust.above.pairs[waiting], -ceiling, alpha),
        )


def _best_floor(returns: Floats, floor: float, alpha: float) -> float:
    """Tries each number of episodes: more narrow the limit, until the later ones find their rows used up."""
    best = floor
    for episodes in reversed(_EPISODE_COUNTS):
        if episodes <= len(returns) and np.maximum(returns[:episodes], floor).mean() > best:
            best = max(best, mean_floor(returns[:episodes], floor, alpha))
    return best


def drifts(problem: Problem) -> bool:
    """Says whether a log was sorted by outcome or by start, or its task changed, which rules out replay.

    It tests each row's surprise, which has mean 0 whatever the logging policy and however it changed. The
    checks only ever take bounds away, so they cost none of the error rate.
    """
    log, fitted = problem.log, problem.fitted
    values = np.r_[Evaluation(fitted, problem.counts.logging_policy).values, 0.0]
    if problem.given_start is None:
        starts = log.state[log.first]
        for trait in (values[starts], starts.astype(float)):
            if _wanders(trait - trait.mean(), np.abs(trait).max()):
                return True
    place = np.empty(log.rows, dtype=np.float32)  # from -1/2 at a pair's first visit to 1/2 at its last
    visits = problem.counts.visits.ravel()
    place[log.by_pair] = np.arange(log.rows) - np.repeat(
        np.cumsum(visits) - (visits + 1) / 2, visits.astype(int)
    )
    place /= visits.astype(np.float32)[log.pair]

    def telling(outcome: Floats, expected: Floats) -> bool:
        scale = float(np.abs(outcome).max())
        outcome -= expected.ravel()[log.pair]
        return _trends(outcome, scale, place, log, visits) or _wanders(outcome, scale)

    worth = fitted.rewards + fitted.expected(values[:-1])
    return telling(log.reward + fitted.discount * values[log.outcome], worth) or telling(
        (log.successor == END).astype(float), fitted.ending
    )


def _wanders(surprises: Floats, scale: float) -> bool:
    """Tests whether the running sum of the surprises strays further than a Brownian bridge would."""
    spread = np.sqrt(surprises @ surprises) + _ROUNDING * scale * len(surprises)
    return bool(np.abs(np.cumsum(surprises)).max() > special.kolmogi(_FALSE_ALARMS) * spread)


def _trends(surprises: Floats, scale: float, place: Array, log: Log, visits: Floats) -> bool:
    """Tests whether a pair's early visits differ from its late ones, by a χ² sum of the pairs' slopes."""
    squares, slopes = (np.bincount(log.pair, surprises * other, len(visits)) for other in (surprises, place))
    tested = (visits >= _FEWEST_VISITS) & (squares > (_ROUNDING * scale) ** 2 * visits)
    statistic = np.sum(12 * slopes[tested] ** 2 / squares[tested])
    return bool(tested.any() and statistic > special.chdtri(tested.sum(), _FALSE_ALARMS))
