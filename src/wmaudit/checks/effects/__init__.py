"""What a model lacks: the features that carry its harmful error, where that is, and a formula for it.

It takes a model and real steps, and never the simulator.
"""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from wmaudit.checks.effects import places
from wmaudit.checks.effects.formulas import cost_of, formula_for
from wmaudit.checks.effects.residuals import Residuals, moved
from wmaudit.checks.margins import EXACT, TINY
from wmaudit.core.arrays import Floats
from wmaudit.core.errors import InputError
from wmaudit.core.returns import total_return
from wmaudit.core.seeds import global_generators_from
from wmaudit.core.transitions import Transitions
from wmaudit.experiment.experiment import Experiment
from wmaudit.models.rollouts import Step
from wmaudit.results.causes import Effect

_MOST_TRIED, _MOST_NAMED = 12, 4  # features
_HARM_ROWS, _HARM_STEPS = 128, 25
_CARRIES = 0.3  # of the largest feature's harm: a tenth of its square
_FOR_A_TIE = 0.5  # of a number: an adapter that fits as well also comes with its repair
_FITS = 0.1  # of all the squares, that formulas may leave and still take an adapter's place
_MOST_HARM = 0.7  # that formulas must cover
_NO_FORMULA: dict[str, Any] = {"kinds": [], "formula": "", "unexplained": np.nan}
_PATTERNS = [[kind] for kind in places.PATTERNS]
_EXCUSED = 0.25  # of a part's error, which may be left unexplained by the next state that it reads


@contextmanager
def quietly() -> Iterator[None]:
    """The model is given what it has never seen, and may complain. No diagnosis is worth an audit."""
    with (
        np.errstate(all="ignore"),
        warnings.catch_warnings(action="ignore"),
        global_generators_from(0),
        suppress(ValueError, InputError),
    ):
        yield


def effects_in(experiment: Experiment, steps: Transitions, wider: Transitions | None = None) -> list[Effect]:
    """Return the features by their harm on the agent's `steps`, and then the reward if that errs itself.

    `wider` steps, under other actions, tell formulas apart that agree on the agent's own.
    """
    with quietly():
        if found := Residuals.of(experiment, steps, wider):
            harms = _harms(found)
            named = [at for at in np.argsort(-harms)[:_MOST_NAMED] if harms[at] > _CARRIES * harms.max()]
            shares = harms**2 / (np.sum(harms**2) + TINY)
            effects = [_effect(found, int(at), shares[at]) for at in named]
            # A model that is wrong in many ways is merely poor, though a formula may fit one of them.
            if sum(effect.share for effect in effects if effect.kinds) < _MOST_HARM * sum(shares[named]):
                effects = [
                    effect if effect.kinds[:1] in _PATTERNS else effect.but(**_NO_FORMULA)
                    for effect in effects
                ]
            return effects + ([_effect(found, len(harms), np.nan)] if _reward_errs(found) else [])
    return []


def is_excused(errors: Iterable[Floats]) -> bool:
    """Whether a part is right on real inputs, from its rows of `Residuals.on_real_inputs`."""
    whole, left = np.linalg.norm(np.hstack([*errors]), axis=1)
    return bool(left <= _EXCUSED * whole)


def _reward_errs(found: Residuals) -> bool:
    return found.sizes[-1] > EXACT and not is_excused([found.on_real_inputs["reward"]])


def _harms(found: Residuals) -> Floats:
    """Return how far each feature's error of one step moves the model's score of the actions that follow."""
    sizes, errors, search = found.sizes[:-1], found.systematic[0][:, :-1], found.experiment.search
    tried = [at for at in np.argsort(-sizes)[:_MOST_TRIED] if sizes[at] > EXACT]
    # Rows are drawn by their error, which may be rare, and weighted back.
    weights = np.square(errors / found.scale).sum(axis=1) * found.is_own + TINY
    rows = found.experiment.rng(0, "harms").choice(len(weights), _HARM_ROWS, p=weights / weights.sum())
    ahead = found.rows[rows, None] + 1 + np.arange(min(search.horizon, _HARM_STEPS))
    plans, after = found.whole.actions[ahead % len(found.whole.runs)], found.real.taken(rows).after

    def scores(shift: Floats) -> Floats:
        steps = [Step(moved(after, shift + shift @ found.carried), shift, shift > 0)]
        for actions in plans.swapaxes(0, 1):
            steps.append(found.step(steps[-1].observations, actions))
        _, paid, ended = zip(*steps[1:], strict=True)
        return total_return(np.transpose(paid), np.transpose(ended), search.discount)

    harms, right = np.zeros(len(sizes)), scores(0 * errors[rows]) if tried[1:] else 0.0
    for at in tried if tried[1:] else ():
        gaps = scores(-errors[rows] * (np.arange(len(sizes)) == at)) - right
        harms[at] = np.sqrt(np.mean(np.where(np.isfinite(right), gaps**2, 0.0) / weights[rows]))
    # The model's own scores cannot rank features that it ignores, or in which it blows up.
    is_blind = not 0 < harms.max() < np.inf
    return sizes * (sizes > EXACT) if is_blind else harms


def _effect(found: Residuals, column: int, share: float) -> Effect:
    names = found.experiment.features.names
    is_state = column < len(names)
    effect = Effect(
        feature=column if is_state else None,
        name=names[column] if is_state else "the reward",
        share=share,
        error=found.sizes[column],
        **_NO_FORMULA,
        where=places.region(found, found.errors[:, column], found.is_own),
    )
    for kind, pattern in places.PATTERNS.items() if is_state else ():
        if text := pattern(found, column):
            return effect.but(kinds=[kind], formula=text)
    is_label = is_state and found.experiment.features.is_label[column]
    if not is_label and (formula := formula_for(found, column)):
        return effect.but(kinds=formula.kinds, formula=formula.text, unexplained=formula.unexplained)
    return effect


def is_simpler(
    experiment: Experiment, steps: Transitions, numbers: int, leaves: float, *, of_reward: bool
) -> bool:
    """Whether formulas cost less than adapters that fit so many numbers, and leave that of the squares."""
    if not (found := Residuals.of(experiment, steps)):
        return False
    if of_reward and not _reward_errs(found):  # it only shows the error of the state that it reads
        return True
    squares = np.append(found.sizes[:-1], found.sizes[-1] * _reward_errs(found)) ** 2
    left, used = squares / (squares.sum() + TINY), 0
    for column in np.argsort(-squares)[:_MOST_NAMED]:
        if not (squares[column] and (formula := formula_for(found, column))):
            break
        left[column], used = left[column] * formula.unexplained, used + formula.numbers
        fits = left.sum() <= max(_FITS, 2 * leaves)
        if fits and cost_of(left.sum(), used + _FOR_A_TIE) < cost_of(leaves, numbers):
            return True
    return False
