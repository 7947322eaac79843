"""Do real returns depend on the states that are reached? If not, no error in the dynamics can show."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array
from wmaudit.experiment.job import Bench
from wmaudit.experiment.randomness import differ
from wmaudit.experiment.records import ACTIONS
from wmaudit.experiment.rounds import Round
from wmaudit.experiment.running import Table
from wmaudit.experiment.session import Session
from wmaudit.experiment.twins import fresh_case
from wmaudit.judge.verdicts import Obstacle

_UNTESTED = Obstacle(
    "stateless",
    "real returns did not depend on the states that were reached, so no error in the model's dynamics could "
    "have shown",
    "Lengthen the horizon, or begin nearer to where rewards are earned (`--starts` or `--warm-up`). More "
    "cases will not help.",
)


def untested_dynamics(arms: Sequence[str], session: Session[Any], table: Table) -> Iterator[Round]:
    """The best and the worst episodes are the likeliest to have reached a state that pays."""
    if table.verdict.name == "clean":
        played = [
            (episode.real, case, episode.trace[ACTIONS])
            for arm in arms
            for case, episode in table.outcomes.episodes(arm).items()
        ]
        extremes = [pick(played, key=lambda entry: entry[0])[1:] for pick in (max, min)]
        done = session.each("Testing the dynamics", _hides_errors, extremes)
        table.obstacles += [_UNTESTED] if not done.failed and all(done.results.values()) else []
    return iter(())


def _hides_errors(bench: Bench[Any], item: tuple[int, Array]) -> bool:
    """Whether the same actions, shuffled and from another start, reach other states and are paid alike.

    If they reach the same states, or the model predicts them rightly, there is no error to hide.
    """
    experiment, case, plan = bench.experiment, bench.experiment.case(item[0]), item[1]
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
    course = experiment.model.course(
        experiment.reference.start(case), plan[None], experiment.rng(case.number, "shuffle")
    )
    said = np.array([experiment.features.of(batch)[0] for batch in course.observations[1:]] if course else ())
    return differ(ours[order], theirs, axis=0) and not (run.drew and len(said)) and differ(ours, said, axis=0)
