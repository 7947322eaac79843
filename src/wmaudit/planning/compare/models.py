"""Further models on the same reference, cases and planner."""

from contextlib import ExitStack
from dataclasses import replace

from wmaudit.planning import randomness
from wmaudit.planning.binding import scorer_of
from wmaudit.planning.experiment import Experiment
from wmaudit.simulators.roles import renaming

_TRIAL_PLANS = 8
_TRIAL_STEPS = 40


def with_model(experiment: Experiment, model: object, stack: ExitStack) -> Experiment:
    """`stack` closes the model, if it is an environment."""
    settings, allowed = experiment.settings, experiment.space.within(experiment.declared)
    short = replace(allowed, horizon=min(allowed.horizon, _TRIAL_STEPS))
    plans = short.sample(experiment.rng(0, "trial plans"), _TRIAL_PLANS)
    scorer = scorer_of(model, settings.discount, experiment.reference, plans, stack)
    experiment.planner.check(experiment.space, scorer.differentiable)
    draws = randomness.model_draws(scorer, experiment.start(0), allowed, settings.seed)
    return replace(experiment, model=scorer, model_draws=draws)


def naming(name: str | None) -> renaming:
    """A context in which errors say which of several models they are about."""
    return renaming("The model", "The model" if name is None else f"The model {name!r}")
