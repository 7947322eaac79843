"""The two sides of an MDP audit, from what the user gave to MDPs that can be paired."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json
from wmaudit.core.table import Table, missing_words
from wmaudit.core.text import listing
from wmaudit.mdp.model import MDP, Floats, Indices, Mask, check_size, positions
from wmaudit.mdp.readers import read_family, read_one
from wmaudit.mdp.readers.arguments import names_of, positions_among, read_start
from wmaudit.mdp.readers.rewards import with_objectives

MOST_MEMORYLESS = 4096  # each is valued, and stored in the report

_MOST_NUMBERS = 5_000_000  # of all the policies' tables, which the report stores
_MOST_ENTRIES = 20_000_000
_NOTHING = "(start)"  # what is seen before the first action
_COLUMNS = ("node", "action", "observation", "next_node")
_NOTE = (
    "These are POMDPs. A state here is a hidden state with the last observation, and any memory. "
    "The policies do not see the hidden state, and nothing is claimed for policies outside the list."
)


@dataclass(frozen=True)
class _Controller:
    """It gives the action and the next node, by the node and the observation."""

    action: Indices
    node: Indices


def product_mdps(
    model: MDP, reference: MDP, policies: Any, nodes: int | None = None
) -> tuple[MDP, MDP, dict[str, Floats]]:
    """Turns two POMDPs into two MDPs, on which each finite-state controller is a stationary policy.

    A state is the hidden state, the last observation and the controller's node. An action sets the next node.

    With `nodes`, the memory's size is given, and no policy is made.
    """
    if not (model.emissions and reference.emissions):
        raise InputError("One side is a POMDP and the other is not. Give two POMDPs, or two MDPs.")
    for what in "states", "actions":
        if set(getattr(model, what)) != set(getattr(reference, what)):
            raise InputError(f"The two POMDPs must have the same {what}.")
    seen = list(dict.fromkeys([*reference.emissions.observations, *model.emissions.observations]))
    if reference.emissions.by_action or model.emissions.by_action:
        seen.append(_NOTHING)
    sides = [_Side(mdp, seen) for mdp in (model, reference)]
    situations = sorted({*sides[0].situations, *sides[1].situations})
    controllers: dict[str, _Controller] = {}
    if nodes is None:
        place = {state: at for at, state in enumerate(reference.states)}
        allowed, matters = np.ones((len(seen), len(reference.actions)), bool), np.zeros(len(seen), bool)
        for state, observation in situations:
            if (own := reference.available[place[state]]).any():
                allowed[observation] &= own
                matters[observation] = True
        controllers = _controllers(policies, reference.actions, seen, allowed, matters)
        nodes = max(len(controller.node) for controller in controllers.values())
    numbers = len(controllers) * len(situations) * len(reference.actions) * nodes**2
    if numbers > _MOST_NUMBERS:
        raise InputError(
            f"These policies take {numbers:,} numbers, and the limit is {_MOST_NUMBERS:,}. Give fewer."
        )
    model, reference = (side.mdp(situations, nodes) for side in sides)
    observed = np.array([observation for _, observation in situations])
    tables = {name: _table(controllers[name], observed, nodes, reference.available) for name in controllers}
    return model, reference, tables


class _Side:
    def __init__(self, mdp: MDP, seen: list[str]) -> None:
        assert mdp.emissions
        self._mdp, self._seen, states = mdp, seen, len(mdp.states)
        known = positions(mdp.emissions.observations, seen)
        moves = mdp.transitions.tocoo()
        arrival = moves.col + moves.row % len(mdp.actions) * states * mdp.emissions.by_action
        if np.diff(mdp.emissions.chances.indptr)[arrival].sum() > _MOST_ENTRIES:
            raise InputError(f"{mdp.name} has over {_MOST_ENTRIES:,} outcomes of a step, which is the limit.")
        shown = mdp.emissions.chances[arrival].tocoo()
        first = (
            np.full(states, len(seen) - 1)
            if mdp.emissions.by_action
            else known[mdp.emissions.chances.indices]
        )
        codes = np.r_[
            moves.col[shown.row].astype(np.intp) * len(seen) + known[shown.col],
            np.arange(states) * len(seen) + first,
        ]
        distinct, self._where = np.unique(codes, return_inverse=True)
        self.situations = [(mdp.states[code // len(seen)], code % len(seen)) for code in distinct.tolist()]
        self._row, self._chance = moves.row[shown.row], moves.data[shown.row] * shown.data

    def mdp(self, situations: list[tuple[str, int]], nodes: int) -> MDP:
        mdp, place = self._mdp, {situation: at for at, situation in enumerate(situations)}
        actions, state_at = len(mdp.actions), {state: at for at, state in enumerate(mdp.states)}
        check_size(mdp.name, len(situations) * nodes, actions * nodes)
        where = np.array([place[situation] for situation in self.situations])[self._where]
        leads = sparse.csr_array(
            (self._chance, (self._row, where[: len(self._row)])), shape=(mdp.available.size, len(place))
        )
        hidden = np.repeat([state_at[state] for state, _ in situations], nodes)
        rows = (hidden[:, None] * actions + np.arange(actions)).ravel()
        if np.diff(leads.indptr)[rows].sum() * nodes > _MOST_ENTRIES:
            raise InputError(
                f"{mdp.name} with these policies has over {_MOST_ENTRIES:,} transitions, the limit."
            )
        start = np.zeros((len(place), nodes))
        start[where[len(self._row) :], 0] = 1 / len(mdp.states) if mdp.start is None else mdp.start
        memory = [f", node {node}" if nodes > 1 else "" for node in range(nodes)]
        ending, rewards, available = (
            np.repeat(table[hidden], nodes, axis=1) for table in (mdp.ending, mdp.rewards, mdp.available)
        )
        names = tuple(
            f"{state}, seeing {self._seen[seen]}{node}" for state, seen in situations for node in memory
        )
        choices = tuple(f"{action}{node}" for action in mdp.actions for node in memory)
        moves = sparse.csr_array(sparse.kron(leads[rows], sparse.eye_array(nodes), format="csr"))
        tables = moves, ending, rewards, available, start.ravel()
        return MDP(mdp.name, names, choices, *tables, discount=mdp.discount, notes=(_NOTE, *mdp.notes))


def _table(controller: _Controller, observed: Indices, nodes: int, available: Mask) -> Floats:
    own = np.minimum(np.arange(nodes), len(controller.node) - 1)  # a node that it lacks is never entered
    taken = (controller.action * nodes + controller.node)[own][:, observed].T.ravel()
    table = np.equal.outer(taken, np.arange(available.shape[1]))
    return np.asarray(table & available.any(axis=1, keepdims=True), float)


def _controllers(
    policies: Any, actions: Sequence[str], seen: list[str], allowed: Mask, matters: Mask
) -> dict[str, _Controller]:
    if not (isinstance(policies, str) and policies in ("stationary", "deterministic", "memoryless")):
        if isinstance(policies, str | PathLike) and not Path(policies).is_file():
            raise InputError(
                f"For POMDPs, --policies is memoryless, or a file of policy,{','.join(_COLUMNS)}."
            )
        return _read(policies, actions, seen)
    options = [
        np.flatnonzero(row).tolist() if counts else [0] for row, counts in zip(allowed, matters, strict=True)
    ]
    if not 0 < (total := math.prod(map(len, options))) <= MOST_MEMORYLESS:
        amount = f"over {MOST_MEMORYLESS:,}" if total else "no"
        raise InputError(
            f"These POMDPs have {amount} deterministic memoryless policies. Give the controllers with "
            f"--policies, as a file of policy,{','.join(_COLUMNS)}."
        )
    open_ = [at for at, choices in enumerate(options) if choices[1:]] or [0]
    return {
        "; ".join(f"{seen[at]}: {actions[taken[at]]}" for at in open_): _Controller(
            np.array([taken]), np.zeros((1, len(seen)), np.intp)
        )
        for taken in product(*options)
    }


def _read(source: Any, actions: Sequence[str], seen: list[str]) -> dict[str, _Controller]:
    """Reads controllers. A node takes its action, and the observation that follows leads to the next node."""
    table = Table(source, ["policy", *_COLUMNS])
    _, (node, following) = table.labels(table.require("node"), table.require("next_node"))
    written, (action,) = table.labels(table.require("action"))
    action = positions_among(written, actions, table.name, "action")[action]
    written, (observation,) = table.labels(table.require("observation"))
    observation = positions_among(written, [*seen, "*"], table.name, "observation")[observation]
    names, (which,) = (
        table.labels(column) if (column := table.find("policy")) else (["0"], [np.zeros_like(node)])
    )
    controllers = {}
    for number, name in enumerate(names):
        rows = np.flatnonzero(which == number).tolist()
        # The first row's node begins.
        places = {code: at for at, code in enumerate(dict.fromkeys(node[rows].tolist()))}
        acts, leads = np.full(len(places), -1), np.full((len(places), len(seen) + 1), -1)
        for row in rows:
            at = places[node[row]]
            if following[row] not in places:
                raise table.error(row, "its next node has no rows")
            if acts[at] not in (-1, action[row]) or leads[at, observation[row]] >= 0:
                raise table.error(row, "a node has one action, and one row for each observation")
            acts[at], leads[at, observation[row]] = action[row], places[following[row]]
        leads = np.where(leads < 0, leads[:, -1:], leads)[:, :-1]
        if seen[-1] == _NOTHING:
            leads[:, -1] = 0
        if lacking := [seen[at] for at in np.flatnonzero((leads < 0).any(axis=0))]:
            raise InputError(
                f"{table.name}: a node of {name!r} has no row for {listing(lacking)}. A * means any."
            )
        controllers[name] = _Controller(acts[leads], leads)
    return controllers


@dataclass(frozen=True)
class Sides:
    reference: MDP
    members: dict[str, MDP]
    settings: Json  # what `read_sides` needs to read them again
    controllers: Any = None


def read_sides(model: Any, reference: Any, given: Json) -> Sides:
    """Reads both sides. `given` holds an audit's arguments, or a report's settings."""
    reading = given.get("layout"), missing_words(given.get("na_values"))
    truth, members = read_one(reference, *reading), read_family(model, *reading)
    objective: Json = {what: names_of(given.get(what), truth, what) for what in ("terminal", "goal")}
    objective["reward"] = given.get("reward")
    has_structures = any(mdp.reward_models for mdp in (truth, *members.values()))
    if objective["reward"] is not None and not has_structures:
        raise InputError(
            "--reward picks a reward structure of a .drn or .tra file, and neither side has one. For rewards "
            "in a second file, use --reward-file."
        )
    files = {key: given[key] for key in ("reward_file", "model_reward_file") if given.get(key) is not None}
    shared = files.get("reward_file")
    each = [shared, *[files.get("model_reward_file", shared)] * len(members)]
    truth, *models = with_objectives([truth, *members.values()], each, reading[1], **objective)
    members = dict(zip(members, models, strict=True))
    objective |= {key: str(file) for key, file in files.items()} | {"na_values": reading[1] or None}
    settings = {key: value for key, value in objective.items() if value is not None}
    if not any(mdp.emissions for mdp in (truth, *members.values())):
        return Sides(truth, members, settings)
    if given.get("incumbent") is not None or len(members) > 1:
        raise InputError("An audit of POMDPs takes one model and no incumbent. List it among the --policies.")
    if (start := given.get("hidden_start", given["start"])) is not None:
        first = read_start(start, truth.states)
        truth = replace(truth, start=first)
        settings["hidden_start"] = dict(zip(truth.states, first.tolist(), strict=True))
    elif truth.start is None and (other := members[""].start) is not None:
        truth = replace(truth, start=other[positions(truth.states, members[""].states)])
    member, whole, controllers = product_mdps(members[""], truth, given["policies"], given.get("memory"))
    settings["memory"] = len(whole.actions) // len(truth.actions)
    return Sides(whole, {"": member}, settings, controllers)
