"""Showing that a side is trivial, or that the two sides order all stationary policies alike.

Gradients that are proportional everywhere make J2 a monotone function of J1 (Lemma 2). They are rational in
the policy, so proportionality at random points of a large finite field decides it. Floats only ever say no.
"""

from collections.abc import Callable
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from wmaudit.mdp.model import Floats
from wmaudit.mdp.pair import Pair
from wmaudit.mdp.process import Process, random_policy
from wmaudit.mdp.scheduling import Deadline
from wmaudit.mdp.solving import Evaluation, Extremes

Residues = NDArray[np.int64]
Reading = Callable[[float], Fraction]

MOST_STATES = 1500  # the modular elimination is cubic. Above this, nothing is called equivalent
# Below 2^31, so that a product of two residues fits in 64 bits.
_PRIMES = (2147483629, 2147483587, 2147483579)
# A float stands for the shortest decimal that prints it, as in a file, or for itself, as in a computation.
_READINGS: tuple[Reading, ...] = (lambda value: Fraction(repr(value)), Fraction)
# Agreement in floats counts only where their error is far below the value, and below every difference
# between rewards. Otherwise a remote reward, or a small one beside a huge one, could be hiding in it.
_OF_VALUE, _OF_REWARDS = 1e-8, 1e-4
# Gradients so many times their error, and so far apart at unit size, are not proportional. That only spares
# the exact test.
_CLEAR, _UNLIKE = 1e6, 1e-2


class _Undecided(Exception):
    """It says that time ran out, or that a pivot vanished modulo the prime."""


def tangent_gradient(evaluation: Evaluation) -> Floats:
    """Computes dJ/dπ(a|s) = d(s) A(s, a), less each state's mean over its available actions."""
    available = evaluation.process.available
    raw = evaluation.visits[:, None] * evaluation.advantages
    return np.asarray(
        (raw - raw.sum(axis=1, keepdims=True) / available.sum(axis=1, keepdims=True)) * available
    )


def is_trivial(process: Process, known: Extremes, rng: np.random.Generator, deadline: Deadline) -> bool:
    """Says whether the best and the worst value agree."""
    if known.value_range > known.error:
        return False
    counted = process.available & process.reachable[:, None]
    levels = np.unique(np.r_[process.rewards[counted], [0.0] if process.ending[counted].any() else []])
    if len(levels) == 1 or known.error < min(
        _OF_VALUE * abs(known.best.value), _OF_REWARDS * np.diff(levels).min()
    ):
        return True
    return _holds((process,), lambda gradients, _: not gradients[0].any(), rng, deadline)


def is_equivalent(pair: Pair, reference: Extremes, rng: np.random.Generator, deadline: Deadline) -> bool:
    """Returns true only if the sides are shown to order all policies alike. Neither may be trivial."""
    reached = pair.reference.reachable
    rows = np.flatnonzero(np.repeat(reached, len(pair.actions)))
    moved = pair.reference.transitions - pair.model.transitions
    alike = pair.shares_dynamics or not moved[rows].count_nonzero()
    if alike and np.array_equal(pair.reference.rewards[reached], pair.model.rewards[reached]):
        return True
    if max(side.reachable.sum() for side in pair.sides) > MOST_STATES:
        return False
    # J2 would be a monotone function of J1, so one clear comparison gives its direction.
    best, worst = (Evaluation(pair.model, end.policy) for end in (reference.best, reference.worst))
    if best.value - worst.value <= best.error + worst.error or reference.value_range <= reference.error:
        return False
    policy = random_policy(pair.available, rng)
    at = [Evaluation(side, policy) for side in pair.sides]
    first, second = (tangent_gradient(evaluation).ravel() for evaluation in at)
    sizes = [float(np.abs(gradient).max()) for gradient in (first, second)]
    clear = all(size > _CLEAR * side.error for size, side in zip(sizes, at, strict=True))
    if clear and np.abs(first / sizes[0] - second / sizes[1]).max() > _UNLIKE:
        return False
    return _holds(pair.sides, _proportional, rng, deadline)


def _proportional(gradients: list[Residues], prime: int) -> bool:
    first, second = (gradient.ravel() for gradient in gradients)
    pivot = first.argmax()
    return (
        bool(first[pivot] and second[pivot])
        and not ((first * second[pivot] - second * first[pivot]) % prime).any()
    )


def _holds(
    sides: tuple[Process, ...],
    claim: Callable[[list[Residues], int], bool],
    rng: np.random.Generator,
    deadline: Deadline,
) -> bool:
    if max(side.reachable.sum() for side in sides) > MOST_STATES:
        return False
    available = sides[0].available

    def at_random_point(reading: Reading, prime: int) -> bool:
        policy = rng.integers(prime, size=available.shape) * available
        policy[np.arange(len(policy)), available.argmax(axis=1)] += 1 - policy.sum(axis=1)
        return claim([_gradient(side, policy % prime, reading, prime, deadline) for side in sides], prime)

    try:
        return any(all(at_random_point(reading, prime) for prime in _PRIMES) for reading in _READINGS)
    except _Undecided:
        return False


def _gradient(
    process: Process, policy: Residues, reading: Reading, prime: int, deadline: Deadline
) -> Residues:
    """Computes d(s) (Q(s, a) - Q(s, first action)) modulo the prime, with each row scaled to sum to 1."""

    def residues(values: Floats) -> Residues:
        distinct, which = np.unique(values, return_inverse=True)
        mapped = []
        for index, value in enumerate(distinct.tolist()):
            if index % 4096 == 4095 and deadline.passed():
                raise _Undecided
            exact = reading(value)
            mapped.append(exact.numerator * pow(exact.denominator, -1, prime) % prime)
        return np.array(mapped, dtype=np.int64)[which].reshape(values.shape)

    def summed(index: tuple[NDArray[np.integer], ...], terms: Residues, shape: tuple[int, ...]) -> Residues:
        total = np.zeros(shape, dtype=np.int64)
        np.add.at(total, index, terms % prime)
        return total % prime

    kept, actions = np.flatnonzero(process.reachable), policy.shape[1]
    rows = (kept[:, None] * actions + np.arange(actions)).ravel()
    entries = process.transitions[rows][:, kept].tocoo()
    state, action, shape = entries.row // actions, entries.row % actions, (len(kept), actions)
    chance = residues(entries.data)
    total = (summed((state, action), chance, shape) + residues(process.ending[kept])) % prime
    if process.discount and not total[state, action].all():
        raise _Undecided
    inverse = np.array([pow(int(term), -1, prime) if term else 0 for term in total.ravel()]).reshape(shape)
    chance = chance * inverse[state, action] % prime * residues(np.array([process.discount])) % prime

    own, rewards = policy[kept], residues(process.rewards[kept])
    flow = summed((state, entries.col), chance * own[state, action], (len(kept), len(kept)))
    system = (np.eye(len(kept), dtype=np.int64) - flow) % prime
    values = _solve(system, (own * rewards % prime).sum(axis=1) % prime, prime, deadline)
    visits = _solve(system.T, residues(process.start[kept]), prime, deadline)
    worth = rewards + summed((state, action), chance * values[entries.col], shape)
    first = worth[np.arange(len(kept)), process.available[kept].argmax(axis=1)]
    gradient = np.zeros_like(policy)
    gradient[kept] = (worth - first[:, None]) % prime * visits[:, None] % prime * process.available[kept]
    return gradient


def _solve(system: Residues, right: Residues, prime: int, deadline: Deadline) -> Residues:
    work = np.column_stack([system, right])
    for step in range(len(right)):
        if work[step, step] == 0 or deadline.passed():
            raise _Undecided
        work[step, step:] = work[step, step:] * pow(int(work[step, step]), -1, prime) % prime
        below = step + 1 + np.flatnonzero(work[step + 1 :, step])
        work[below, step:] = (work[below, step:] - np.outer(work[below, step], work[step, step:])) % prime
    solution = work[:, -1].copy()
    for step in reversed(range(len(right))):
        solution[:step] = (solution[:step] - work[:step, step] * solution[step]) % prime
    return solution
