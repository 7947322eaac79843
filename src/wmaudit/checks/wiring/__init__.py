"""The search for a wiring fault, on real steps that have already been taken."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wmaudit.checks.conventions.trials import CASES, LAGS, Trials, most_rows
from wmaudit.checks.effects import is_simpler, quietly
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
from wmaudit.core.arrays import Flags
from wmaudit.core.checks import Check, Repair, mismatches
from wmaudit.core.transitions import Transitions
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.stretches import Stretches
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
_COSTLY = (features.frames, features.scales)
_OF_TOTALS = (actions.orders_and_delays, actions.scales, motion.squashes, features.orders)
_LEAST_ROWS = 20  # transitions, half to fit on and half to judge by
_SLOW_ROWS = 64  # for a model that steps one row at a time
_PICTURE = 1024  # numbers
_GOOD_REWARDS = 0.2  # of their spread; a larger error is worth a search of its own
# An agent's own steps are so alike that fitted numbers mend much of any model's error on them.
_GOOD_ON_OWN = 0.1  # of a typical change
_FOR_REWARDS = 100  # calls, for the few squashes and one fitted scale
_EXPLAINED = 0.01  # of the gap: a convention that leaves less has left nothing to search for


def _calls_for_steps(size: int, is_slow: bool) -> int:
    """Bounds the search's time, by the features and actions. A fault that needs more calls is missed."""
    return (200 + 10 * size) if is_slow else (1200 + 40 * size + 100 * min(size, 32))


def _calls_for_totals(actions: int, is_slow: bool, is_large: bool) -> int:
    """Allows fewer calls, since each rolls out whole plans."""
    return 20 if is_slow else 50 if is_large else 250 + 10 * actions


def find_repair(trials: Trials, checks: Sequence[Check]) -> Repair | None:
    experiment = trials.experiment
    with quietly():
        if real := trials.transitions:
            return _of_steps(experiment, real, real.runs // trials.scores.shape[-1] % 2 == 1, trials.openings)
        if np.isfinite(trials.executed).all():
            starts = [experiment.start(case) for case in range(CASES)]
            return _of_totals(
                experiment, Plans(starts, trials.plans, trials.rewards, trials.terminated), checks
            )
    return None


def repair_in(experiment: Experiment, steps: Transitions, is_own: bool = False) -> Repair | None:
    """Searches on whole runs, a log's or only the agent's own, and takes no real step."""
    is_sound, horizon = observations.finite_rows(steps), experiment.search.horizon
    with quietly():
        if experiment.step_model:
            lagged = steps._replace(actions=np.stack([*map(steps.actions_ago, range(LAGS))], axis=1))
            rows, most = np.flatnonzero(is_sound), most_rows(observations.take(steps.before, 0), False)
            rows = np.sort(experiment.rng(0, "wiring").permutation(rows)[:most])
            return _of_steps(experiment, lagged.taken(rows), rows // horizon % 2 == 1, None, is_own)
        if experiment.model.has_unit and (plans := _stretches(steps, is_sound, horizon)):
            return _of_totals(replace(experiment, model=experiment.model.without_value()), plans, ())
    return None


def _stretches(steps: Transitions, is_sound: Flags, horizon: int) -> Plans | None:
    """Returns whole plans from the runs, as cases. Their histories are equally short, to share batches."""
    ages, seen = steps.ages, LAGS - 1
    ahead = np.flatnonzero((ages >= seen) & ((ages - seen) % horizon == horizon - 1))[:, None]
    ahead = ahead + np.arange(1 - horizon, 1)
    ahead = ahead[is_sound[ahead].all(axis=1)]
    if len(ahead := ahead[:: len(ahead) // (3 * CASES) + 1]) < CASES:
        return None
    whole = Stretches(steps, ahead[:, 0], horizon)
    paid, ended = whole.rewards[:, None, None], whole.ended[:, None, None]
    return Plans(whole.starts(False, seen), whole.plans[:, None], paid, ended)


def _of_steps(
    experiment: Experiment,
    real: Transitions,
    is_held_out: Flags,
    openings: Transitions | None,
    is_own: bool = False,
) -> Repair | None:
    halves = real.taken(~is_held_out), real.taken(is_held_out)
    if min(len(half.rewards) for half in halves) < _LEAST_ROWS / 2:
        return None
    columns, allowance = Columns(real, openings), Allowance()
    fit, judge = (
        Steps(experiment, allowance, half, columns, BOTH if columns.count else REWARDS) for half in halves
    )
    is_slow = is_environment(experiment.model)
    if is_slow or columns.count >= _PICTURE:
        fit, judge = fit.sampled(_SLOW_ROWS), judge.sampled(2 * _SLOW_ROWS)
    if max(half.misses(()).size for half in (fit, judge)) < NEGLIGIBLE:
        return None
    with_ending = max(judge, fit, key=lambda half: bool(half.rows.ended.any()))
    if not is_slow and (plain := habits.of_calls(with_ending, [], real.actions)):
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
    is_fitted = found and any(adapter.remade for adapter in found.chain)
    if found and is_own and is_fitted and judge.misses(found.chain).size > _GOOD_ON_OWN:
        return None
    if found and (numbers := sum(adapter.numbers for adapter in found.chain)):
        leaves = (judge.misses(found.chain).size / judge.misses(()).size) ** 2
        of_reward = all(adapter.depth == adapters.REWARD for adapter in found.chain)
        if is_simpler(
            experiment, real._replace(actions=real.actions[:, 0]), numbers, leaves, of_reward=of_reward
        ):
            return None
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


def _of_totals(experiment: Experiment, whole: Plans, checks: Sequence[Check]) -> Repair | None:
    starts, allowance = list(whole.starts), Allowance()
    fit, judge = (Totals(experiment, allowance, whole.taken(slice(half, None, 2)), whole) for half in (0, 1))
    if not fit.shape[1] or max(half.misses(()).size for half in (fit, judge)) < NEGLIGIBLE:
        return None
    is_slow = is_environment(experiment.model)
    if not is_slow and (plain := habits.of_calls(judge, starts, whole.plans)):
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
    source, layers = evidence.experiment.source, adapters.as_layers(chain, evidence.experiment)
    is_plain = adapters.is_plain(source) and not any(adapter.delay or adapter.repeat > 1 for adapter in chain)
    return Repair(
        tuple(adapter.kind for adapter in chain),
        " ".join(sentences),
        adapters.as_function(chain, source)
        if is_plain and isinstance(evidence, Steps) and not _writes_into_obs(evidence)
        else adapters.as_rewired(layers),
        evidence.measures,
        evidence.misses(()).size,
        evidence.misses(chain).size,
        alternatives=tuple(tuple(adapter.kind for adapter in tie) for tie in found.ties),
        layers=layers,
        features=tuple(sorted({at for adapter in chain for at in adapter.features})),
    )


def _writes_into_obs(evidence: Steps) -> bool:
    given = observations.copy(evidence.rows.before)
    evidence.model.step(given, evidence.rows.actions[:, 0].copy(), evidence.noise())
    return observations.digest(given) != observations.digest(evidence.rows.before)
