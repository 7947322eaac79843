"""Planning on the reference itself: what a planner would earn with a perfect model."""

import numpy as np

from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Start
from wmaudit.experiment.experiment import Experiment
from wmaudit.models.scorers import Scorer
from wmaudit.planners.gradient import GradientAscent

MOST_REFERENCE_STEPS = 3_000_000  # that run unasked


class OnReference(Scorer):
    """It knows the dynamics, not the future, so it looks ahead with other noise than it will meet."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment

    def score(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        experiment, case = self._experiment, start.case
        noises = experiment.noise_seeds(case.number, f"lookahead {len(case.prefix)}")
        each, discount = experiment.reference.run_each(case, plans, noises), experiment.settings.discount
        return np.array([sum(run.total(discount) for run in runs) / len(runs) for runs in each])


def obstacle(experiment: Experiment) -> str | None:
    if not experiment.replays.runs:
        return "The reference does not replay, so it cannot be branched."
    if isinstance(experiment.planner, GradientAscent):
        return "The reference has no gradients, so this planner cannot run on it."
    if not experiment.planner_scores:
        return "The planner never calls the score function, so it cannot be run on the reference."
    return None


def steps_for_a_candidate(experiment: Experiment, steps: int, every: int) -> int:
    """Over an episode. Unless the reference can be restored, each replays the episode so far."""
    replays = not experiment.reference.restores
    return sum(experiment.settings.horizon + replays * t for t in range(0, steps, every))
