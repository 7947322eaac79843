"""Errors that a place describes better than a formula: resets, wrapped angles, blow-ups, and any region."""

import numpy as np

from wmaudit.checks.effects.formulas import grid_of
from wmaudit.checks.effects.residuals import WILD, Residuals, moved
from wmaudit.checks.margins import TINY
from wmaudit.core.arrays import Flags, Floats
from wmaudit.core.text import number, percent

_MOSTLY, _SELDOM = 0.75, 0.4  # of the squared error and of the steps, for a region to be named
_BLOWN_UP = WILD / 30  # typical steps
_AT_THE_SEAM, _OF_A_TURN = 0.1, 0.04  # of a period: how near the wrap, and the least error there
_LEAST_ROWS = 4


def _share(error: Floats, rows: Flags) -> float:
    return float(np.sum(error[rows] ** 2) / (np.sum(error**2) + TINY))


def region(found: Residuals, error: Floats, among: Flags) -> str:
    """Word the one condition on an input that marks most of the error, if it does so on held-out steps."""
    fit, held, options = among & ~found.is_held_out, among & found.is_held_out, []
    if min(fit.sum(), held.sum()) < _LEAST_ROWS:
        return ""
    for name, column in zip(found.inputs[0], found.inputs[1].T, strict=True):
        for label, values in (name, column), (f"|{name}|", np.abs(column)):
            for t in grid_of(values[fit], error[fit]):
                for relation, rows in (">=", values >= t), ("<=", values <= t):
                    score = _share(error[fit], rows[fit]) - rows[fit].mean()
                    options.append((score, f"{label} {relation} {number(float(t))}", rows))
    _, condition, rows = max(options, key=lambda option: option[0])
    share, steps = _share(error[held], rows[held]), rows[held].mean()
    if share < _MOSTLY or steps > _SELDOM or rows[held].sum() < _LEAST_ROWS:
        return ""
    return f"{percent(share)} of its squared error is where {condition}, on {percent(steps)} of the steps"


def reset(found: Residuals, column: int) -> str:
    """Where episodes really end, the model goes to where they begin."""
    ended, errors = found.real.ended, found.raw_errors
    firsts = found.experiment.features.of(found.whole.taken(found.whole.ages == 0).before)
    if ended.sum() < _LEAST_ROWS or _share(errors[:, column], ended) < _MOSTLY / 2:
        return ""
    said, real = (
        np.median(np.abs(states[ended, column] - np.median(firsts[:, column])))
        for states in (found.after - errors, found.before)
    )
    if said > max(real / 2, np.ptp(firsts[:, column]) / 2) or real < np.ptp(firsts[:, column]):
        return ""
    return "where an episode really ends, the model jumps towards a start state, as if it had learned resets"


def wrap(found: Residuals, column: int) -> str:
    """The model is far off beside the jump of a wrapped angle, even after whole turns are taken off."""
    period, angle, error = found.periods[column], found.before[:, column], found.raw_errors[:, column]
    low, high = angle.min(), angle.max()
    is_near = np.minimum(angle - low, high - angle) < _AT_THE_SEAM * period
    if not _LEAST_ROWS <= is_near.sum() < len(angle):
        return ""
    near, far = (np.sqrt(np.mean(error[rows] ** 2)) for rows in (is_near, ~is_near))
    if near < max(_OF_A_TURN * period, 1.5 * far):
        return ""
    return (
        f"the model is off by {number(near)} near {number(low)} and {number(high)}, where this angle wraps, "
        "as if it had learned that jump as motion"
    )


def blow_up(found: Residuals, column: int) -> str:
    """Name the input whose usual value, or 0, tames the model where it blows up."""
    is_wild = np.abs(found.raw_errors[:, column]) > _BLOWN_UP * found.scale[column]
    if is_wild.sum() < _LEAST_ROWS or not (is_wild & found.is_own).any():
        return ""
    real, features, inputs = found.real.taken(is_wild), found.experiment.features, found.inputs[1]
    size, tamed = len(features.names), {}
    for at, name in enumerate(found.inputs[0][: None if found.experiment.space.is_continuous else size]):
        usual = 0.0 if is_wild.all() else np.median(inputs[~is_wild, at])
        shift = np.outer(usual - inputs[is_wild, at], np.arange(inputs.shape[1]) == at)
        before, actions = moved(real.before, shift[:, :size]), real.actions
        actions = moved(actions, shift[:, size:]) if at >= size else actions
        change = features.of(found.step(before, actions).observations) - features.of(before)
        values = inputs[is_wild, at]
        text = f"the model blows up with {name} from {number(values.min())} to {number(values.max())}"
        tamed[text] = np.mean(np.abs(change[:, column]) < _BLOWN_UP * found.scale[column])
    best = max(tamed, key=tamed.__getitem__)
    return best if tamed[best] > _MOSTLY else "the model blows up"


PATTERNS = {"blow-up": blow_up, "reset": reset, "wrap": wrap}
