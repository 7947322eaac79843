"""`replay`: cases of a stored audit, run again from their seeds."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from wmaudit.agents.forms import MPC
from wmaudit.audits.agent.replays import replay_agent
from wmaudit.audits.planner.replays import replay_planner
from wmaudit.core.errors import InputError, no_exits
from wmaudit.experiment import videos
from wmaudit.experiment.binding import ModelSpec
from wmaudit.experiment.replays import Replay
from wmaudit.planners import PlannerSpec
from wmaudit.report.report import Report
from wmaudit.simulators import ReferenceSpec
from wmaudit.simulators.outcomes import OutcomeSpec


@no_exits()
def replay(
    report: Report,
    *,
    model: ModelSpec | MPC | None = None,
    reference: ReferenceSpec,
    cases: Sequence[int] | None = None,
    planner: PlannerSpec | None = None,
    outcome: OutcomeSpec | None = None,
    agent: Any = None,
    video: str | PathLike[str] | None = None,
) -> Replay:
    """Run cases of an agent or planner audit again, by default its worst ones, with the report's settings.

    `planner` is needed only for a planner of your own, or for another of the report's than the one that
    decided its verdict. `outcome` is needed only if it was a function. An `MPC` gives its model and planner.
    For the report of an agent of your own, give `agent` in place of `model`.
    `video` is a `.gif` or `.mp4` file to write the cases to.
    """
    if film := None if video is None else Path(video):
        videos.check(film)
    stored = report.to_dict()
    again = {"agent": replay_agent, "planner": replay_planner}.get(stored["audit"])
    if again is None or not stored.get("cases"):
        raise InputError(
            "Only an agent audit or a full planner audit has cases to replay, and this has none."
        )
    is_own = stored["audit"] == "agent" and stored["settings"].get("planner", "") is None
    if (model is None) == (agent is None) or (
        isinstance(model := agent if model is None else model, MPC) and is_own
    ):
        raise InputError(f"To replay this report, give its {'agent' if is_own else 'model'} alone.")
    if isinstance(model, MPC):
        model, planner = model._model, planner or model._planner
    return again(stored, cases, planner, film, model=model, reference=reference, outcome=outcome)
