"""How far an ensemble's members disagree on a case's plans, apart from their noise."""

from dataclasses import dataclass

import numpy as np

from wmaudit.audits.planner.search import CaseSearch
from wmaudit.core.arrays import Floats
from wmaudit.experiment.executions import PROBES
from wmaudit.models.ensembles import EnsembleModel

_PROBES = PROBES // 4


@dataclass(frozen=True)
class Members:
    """Predicted returns within the horizon, for each budget's chosen plan."""

    deviation: Floats
    lowest: Floats
    probe_deviation: float


def members_of(search: CaseSearch) -> Members | None:
    experiment = search.experiment
    if not isinstance(experiment.model, EnsembleModel):
        return None
    winners = [search.winner(budget) or 0 for budget in experiment.settings.budgets]
    plans = np.array([search.plan(candidate) for candidate in (*winners, *range(_PROBES))])
    repeats = max(experiment.settings.repeats, 2) if experiment.model_draws else 1
    model, rng = experiment.model.without_value(), experiment.rng(search.case, "member noise")
    draws = np.array([model.member_scores([search.start], plans[None], rng)[:, 0] for _ in range(repeats)])
    with np.errstate(over="ignore", invalid="ignore"):
        means = draws.mean(axis=0)
        # Identical members' means would differ by their noise alone.
        noise = draws.var(axis=0, ddof=1).mean(axis=0) / repeats if repeats > 1 else 0.0
        deviation = np.sqrt(np.maximum(means.var(axis=0, ddof=1) - noise, 0.0))
        chosen = slice(len(winners))
        return Members(deviation[chosen], means.min(axis=0)[chosen], float(deviation[len(winners) :].mean()))
