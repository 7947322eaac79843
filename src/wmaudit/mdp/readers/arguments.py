"""What users give beside an MDP, matched to it by label: starts, policies, endings, goals and rewards."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from wmaudit.core.errors import InputError
from wmaudit.core.table import Table, plain_label
from wmaudit.core.text import listing
from wmaudit.mdp.model import (
    END,
    MDP,
    Floats,
    Indices,
    Mask,
    as_floats,
    distribution,
    ending_at,
    ending_on_entry,
    positions,
    sums_to_one,
)

STATE = ("state", "idstate", "idstatefrom")
ACTION = ("action", "idaction")
NEXT_STATE = ("next_state", "idstateto")


def is_file(name: str | PathLike[str]) -> bool:
    return os.path.isfile(name)  # noqa: PTH113 (`Path` raises for a long name, such as a map in an id)


def read_start(source: Any, states: Sequence[str]) -> Floats:
    what = "The start distribution"
    if isinstance(source, str | PathLike):
        table = Table(source, [*STATE, "probability"])
        what = f"{table.name}: the start distribution"
        source = np.bincount(_column(table, STATE, states), probabilities(table), len(states))
    elif isinstance(source, Mapping):
        where = positions_among([plain_label(str(key)) for key in source], states, what, "state")
        source = np.bincount(where, as_floats(list(source.values()), what), len(states))
    return distribution(source, len(states), what)


class PolicyReader:
    """It reads policies as [steps, S, A] arrays whose last step repeats. A stationary one has one step."""

    def __init__(
        self, states: Sequence[str], actions: Sequence[str], available: Mask, decisive: Mask
    ) -> None:
        self._states, self._actions, self._available, self._decisive = states, actions, available, decisive

    def several(self, source: Any) -> dict[str, Floats]:
        """Reads a file of policy,state,action,probability, a mapping by name, or a list."""
        if isinstance(source, str | PathLike):
            return self._file(source)
        if not isinstance(source, Mapping | Sequence | np.ndarray) or not len(source):
            raise InputError("The policies must be the name of a policy set, a file, or a list of policies.")
        named = source.items() if isinstance(source, Mapping) else enumerate(source)
        return {str(name): self.one(policy, f"Policy {name}") for name, policy in named}

    def one(self, source: Any, what: str = "The policy") -> Floats:
        """Reads a file, a table of probabilities, a list of tables, or one action index a state."""
        if isinstance(source, str | PathLike):
            policies = self._file(source)
            if len(policies) > 1:
                raise InputError(f"{source} holds {len(policies)} policies, and one is needed here.")
            return next(iter(policies.values()))
        policy, shape = as_floats(source, what), self._available.shape
        if policy.shape == shape[:1] and np.isin(policy, np.arange(shape[1])).all():
            policy = np.equal.outer(policy, np.arange(shape[1])).astype(float)
        if policy.shape[-2:] != shape or policy.ndim > 3 or not policy.size:
            raise InputError(
                f"{what} has shape {policy.shape}. It must be a {shape[0]} x {shape[1]} table of "
                "probabilities, a list of such tables, or the index of one action for each state."
            )
        return self._checked(policy.reshape(-1, *shape), what)

    def _file(self, path: str | PathLike[str]) -> dict[str, Floats]:
        table = Table(path, [*STATE, *ACTION, "policy", "probability"])
        state, action = _column(table, STATE, self._states), _column(table, ACTION, self._actions)
        probability = probabilities(table) if table.find("probability") else np.ones(table.rows)
        column = table.find("policy")
        names, (which,) = table.labels(column) if column else (["0"], [np.zeros_like(state)])
        policies = np.zeros((len(names), 1, *self._available.shape))
        np.add.at(policies, (which, np.zeros_like(which), state, action), probability)
        return {
            name: self._checked(policy, f"{table.name}: policy {name!r}" if column else table.name)
            for name, policy in zip(names, policies, strict=True)
        }

    def _checked(self, policy: Floats, what: str) -> Floats:
        if not (policy >= 0).all():
            raise InputError(f"{what} has a probability that is negative or not a number.")
        # A policy may leave out the states where its choice cannot matter, such as terminal ones.
        idle = ~self._decisive[:, None] & ((policy * self._available).sum(axis=-1, keepdims=True) == 0)
        policy = np.where(idle, self._available / self._available.sum(axis=1, keepdims=True), policy)
        for _, state, action in np.argwhere((policy > 0) & ~self._available)[:1]:
            raise InputError(
                f"{what} takes action {self._actions[action]!r} in state {self._states[state]!r}, "
                "where it is not available."
            )
        total = policy.sum(axis=-1)
        for step, state in np.argwhere(~sums_to_one(total, len(self._actions)))[:1]:
            raise InputError(
                f"{what}: in state {self._states[state]!r} the probabilities sum to "
                f"{total[step, state]:.7g}, not 1."
            )
        return np.asarray(policy / total[..., None])


def probabilities(table: Table) -> Floats:
    probability = table.ratios(table.require("probability"))
    table.refuse(probability < 0, "its probability is negative")
    return probability


def _column(table: Table, names: tuple[str, ...], known: Sequence[str]) -> Indices:
    labels, (codes,) = table.labels(table.require(*names))
    return positions_among(labels, known, table.name, names[0])[codes]


def positions_among(labels: Sequence[str], known: Sequence[str], what: str, noun: str) -> Indices:
    places = positions(labels, known)
    if unknown := [repr(labels[index]) for index in np.flatnonzero(places == END).tolist()]:
        raise InputError(
            f"{what} names the {noun} {listing(unknown)}, which the MDP lacks. Its {noun}s are "
            f"{listing(known)}."
        )
    return places.astype(np.intp)


def names_of(given: Any, reference: MDP, what: str) -> list[str] | None:
    """Reads labels or states from a text with commas, a file with the column `state`, a list or a mask."""
    if given is None:
        return None
    if isinstance(given, str | PathLike):
        if is_file(given):
            table = Table(given, [*STATE, what])
            labels, (codes,) = table.labels(table.require(*STATE))
            flagged = table.flags(column) if (column := table.find(what)) else slice(None)
            return [labels[code] for code in codes[flagged]]
        given = [given] if given in reference.states else str(given).split(",")
    items = list(given) if isinstance(given, Iterable) else [given]
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != len(reference.states):
            raise InputError(
                f"The mask {what} has {len(items):,} entries, for {len(reference.states):,} states."
            )
        return [state for state, is_in in zip(reference.states, items, strict=True) if is_in]
    return [plain_label(str(item).strip()) for item in items]


def with_objective(
    mdp: MDP, terminal: list[str] | None = None, goal: list[str] | None = None, reward: str | None = None
) -> MDP:
    if goal is not None and reward is not None:
        raise InputError(
            "--goal asks for the chance of reaching it, and pays no reward. For that, use --terminal."
        )
    if goal is not None and mdp.ending.any():
        raise InputError(
            f"{mdp.name} has transitions that end the episode, and those keep no next state, so --goal "
            "cannot tell whether they reach it. Pay 1 for reaching the goal instead."
        )
    mdp = mdp if goal is not None else _paying(mdp, reward)
    if terminal is not None:
        ends = _among(mdp, terminal)[:, None]
        mdp = replace(mdp, rewards=np.where(ends, 0.0, mdp.rewards), available=mdp.available & ~ends)
        mdp = ending_at(mdp, ends)
    if goal is None:
        return mdp
    # Arriving pays. An episode that begins in a goal is paid at once.
    goals = _among(mdp, goal)
    mdp = ending_at(replace(mdp, available=mdp.available | goals[:, None]), goals[:, None])
    mdp = ending_on_entry(mdp, goals)
    return replace(mdp, rewards=mdp.ending, reward_models=None)


def _paying(mdp: MDP, reward: str | None) -> MDP:
    if (models := mdp.reward_models) is None:
        return mdp
    if reward in models or (len(models) == 1 and (reward is None or "" in models)):
        rewards = models.get(reward or "", next(iter(models.values())))
        return replace(mdp.with_rewards(rewards), name=mdp.name)
    labels = listing([repr(label) for label in mdp.labels], most=12)
    goal = "for the chance of reaching some states, name them with --goal."
    goal += f" Its labels are {labels}." if labels else ""
    if not models:
        raise InputError(
            f"{mdp.name} has no rewards. In a table, their column is called 'reward'. If they are in a "
            f"second file, give that to `wmaudit mdp` as --reward-file. To ask {goal}"
        )
    raise InputError(
        f"{mdp.name} has the rewards {listing(list(map(repr, models)))}. Pick one with --reward. Or, {goal}"
    )


def _among(mdp: MDP, names: list[str]) -> Mask:
    found, place = np.zeros(len(mdp.states), bool), {state: at for at, state in enumerate(mdp.states)}
    for name in names:
        if name not in mdp.labels and name not in place:
            raise InputError(
                f"{mdp.name} has no state or label {name!r}. It has "
                f"{listing([*mdp.labels, *mdp.states], most=12)}."
            )
        found[np.asarray(mdp.labels[name], int) if name in mdp.labels else place[name]] = True
    return found
