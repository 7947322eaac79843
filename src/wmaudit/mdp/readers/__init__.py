"""MDPs from whatever users hold: files, Gymnasium ids and environments, arrays, and peers' objects."""

import re
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from os import PathLike, fspath
from typing import Any

import numpy as np

from wmaudit.core.arguments import lookalikes
from wmaudit.core.errors import InputError
from wmaudit.core.sizes import read_arrays
from wmaudit.core.table import Table, plain_label
from wmaudit.core.table_sources import FORMATS
from wmaudit.core.text import listing
from wmaudit.mdp.model import END, MDP, Indices, from_layout, from_transitions, kernel, starting
from wmaudit.mdp.readers.arguments import (
    ACTION,
    NEXT_STATE,
    STATE,
    is_file,
    names_of,
    probabilities,
    read_start,
)
from wmaudit.mdp.readers.cassandra import read_cassandra
from wmaudit.mdp.readers.lines import suffix_of
from wmaudit.mdp.readers.model_checkers import read_drn, read_explicit
from wmaudit.mdp.readers.rewards import with_objectives

_NPZ_NAMES = {
    "transitions": ("transitions", "P", "T", "Q", "tx_mat"),
    "rewards": ("rewards", "R", "r_mat"),
    "start": ("start", "d0", "d_0", "initial", "initial_state_distrib"),
    "state_indices": ("state_indices", "s_indices"),
    "action_indices": ("action_indices", "a_indices"),
    "states": ("states",),
    "actions": ("actions",),
    "layout": ("layout",),
    "terminal": ("terminal", "terminals", "terminal_mask", "is_terminal"),
}

_MEMBER = ("outcome", "idoutcome")
_TERMINATED = ("terminated", "done")

_ENVIRONMENT_ID = re.compile(r"([\w.]+:)?([\w-]+/)?[\w.-]+-v\d+\s*(,.*)?|[A-Z]\w*(,\s*\w+\s*=.*)?", re.DOTALL)


_READERS = {".drn": read_drn, ".tra": read_explicit, ".mdp": read_cassandra, ".pomdp": read_cassandra}
_FORMATS = (
    "Storm's .drn, PRISM's or Storm's .tra, Cassandra's .mdp or .pomdp, arrays in an .npz file, and a list "
    f"of state, action, next_state, probability and reward, which is {FORMATS}"
)
_PRISM_PARTS = (".lab", ".srew", ".trew", ".rew", ".sta")


def read_npz(path: str, layout: str | None) -> MDP:
    held, found = read_arrays(path, {name for names in _NPZ_NAMES.values() for name in names}.__contains__)
    arrays = {
        role: found[name] for role, names in _NPZ_NAMES.items() for name in reversed(names) if name in found
    }
    for role in ("transitions", "rewards"):
        if role not in arrays:
            raise InputError(f"{path} has no array named {role!r}. It holds {listing(held) or 'nothing'}.")
    layout = str(arrays["layout"]) if "layout" in arrays else layout
    return from_layout(path, arrays["transitions"], arrays["rewards"], layout, arrays)


def read_transition_list(
    path: str, member: str | None = None, *, is_support: bool = False, na_values: Any = None
) -> dict[str, MDP]:
    """Reads a list of transitions, in our column names or CRAAM's. A support needs no chances or rewards."""
    table = Table(
        path,
        chain(STATE, ACTION, NEXT_STATE, ["probability", "reward"]),
        na_values=na_values,
        formats=_FORMATS,
    )
    columns = [table.require(*names) for names in (STATE, NEXT_STATE, ACTION)]
    ends = table.flags(column) if (column := table.find(*_TERMINATED)) else np.zeros(table.rows, bool)
    states, (state, arrival) = table.labels(columns[0], columns[1], optional=ends)
    actions, (action,) = table.labels(columns[2])
    paid = table.find("reward")
    if is_support and not (table.find("probability") and paid):
        pair = state * len(actions) + action
        probability, reward = 1 / np.bincount(pair)[pair], np.ones(table.rows)  # 0 would mean terminal
    else:
        probability, reward = probabilities(table), table.ratios(paid) if paid else np.zeros(table.rows)
    successor = np.where(ends, END, arrival)

    if column := table.find(*_MEMBER):
        members, (outcome,) = table.labels(column)
    elif member is None:
        members, outcome = [""], np.zeros(table.rows, dtype=np.intp)
    else:
        raise InputError(f"{path} has no column idoutcome, so it is no family and has no model {member!r}.")
    if member is not None and (member := plain_label(member.strip())) not in members:
        raise InputError(f"{path} has no model {member!r}. Its models are {listing(members)}.")
    table.close()

    slips = *lookalikes(states, f"the states of {path}"), *lookalikes(actions, f"the actions of {path}")
    groups: Sequence[Indices | slice] = [slice(None)]
    if len(members) > 1:
        groups = np.split(np.argsort(outcome, kind="stable"), np.cumsum(np.bincount(outcome))[:-1])
    family = {}
    for label, rows in zip(members, groups, strict=True):
        if member in (None, label):
            entries = state[rows], action[rows], successor[rows], probability[rows], reward[rows]
            mdp = from_transitions(
                f"{path}#{label}" if label else path, states, actions, entries, notes=slips
            )
            if ends.any():
                known, pair = arrival[rows] != END, state[rows] * len(actions) + action[rows]
                steps = probability[rows][known], pair[known], arrival[rows][known]
                mdp = replace(mdp, arrivals=kernel(*steps, mdp.rewards.shape))
            family[label] = mdp if paid or is_support else replace(mdp, reward_models={})
    return family


def read_environment(source: Any) -> MDP:
    """Reads a Gymnasium environment that publishes its transitions as `P`."""
    if not isinstance(source, str):
        return _read(source.spec.id if source.spec else type(source.unwrapped).__name__, source)
    from wmaudit.core.environments import make_environment

    with closing(make_environment(source)) as environment:
        return _read(source, environment)


def _read(name: str, environment: Any) -> MDP:
    import gymnasium

    inner = environment.unwrapped
    if not hasattr(inner, "P"):
        raise InputError(
            f"{name} publishes no transition table (P), so it cannot be read as a finite MDP. "
            "To audit against a simulator, use `wmaudit agent` or `wmaudit planner`."
        )
    if getattr(inner, "fickle_passenger", False):
        raise InputError(
            f"{name}: Taxi's transition table (P) omits the fickle passenger, so it is not this MDP."
        )
    while environment is not inner:
        if isinstance(environment, gymnasium.RewardWrapper | gymnasium.ActionWrapper):
            raise InputError(
                f"{name}: the transition table (P) omits the wrapper {type(environment).__name__}."
            )
        environment = environment.env

    def items(table: Any) -> Any:
        return table.items() if hasattr(table, "items") else enumerate(table)

    try:
        states = {state: index for index, (state, _) in enumerate(items(inner.P))}
        actions: dict[Any, int] = {}
        entries = []
        for state, choices in items(inner.P):
            for label, outcomes in items(choices):
                pair = states[state], actions.setdefault(label, len(actions))
                entries += [(*pair, END if ends else states[to], p, pay) for p, to, pay, ends in outcomes]
        columns = np.array(entries, dtype=float).reshape(-1, 5).T
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{name}: P[state][action] must list (probability, next state, reward, terminated): {error!r}."
        ) from None
    state, action, successor = columns[:3].astype(np.intp)
    listed = state, action, successor, columns[3], columns[4]
    mdp = from_transitions(
        name, [*map(str, states)], [*map(str, actions)], listed, marks=_marks(inner, len(states))
    )
    return starting(mdp, getattr(inner, "initial_state_distrib", None))


def _marks(inner: Any, states: int) -> dict[str, str]:
    """Finds FrozenLake's holes and goal, and CliffWalking's."""
    tiles = np.ravel(getattr(inner, "desc", ())).astype(str)
    if hasattr(inner, "_cliff"):
        tiles = np.append(np.where(inner._cliff, "H", "").ravel()[:-1], "G")
    return {
        str(at): str(tile) for at, tile in enumerate(tiles) if len(tiles) == states and tile in ("H", "G")
    }


def read_mdp(
    source: Any,
    *,
    start: Any = None,
    layout: str | None = None,
    terminal: Any = None,
    goal: Any = None,
    reward: str | None = None,
    reward_file: str | PathLike[str] | None = None,
    na_values: str | float | Iterable[str | float] | None = None,
) -> MDP:
    """Read one MDP from a transition list (`FILE#K` for model K of a family), an `.npz` file, a Gymnasium id
    or environment, a QuantEcon `DiscreteDP`, or a tuple `(transitions, rewards)`.

    `start` is a file, a mapping from states to probabilities, or an array. A file may also be in
    PRISM's, Storm's or Cassandra's format. The other arguments are as for `audit_mdp`.
    """
    mdp = read_one(source, layout, na_values)
    ends = {"terminal": names_of(terminal, mdp, "terminal"), "goal": names_of(goal, mdp, "goal")}
    (mdp,) = with_objectives([mdp], [reward_file], na_values, **ends, reward=reward)
    return mdp if start is None else replace(mdp, start=read_start(start, mdp.states))


def read_one(source: Any, layout: str | None, na_values: Any = None) -> MDP:
    members = read_family(source, layout, na_values)
    if len(members) > 1:
        raise InputError(
            f"{source} holds {len(members)} models ({listing(list(members), most=4)}), and one is needed "
            f"here. Pick it as in {source}#{next(iter(members))}."
        )
    return next(iter(members.values()))


def read_support(source: Any) -> MDP:
    """Reads an MDP of which only the positive probabilities matter, and the states that are terminal."""
    is_named = isinstance(source, str | PathLike) and is_file(source)
    if is_named and suffix_of(str(source)) not in (*_READERS, ".npz"):
        source = read_transition_list(str(source), is_support=True).get("", source)
    return read_mdp(source)


def read_family(source: Any, layout: str | None = None, na_values: Any = None) -> dict[str, MDP]:
    """Reads the models of a family by label. A source that is no family gives one, labelled ""."""
    if isinstance(source, MDP):
        return {"": source}
    if isinstance(source, str | PathLike):
        return _read_named(str(fspath(source)), layout, na_values)
    if hasattr(source, "unwrapped"):
        return {"": read_environment(source)}
    if isinstance(source, tuple) and len(source) == 2:
        return {"": MDP.from_arrays(*source, layout=layout)}
    if all(hasattr(source, name) for name in ("Q", "R", "s_indices", "a_indices")):
        pairs = {"state_indices": source.s_indices, "action_indices": source.a_indices}
        return {"": MDP.from_arrays(source.Q, source.R, layout="quantecon", **pairs)}
    raise InputError(
        f"A {type(source).__name__} is no MDP. Give a file, a Gymnasium id, or arrays as "
        "wmaudit.mdp.MDP.from_arrays(transitions, rewards)."
    )


def _read_named(name: str, layout: str | None, na_values: Any) -> dict[str, MDP]:
    if is_file(name):
        if (suffix := suffix_of(name)) in _READERS:
            return {"": _READERS[suffix](name)}
        if suffix in (*_PRISM_PARTS, ".nm", ".pm", ".prism", ".jani"):
            how = "Give the .tra file beside it" if suffix in _PRISM_PARTS else "Export it as .drn or .tra"
            raise InputError(f"{name} lists no transitions. {how}.")
        if name.lower().endswith(".npz"):
            return {"": read_npz(name, layout)}
        return read_transition_list(name, na_values=na_values)
    file, _, member = name.rpartition("#")
    if is_file(file):
        return read_transition_list(file, member, na_values=na_values)
    if _ENVIRONMENT_ID.fullmatch(name):
        return {"": read_environment(name)}
    raise InputError(f"{name!r} is neither a file that exists nor a Gymnasium id such as FrozenLake-v1.")
