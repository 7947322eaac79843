"""What follows an agent's episodes: the search for a cause. It never changes the verdict."""

from dataclasses import dataclass, replace
from functools import partial

from wmaudit.agents.replanning import Replanning
from wmaudit.audits.agent.arms import Arms
from wmaudit.audits.agent.inference import Inference
from wmaudit.audits.agent.overruling import overruled
from wmaudit.audits.agent.parts import blame
from wmaudit.audits.agent.records import Collection
from wmaudit.core.stored import Json, plain
from wmaudit.experiment import proof
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.session import Session
from wmaudit.results.figures import with_reasons

_NAME = "follow-ups"


@dataclass(frozen=True)
class Diagnosis:
    """As the report holds it. It is for the cases and the yardstick that it was made with."""

    parts: Json | None = None
    overruled: Json | None = None
    made_for: str = ""


def diagnosed(session: Session[Arms], collection: Collection, *, asked: bool) -> Diagnosis:
    inference, parts, decisions = Inference(collection), None, None
    if asked and not inference.leaks:
        decisions = overruled(session, collection, inference)
    if asked and inference.verdict != "inconclusive" and (inference.losses or inference.is_suboptimal):
        is_own = collection.setup.is_own
        parts = (
            blame.of_values(collection, inference)
            if is_own
            else blame.of_model(session, collection, inference)
        )
    gains = partial(proof.by_planning, session, _planning)
    proof.prove(session, collection, gains, inference.spread, inference.reach)
    found = Diagnosis(plain(with_reasons(parts)), plain(with_reasons(decisions)), _purpose(collection))
    if collection.store:
        collection.store.write(_NAME, found)
    return found


def _planning(bench: Bench[Arms], experiment: Experiment) -> tuple[Experiment, Replanning, bool]:
    arms = bench.parts
    agent = arms.agents[arms.audited]()
    assert isinstance(agent, Replanning)
    return arms.experiment, replace(agent, model=experiment.averaged), True


def stored(collection: Collection) -> Diagnosis:
    found = collection.store and collection.store.read(_NAME, Diagnosis)
    return found if found and found.made_for == _purpose(collection) else Diagnosis()


def _purpose(collection: Collection) -> str:
    setup = collection.setup
    return repr(
        (len(collection.finished), collection.untried, setup.against, setup.level, setup.settings.tolerance)
    )
