"""The search for a wiring fault, on the real steps that the convention checks have already taken."""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from wmaudit.checks.conventions.trials import CASES, Trials
from wmaudit.checks.wiring import actions, adapters, features, habits, motion
from wmaudit.checks.wiring.evidence import (
    BOTH,
    NEGLIGIBLE,
    REWARDS,
    STATES,
    Allowance,
    Columns,
    Evidence,
    Plans,
    Steps,
    Totals,
)
from wmaudit.checks.wiring.search import Found, Proposer, Search
from wmaudit.core import observations
from wmaudit.core.checks import Check, Repair, mismatches
from wmaudit.core.seeds import global_generators_from
from wmaudit.simulators.as_model import is_environment

_OF_STATES = (
    motion.deltas,
    actions.orders_and_delays,
    actions.scales,
    motion.wraps,
    motion.time_steps,
    features.orders,
    features.familiar,
)
_OF_SIMULATORS = (actions.orders_and_delays, actions.scales, motion.time_steps)
_COSTLY = (features.scales,)
_OF_TOTALS = (actions.orders_and_delays, actions.scales, motion.squashes, features.orders)
_LEAST_ROWS = 20  # transitions, half to fit on and half to judge by
_SLOW_ROWS = 64  # for a model that steps one row at a time
_PICTURE = 1024  # numbers
_GOOD_REWARDS = 0.2  # of their spread; a larger error is worth a search of its own
_FOR_REWARDS = 100  # calls, for the few squashes and one fitted scale
_EXPLAINED = 0.01  # of the gap: a convention that leaves less has left nothing to search for


def _calls_for_steps(size: int, is_slow: bool) -> int:
    """Bounds the search's time, by the features and actions. A fault that needs more calls is missed."""
    return (200 + 10 * size) if is_slow else (1200 + 40 * size + 100 * min(size, 32))


def _calls_for_totals(actions: int, is_slow: bool, is_large: bool) -> int:
    """Allows fewer calls, since each rolls out whole plans."""
    return 20 if is_slow else 50 if is_large else 250 + 10 * actions


def find_repair(trials: Trials, checks: Sequence[Check]) -> Repair | None:
    # Adapters give the model what it has never seen, and it may complain.
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"), global_generators_from(0):
        with suppress(ValueError):  # no repair is worth losing the audit for
            return _of_steps(trials) if trials.transitions else _of_totals(trials, checks)
        return None


def _of_steps(trials: Trials) -> Repair | None:
    experiment, real = trials.experiment, trials.transitions
    assert real
    halves = [real.taken(real.runs // trials.scores.shape[-1] % 2 == half) for half in (0, 1)]
    if min(len(half.rewards) for half in halves) < _LEAST_ROWS / 2:
        return None
    columns, allowance = Columns(real, trials.openings), Allowance()
    fit, judge = (
        Steps(experiment, allowance, half, columns, BOTH if columns.count else REWARDS) for half in halves
    )
    is_slow = is_environment(experiment.model)
    if is_slow or columns.count >= _PICTURE:
        fit, judge = fit.sampled(_SLOW_ROWS), judge.sampled(2 * _SLOW_ROWS)
    if max(half.misses(()).size for half in (fit, judge)) < NEGLIGIBLE:
        return None
    if not is_slow and (plain := habits.of_calls(judge, [], trials.plans)):
        return plain
    if columns.count and (plain := habits.of_stillness(judge.measuring(STATES))):
        return plain
    size = experiment.space.low.size + sum(len(part.names) for part in fit.parts if len(part.shape) <= 1)
    allowance.left = _calls_for_steps(size, is_slow)
    calls = allowance.left
    # A simulator makes its own observations, and other ones can blow it up.
    proposers = (_OF_SIMULATORS, ()) if is_slow else (_OF_STATES, _COSTLY)
    found = Search(fit, judge).run([*proposers[0], motion.squashes], proposers[1])
    if found is None and columns.count and fit.measuring(REWARDS).misses(()).size > _GOOD_REWARDS:
        allowance.left = calls
        judge, found = _apart(fit, judge, *proposers)
    allowance.left = math.inf
    return _repair(judge, found)


def _apart(
    fit: Steps, judge: Steps, proposers: Sequence[Proposer], costly: Sequence[Proposer]
) -> tuple[Steps, Found | None]:
    """Searches on states alone and then on rewards alone, since error in one hides a fault in the other."""
    on_states, on_rewards = (
        (fit.measuring(measures), judge.measuring(measures)) for measures in (STATES, REWARDS)
    )
    if found := Search(*on_states).run(proposers, costly):
        return on_states[1], found
    fit.allowance.left = _FOR_REWARDS
    return on_rewards[1], Search(*on_rewards).run([motion.squashes], pairs=False)


def _of_totals(trials: Trials, checks: Sequence[Check]) -> Repair | None:
    experiment = trials.experiment
    if not np.isfinite(trials.executed).all():
        return None
    starts = [experiment.start(case) for case in range(CASES)]
    whole, allowance = Plans(starts, trials.plans, trials.rewards, trials.terminated), Allowance()
    fit, judge = (Totals(experiment, allowance, whole.taken(slice(half, None, 2)), whole) for half in (0, 1))
    if not fit.shape[1] or max(half.misses(()).size for half in (fit, judge)) < NEGLIGIBLE:
        return None
    is_slow = is_environment(experiment.model)
    if not is_slow and (plain := habits.of_calls(judge, starts, trials.plans)):
        return plain
    if any(
        check.name not in ("reward", "bounds")
        for check in mismatches(checks)
        if check.gap and check.gap.after < _EXPLAINED * check.gap.before
    ):
        return None
    is_large = observations.size(starts[0].observation) >= _PICTURE
    allowance.left = _calls_for_totals(experiment.space.low.size, is_slow, is_large)
    found = Search(fit, judge).run(
        *([_OF_TOTALS[:2]] if is_slow else [(*_OF_TOTALS, features.familiar), [features.scales]])
    )
    allowance.left = math.inf
    return _repair(judge, found)


def _repair(evidence: Evidence, found: Found | None) -> Repair | None:
    if found is None:
        return None
    chain = found.chain
    # The one that does most comes first.
    chain = tuple(
        sorted(
            chain,
            key=lambda adapter: -evidence.error(tuple(other for other in chain if other is not adapter)),
        )
    )
    sentences = [
        *(adapter.words() for adapter in chain),
        *dict.fromkeys(adapter.confounder for adapter in chain if adapter.confounder),
    ]
    for tie in found.ties:
        sentences.append(
            f"The same data fit another fault too. {' '.join(adapter.words() for adapter in tie)}"
        )
    source = evidence.experiment.source
    is_plain = adapters.is_plain(source) and not any(adapter.delay or adapter.repeat > 1 for adapter in chain)
    return Repair(
        tuple(adapter.kind for adapter in chain),
        " ".join(sentences),
        adapters.as_function(chain, source)
        if is_plain and not _writes_into_obs(evidence)
        else adapters.as_rewired(chain, evidence.experiment),
        evidence.measures,
        evidence.misses(()).size,
        evidence.misses(chain).size,
        alternatives=tuple(tuple(adapter.kind for adapter in tie) for tie in found.ties),
    )


def _writes_into_obs(evidence: Evidence) -> bool:
    assert isinstance(evidence, Steps)
    given = observations.copy(evidence.rows.before)
    evidence.model.step(given, evidence.rows.actions[:, 0].copy(), evidence.noise())
    return observations.digest(given) != observations.digest(evidence.rows.before)
