"""Planning on the reference itself: what a planner would earn with a perfect model."""

from dataclasses import replace

import numpy as np

from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Start
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.settings import Settings
from wmaudit.models.averages import Averaged
from wmaudit.models.scorers import Scorer
from wmaudit.planners.gradient import GradientAscent
from wmaudit.planners.tree import PUCT
from wmaudit.simulators.functions import BatchedReference
from wmaudit.simulators.outcomes import Outcome

MOST_REFERENCE_STEPS = 3_000_000  # that run unasked
IN_BATCHES = 100  # times as many, for a reference that scores whole batches


class OnReference(Scorer):
    """It knows the dynamics, not the future, so it looks ahead with other noise than it will meet."""

    def __init__(self, experiment: Experiment, objective: Outcome, *, shares_noise: bool = True) -> None:
        """If plans share their noise, luck cancels between them. No sampling model has that advantage."""
        self._experiment, self._objective, self._shares_noise = experiment, objective, shares_noise

    def score(self, start: Start, plans: Array, rng: np.random.Generator) -> Floats:
        reference, case = self._experiment.reference, start.case
        if not self._shares_noise:
            noises = rng.integers(2**31, size=len(plans)).tolist()
            runs = (reference.run(case, plan, {0: noise}) for plan, noise in zip(plans, noises, strict=True))
            return np.array([*map(self._objective, runs)])
        noises = self._experiment.noise_seeds(case.number, f"lookahead {len(case.prefix)}")
        return np.array(
            [sum(map(self._objective, each)) / len(each) for each in reference.run_each(case, plans, noises)]
        )


def is_batched(experiment: Experiment, objective: Outcome) -> bool:
    """Whether the reference scores whole batches of plans at once."""
    return isinstance(experiment.reference, BatchedReference) and objective.is_return


def reference_draws(experiment: Experiment) -> int:
    """As many as the model takes. But a model that predicts means is held against a mean of several."""
    if not experiment.reference_varies:
        return 1
    return experiment.draws if experiment.model_draws else Settings.repeats


def as_model(experiment: Experiment, objective: Outcome) -> Scorer:
    """The reference in the model's place, with its draws."""
    reference, draws = experiment.reference, reference_draws(experiment)
    if isinstance(reference, BatchedReference) and objective.is_return:
        return Averaged(reference.scorer(experiment.settings.discount), draws)
    if experiment.model_draws and experiment.reference_varies:
        return Averaged(OnReference(experiment, objective, shares_noise=False), draws)
    return OnReference(replace(experiment, settings=replace(experiment.settings, repeats=draws)), objective)


def obstacle(experiment: Experiment) -> str | None:
    if not experiment.replays.runs:
        return "The reference does not replay, so it cannot be branched."
    if isinstance(experiment.planner, GradientAscent):
        return "The reference has no gradients, so this planner cannot run on it."
    if isinstance(experiment.planner, PUCT):
        return "A tree search leans on the model's value and prior, which the reference does not have."
    if not experiment.planner_scores:
        return "The planner never calls the score function, so it cannot be run on the reference."
    return None


def steps_for_a_candidate(experiment: Experiment, steps: int, every: int) -> int:
    """Over an episode. Unless the reference can be restored, each replays the episode so far."""
    replays = not experiment.reference.restores
    logged = [len(log["actions"]) // 2 for log in experiment.reference.logs or ()]
    before = experiment.settings.warm_up or sum(logged) // max(len(logged), 1)
    return experiment.reference.width * sum(
        experiment.settings.horizon + replays * (before + t) for t in range(0, steps, every)
    )
