"""A comparison's winner as an agent to take away."""

from dataclasses import replace
from typing import Any

from wmaudit.agents.forms import MPC
from wmaudit.audits.compare.cautious import Cautious
from wmaudit.audits.compare.choosing import CONTROL
from wmaudit.audits.compare.measure import Entrant
from wmaudit.audits.compare.parameters import with_each
from wmaudit.audits.compare.remedies import OF_PARAMETERS, RETRAIN, Planning
from wmaudit.core.transitions import Transitions
from wmaudit.experiment.handover import Recipe
from wmaudit.planners import PlannerSpec
from wmaudit.report.report import Handover


def handed_over(base: Planning, winner: Entrant[Planning], steps: Transitions | None) -> Handover:
    """A model that the user gave or trained is theirs to keep. All else is stored, around the first one."""
    controller = winner.controller
    experiment = base.experiment if controller.settings or controller.mending else controller.experiment
    recipe = Recipe.of(
        experiment, controller.agent, mending=controller.mending, repeats=controller.experiment.draws
    )
    if controller.label:
        recipe = replace(recipe, model=f"the model {controller.label}")
    elif winner.name in (RETRAIN.name, CONTROL):
        recipe = replace(recipe, model="the model that train returned")
    elif controller.settings is not None:
        recipe = replace(recipe, remedy=winner.name, settings=controller.settings)
    return recipe.handed_over(agent_of(recipe, experiment.source, controller.agent.planner), steps)


def agent_of(recipe: Recipe, model: Any, planner: PlannerSpec | None, constraints: Any = None) -> MPC:
    if recipe.remedy in OF_PARAMETERS:
        model = with_each(model, recipe.settings)
    elif recipe.remedy:  # it averages each member's draws itself
        model, recipe = (
            Cautious(model, recipe.remedy, recipe.settings, recipe.repeats),
            replace(recipe, repeats=1),
        )
    return recipe.around(model, planner, constraints)
