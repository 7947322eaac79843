"""Whether the order of a log says something about its outcomes. Replay needs that it does not.

The checks only ever take bounds away, so they cost none of the error rate.
"""

import numpy as np
from scipy import special

from wmaudit.audits.logs.log import Log
from wmaudit.audits.logs.problem import Problem
from wmaudit.core.arrays import Array
from wmaudit.mdp.solving import Evaluation
from wmaudit.mdp.tables import END, Floats

_FALSE_ALARMS = 1e-4  # of each check
_FEWEST_VISITS = 30


def drifts(problem: Problem) -> bool:
    """True for a log that was sorted by outcome or by start, or whose task changed on the way.

    It tests each row's surprise, which has mean 0 whatever the logging policy and however it changed.
    """
    log, fitted = problem.log, problem.fitted
    values = np.r_[Evaluation(fitted, problem.tally.logging_policy).values, 0.0]
    if problem.given_start is None:
        starts = log.state[log.first]
        for trait in (values[starts], starts.astype(float)):
            if _wanders(trait - trait.mean(), np.abs(trait).max()):
                return True
    place = np.empty(log.rows, dtype=np.float32)  # from -1/2 at a pair's first visit to 1/2 at its last
    visits = problem.tally.visits.ravel()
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
    """Along the whole log, their running sum should be a Brownian bridge."""
    spread = np.sqrt(surprises @ surprises) + 1e-9 * scale * len(surprises)
    return bool(np.abs(np.cumsum(surprises)).max() > special.kolmogi(_FALSE_ALARMS) * spread)


def _trends(surprises: Floats, scale: float, place: Array, log: Log, visits: Floats) -> bool:
    """Within each pair, early visits should look like late ones."""
    squares, slopes = (np.bincount(log.pair, surprises * other, len(visits)) for other in (surprises, place))
    tested = (visits >= _FEWEST_VISITS) & (squares > (1e-9 * scale) ** 2 * visits)
    statistic = np.sum(12 * slopes[tested] ** 2 / squares[tested])
    return bool(tested.any() and statistic > special.chdtri(tested.sum(), _FALSE_ALARMS))
