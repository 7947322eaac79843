"""Before a verdict stands, the audit tries to overturn it."""

from dataclasses import dataclass

import numpy as np

from wmaudit.agents.following import Following
from wmaudit.audits.policies.inference import Inference, Parting
from wmaudit.audits.policies.measure import CaseResult, Player, steps_of, study_of
from wmaudit.core.text import count, with_interval
from wmaudit.experiment import dependence
from wmaudit.experiment.claims import difference
from wmaudit.experiment.error_rates import further_cases
from wmaudit.experiment.job import Bench
from wmaudit.experiment.records import Records
from wmaudit.experiment.session import Session
from wmaudit.experiment.study import Pieces
from wmaudit.stats.intervals import ALPHA, estimate


@dataclass(frozen=True)
class Obstacle:
    """Why there is no verdict, as a clause, and what would give one."""

    name: str
    cause: str
    advice: str


def rare_outcome(
    session: Session[list[Player]], inference: Inference, parting: Parting | None
) -> Obstacle | None:
    """A model that rightly fears a rare catastrophe seems to underrate a policy, until a case meets it."""
    experiment, players, cases = session.bench.experiment, session.bench.parts, len(inference.executed)
    reference = experiment.reference
    is_foreseeable = reference.shows_state and reference.caches and not experiment.reference_varies
    pairs, more = inference.charges(parting), further_cases(cases)
    if is_foreseeable or experiment.settings.outcome_range or not (pairs and more and inference.unit):
        return None
    if any(inference.optimism(i).mean > -inference.optimism(j).mean for i, j in pairs):
        return None
    records = Records(CaseResult, range(cases, cases + more), None)
    session.warm_up(records.cases)
    session.run_aside(study_of(records, session.bench, pairs[0]))
    further = np.array([[trial.outcomes for trial in case.policies] for case in records.finished])
    errors = np.vstack(
        [difference(inference.predicted, inference.executed)[:, pairs[0]], difference(*further.T).T]
    )
    overstated = estimate(difference(*errors.T), spread=inference.spread, tail=ALPHA / 5)
    if overstated.lower > 0:
        return None
    first, second = (players[place].actor.name for place in pairs[0])
    return Obstacle(
        "rare-outcome",
        f"{second} seemed to beat {first} against the model's word, but that did not hold over "
        f"{count(cases + more, 'case')}, where the model's error on the two is "
        f"{with_interval(estimate(difference(*errors.T)))}",
        f"Run more than {count(cases + more, 'case')}: rare outcomes decide these means.",
    )


def untested_dynamics(session: Session[list[Player]], inference: Inference) -> Obstacle | None:
    """The best and the worst episodes are the likeliest to have reached a state that pays."""
    shape = inference.executed.shape
    episodes = [np.unravel_index(pick(inference.executed), shape) for pick in (np.nanargmax, np.nanargmin)]
    done = session.each(
        "Trying to make it fail", _pays_actions_alone, [tuple(map(int, each)) for each in episodes]
    )
    if done.failed or not all(done.results.values()):
        return None
    return Obstacle("stateless", dependence.UNTESTED, dependence.ADVICE)


def _pays_actions_alone(bench: Bench[list[Player]], place: int, _: Pieces, episode: tuple[int, int]) -> bool:
    experiment, (case, player) = bench.experiment, episode
    episodes = experiment.episodes([case], steps_of(experiment))
    episodes.under(Following(bench.parts[player].actor, experiment.settings.seed))
    origin = experiment.case(case)
    return dependence.pays_actions_alone(
        experiment, origin, np.array(episodes.histories[0].actions[len(origin.prefix) :])
    )
