"""The two sides of an MDP audit, from what the user gave to MDPs that can be paired."""

from dataclasses import dataclass, replace
from typing import Any

from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json
from wmaudit.mdp.controllers import unfolded
from wmaudit.mdp.model import MDP
from wmaudit.mdp.objective import names_of, with_objective
from wmaudit.mdp.readers import read_family, read_one
from wmaudit.mdp.readers.distributions import read_start


@dataclass(frozen=True)
class Sides:
    reference: MDP
    members: dict[str, MDP]
    settings: Json  # what `read_sides` needs to read them again
    controllers: Any = None


def read_sides(model: Any, reference: Any, given: Json) -> Sides:
    """`given` holds an audit's arguments, or a report's settings."""
    truth, members = read_one(reference, given.get("layout")), read_family(model, given.get("layout"))
    objective: Json = {what: names_of(given.get(what), truth, what) for what in ("terminal", "goal")}
    objective["reward"] = given.get("reward")
    if objective["reward"] is not None and all(
        mdp.reward_models is None for mdp in (truth, *members.values())
    ):
        raise InputError("--reward picks one of the reward models of a DRN file, and neither side is one.")
    truth = with_objective(truth, **objective)
    members = {name: with_objective(member, **objective) for name, member in members.items()}
    settings = {key: value for key, value in objective.items() if value is not None}
    if not any(mdp.sensor for mdp in (truth, *members.values())):
        return Sides(truth, members, settings)
    if given.get("incumbent") is not None or len(members) > 1:
        raise InputError("An audit of POMDPs takes one model and no incumbent. List it among the --policies.")
    if (start := given.get("hidden_start", given["start"])) is not None:
        truth = replace(truth, start=read_start(start, truth.states))
        settings["hidden_start"] = dict(
            zip(truth.states, read_start(start, truth.states).tolist(), strict=True)
        )
    elif truth.start is None and (other := members[""]).start is not None:
        truth = replace(
            truth, start=read_start(dict(zip(other.states, other.start, strict=True)), truth.states)
        )
    member, whole, controllers = unfolded(members[""], truth, given["policies"], given.get("memory"))
    return Sides(
        whole, {"": member}, settings | {"memory": len(whole.actions) // len(truth.actions)}, controllers
    )
