"""Bounds from whole episodes. They pay for uncertainty once, where the robust bounds pay at every step."""

import numpy as np

from wmaudit.audits.logs import stitching
from wmaudit.audits.logs.intervals import mean_floor
from wmaudit.audits.logs.problem import Problem
from wmaudit.audits.logs.robust import Bounds
from wmaudit.audits.logs.settings import Range
from wmaudit.core.seeds import generator, integer_seed
from wmaudit.mdp.tables import Floats

# Both lists are fixed in advance and share the error rate, so the log may pick from them.
SPLITS = [2**power for power in range(5, 31)]
_EPISODE_COUNTS = [round(2 ** (power / 2)) for power in range(6, 39)]


def logged_returns(problem: Problem, logger: Bounds) -> Range:
    """The logging policy's value, from its episodes. One that was cut short ends with the robust bounds."""
    log, discount = problem.log, problem.settings.discount
    assert log.first is not None
    begins, last = np.flatnonzero(log.first), np.r_[log.first[1:], True]
    collected = stitching.returns_to_go(log.reward, last, discount)[begins]
    reached, state = discount ** np.diff(np.r_[begins, log.rows]), log.outcome[last]
    (floor, ceiling), alpha = problem.value_range, problem.settings.alpha("episodes") / 2
    return (
        mean_floor(collected + reached * logger.below.states[state], floor, alpha),
        -mean_floor(-collected + reached * logger.above.states[state], -ceiling, alpha),
    )


class Replay:
    """Stitches the rows into fresh episodes of a policy that was chosen without those rows."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        bounds = np.r_[0, np.cumsum(problem.tally.visits.ravel())].astype(np.intp)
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
        collected, reached, waiting = stitching.stitch(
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
    """More episodes narrow the limit, until the later ones find the rows that they need used up."""
    best = floor
    for episodes in reversed(_EPISODE_COUNTS):
        if episodes <= len(returns) and np.maximum(returns[:episodes], floor).mean() > best:
            best = max(best, mean_floor(returns[:episodes], floor, alpha))
    return best
