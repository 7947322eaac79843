"""Model predictive control, as users describe it."""

from typing import Any

from wmaudit.planners.naming import PlannerSpec


class MPC:
    """An agent that searches a model for a plan, takes its first steps, and plans again from what happened.

    Each search begins from the rest of the last plan. Near the end of an episode, plans stop at that end.

    Args:
        model: Any model that `audit_planner` takes. A `LatentModel` with `observe` carries the history.
        planner: One planner, in any form that `audit_planner` takes.
        horizon: Steps in a plan.
        replan_every: Steps taken of each plan.
        discount: Of the rewards within a plan. By default the audit's.
        repeats: Draws of a random model that a plan's score is the mean of.
    """

    def __init__(
        self,
        model: Any,
        planner: PlannerSpec = "cem",
        *,
        horizon: int = 25,
        replan_every: int = 1,
        discount: float | None = None,
        repeats: int = 1,
    ) -> None:
        self._model, self._planner, self._discount = model, planner, discount
        self._settings: dict[str, Any] = {
            "horizon": horizon,
            "replan_every": replan_every,
            "repeats": repeats,
        }
