"""The remedies: what each takes, and how it changes a controller."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wmaudit.core.arguments import real, whole
from wmaudit.core.errors import InputError
from wmaudit.core.text import count
from wmaudit.models.ensembles import EnsembleModel
from wmaudit.planning.compare import cautious
from wmaudit.planning.compare.controllers import Controller, shortened
from wmaudit.planning.settings import MOST_CASES

_HALTING_STARTS = 8
_HALTING_PLANS = 32
_RETRAINING_EPISODES = 30


@dataclass(frozen=True)
class Remedy:
    """`checked` and `applied` raise an `InputError` for what cannot be done. Retraining has its own way."""

    name: str
    defaults: Callable[[Controller], Sequence[Any]]
    checked: Callable[[Controller, Any], Any]
    applied: Callable[[Controller, Any], Controller] | None
    in_words: Callable[[Any], str]


def _fractions(size: int, divisors: Sequence[int], least: int = 1) -> list[int]:
    return list(dict.fromkeys(part for part in (max(size // by, least) for by in divisors) if part < size))


def _fewer(name: str, value: Any, present: int) -> int:
    if present < 2:
        raise InputError(f"It is already at its least, {present}.")
    return whole(name, value, 1, present - 1)


def _positive(name: str, value: Any, below: float) -> float:
    if not 0 < (size := real(name, value, np.inf)) < below:
        raise InputError(
            f"{name} must be above 0{f' and below {below:g}' * bool(np.isfinite(below))}, not {value!r}."
        )
    return size


def _no_setting(_: Controller, value: Any) -> None:
    if value is not None:
        raise InputError(f"It takes no setting, and was given {value!r}.")


def _shortened(base: Controller, horizon: int) -> Controller:
    if not base.stops_at_end:
        raise InputError("The model or the planner takes plans of one length only.")
    return replace(base, search=shortened(base.search, horizon), every=min(base.every, horizon))


def _ensemble(base: Controller) -> tuple[EnsembleModel, int]:
    """The ensemble, and how many draws to take of each member."""
    experiment = base.belief
    if not isinstance(experiment.model, EnsembleModel):
        raise InputError("It needs a model that is a wmaudit.models.Ensemble.")
    need_scores(base)
    return experiment.model, experiment.settings.repeats if experiment.model_draws else 1


def need_scores(base: Controller) -> None:
    if not base.search.planner_scores:
        raise InputError(
            "The planner ignores the scores that it is given, so another model would change nothing."
        )


def _halting(base: Controller, share: float) -> Controller:
    (ensemble, draws), experiment = _ensemble(base), base.belief
    if not ensemble.shows_rewards:
        raise InputError("It needs members that predict step by step.")
    rng = experiment.rng(0, "halting")
    trials = [
        (experiment.start(case), experiment.space.sample(rng, _HALTING_PLANS))
        for case in range(_HALTING_STARTS)
    ]
    return base.ranking_by(cautious.Halting(ensemble, draws, experiment.features, share, trials, rng))


def _checked_limit(base: Controller, value: Any) -> Any:
    if not isinstance(value, tuple | list | np.ndarray):
        return _positive("A share of the box", value, 1)
    if not base.search.space.is_continuous:
        raise InputError("It needs continuous actions.")
    base.search.space.searched(tuple(value))
    return [np.asarray(limit, dtype=float).tolist() for limit in value]


def _limited(base: Controller, limit: Any) -> Controller:
    search, space = base.search, base.search.space
    if not space.is_continuous:
        raise InputError("It needs continuous actions.")
    if isinstance(limit, float):
        low, high = space.low.astype(float), space.high.astype(float)
        margin = (high - low) * (1 - limit) / 2
        limit = low + margin, high - margin
    smaller = space.searched(tuple(limit)).within(space)
    return replace(base, search=replace(search, space=smaller, baseline=smaller.nearest(search.baseline)))


def _limit_in_words(limit: Any) -> str:
    if isinstance(limit, float):
        return f"{100 * limit:g}% of the box"
    return " to ".join(f"{end:g}" if isinstance(end, float) else str(end) for end in limit)


RETRAIN = Remedy(
    "retrain",
    lambda base: [_RETRAINING_EPISODES],
    lambda base, value: whole("The number of episodes", value, 1, MOST_CASES),
    None,
    lambda episodes: count(episodes, "episode"),
)
REMEDIES = {
    remedy.name: remedy
    for remedy in (
        Remedy(
            "budget",
            lambda base: _fractions(base.budget, (4, 16, 64), 2),
            lambda base, value: _fewer("The budget", value, base.budget),
            lambda base, budget: replace(base, budget=budget),
            lambda budget: count(budget, "plan"),
        ),
        Remedy(
            "horizon",
            lambda base: _fractions(base.search.space.horizon, (2, 3, 6)),
            lambda base, value: _fewer("The horizon", value, base.search.space.horizon),
            _shortened,
            lambda horizon: count(horizon, "step"),
        ),
        Remedy(
            "replan",
            lambda base: _fractions(min(base.every, base.steps), (2, 3, 6)),
            lambda base, value: _fewer("The steps between plans", value, min(base.every, base.steps)),
            lambda base, every: replace(base, every=every),
            lambda every: f"every {count(every, 'step')}",
        ),
        Remedy(
            "penalty",
            lambda base: [0.5, 2.0, 8.0],
            lambda base, value: _positive("The weight", value, np.inf),
            lambda base, weight: base.ranking_by(cautious.penalised(*_ensemble(base), weight)),
            lambda weight: f"weight {weight:g}",
        ),
        Remedy(
            "worst-member",
            lambda base: [None],
            _no_setting,
            lambda base, _: base.ranking_by(cautious.worst_member(*_ensemble(base))),
            lambda _: "",
        ),
        Remedy(
            "halt",
            lambda base: [0.25, 0.5, 0.9],
            lambda base, value: _positive("The share of plans to halt", value, 1),
            _halting,
            lambda share: f"{100 * share:g}% of plans",
        ),
        Remedy("limit", lambda base: [0.75, 0.5, 0.25], _checked_limit, _limited, _limit_in_words),
        RETRAIN,
    )
}
