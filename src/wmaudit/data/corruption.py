"""Finding logged steps that the plant did not take: resets, and readings of a failed sensor."""

import numpy as np

from wmaudit.core.arrays import Flags, Floats
from wmaudit.core.transitions import Transitions
from wmaudit.stats.summaries import wrapped

_USUAL = 0.8  # the quantile that stands for a usual size, so up to a fifth of the steps may be corrupt
_FAR = 8  # times the usual residual: 10 standard deviations of Gaussian noise
_SAMPLE, _MOST_FEATURES, _MOST_QUADRATIC = 5000, 64, 8


def corrupt_steps(steps: Transitions) -> Flags:
    """Marks a lone jump in most features, and a jump to, from or within a stuck reading far outside the rest.

    A contact moves only velocities, a set point moves few features, and a runaway lasts for several steps.
    """
    features = slice(None, None, -(-steps.before.shape[1] // _MOST_FEATURES))
    before, after = steps.before[:, features], steps.after[:, features]
    sample = np.random.default_rng(0).permutation(len(before))[:_SAMPLE]
    low, middle, high = np.quantile(before[sample], [0.05, 0.5, 0.95], axis=0)
    change = after - before
    for period in 2 * np.pi, 360.0:
        is_angle = np.abs(np.ptp(before, axis=0) / period - 0.9) < 0.101
        change[:, is_angle] = wrapped(change[:, is_angle], period)
    usual = np.quantile(np.abs(change[sample]), _USUAL, axis=0)
    moves = (usual > 0) & (high > low)  # the others are constants, switches and set points
    if len(before) < 20 or not moves.any():
        return np.zeros(len(before), bool)
    switched = (change[:, ~moves] != 0).sum(axis=1)
    inputs = np.concatenate([before[:, moves], steps.actions], axis=1)
    change, usual, width, middle = change[:, moves], usual[moves], (high - low)[moves], middle[moves]
    size, surprise = np.abs(change), _residuals(inputs, change / usual, sample) * usual
    noise = np.quantile(surprise[sample], _USUAL, axis=0)
    is_far = (surprise > np.maximum(_FAR * noise, usual)) & (2 * size > surprise)

    distance = np.maximum(np.abs(before[:, moves] - middle), np.abs(after[:, moves] - middle))
    is_glitch = ((distance > 5 * width) & ((size == 0) | (size > 0.9 * distance))).any(axis=1)

    follows = (np.diff(steps.runs) == 0)[:, None]
    is_far[1:] &= ~follows | (surprise[1:] > 3 * surprise[:-1])
    is_far[:-1] &= ~follows | (surprise[:-1] > 3 * surprise[1:])
    turn = np.abs(np.diff(steps.actions, axis=0, prepend=steps.actions[:1])) * np.vstack([[0], follows])
    is_driven = (turn > _FAR * np.quantile(turn[sample], _USUAL, axis=0)).any(axis=1)  # as in a step test
    shows_jumps = _FAR * noise < width
    is_reset = 2 * is_far[:, shows_jumps].sum(axis=1) > shows_jumps.sum() + switched
    return np.asarray(is_glitch | (is_reset & ~is_driven))


def _residuals(inputs: Floats, targets: Floats, sample: np.ndarray) -> Floats:
    """Fits by least trimmed squares: a quadratic, or as inputs grow or rows shrink a line or a constant."""
    low, middle, high = np.quantile(inputs[sample], [0.05, 0.5, 0.95], axis=0)
    size = inputs.shape[1] if len(sample) > 10 * inputs.shape[1] else 0
    left, right = np.triu_indices(size if size <= _MOST_QUADRATIC and len(sample) > 10 * size**2 else 0)

    def terms(rows: np.ndarray) -> Floats:
        scaled = ((inputs[rows] - middle) / np.where(high > low, high - low, 1))[:, :size]
        return np.column_stack([np.ones(len(rows)), scaled, scaled[:, left] * scaled[:, right]])

    known, wanted = terms(sample), targets[sample]
    errors = np.abs(np.column_stack([wanted, known / 3]))  # a wild input would bend the first fit to itself
    for _ in range(3):
        is_usual = errors.max(axis=1) <= np.quantile(errors.max(axis=1), _USUAL)
        weights = np.linalg.lstsq(known[is_usual], wanted[is_usual], rcond=1e-8)[0]
        errors = np.abs(wanted - known @ weights)
    chunks = np.array_split(np.arange(len(inputs)), len(inputs) // _SAMPLE + 1)
    return np.concatenate([np.abs(targets[rows] - terms(rows) @ weights) for rows in chunks])
