"""Do real returns depend on the states that are reached? If not, no error in the dynamics can show."""

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array
from wmaudit.core.cases import Case
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.randomness import differ
from wmaudit.experiment.twins import fresh_case

UNTESTED = (
    "real returns did not depend on the states that were reached, so no error in the model's dynamics could "
    "have shown"
)
ADVICE = (
    "Lengthen the horizon, or begin nearer to where rewards are earned (`--starts` or `--warm-up`). More "
    "cases will not help."
)


def pays_actions_alone(experiment: Experiment, case: Case, plan: Array) -> bool:
    """Whether the same actions, shuffled and from another start, reach other states and are paid alike.

    If they reach the same states, or the state never moves, there are no dynamics to get wrong.
    """
    if not experiment.outcome.is_return:
        return False
    run = experiment.reference.run(case, plan, {0: 0})
    if run.terminated.any() or len({observations.digest(each) for each in run.observations}) == 1:
        return False
    order = np.asarray(experiment.rng(case.number, "shuffle").permutation(len(plan)))
    other = experiment.reference.run(fresh_case(experiment, 0, case.number), plan[order], {0: 0})
    if other.terminated.any() or differ(run.rewards[order], other.rewards):
        return False
    ours, theirs = (
        experiment.features.of(observations.stack(each.observations[1:])) for each in (run, other)
    )
    return differ(ours[order], theirs, axis=0)
