"""After the cases, the audit tries to overturn what they suggest, whether that is a charge or none."""

from dataclasses import replace

from wmaudit.audits.planner.assessment import Assessment
from wmaudit.audits.planner.follow_ups import FollowUp
from wmaudit.audits.planner.tasks import Collection
from wmaudit.audits.planner.trying.challenge import challenged
from wmaudit.audits.planner.trying.hindsight import on_twins
from wmaudit.audits.planner.trying.hunt import hunted
from wmaudit.audits.planner.trying.screening import on_more_starts
from wmaudit.audits.planner.verdict import CHALLENGE, HUNT, MORE_STARTS
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.session import Session


def follow_up(session: Session[list[Experiment]], collection: Collection) -> None:
    """Always afresh: the recheck of stored cases says nothing of the plans and states that these meet."""
    collection.keep([FollowUp()] * len(collection.follow_ups))
    for place in range(len(collection.follow_ups)):
        while due := (evidence := Assessment(collection, place)).due:
            done = evidence.follow_up
            if due == CHALLENGE:
                done = replace(done, challenge=challenged(session, evidence, place))
            elif due == MORE_STARTS:
                done = replace(done, rare=(*done.rare, on_more_starts(session, evidence, place)))
            elif due == HUNT:
                done = replace(done, hunt=hunted(session, evidence, place))
            else:
                done = replace(
                    done, hindsight=done.hindsight | {due: on_twins(session, evidence, place, due)}
                )
            collection.follow_ups[place] = done
    collection.keep(collection.follow_ups)
