"""`load_agent`: the agent that `fix` or `compare` handed back, in another process."""

from os import PathLike
from pathlib import Path
from typing import Any

from wmaudit.agents.binding import ModelSpec
from wmaudit.agents.forms import MPC
from wmaudit.audits.compare.winner import agent_of
from wmaudit.core.errors import InputError
from wmaudit.experiment.handover import Recipe
from wmaudit.planners import PlannerSpec


def load_agent(
    path: str | PathLike[str],
    *,
    model: ModelSpec | MPC,
    planner: PlannerSpec | None = None,
    constraints: Any = None,
) -> MPC:
    """Open the agent that `fix` or `compare` stored, around your model. It runs no stored code.

    Args:
        path: Their `out` folder, or its `report.agent.npz`.
        model: The model that they were given. If `compare` ranked several or retrained one, give its winner.
        planner: Only for a planner of your own. An `MPC` as `model` gives its model and its planner.
        constraints: Those that it plans under, since only their margins are stored. An `MPC` gives its own.

    Raises:
        InputError: The file cannot be read, or the model is not the one that it was made for.
    """
    recipe = Recipe.read(Path(path).expanduser())
    if isinstance(model, MPC):
        constraints = model._constraints if constraints is None else constraints
        model, planner = model._model, planner or (model._planner if recipe.is_own_planner else None)
    if recipe.likeness and not recipe.likeness.fits(model, recipe.discount):
        raise InputError(f"The agent in {path} was made for {recipe.model}, and this one predicts otherwise.")
    return agent_of(recipe, model, planner, constraints)
