"""Further models on the same reference, cases and planner."""

from contextlib import ExitStack
from dataclasses import replace

from wmaudit.planning import randomness
from wmaudit.planning.binding import scorer_of
from wmaudit.planning.experiment import Experiment, trial_plans_in
from wmaudit.simulators.roles import renaming


def with_model(experiment: Experiment, model: object, stack: ExitStack) -> Experiment:
    """`stack` closes the model, if it is an environment."""
    settings, allowed = experiment.settings, experiment.space.within(experiment.declared)
    plans = trial_plans_in(allowed, settings.seed)
    scorer = scorer_of(model, settings.discount, experiment.reference, plans, stack)
    experiment.planner.check(experiment.space, scorer.differentiable)
    draws = randomness.model_draws(scorer, experiment.start(0), allowed, settings.seed)
    return replace(experiment, model=scorer, model_draws=draws)


def naming(name: str | None) -> renaming:
    """A context in which errors say which of several models they are about."""
    return renaming("The model", "The model" if name is None else f"The model {name!r}")
