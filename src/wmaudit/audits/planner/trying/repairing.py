"""Planning again on the repaired model, as the planner that decides the verdict did."""

import math
from dataclasses import replace
from functools import partial

from wmaudit.agents.replanning import Replanning
from wmaudit.audits.planner.assessment import Assessment, decisive
from wmaudit.audits.planner.closed_loop import LoopSetup
from wmaudit.audits.planner.tasks import Collection
from wmaudit.experiment import proof
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.session import Session


def try_repair(session: Session[list[Experiment]], collection: Collection) -> None:
    if not collection.repair:
        return
    assessments = [Assessment(collection, place) for place in range(len(collection.setup.planners))]
    chosen, settings = decisive(assessments), collection.setup.settings
    # The gain is in the same terms as the harm.
    loop = chosen.planner.loop if chosen.harm["over"] == "episodes" else None
    gains = partial(proof.by_planning, session, partial(_planning, assessments.index(chosen), loop))
    spread = chosen.inference.spread * (settings.plans_in(loop.steps) if loop else 1.0)
    proof.prove(session, collection, gains, spread, math.inf if loop else settings.reach)


def _planning(
    place: int, loop: LoopSetup | None, bench: Bench[list[Experiment]], experiment: Experiment
) -> tuple[Experiment, Replanning, bool]:
    own, horizon = bench.parts[place], experiment.settings.horizon
    experiment = replace(experiment.by_outcome(), planner=own.planner, planner_scores=own.planner_scores)
    if loop:
        return (
            experiment,
            replace(experiment.replanning(loop.steps), stops_at_end=bool(loop.stops_at_end)),
            False,
        )
    return experiment, replace(experiment.replanning(horizon), every=horizon), False
